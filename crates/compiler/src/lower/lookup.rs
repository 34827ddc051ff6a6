//! A table that stands for a function of one key.

use p4cep_ir::pipeline::{Entry, Expr, MatchKind, Statement, Table, TableId, id};

use crate::lower::backend::Backend;
use crate::lower::context::Context;

/// A table with one key, whose action sets some fields.
#[derive(Clone)]
pub(super) struct Lookup {
    table: TableId,
    key: Expr,
    values: Vec<Expr>,
}

impl Lookup {
    pub(super) fn declare<B: Backend>(
        cx: &mut Context<B>,
        name: &str,
        comment: &str,
        (key_bits, kind): (u32, MatchKind),
        widths: &[u32],
        entries: Vec<Entry>,
    ) -> Lookup {
        let key = cx.local(&format!("{name}_key"), key_bits);
        let values = Vec::from_iter(widths.iter().map(|&width| cx.local(&format!("{name}_value"), width)));
        let parameters = Vec::from_iter(widths.iter().map(|&width| ("bits", width)));
        let action = cx.action(&format!("set_{name}"), &parameters, |builder, arguments| {
            values.iter().zip(arguments).for_each(|(value, argument)| builder.assign(value, argument));
        });
        let (comment, keys, size) = (comment.into(), vec![(id(&key), kind)], entries.len() as u64);
        let table = cx.declare_table(
            Table { name: name.into(), comment, bank: None, keys, actions: vec![action], on_miss: 0, size },
            entries,
        );
        Lookup { table, key, values }
    }

    pub(super) fn apply<B: Backend>(&self, cx: &mut Context<B>, key: Expr) -> Vec<Expr> {
        cx.assign(&self.key, key);
        cx.push(Statement::Apply(self.table, 0));
        self.values.clone()
    }
}

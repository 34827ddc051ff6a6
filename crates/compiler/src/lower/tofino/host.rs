//! What the host must know of a chip's reports.

use p4cep_ir::pipeline::Expr;
use p4cep_lang::automata::nfa::Nfa;
use p4cep_lang::plan::{OperatorId, OperatorKind};

use crate::lower::analysis::Analysis;
use crate::lower::context::Context;
use crate::lower::software::Software;
use crate::lower::software::host::Sender;
use crate::lower::tofino::patterns::entered;
use crate::lower::tofino::{Fitted, window};
use crate::lower::values::{Bits, Row, unflatten_all};

/// Whether the host is sent the event's number in place of these positions, since it steps every pattern.
pub(super) fn is_abridged(analysis: &Analysis, positions: &Expr) -> bool {
    analysis.plan.clients.is_some_and(|clients| analysis.movable.contains(&clients)) && positions.width > 16
}

impl Sender for Fitted {
    fn reorders_rows(&self) -> bool {
        self.queues > 1
    }

    /// Puts back the positions that [`is_abridged`].
    fn complete(&self, cx: &mut Context<Software>, operator: OperatorId, row: &mut Row) {
        let stream = cx.plan.operators[operator].input;
        let writer = cx.plan.operators.iter().find(|operator| operator.output == Some(stream));
        let Some(OperatorKind::Classify(patterns)) = writer.map(|writer| &writer.kind) else { return };
        for (Bits { value, .. }, events) in row.iter_mut().rev().zip(patterns.iter().rev()) {
            if is_abridged(cx.analysis, value) {
                let (nfa, number) = (Nfa::new(events), value.to(16));
                *value = cx.variable("event_enters", value.like(0u8));
                for won in 0..cx.plan.predicates.len() {
                    let positions = value.like(entered(&nfa, |other| other == won));
                    cx.when(number.is(won + 1), |cx| cx.assign(value, positions));
                }
            }
        }
    }

    fn closed_window(&self, cx: &Context<Software>, operator: OperatorId, values: &[Expr]) -> Option<Row> {
        let OperatorKind::Window(window) = &cx.plan.operators[operator].kind else { return None };
        let (number, totals) = values.split_first()?;
        let mut columns = cx.columns(cx.plan.operators[operator].outputs()[0]).to_vec();
        let keys = cx.plan.stores[window.store].keys.len();
        let start = (number * window.size - window::bias(window)).resized(columns.remove(keys).ty.bits(), true);
        let mut row = unflatten_all(&columns, totals.iter().cloned());
        row.insert(keys, Bits::of(start));
        Some(row)
    }

    /// A chip has few counters.
    fn counts_overflow(&self) -> bool {
        false
    }
}

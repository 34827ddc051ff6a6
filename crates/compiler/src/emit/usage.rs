//! Where each field is used, which decides how it is declared.

use std::collections::BTreeSet;

use p4cep_ir::pipeline::{Expr, FieldId, Pipeline, Place, Statement, visit};

/// Each by field.
pub struct Usage {
    pub used: Vec<bool>,
    /// It can be a variable of the one control that uses it.
    pub is_variable: Vec<bool>,
    /// It holds a value that p4c would otherwise work out anew at each use, which can take exponential time.
    pub is_kept: Vec<bool>,
}

impl Usage {
    pub fn of(pipeline: &Pipeline, in_parser: &BTreeSet<FieldId>) -> Self {
        let fields = pipeline.fields.len();
        let mut users = Vec::from_iter((0..fields).map(|field| 2 * usize::from(in_parser.contains(&field))));
        for body in pipeline.routines.iter().map(|routine| &routine.body).chain([&pipeline.body]) {
            let mut used = BTreeSet::new();
            fields_in(pipeline, body, &mut used);
            used.into_iter().for_each(|field| users[field] += 1);
        }
        let (mut reads, mut computed) = (vec![0; fields], vec![false; fields]);
        pipeline.visit(|statement| {
            let weight =
                if matches!(statement, Statement::Access { read: Some(_), write: Some(_), .. }) { 2 } else { 1 };
            for value in statement.expressions() {
                value.visit(&mut |part| part.as_field().into_iter().for_each(|field| reads[field] += weight));
            }
            if let Statement::Assign(field, value) = statement {
                computed[*field] |= needs_keeping(*field, value);
            }
        });
        let is_kept = Vec::from_iter((0..fields).map(|field| computed[field] && reads[field] > 1));
        let is_variable =
            |field: FieldId| users[field] == 1 && pipeline.fields[field].place == Place::Local && !is_kept[field];
        Self {
            used: users.iter().map(|&users| users > 0).collect(),
            is_variable: (0..fields).map(is_variable).collect(),
            is_kept,
        }
    }
}

/// p4c leaves an assignment alone if it reads the field that it writes.
pub fn needs_keeping(field: FieldId, value: &Expr) -> bool {
    let mut read = BTreeSet::new();
    fields_of(value, &mut read);
    !value.operands().is_empty() && !read.contains(&field)
}

/// The fields that statements use, through the tables that they apply too.
pub fn fields_in(pipeline: &Pipeline, statements: &[Statement], found: &mut BTreeSet<FieldId>) {
    visit(statements, &mut |statement| {
        statement.expressions().into_iter().for_each(|expr| fields_of(expr, found));
        match statement {
            Statement::Assign(field, _) | Statement::Access { read: Some(field), .. } => found.extend([field]),
            Statement::Apply(table, _) => {
                let table = &pipeline.tables[*table];
                found.extend(table.keys.iter().map(|(field, _)| field));
                table.bank.iter().for_each(|bank| fields_of(bank, found));
                table.actions.iter().for_each(|&action| fields_in(pipeline, &pipeline.actions[action].body, found));
            }
            _ => {}
        }
    });
}

pub fn fields_of(expr: &Expr, found: &mut BTreeSet<FieldId>) {
    expr.visit(&mut |part| found.extend(part.as_field()));
}

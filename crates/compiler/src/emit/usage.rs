//! Where each field is used, which decides how it is declared.

use std::collections::BTreeSet;

use p4cep_ir::pipeline::{Expr, FieldId, Pipeline, Place, Statement, visit};

/// p4c puts the value of a variable in the place of each use. A value may grow to this many operations so.
const LARGEST_INLINED: usize = 400;

pub(super) struct Usage {
    /// By field.
    pub used: Vec<bool>,
    /// By field: it is a variable of the one control that writes it, and a parameter of those below that read it.
    pub is_variable: Vec<bool>,
    /// By field: it is worked out once and read several times, so that putting its value in each place costs time.
    pub is_kept: Vec<bool>,
    /// By field: doing that would take p4c exponential time.
    pub is_huge: Vec<bool>,
    /// By routine.
    pub parameters: Vec<BTreeSet<FieldId>>,
}

impl Usage {
    pub(super) fn of(pipeline: &Pipeline, in_parser: &BTreeSet<FieldId>) -> Self {
        let fields = pipeline.fields.len();
        let bodies = Vec::from_iter(pipeline.routines.iter().map(|routine| &routine.body).chain([&pipeline.body]));
        let (mut used, mut writers) = (in_parser.clone(), vec![BTreeSet::new(); fields]);
        for (control, body) in bodies.iter().enumerate() {
            fields_in(pipeline, body, &mut used);
            written_in(pipeline, body, &mut |field| _ = writers[field].insert(control));
        }
        let (is_kept, is_huge) = kept(pipeline);
        let mut is_variable = Vec::from_iter(pipeline.fields.indices().map(|field| {
            pipeline.fields[field].place == Place::Local
                && writers[field].len() == 1
                && !in_parser.contains(&field)
                && !is_kept[field]
        }));
        // Each control comes after those that it calls, and needs from its own caller what it does not write.
        let mut parameters: Vec<BTreeSet<FieldId>> = Vec::new();
        for (control, body) in bodies.iter().enumerate() {
            let mut needed = BTreeSet::new();
            fields_in(pipeline, body, &mut needed);
            visit(body, &mut |statement| {
                if let Statement::Call(routine) | Statement::Each(_, routine) = *statement {
                    needed.extend(&parameters[routine]);
                }
            });
            needed.retain(|&field| is_variable[field] && !writers[field].contains(&control));
            parameters.push(needed);
        }
        // What reaches the top is read outside the control that writes it.
        parameters.pop().into_iter().flatten().for_each(|field| is_variable[field] = false);
        parameters.iter_mut().for_each(|needed| needed.retain(|&field| is_variable[field]));
        Self {
            used: pipeline.fields.indices().map(|field| used.contains(&field)).collect(),
            is_variable,
            is_kept,
            is_huge,
            parameters,
        }
    }
}

/// Gives [`Usage::is_kept`] and [`Usage::is_huge`].
fn kept(pipeline: &Pipeline) -> (Vec<bool>, Vec<bool>) {
    let fields = pipeline.fields.len();
    let (mut reads, mut computed) = (vec![0; fields], vec![false; fields]);
    pipeline.visit(|statement| {
        let weight = if matches!(statement, Statement::Access { read: Some(_), write: Some(_), .. }) { 2 } else { 1 };
        for value in statement.expressions() {
            value.visit(&mut |part| part.as_field().into_iter().for_each(|field| reads[field] += weight));
        }
        if let Statement::Assign(field, value) = statement {
            computed[*field] |= needs_keeping(*field, value);
        }
    });
    let is_kept = Vec::from_iter(pipeline.fields.indices().map(|field| computed[field] && reads[field] > 1));
    let (mut sizes, mut is_huge) = (vec![1usize; fields], vec![false; fields]);
    in_order(pipeline, &pipeline.body, &mut |statement| {
        let Statement::Assign(field, value) = statement else { return };
        let mut size = 0usize;
        value.visit(&mut |part| size = size.saturating_add(part.as_field().map_or(1, |field| sizes[field])));
        is_huge[*field] |= is_kept[*field] && needs_keeping(*field, value) && size > LARGEST_INLINED;
        sizes[*field] =
            if is_huge[*field] || !needs_keeping(*field, value) && !value.operands().is_empty() { 1 } else { size };
    });
    (is_kept, is_huge)
}

/// Visits statements as they run, through the routines that they call.
fn in_order<'a>(pipeline: &'a Pipeline, statements: &'a [Statement], visitor: &mut dyn FnMut(&'a Statement)) {
    visit(statements, &mut |statement| match *statement {
        Statement::Call(routine) | Statement::Each(_, routine) => {
            in_order(pipeline, &pipeline.routines[routine].body, visitor)
        }
        _ => visitor(statement),
    });
}

fn written_in(pipeline: &Pipeline, statements: &[Statement], note: &mut dyn FnMut(FieldId)) {
    visit(statements, &mut |statement| match *statement {
        Statement::Assign(field, _) | Statement::Access { read: Some(field), .. } => note(field),
        Statement::Apply(table, _) => pipeline.tables[table]
            .actions
            .iter()
            .for_each(|&action| written_in(pipeline, &pipeline.actions[action].body, note)),
        _ => {}
    });
}

/// p4c leaves an assignment alone if it reads the field that it writes.
pub(super) fn needs_keeping(field: FieldId, value: &Expr) -> bool {
    let mut read = BTreeSet::new();
    fields_of(value, &mut read);
    !value.operands().is_empty() && !read.contains(&field)
}

/// The fields that statements use, through the tables that they apply too.
pub(super) fn fields_in(pipeline: &Pipeline, statements: &[Statement], found: &mut BTreeSet<FieldId>) {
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

pub(super) fn fields_of(expr: &Expr, found: &mut BTreeSet<FieldId>) {
    expr.visit(&mut |part| found.extend(part.as_field()));
}

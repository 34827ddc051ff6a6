//! Makes controls of the sections that lie deep, so that the P4 text stays shallow. p4c puts them back in place.

use std::collections::HashSet;

use p4cep_ir::ids::IndexVec;
use p4cep_ir::pipeline::{Pipeline, Routine, RoutineId, Statement};

/// A section becomes a control if it would otherwise reach this level of indentation.
const DEEPEST: usize = 5;

/// Routines come to stand before those that call them.
pub(super) fn outline(pipeline: &mut Pipeline) {
    let old = std::mem::take(&mut pipeline.routines);
    let Pipeline { fields, actions, tables, registers, counters, .. } = &*pipeline;
    let names = (old.iter().map(|it| &it.name))
        .chain(fields.iter().map(|it| &it.name))
        .chain(actions.iter().map(|it| &it.name))
        .chain(tables.iter().map(|it| &it.name))
        .chain(registers.iter().map(|it| &it.name))
        .chain(counters.iter().map(|it| &it.name));
    let names = names.map(|name| name.replace('_', "")).collect();
    let mut outliner = Outliner { routines: IndexVec::new(), renumbered: Vec::new(), names };
    for mut routine in old {
        outliner.block(&mut routine.body, 0);
        outliner.renumbered.push(outliner.routines.next_idx());
        outliner.routines.push(routine);
    }
    outliner.block(&mut pipeline.body, 0);
    pipeline.routines = outliner.routines;
}

struct Outliner {
    routines: IndexVec<RoutineId, Routine>,
    /// By the number that each routine had.
    renumbered: Vec<RoutineId>,
    /// Those that are taken, without underscores, as the type of a control has none.
    names: HashSet<String>,
}

/// The levels of indentation that statements take, if no section inside them becomes a control.
fn depth(statements: &[Statement]) -> usize {
    let of = |statement: &Statement| match statement {
        Statement::If(_, yes, no) => (1 + depth(yes)).max(depth(no) + usize::from(!is_else_if(no))),
        other => other.blocks().into_iter().map(depth).max().unwrap_or(0),
    };
    statements.iter().map(of).max().unwrap_or(0)
}

fn is_else_if(block: &[Statement]) -> bool {
    matches!(block, [Statement::If(..)])
}

impl Outliner {
    fn block(&mut self, statements: &mut Vec<Statement>, level: usize) {
        for mut statement in std::mem::take(statements) {
            match &mut statement {
                Statement::Section(name, body) if level > 0 && level + depth(body) >= DEEPEST => {
                    self.block(body, 0);
                    statements.push(self.control(name, std::mem::take(body)));
                    continue;
                }
                Statement::Section(_, body) => {
                    self.block(body, level);
                    statements.append(body);
                    continue;
                }
                Statement::Call(routine) | Statement::Each(_, routine) => *routine = self.renumbered[*routine],
                Statement::If(_, yes, no) => {
                    self.block(yes, level + 1);
                    self.block(no, level + usize::from(!is_else_if(no)));
                }
                other => other.blocks_mut().into_iter().for_each(|block| self.block(block, level)),
            }
            statements.push(statement);
        }
    }

    /// Gives the call. A comment that opens the body goes above the control.
    fn control(&mut self, wish: &str, mut body: Vec<Statement>) -> Statement {
        let comment = if let Some(Statement::Comment(text)) = body.first() { text.clone() } else { String::new() };
        body.drain(..usize::from(!comment.is_empty()));
        let mut names = (1..).map(|copy| if copy > 1 { format!("run_{wish}_{copy}") } else { format!("run_{wish}") });
        let name = names.find(|name| self.names.insert(name.replace('_', ""))).expect("there is no end to them");
        self.routines.push(Routine { name, comment, body });
        Statement::Call(self.routines.last_idx())
    }
}

//! The steps that a chip's operators are made of.

use p4cep_ir::pipeline::{Case, Expr, Node, Place, RegisterId, Stateful, Statement, id};

use crate::lower::context::Context;
use crate::lower::tofino::Tofino;

pub(super) fn refuse(cx: &mut Context<Tofino>, cause: &str, remedy: &str) {
    let Tofino { chip, clause, ref mut refusal, .. } = cx.backend;
    refusal.get_or_insert(chip.refusal(clause, cause, remedy));
}

/// One touch of a register by its ALU. The cases give `result` its value.
pub(super) fn alu(
    cx: &mut Context<Tofino>,
    register: RegisterId,
    index: &Expr,
    result: &Expr,
    cases: impl FnOnce(&Expr) -> Vec<Case>,
) {
    let width = cx.pipeline.registers[register].width;
    let cell = cx.local("cell", width);
    let stateful =
        Stateful { register, index: index.clone(), cell: id(&cell), result: Some(id(result)), cases: cases(&cell) };
    cx.push(Statement::Stateful(stateful));
}

/// Declares a register, touches it, and gives the result.
pub(super) fn touch(
    cx: &mut Context<Tofino>,
    name: &str,
    comment: &str,
    (width, size): (u32, u64),
    index: &Expr,
    cases: impl FnOnce(&Expr) -> Vec<Case>,
) -> Expr {
    let register = cx.register(name, comment, width, size);
    let result = cx.local(&format!("old_{name}"), width);
    let mut only_tests = false;
    alu(cx, register, index, &result, |cell| {
        let cases = cases(cell);
        let is_test = |output: &Expr| {
            output.value().is_some()
                || matches!(&*output.node, Node::Select(_, yes, no) if yes.value().and(no.value()).is_some())
        };
        only_tests = cases.iter().flat_map(|case| &case.output).all(is_test);
        cases
    });
    if only_tests {
        cx.pipeline.fields[id(&result)].name = cx.builder.name(&format!("{name}_test"));
    }
    result
}

/// A byte that is 0 unless a step sets it. So a test of it needs none of that step's conditions.
pub(super) fn flag(cx: &mut Context<Tofino>, name: &str) -> Expr {
    cx.field(name, 8, Place::Metadata)
}

/// The pieces of a value that the chip's fields hold, from the lowest. The last is widened to a field's size.
pub(super) fn limbs(value: &Expr, signed: bool) -> Vec<Expr> {
    let limb = |low: u32| {
        let width = (value.width - low).min(32);
        value.slice(low, width).resized(width.next_power_of_two().max(8), signed)
    };
    (0..value.width).step_by(32).map(limb).collect()
}

pub(super) fn joined(limbs: &[Expr]) -> Expr {
    Expr::concat(limbs.iter().rev().cloned())
}

pub(super) fn case(test: impl Into<Expr>, write: impl Into<Option<Expr>>, output: impl Into<Option<Expr>>) -> Case {
    Case { test: test.into(), write: write.into(), output: output.into() }
}

pub(super) fn otherwise(write: impl Into<Option<Expr>>, output: impl Into<Option<Expr>>) -> Case {
    case(Expr::truth(true), write, output)
}

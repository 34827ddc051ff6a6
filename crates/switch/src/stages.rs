//! The stages of a chip as machine code.

use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{InstBuilder, Value};
use p4cep_ir::pipeline::{Expr, Fate, Place, Staged, Stateful, Statement, Unit};
use p4cep_ir::wire::chip_reports::SPARE_BYTES;

use super::codegen::{Codegen, trusted};
use super::memory::Memory;
use super::statements;

/// What a chip's field holds before it is assigned is not known, so nothing may count on zero.
const LEFT_OVER: u32 = 0xa5c3_b5d7;

pub(crate) fn is_recirculated(code: &mut Codegen) -> Value {
    let address = code.address(code.memory.as_ptr().wrapping_byte_add(std::mem::offset_of!(Memory, is_recirculated)));
    code.builder.ins().load(I64, trusted(), address, 0)
}

/// Reads the carried fields from a frame that the egress made, and gives the length of all before its rest.
pub(crate) fn restore(code: &mut Codegen) -> Value {
    let pipeline = code.pipeline;
    let frame = &pipeline.staged.as_ref().expect("only a chip restores fields").frame;
    let mut start = pipeline.bytes_of(frame.fields()) - pipeline.bytes_of(frame.carried.clone());
    for &field in &frame.carried {
        let end = start + pipeline.bytes_of([field]);
        let value = code.big_endian(code.input, start as u32, end as u32);
        statements::define(code, field, &vec![Some(value)]);
        start = end;
    }
    code.word((start + SPARE_BYTES) as u64)
}

pub(crate) fn stages(code: &mut Codegen, staged: &Staged) {
    let pipeline = code.pipeline;
    for field in staged.units().flat_map(Unit::writes).filter(|&field| pipeline.fields[field].place == Place::Local) {
        statements::assign(code, field, &pipeline.field(field).like(LEFT_OVER));
    }
    let run = |this: &mut Codegen, egress: bool| {
        let stages = staged.stages.iter().filter(|stage| stage.egress == egress);
        stages.flat_map(|stage| &stage.steps).for_each(|step| unit(this, step));
    };
    run(code, false);
    let dropped = code.scalar(&pipeline.field(pipeline.fate(Fate::DropInIngress)));
    code.branch(dropped, |_| {}, |this| run(this, true));
}

fn unit(code: &mut Codegen, unit: &Unit) {
    let actions = Vec::from_iter(unit.actions.iter().map(|action| Vec::from_iter(action.iter().map(Statement::from))));
    let done = code.builder.create_block();
    let blocks = Vec::from_iter(unit.actions.iter().map(|_| code.builder.create_block()));
    let block = |outcome: &Option<usize>| outcome.map_or(done, |action| blocks[action]);
    let (rules, otherwise) = unit.rules.split();
    for (cube, outcome) in rules {
        let parts = cube.0.iter().map(|&(field, mask, value)| (code.pipeline.field(field) & u64::from(mask)).is(value));
        let misses = code.test(&!Expr::all(parts));
        code.require(misses, block(outcome), None);
    }
    code.builder.ins().jump(block(otherwise), &[]);
    for (action, &block) in blocks.iter().enumerate().take(if unit.lookup.is_some() { 1 } else { usize::MAX }) {
        code.builder.switch_to_block(block);
        match &unit.lookup {
            Some(lookup) => statements::look_up(
                code,
                lookup.table,
                &lookup.keys,
                &Vec::from_iter(actions.iter().map(Vec::as_slice)),
            ),
            None => statements::statements(code, &actions[action]),
        }
        code.builder.ins().jump(done, &[]);
    }
    code.builder.switch_to_block(done);
}

pub(crate) fn stateful(code: &mut Codegen, Stateful { register, index, cell, result, cases }: &Stateful) {
    let address = statements::cell(code, *register, index);
    let old = code.load(address, 0, code.pipeline.fields[*cell].width);
    statements::define(code, *cell, &old);
    if let Some(value) = &cases[0].write {
        let value = code.number(value);
        code.store(&value, address, 0);
    }
    result.zip(cases[0].output.as_ref()).into_iter().for_each(|(field, value)| statements::assign(code, field, value));
}

/// Called by generated code, with a number's words from the lowest. A chip hashes the highest byte first.
pub(crate) unsafe extern "C" fn crc(words: *mut u8, bytes: u64) -> u64 {
    // SAFETY: the code has put that many bytes on its stack, and does not read them again.
    let bytes = unsafe { std::slice::from_raw_parts_mut(words, bytes as usize) };
    bytes.reverse();
    crc32fast::hash(bytes).into()
}

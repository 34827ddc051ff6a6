//! The stages of a chip as machine code.

use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{InstBuilder, Value};
use p4cep_ir::pipeline::{Expr, Fate, Place, Staged, Stateful, Unit};
use p4cep_ir::wire::chip_reports::SPARE_BYTES;

use super::codegen::{Codegen, trusted};
use super::memory::Memory;

/// What a chip's field holds before it is assigned is not known, so nothing may count on zero.
const LEFT_OVER: u32 = 0xa5c3_b5d7;

impl Codegen<'_> {
    pub fn came_round(&mut self) -> Value {
        let address = self.address(self.memory.as_ptr().wrapping_byte_add(std::mem::offset_of!(Memory, came_round)));
        self.builder.ins().load(I64, trusted(), address, 0)
    }

    /// Reads the carried fields from a frame that the egress made, and gives the length of all before its rest.
    pub fn restore(&mut self) -> Value {
        let pipeline = self.pipeline;
        let frame = &pipeline.staged.as_ref().expect("only a chip restores fields").frame;
        let mut start = pipeline.bytes_of(frame.fields()) - pipeline.bytes_of(frame.carried.clone());
        for &field in &frame.carried {
            let end = start + pipeline.bytes_of([field]);
            let value = self.big_endian(self.input, start as u32, end as u32);
            self.define(field, &vec![Some(value)]);
            start = end;
        }
        self.word((start + SPARE_BYTES) as u64)
    }

    pub fn stages(&mut self, staged: &Staged) {
        let pipeline = self.pipeline;
        for field in staged.units().flat_map(Unit::writes).filter(|&field| pipeline.fields[field].place == Place::Local)
        {
            self.assign(field, &pipeline.field(field).like(LEFT_OVER));
        }
        let run = |this: &mut Self, egress: bool| {
            let stages = staged.stages.iter().filter(|stage| stage.egress == egress);
            stages.flat_map(|stage| &stage.steps).for_each(|unit| this.unit(unit));
        };
        run(self, false);
        let dropped = self.scalar(&pipeline.field(pipeline.fate(Fate::DropInIngress)));
        self.branch(dropped, |_| {}, |this| run(this, true));
    }

    fn unit(&mut self, unit: &Unit) {
        let done = self.builder.create_block();
        let blocks = Vec::from_iter(unit.actions.iter().map(|_| self.builder.create_block()));
        let block = |outcome: &Option<usize>| outcome.map_or(done, |action| blocks[action]);
        let (rules, otherwise) = unit.rules.split();
        for (cube, outcome) in rules {
            let parts =
                cube.0.iter().map(|&(field, mask, value)| (self.pipeline.field(field) & u64::from(mask)).is(value));
            let misses = self.test(&!Expr::all(parts));
            self.require(misses, block(outcome), None);
        }
        self.builder.ins().jump(block(otherwise), &[]);
        for (action, &block) in blocks.iter().enumerate().take(if unit.lookup.is_some() { 1 } else { usize::MAX }) {
            self.builder.switch_to_block(block);
            match &unit.lookup {
                Some(lookup) => {
                    self.look_up(lookup.table, &lookup.keys, &Vec::from_iter(unit.actions.iter().map(Vec::as_slice)))
                }
                None => self.statements(&unit.actions[action]),
            }
            self.builder.ins().jump(done, &[]);
        }
        self.builder.switch_to_block(done);
    }

    pub fn stateful(&mut self, Stateful { register, index, cell, result, cases }: &Stateful) {
        let address = self.cell(*register, index);
        let old = self.load(address, 0, self.pipeline.fields[*cell].width);
        self.define(*cell, &old);
        if let Some(value) = &cases[0].write {
            let value = self.number(value);
            self.store(&value, address, 0);
        }
        result.zip(cases[0].output.as_ref()).into_iter().for_each(|(field, value)| self.assign(field, value));
    }
}

/// Called by generated code, with a number's words from the lowest. A chip hashes the highest byte first.
pub unsafe extern "C" fn crc(words: *mut u8, bytes: u64) -> u64 {
    // SAFETY: the code has put that many bytes on its stack, and does not read them again.
    let bytes = unsafe { std::slice::from_raw_parts_mut(words, bytes as usize) };
    bytes.reverse();
    crc32fast::hash(bytes).into()
}

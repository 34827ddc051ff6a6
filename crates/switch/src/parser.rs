//! The parser as jumps. Extracting a header only notes where it lies.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Block, InstBuilder, Value};
use p4cep_ir::pipeline::{Place, StateId, Step};

use super::codegen::Codegen;
use super::overrun::Overrun;
use super::{stages, statements};

pub(crate) fn parse(code: &mut Codegen, resumed: Value) {
    let Some((first, later)) = code.pipeline.start else { return };
    let (offset, zeros) = (code.parsed, code.address(code.memory().zeros.as_ptr()));
    code.put(offset, 0);
    code.put(code.parser_error, 0);
    for (address, elements) in code.headers.clone() {
        code.builder.def_var(address, zeros);
        code.put(elements, 0);
    }
    let mut chip = code.pipeline.staged.as_ref().map(|staged| Overrun::new(code, staged));
    let [accept, too_short] = [(); 2].map(|()| code.builder.create_block());
    let blocks = Vec::from_iter(code.pipeline.states.iter().map(|_| code.builder.create_block()));
    let walked = code.fused.map(|(walk, _)| walk.first_state);
    let block =
        |state: Option<StateId>| state.filter(|&state| Some(state) != walked).map_or(accept, |state| blocks[state]);
    code.builder.ins().brif(resumed, blocks[later], &[], blocks[first], &[]);

    for (state, &start) in code.pipeline.states.iter().zip(&blocks) {
        code.builder.switch_to_block(start);
        chip.iter_mut().for_each(|chip| chip.enter(code, state, too_short));
        for step in &state.steps {
            let bytes = match step {
                Step::Assign(field, value) => {
                    statements::assign(code, *field, value);
                    continue;
                }
                Step::Advance(bytes) => code.scalar(bytes),
                Step::Restore => stages::restore(code),
                Step::Require => continue,
                Step::ExtractByte(_) => code.word(1),
                Step::Extract(header, _) => code.word(code.pipeline.headers[*header].bytes.into()),
            };
            let before = code.builder.use_var(offset);
            let after = code.builder.ins().iadd(before, bytes);
            match &chip {
                Some(chip) => chip.note(code, step, before),
                None => require_bytes(code, after, too_short),
            }
            code.builder.def_var(offset, after);
            let extracted = match *step {
                Step::Extract(header, element) => Some((header, element)),
                // Lowering reads no byte past those that are extracted.
                Step::ExtractByte(field) => match code.pipeline.fields[field].place {
                    Place::Header { header, offset: 0 } => Some((header, 0)),
                    _ => None,
                },
                _ => None,
            };
            if let Some((header, element)) = extracted {
                let (address, elements) = code.headers[header];
                if element == 0 {
                    let start = code.builder.ins().iadd(code.input, before);
                    code.builder.def_var(address, start);
                }
                code.put(elements, element as u64 + 1);
            }
        }
        chip.iter().for_each(|chip| chip.leave(code, too_short));
        if let Some(select) = &state.select {
            let value = code.scalar(select);
            for &(case, next) in &state.cases {
                let differs = code.builder.ins().icmp_imm_u(IntCC::NotEqual, value, case as i64);
                code.require(differs, block(next), None);
            }
        }
        code.builder.ins().jump(block(state.otherwise), &[]);
    }

    code.builder.switch_to_block(too_short);
    code.mark_cold();
    code.put(code.parser_error, 1);
    code.builder.ins().jump(accept, &[]);
    code.builder.switch_to_block(accept);
    chip.iter().for_each(|chip| chip.finish(code));
}

pub(crate) fn require_bytes(code: &mut Codegen, count: Value, too_short: Block) {
    let fits = code.builder.ins().icmp(IntCC::UnsignedLessThanOrEqual, count, code.length);
    code.require(fits, too_short, None);
}

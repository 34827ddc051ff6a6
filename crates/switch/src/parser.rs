//! The parser as jumps. Extracting a header only notes where it lies.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Block, InstBuilder, Value};
use p4cep_ir::pipeline::{Place, StateId, Step};

use super::codegen::Codegen;
use super::overrun::Overrun;

impl Codegen<'_> {
    pub fn parse(&mut self, resumed: Value) {
        let Some((first, later)) = self.pipeline.start else { return };
        let (offset, zeros) = (self.parsed, self.address(self.memory().zeros.as_ptr()));
        self.put(offset, 0);
        self.put(self.parser_error, 0);
        for (address, elements) in self.headers.clone() {
            self.builder.def_var(address, zeros);
            self.put(elements, 0);
        }
        let mut chip = self.pipeline.staged.as_ref().map(|staged| Overrun::new(self, staged));
        let [accept, too_short] = [(); 2].map(|()| self.builder.create_block());
        let blocks = Vec::from_iter(self.pipeline.states.iter().map(|_| self.builder.create_block()));
        let walked = self.fused.map(|(walk, _)| walk.first_state);
        let block =
            |state: Option<StateId>| state.filter(|&state| Some(state) != walked).map_or(accept, |state| blocks[state]);
        self.builder.ins().brif(resumed, blocks[later], &[], blocks[first], &[]);

        for (state, &start) in self.pipeline.states.iter().zip(&blocks) {
            self.builder.switch_to_block(start);
            chip.iter_mut().for_each(|chip| chip.enter(self, state, too_short));
            for step in &state.steps {
                let bytes = match step {
                    Step::Assign(field, value) => {
                        self.assign(*field, value);
                        continue;
                    }
                    Step::Advance(bytes) => self.scalar(bytes),
                    Step::Restore => self.restore(),
                    Step::Require => continue,
                    Step::ExtractByte(_) => self.word(1),
                    Step::Extract(header, _) => self.word(self.pipeline.headers[*header].bytes.into()),
                };
                let before = self.builder.use_var(offset);
                let after = self.builder.ins().iadd(before, bytes);
                match &chip {
                    Some(chip) => chip.note(self, step, before),
                    None => self.require_bytes(after, too_short),
                }
                self.builder.def_var(offset, after);
                let extracted = match *step {
                    Step::Extract(header, element) => Some((header, element)),
                    // Lowering reads no byte past those that are extracted.
                    Step::ExtractByte(field) => match self.pipeline.fields[field].place {
                        Place::Header { header, offset: 0 } => Some((header, 0)),
                        _ => None,
                    },
                    _ => None,
                };
                if let Some((header, element)) = extracted {
                    let (address, elements) = self.headers[header];
                    if element == 0 {
                        let start = self.builder.ins().iadd(self.input, before);
                        self.builder.def_var(address, start);
                    }
                    self.put(elements, element as u64 + 1);
                }
            }
            chip.iter().for_each(|chip| chip.leave(self, too_short));
            if let Some(select) = &state.select {
                let value = self.scalar(select);
                for &(case, next) in &state.cases {
                    let differs = self.builder.ins().icmp_imm_u(IntCC::NotEqual, value, case as i64);
                    self.require(differs, block(next), None);
                }
            }
            self.builder.ins().jump(block(state.otherwise), &[]);
        }

        self.builder.switch_to_block(too_short);
        self.mark_cold();
        self.put(self.parser_error, 1);
        self.builder.ins().jump(accept, &[]);
        self.builder.switch_to_block(accept);
        chip.iter().for_each(|chip| chip.finish(self));
    }

    pub fn require_bytes(&mut self, count: Value, too_short: Block) {
        let fits = self.builder.ins().icmp(IntCC::UnsignedLessThanOrEqual, count, self.length);
        self.require(fits, too_short, None);
    }
}

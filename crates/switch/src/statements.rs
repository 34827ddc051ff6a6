//! Statements as machine code.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{InstBuilder, Value};
use p4cep_ir::pipeline::{Expr, FieldId, HeaderId, RegisterId, Statement, TableId, Walk, limbs};

use super::codegen::{Codegen, trusted};
use super::memory::{Cells, Touch};
use super::numbers::Number;
use super::tables::{ACTION_BITS, Index};
use super::walker::Walker;
use super::{maps, memory, tables, walker};

/// Its parameters and its statements.
type Action<'a> = (&'a [(String, u32)], &'a [Statement]);

impl Codegen<'_> {
    pub fn statements(&mut self, statements: &[Statement]) {
        statements.iter().for_each(|statement| self.statement(statement));
    }

    fn statement(&mut self, statement: &Statement) {
        match statement {
            // The built-in switch has no ports.
            Statement::Comment(_) | Statement::CopyNext(..) => {}
            Statement::Assign(field, value) => self.assign(*field, value),
            Statement::If(test, yes, no) => {
                let test = self.test(test);
                self.branch(test, |this| this.statements(yes), |this| this.statements(no));
            }
            Statement::Apply(table, element) => self.apply(*table, *element),
            Statement::Access { register, index, read, write } => {
                let touch = match write {
                    Some(value) if value.is_always_zero() && read.is_none() => Touch::Clear,
                    Some(_) => Touch::Write,
                    None => Touch::Read,
                };
                let cell = self.cell_for(touch, *register, index);
                if let Some(field) = *read {
                    let value = self.load(cell, 0, self.pipeline.fields[field].width);
                    self.define(field, &value);
                }
                if let Some(value) = write {
                    let value = self.number(value);
                    self.store(&value, cell, 0);
                }
            }
            Statement::Count(counter, index) => {
                let counts = &self.memory().counters[*counter];
                let (base, size) = (self.address(counts.as_ptr()), self.word(counts.len() as u64));
                let cell = self.element(base, size, 1, index, self.pipeline.registers.len());
                let count = self.builder.ins().load(I64, trusted(), cell, 0);
                let count = self.builder.ins().iadd_imm_u(count, 1);
                self.builder.ins().store(trusted(), count, cell, 0);
            }
            Statement::Report(report, values) => {
                let mut words = vec![Some(self.word(*report as u64))];
                values.iter().for_each(|value| words.extend(self.number(value)));
                let cursor = self.builder.use_var(self.cursor);
                self.store(&words, cursor, 0);
                let cursor = self.builder.ins().iadd_imm_u(cursor, 8 * words.len() as i64);
                self.builder.def_var(self.cursor, cursor);
            }
            Statement::Stateful(stateful) => self.stateful(stateful),
            Statement::Clause(_, body) | Statement::Section(_, body) => self.statements(body),
            // These only tell `fit` what a chip may leave out.
            Statement::WriteBack | Statement::Drop => {}
            Statement::Resubmit => self.put(self.again, 1),
            Statement::Call(routine) => self.statements(&self.pipeline.routines[*routine].body),
            Statement::Each(stack, routine) => self.each(*stack, &self.pipeline.routines[*routine].body),
            Statement::Walk(_, stages) => match self.fused {
                Some((walk, walker)) => self.walk(walk, walker),
                None => self.statements(stages),
            },
            Statement::Claim { map, key, now, admit, slot } => {
                let key = self.number(key);
                let arguments = [
                    self.address(self.memory.as_ptr()),
                    self.word(*map as u64),
                    self.spill(&key, 0),
                    self.scalar(now),
                    self.word((*admit).into()),
                ];
                let found = self.call(maps::claim as *const u8, &arguments);
                self.define(*slot, &vec![Some(found)]);
            }
        }
    }

    pub fn assign(&mut self, field: FieldId, value: &Expr) {
        let value = self.quotient(value).unwrap_or_else(|| self.number(value));
        self.define(field, &value);
    }

    pub fn define(&mut self, field: FieldId, value: &Number) {
        for (index, &word) in value.iter().enumerate() {
            let word = self.materialize(word);
            self.builder.def_var(self.fields[field][index], word);
        }
    }

    pub fn cell(&mut self, register: RegisterId, index: &Expr) -> Value {
        self.cell_for(Touch::Write, register, index)
    }

    fn cell_for(&mut self, touch: Touch, register: RegisterId, index: &Expr) -> Value {
        let cells = &self.memory().registers[register];
        if cells.sparse.is_some() {
            let arguments = [
                self.address(self.memory.as_ptr()),
                self.word(register as u64),
                self.scalar(index),
                self.word(touch as u64),
            ];
            let (cell, failure) =
                (self.call(memory::sparse_cell as *const u8, &arguments), self.word(register as u64 + 1));
            self.require(cell, self.exit, Some(failure));
            return cell;
        }
        let [base, size] = if self.pipeline.grows(register) {
            let place = self.address(cells);
            [std::mem::offset_of!(Cells, base), std::mem::offset_of!(Cells, size)]
                .map(|offset| self.builder.ins().load(I64, trusted(), place, offset as i32))
        } else {
            [self.address(cells.base), self.word(cells.size)]
        };
        self.element(base, size, cells.stride, index, register)
    }

    /// The address of an element, once its index is known to be in range.
    fn element(&mut self, base: Value, size: Value, stride: usize, index: &Expr, register: RegisterId) -> Value {
        let is_first = index.is_always_zero();
        let index = self.scalar(index);
        if !is_first {
            let (inside, failure) =
                (self.builder.ins().icmp(IntCC::UnsignedLessThan, index, size), self.word(register as u64 + 1));
            self.require(inside, self.exit, Some(failure));
        }
        let offset = self.builder.ins().imul_imm_u(index, 8 * stride as i64);
        self.builder.ins().iadd(base, offset)
    }

    fn each(&mut self, stack: HeaderId, body: &[Statement]) {
        let ((address, elements), [top, done]) = (self.headers[stack], [(); 2].map(|()| self.builder.create_block()));
        self.builder.ins().jump(top, &[]);
        self.builder.switch_to_block(top);
        let left = self.builder.use_var(elements);
        self.require(left, done, None);
        self.statements(body);
        let current = self.builder.use_var(address);
        let (next, left) = (
            self.builder.ins().iadd_imm_u(current, i64::from(self.pipeline.headers[stack].bytes)),
            self.builder.ins().iadd_imm_s(left, -1),
        );
        self.builder.def_var(address, next);
        self.builder.def_var(elements, left);
        self.builder.ins().jump(top, &[]);
        self.builder.switch_to_block(done);
        let zeros = self.address(self.memory().zeros.as_ptr());
        self.builder.def_var(address, zeros);
    }

    fn apply(&mut self, id: TableId, element: usize) {
        let pipeline = self.pipeline;
        let keys = Vec::from_iter(pipeline.keys_at(id, element).map(|(field, _)| pipeline.field(field)));
        let bodies = pipeline.tables[id].actions.iter().map(|&action| pipeline.actions[action].body.as_slice());
        self.look_up(id, &keys, &Vec::from_iter(bodies));
    }

    /// `bodies` are what the table's actions do.
    pub fn look_up(&mut self, id: TableId, keys: &[Expr], bodies: &[&[Statement]]) {
        let (declared, table) =
            (&self.pipeline.tables[id], self.tables[id].as_ref().expect("tables that are applied are built"));
        let actions = declared.actions.iter().map(|&action| self.pipeline.actions[action].parameters.as_slice());
        let actions: Vec<Action> = actions.zip(bodies.iter().copied()).collect();
        let found = match &table.index {
            Index::Dense { bits, results } => {
                let mut index = self.word(0);
                for (key, &(low, count)) in keys.iter().zip(bits).filter(|(_, bits)| bits.1 > 0) {
                    let part = self.number(&key.slice(low, count))[0];
                    let (high, part) = (self.builder.ins().ishl_imm_u(index, i64::from(count)), self.materialize(part));
                    index = self.builder.ins().bor(high, part);
                }
                let (base, offset) = (self.address(results.as_ptr()), self.builder.ins().ishl_imm_u(index, 2));
                let address = self.builder.ins().iadd(base, offset);
                self.builder.ins().uload32(trusted(), address, 0)
            }
            Index::Hashed { .. } | Index::Sorted | Index::BitVectorTable(_) => {
                let key = self.number(&Expr::concat(keys.to_vec()));
                let arguments = [self.address(table), self.spill(&key, key.len())];
                self.call(tables::look_up as *const u8, &arguments)
            }
        };
        let hit = |this: &mut Self| {
            let (base, words) =
                (this.address(table.arguments()), this.builder.ins().ushr_imm_u(found, i64::from(ACTION_BITS)));
            let offset = this.builder.ins().ishl_imm_u(words, 3);
            let (arguments, chosen) =
                (this.builder.ins().iadd(base, offset), this.builder.ins().band_imm_u(found, (1 << ACTION_BITS) - 1));
            this.dispatch(&actions, 1, chosen, arguments);
        };
        self.branch(found, hit, |this| this.act(actions[declared.on_miss], None));
    }

    fn dispatch(&mut self, actions: &[Action], number: i64, chosen: Value, arguments: Value) {
        let [action, _, ..] = *actions else { return self.act(actions[0], Some(arguments)) };
        let is_this = self.builder.ins().icmp_imm_u(IntCC::Equal, chosen, number);
        self.branch(
            is_this,
            |this| this.act(action, Some(arguments)),
            |this| this.dispatch(&actions[1..], number + 1, chosen, arguments),
        );
    }

    /// Runs an action with the arguments at an address, or with zeros.
    fn act(&mut self, (parameters, body): Action, arguments: Option<Value>) {
        let mut word = 0;
        let argument = |&(_, width): &(String, u32)| {
            word += limbs(width);
            arguments.map_or(vec![None; limbs(width)], |address| self.load(address, word - limbs(width), width))
        };
        self.arguments = parameters.iter().map(argument).collect();
        self.statements(body);
    }

    /// The whole payload in one pass: the walker takes the plain steps, and the table is applied for any other.
    fn walk(&mut self, walk: &Walk, walker: &Walker) {
        let [state, offset, left] = [walk.state, walk.offset, walk.left].map(|field| self.pipeline.field(field));
        let goes_on = state.below(&state.like(walk.stop)) & left.is_set();
        let [top, done] = [(); 2].map(|()| self.builder.create_block());
        self.builder.ins().jump(top, &[]);
        self.builder.switch_to_block(top);
        let (start, bytes, unfinished) = (self.scalar(&offset), self.scalar(&left), self.test(&goes_on));
        self.require(unfinished, done, None);
        let end = self.builder.ins().iadd(start, bytes);
        let inside = self.builder.ins().icmp(IntCC::UnsignedLessThanOrEqual, end, self.length);
        self.require(inside, done, None);
        let first = self.builder.ins().iadd(self.input, start);
        let arguments = [self.address(walker), self.scalar(&state), first, bytes];
        let result = self.call(walker::walk as *const u8, &arguments);
        let (reached, taken) =
            (self.builder.ins().band_imm_u(result, i64::from(u32::MAX)), self.builder.ins().ushr_imm_u(result, 32));
        let rest = self.builder.ins().isub(bytes, taken);
        self.define(walk.state, &vec![Some(reached)]);
        self.define(walk.left, &vec![Some(rest)]);
        let unfinished = self.test(&goes_on);
        self.require(unfinished, done, None);

        let (next, start) = (self.builder.ins().iadd(first, taken), self.builder.ins().iadd(start, taken));
        self.builder.def_var(self.headers[walk.bytes].0, next);
        self.apply(walk.table, 0);
        self.define(walk.offset, &vec![Some(start)]);
        self.assign(walk.offset, &(&offset + 1));
        self.assign(walk.left, &(&left - 1));
        self.builder.ins().jump(top, &[]);
        self.builder.switch_to_block(done);
        self.assign(walk.left, &left.like(0u8));
    }
}

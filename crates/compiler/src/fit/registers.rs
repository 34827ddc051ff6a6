//! Registers. A pass touches each once, so a read and a write become one exchange. If the new value depends on the old,
//! the packet carries it round and writes it on its next pass.

use std::collections::BTreeSet;

use p4cep_ir::pipeline::*;

use super::circuit::{Bit, Bits, Circuit, fits_table, numbered};
use super::numbers::LIMB;
use super::words::{container, padded, significant};

/// A register that is only read and written, and what the pass has done with it so far.
pub struct Plain {
    index: Bits,
    /// For each 32 bits of it: the step, and the field that the step reads them into.
    limbs: Vec<(usize, FieldId)>,
    /// The condition of each read that is not inside the block of another.
    reads: Vec<Test>,
    written: Test,
    gives_new: bool,
    /// For each use so far, the conditions of the blocks that it is in.
    uses: Vec<Vec<Test>>,
    new: Option<Bits>,
}

/// A case as the fitted statement has it: its write and its output.
type Operation = (Option<Expr>, Option<Expr>);

pub fn read_last(body: &[Statement]) -> BTreeSet<RegisterId> {
    let (mut read_so_far, mut written_after) = (BTreeSet::new(), BTreeSet::new());
    visit(body, &mut |statement| {
        if let Statement::Access { register, read, write, .. } = statement {
            read_so_far.extend(read.map(|_| *register));
            written_after.extend(write.as_ref().map(|_| *register).filter(|it| read_so_far.contains(it)));
        }
    });
    &read_so_far - &written_after
}

impl Circuit {
    fn index(&mut self, register: RegisterId, bits: &[Bit]) -> Expr {
        let needed = self.builder.pipeline.registers[register].size.next_power_of_two().ilog2().max(1) as usize;
        let bits = padded(&bits[..significant(bits).min(needed)], needed);
        let word = self.word(&bits, self.size_for(&[&bits]));
        word.to(needed as u32)
    }

    fn unit_for(&mut self, step: usize, at: Stateful, rules: &Rules<Option<Operation>>) {
        let (rules, operations) = numbered(rules);
        let action = |(write, output): Operation| {
            let result = at.result.filter(|_| output.is_some());
            let cases = vec![Case { test: Expr::truth(true), write, output }];
            vec![Statement::Stateful(Stateful { result, cases, ..at.clone() })]
        };
        let unit = &mut self.steps[step].unit;
        (unit.rules, unit.actions) = (rules, operations.into_iter().map(action).collect());
        self.note_wires(step);
    }

    fn empty_step(&mut self, register: RegisterId) -> usize {
        self.hint = self.builder.pipeline.registers[register].name.clone();
        self.add("update", Rules::always(None), Vec::new())
    }

    pub fn stateful(&mut self, Stateful { register, index, cell, result, cases }: &Stateful) {
        self.hint = self.builder.pipeline.registers[*register].name.clone();
        let index = self.bits(index);
        let at = Stateful {
            register: *register,
            index: self.index(*register, &index),
            cell: *cell,
            result: *result,
            cases: Vec::new(),
        };
        let mut tests = vec![self.guard()];
        let mut operations = Vec::new();
        for case in cases {
            tests.push(self.test(&case.test));
            operations.push((self.operands(*cell, &case.write), self.operands(*cell, &case.output)));
        }
        let decide = |tests: &[Test]| {
            let cases = tests[1..].iter().zip(&operations).rev();
            let chosen = cases.fold(Rules::always(None), |later, (test, operation)| {
                test.choose(&Rules::always(Some(operation.clone())), &later)
            });
            tests[0].choose(&chosen, &Rules::always(None))
        };
        let rules = Some(decide(&tests)).filter(fits_table);
        let rules = rules.unwrap_or_else(|| decide(&Vec::from_iter(tests.iter().map(|test| self.stored_test(test)))));
        let add = |this: &mut Self, result: Option<FieldId>| {
            let step = this.empty_step(*register);
            this.unit_for(step, Stateful { result, ..at }, &rules);
            step
        };
        let gives_result = rules.all().iter().any(|(_, operation)| matches!(operation, Some((_, Some(_)))));
        match result.filter(|_| gives_result) {
            Some(field) if self.is_local(field) => {
                self.name_after(field);
                let output = self.new_field(self.field(field).width);
                add(self, Some(output));
                self.values.insert(field, self.bits_of(output));
            }
            Some(field) => drop(self.renew(field, |this, new| add(this, Some(new)))),
            // Nothing can tell what such a register holds.
            None => {}
        }
    }

    /// Puts each part of the expression that does not depend on the cell in a field.
    fn operands(&mut self, cell: FieldId, value: &Option<Expr>) -> Option<Expr> {
        let mut operand = |part: &Expr| {
            (!part.mentions(cell) && part.width <= LIMB as u32).then(|| {
                let bits = self.bits(part);
                self.word(&bits, part.width)
            })
        };
        value.as_ref().map(|value| value.replaced(&mut operand))
    }

    pub fn access(&mut self, register: RegisterId, index: &Expr, read: Option<FieldId>, write: Option<&Expr>) {
        let (guard, index) = (self.guard(), self.bits(index));
        let mut plain = self.plain.shift_remove(&register).unwrap_or_else(|| self.split_register(register, &index));
        self.hint = self.builder.pipeline.registers[register].name.clone();
        if plain.index != index {
            if !plain.uses.iter().all(|earlier| self.excludes(earlier)) {
                let cause = "a pass can touch each register once, and one input reaches this state twice";
                self.refuse(cause, "join and aggregate each stream in one statement only");
            }
            plain.index = self.pick(&guard, &index, &plain.index);
        }
        if let Some(field) = read {
            if plain.reads.iter().all(|earlier| !self.guards.contains(earlier)) {
                plain.reads.push(guard.clone());
            }
            let old = Vec::from_iter(plain.limbs.iter().flat_map(|&(_, limb)| self.bits_of(limb)));
            let old = padded(&old, self.field(field).width as usize);
            let value = match &plain.new {
                Some(_)
                    if plain.gives_new
                        || plain.uses.iter().all(|earlier| self.excludes(earlier))
                        || self.and(plain.written.clone(), guard.clone()).never() =>
                {
                    old
                }
                Some(new) => self.pick(&plain.written, new, &old),
                None => old,
            };
            self.values.insert(field, value);
        }
        if let Some(value) = write {
            let value = self.bits(value);
            let stays = plain.new.take().filter(|_| !self.and(plain.written.clone(), guard.not()).never());
            plain.new = Some(stays.map_or(value.clone(), |earlier| self.pick(&guard, &value, &earlier)));
            plain.written = self.or(plain.written, guard);
        }
        plain.uses.push(self.guards.iter().chain(&self.tests).cloned().collect());
        self.plain.insert(register, plain);
    }

    /// Whether the current statement cannot run if these all hold.
    fn excludes(&self, others: &[Test]) -> bool {
        self.guards.iter().chain(&self.tests).any(|own| others.iter().any(|other| other.and(own).never()))
    }

    fn split_register(&mut self, register: RegisterId, index: &[Bit]) -> Plain {
        let Register { name, comment, width, size, .. } = self.builder.pipeline.registers[register].clone();
        let mut limbs = Vec::new();
        for low in (0..width as usize).step_by(LIMB) {
            let bits = container((width as usize - low).min(LIMB));
            let name =
                format!("{name}_{}", ["low", "high"].get(low / LIMB).map_or(low.to_string(), |&half| half.into()));
            self.builder.pipeline.registers[register].width = width.max(container(LIMB.min(width as usize)));
            let limb = if width <= LIMB as u32 { register } else { self.builder.register(&name, &comment, bits, size) };
            let step = self.empty_step(limb);
            self.hint = if self.hint.ends_with("_ago") { self.hint.clone() } else { format!("old_{}", self.hint) };
            let (cell, old) = (id(&self.placeholder("cell", bits)), self.new_field(bits));
            let at = Stateful { register: limb, index: Expr::zero(1), cell, result: Some(old), cases: Vec::new() };
            self.unit_for(step, at, &Rules::always(Some((None, Some(self.field(cell))))));
            self.wire(old).depth = self.depth(self.guard().key().into_keys()) + 1;
            self.wire(old).zero_from = bits.min(width - low as u32);
            limbs.push((step, old));
        }
        Plain {
            index: index.to_vec(),
            limbs,
            reads: Vec::new(),
            written: Test::always(false),
            gives_new: self.read_last.contains(&register),
            uses: Vec::new(),
            new: None,
        }
    }

    /// Writes the steps of the registers that are only read and written, now that all their uses are known.
    pub fn finish_registers(&mut self) {
        let mut plain = Vec::from_iter(std::mem::take(&mut self.plain).into_values());
        plain.sort_by_key(|plain| plain.limbs[0].0);
        let mut reads = Vec::new();
        for (plain, (limb, &(step, _))) in
            plain.iter().flat_map(|plain| std::iter::repeat(plain).zip(plain.limbs.iter().enumerate()))
        {
            let mut at = self.steps[step].unit.stateful().expect("it reads a register").clone();
            (self.clause, self.hint) =
                (self.steps[step].clause, self.builder.pipeline.registers[at.register].name.clone());
            at.index = self.index(at.register, &plain.index);
            let is_read = plain.reads.iter().fold(Test::always(false), |any, guard| self.or(any, guard.clone()));
            let read = is_read.map(|&is_read| is_read.then(|| (None, Some(self.field(at.cell)))));
            self.unit_for(step, at.clone(), &read);
            reads.push((plain, limb, step, at, read));
        }
        let mut flags = Vec::new();
        for (plain, limb, step, at, read) in reads {
            let Some(new) = plain.new.as_ref().and_then(|new| new.chunks(LIMB).nth(limb)) else { continue };
            let name = self.builder.pipeline.registers[at.register].name.clone();
            (self.clause, self.hint) = (self.steps[step].clause, format!("new_{name}"));
            let cell = self.field(at.cell);
            let new = &padded(new, cell.width as usize);
            let value = self.word(new, cell.width);
            let needs = self.ancestors(value.as_field().into_iter().chain(plain.written.key().into_keys()));
            let (writes, operation) = if plain.gives_new {
                (plain.written.clone(), (Some(value.clone()), Some(value)))
            } else if needs.contains(&step) {
                let saved = self.builder.field(&format!("{name}_to_write"), cell.width, Place::Carried);
                self.store(id(&saved), new, &Test::always(true));
                self.steps[step].writes_back = Some(self.is_same_next_pass(&at.index));
                let flag = self.carried_flag(&mut flags, &plain.written);
                (self.writing_back.and(&flag), (Some(saved), None))
            } else {
                (plain.written.clone(), (Some(value), Some(cell)))
            };
            let rules =
                self.combine([writes], |[writes]| writes.choose(&Rules::always(Some(operation.clone())), &read));
            self.unit_for(step, at, &rules);
        }
    }

    /// Whether `test` held in the pass before.
    fn carried_flag(&mut self, known: &mut Vec<(Test, FieldId)>, test: &Test) -> Test {
        let flag = known.iter().find(|(known, _)| known == test).map(|known| known.1).unwrap_or_else(|| {
            self.hint = "must_write".into();
            let (flag, bit) = (id(&self.builder.field("must_write", 8, Place::Carried)), self.bit_of(test.clone()));
            self.store(flag, &padded(&[bit], 8), &Test::always(true));
            known.push((test.clone(), flag));
            flag
        });
        self.test_of(Bit::Of(flag, 0))
    }

    fn is_same_next_pass(&self, index: &Expr) -> bool {
        let index = index.as_slice().map(|(field, _)| field);
        let units = Vec::from_iter(self.ancestors(index).into_iter().map(|step| &self.steps[step].unit));
        let mut inputs = units.iter().flat_map(|unit| unit.reads()).chain(index);
        units.iter().all(|unit| unit.stateful().is_none())
            && inputs.all(|field| {
                self.wires.contains_key(&field) || self.builder.pipeline.fields[field].place == Place::Carried
            })
    }
}

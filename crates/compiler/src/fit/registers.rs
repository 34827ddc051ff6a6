//! Registers. A pass touches each once, so a read and a write become one exchange. If the new value depends on the old,
//! the packet carries it round and writes it on its next pass.

use std::collections::BTreeSet;

use p4cep_ir::pipeline::*;

use super::circuit::{Bit, Bits, Circuit, fits_table, numbered};
use super::numbers::LIMB;
use super::statements;
use super::words::{container, padded, significant};

/// A register that is only read and written, and what the pass has done with it so far.
pub(super) struct Plain {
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
type Update = (Option<Expr>, Option<Expr>);

pub(super) fn read_last(body: &[Statement]) -> BTreeSet<RegisterId> {
    let (mut read_so_far, mut written_after) = (BTreeSet::new(), BTreeSet::new());
    visit(body, &mut |statement| {
        if let Statement::Access { register, read, write, .. } = statement {
            read_so_far.extend(read.map(|_| *register));
            written_after.extend(write.as_ref().map(|_| *register).filter(|it| read_so_far.contains(it)));
        }
    });
    &read_so_far - &written_after
}

fn index(circuit: &mut Circuit, register: RegisterId, bits: &[Bit]) -> Expr {
    let needed = circuit.builder.pipeline.registers[register].size.next_power_of_two().ilog2().max(1) as usize;
    let bits = padded(&bits[..significant(bits).min(needed)], needed);
    let word = circuit.word(&bits, circuit.size_for(&[&bits]));
    word.to(needed as u32)
}

fn unit_for(circuit: &mut Circuit, step: usize, at: Stateful, rules: &Rules<Option<Update>>) {
    let (rules, operations) = numbered(rules);
    let action = |(write, output): Update| {
        let result = at.result.filter(|_| output.is_some());
        let cases = vec![Case { test: Expr::truth(true), write, output }];
        vec![Operation::Stateful(Stateful { result, cases, ..at.clone() })]
    };
    let unit = &mut circuit.steps[step].unit;
    (unit.rules, unit.actions) = (rules, operations.into_iter().map(action).collect());
    circuit.note_wires(step);
}

fn empty_step(circuit: &mut Circuit, register: RegisterId) -> usize {
    circuit.hint = circuit.builder.pipeline.registers[register].name.clone();
    circuit.add("update", Rules::always(None), Vec::new())
}

pub(super) fn stateful(circuit: &mut Circuit, Stateful { register, index, cell, result, cases }: &Stateful) {
    circuit.hint = circuit.builder.pipeline.registers[*register].name.clone();
    let index = circuit.bits(index);
    let at = Stateful {
        register: *register,
        index: self::index(circuit, *register, &index),
        cell: *cell,
        result: *result,
        cases: Vec::new(),
    };
    let mut tests = vec![circuit.guard()];
    let mut operations = Vec::new();
    for case in cases {
        tests.push(circuit.test(&case.test));
        operations.push((operands(circuit, *cell, &case.write), operands(circuit, *cell, &case.output)));
    }
    let decide = |tests: &[Test]| {
        let cases = tests[1..].iter().zip(&operations).rev();
        let chosen = cases.fold(Rules::always(None), |later, (test, operation)| {
            test.choose(&Rules::always(Some(operation.clone())), &later)
        });
        tests[0].choose(&chosen, &Rules::always(None))
    };
    let rules = Some(decide(&tests)).filter(fits_table);
    let rules = rules.unwrap_or_else(|| decide(&Vec::from_iter(tests.iter().map(|test| circuit.stored_test(test)))));
    let add = |this: &mut Circuit, result: Option<FieldId>| {
        let step = empty_step(this, *register);
        unit_for(this, step, Stateful { result, ..at }, &rules);
        step
    };
    let gives_result = rules.all().iter().any(|(_, operation)| matches!(operation, Some((_, Some(_)))));
    match result.filter(|_| gives_result) {
        Some(field) if statements::is_local(circuit, field) => {
            statements::name_after(circuit, field);
            let output = circuit.new_field(circuit.field(field).width);
            add(circuit, Some(output));
            circuit.values.insert(field, circuit.bits_of(output));
        }
        Some(field) => drop(statements::renew(circuit, field, |this, new| add(this, Some(new)))),
        // Nothing can tell what such a register holds.
        None => {}
    }
}

/// Puts each part of the expression that does not depend on the cell in a field.
fn operands(circuit: &mut Circuit, cell: FieldId, value: &Option<Expr>) -> Option<Expr> {
    let mut operand = |part: &Expr| {
        (!part.mentions(cell) && part.width <= LIMB as u32).then(|| {
            let bits = circuit.bits(part);
            circuit.word(&bits, part.width)
        })
    };
    value.as_ref().map(|value| value.replaced(&mut operand))
}

pub(super) fn access(
    circuit: &mut Circuit,
    register: RegisterId,
    index: &Expr,
    read: Option<FieldId>,
    write: Option<&Expr>,
) {
    let (guard, index) = (circuit.guard(), circuit.bits(index));
    let mut plain = circuit.plain.shift_remove(&register).unwrap_or_else(|| split_register(circuit, register, &index));
    circuit.hint = circuit.builder.pipeline.registers[register].name.clone();
    if plain.index != index {
        if !plain.uses.iter().all(|earlier| excludes(circuit, earlier)) {
            let cause = "a pass can touch each register once, and one input reaches this state twice";
            circuit.refuse(cause, "join and aggregate each stream in one statement only");
        }
        plain.index = circuit.pick(&guard, &index, &plain.index);
    }
    if let Some(field) = read {
        if plain.reads.iter().all(|earlier| !circuit.guards.contains(earlier)) {
            plain.reads.push(guard.clone());
        }
        let old = Vec::from_iter(plain.limbs.iter().flat_map(|&(_, limb)| circuit.bits_of(limb)));
        let old = padded(&old, circuit.field(field).width as usize);
        let value = match &plain.new {
            Some(_)
                if plain.gives_new
                    || plain.uses.iter().all(|earlier| excludes(circuit, earlier))
                    || circuit.and(plain.written.clone(), guard.clone()).never() =>
            {
                old
            }
            Some(new) => circuit.pick(&plain.written, new, &old),
            None => old,
        };
        circuit.values.insert(field, value);
    }
    if let Some(value) = write {
        let value = circuit.bits(value);
        let stays = plain.new.take().filter(|_| !circuit.and(plain.written.clone(), guard.not()).never());
        plain.new = Some(stays.map_or(value.clone(), |earlier| circuit.pick(&guard, &value, &earlier)));
        plain.written = circuit.or(plain.written, guard);
    }
    plain.uses.push(circuit.guards.iter().chain(&circuit.tests).cloned().collect());
    circuit.plain.insert(register, plain);
}

/// Whether the current statement cannot run if these all hold.
fn excludes(circuit: &Circuit, others: &[Test]) -> bool {
    circuit.guards.iter().chain(&circuit.tests).any(|own| others.iter().any(|other| other.and(own).never()))
}

fn split_register(circuit: &mut Circuit, register: RegisterId, index: &[Bit]) -> Plain {
    let Register { name, comment, width, size, .. } = circuit.builder.pipeline.registers[register].clone();
    let mut limbs = Vec::new();
    for low in (0..width as usize).step_by(LIMB) {
        let bits = container((width as usize - low).min(LIMB));
        let name = format!("{name}_{}", ["low", "high"].get(low / LIMB).map_or(low.to_string(), |&half| half.into()));
        circuit.builder.pipeline.registers[register].width = width.max(container(LIMB.min(width as usize)));
        let limb = if width <= LIMB as u32 { register } else { circuit.builder.register(&name, &comment, bits, size) };
        let step = empty_step(circuit, limb);
        circuit.hint =
            if circuit.hint.ends_with("_ago") { circuit.hint.clone() } else { format!("old_{}", circuit.hint) };
        let (cell, old) = (id(&circuit.placeholder("cell", bits)), circuit.new_field(bits));
        let at = Stateful { register: limb, index: Expr::zero(1), cell, result: Some(old), cases: Vec::new() };
        unit_for(circuit, step, at, &Rules::always(Some((None, Some(circuit.field(cell))))));
        circuit.wire(old).depth = circuit.depth(circuit.guard().key().into_keys()) + 1;
        circuit.wire(old).zero_from = bits.min(width - low as u32);
        limbs.push((step, old));
    }
    Plain {
        index: index.to_vec(),
        limbs,
        reads: Vec::new(),
        written: Test::always(false),
        gives_new: circuit.read_last.contains(&register),
        uses: Vec::new(),
        new: None,
    }
}

/// Writes the steps of the registers that are only read and written, now that all their uses are known.
pub(super) fn finish_registers(circuit: &mut Circuit) {
    let mut plain = Vec::from_iter(std::mem::take(&mut circuit.plain).into_values());
    plain.sort_by_key(|plain| plain.limbs[0].0);
    let mut reads = Vec::new();
    for (plain, (limb, &(step, _))) in
        plain.iter().flat_map(|plain| std::iter::repeat(plain).zip(plain.limbs.iter().enumerate()))
    {
        let mut at = circuit.steps[step].unit.stateful().expect("it reads a register").clone();
        (circuit.clause, circuit.hint) =
            (circuit.steps[step].clause, circuit.builder.pipeline.registers[at.register].name.clone());
        at.index = index(circuit, at.register, &plain.index);
        let is_read = plain.reads.iter().fold(Test::always(false), |any, guard| circuit.or(any, guard.clone()));
        let read = is_read.map(|&is_read| is_read.then(|| (None, Some(circuit.field(at.cell)))));
        unit_for(circuit, step, at.clone(), &read);
        reads.push((plain, limb, step, at, read));
    }
    let mut flags = Vec::new();
    for (plain, limb, step, at, read) in reads {
        let Some(new) = plain.new.as_ref().and_then(|new| new.chunks(LIMB).nth(limb)) else { continue };
        let name = circuit.builder.pipeline.registers[at.register].name.clone();
        (circuit.clause, circuit.hint) = (circuit.steps[step].clause, format!("new_{name}"));
        let cell = circuit.field(at.cell);
        let new = &padded(new, cell.width as usize);
        let value = circuit.word(new, cell.width);
        let needs = circuit.ancestors(value.as_field().into_iter().chain(plain.written.key().into_keys()));
        let (writes, operation) = if plain.gives_new {
            (plain.written.clone(), (Some(value.clone()), Some(value)))
        } else if needs.contains(&step) {
            let saved = circuit.builder.field(&format!("{name}_to_write"), cell.width, Place::Carried);
            statements::store(circuit, id(&saved), new, &Test::always(true));
            circuit.steps[step].writes_back = Some(is_same_next_pass(circuit, &at.index));
            let flag = carried_flag(circuit, &mut flags, &plain.written);
            (circuit.writing_back.and(&flag), (Some(saved), None))
        } else {
            (plain.written.clone(), (Some(value), Some(cell)))
        };
        let rules = circuit.combine([writes], |[writes]| writes.choose(&Rules::always(Some(operation.clone())), &read));
        unit_for(circuit, step, at, &rules);
    }
}

/// Whether `test` held in the pass before.
fn carried_flag(circuit: &mut Circuit, known: &mut Vec<(Test, FieldId)>, test: &Test) -> Test {
    let flag = known.iter().find(|(known, _)| known == test).map(|known| known.1).unwrap_or_else(|| {
        circuit.hint = "must_write".into();
        let (flag, bit) = (id(&circuit.builder.field("must_write", 8, Place::Carried)), circuit.bit_of(test.clone()));
        statements::store(circuit, flag, &padded(&[bit], 8), &Test::always(true));
        known.push((test.clone(), flag));
        flag
    });
    circuit.test_of(Bit::Of(flag, 0))
}

fn is_same_next_pass(circuit: &Circuit, index: &Expr) -> bool {
    let index = index.as_slice().map(|(field, _)| field);
    let units = Vec::from_iter(circuit.ancestors(index).into_iter().map(|step| &circuit.steps[step].unit));
    let mut inputs = units.iter().flat_map(|unit| unit.reads()).chain(index);
    units.iter().all(|unit| unit.stateful().is_none())
        && inputs.all(|field| {
            circuit.wires.contains_key(&field) || circuit.builder.pipeline.fields[field].place == Place::Carried
        })
}

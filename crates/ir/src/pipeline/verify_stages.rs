//! Checks a fitted pipeline against its chip, from the stages as they stand and not from what fitting noted.

use std::collections::{BTreeSet, HashMap};

use super::verify::{Checked, require};
use super::*;
use crate::target::{Chip, Power, Resources};

/// What one stateful ALU has.
const ALU_PROGRAMS: usize = 4;
const ALU_INPUTS: usize = 2;
const ALU_COMPARISONS: usize = 2;

pub(super) fn verify_stages(pipeline: &Pipeline, staged: &Staged, chip: &Chip) -> Checked {
    let mut costs = vec![Vec::new(); chip.stages];
    // By field: whether the egress assigned it, and the first stage there that sees the value.
    let mut ready = HashMap::<FieldId, (bool, usize)>::new();
    let (mut registers, mut indexes) = (BTreeSet::new(), Vec::new());
    let crossing = BTreeSet::from_iter(staged.frame.bridged.iter().chain(&staged.frame.carried).copied());
    require(pipeline.bytes_of(crossing.clone()) <= chip.crossing_bytes, || "too much crosses to the egress".into())?;
    for (stage, unit) in staged.stages.iter().flat_map(|stage| stage.steps.iter().map(move |unit| (stage, unit))) {
        let fault = |what: &str| format!("the step {} {what}", unit.name);
        let (span, mut cost) = costs::of(pipeline, unit);
        if let Some((index, own)) =
            costs::of_index(pipeline, unit).filter(|(index, _)| !indexes.contains(&(stage.number, index.clone())))
        {
            indexes.push((stage.number, index));
            cost = cost + own;
        }
        let spanned =
            costs.get_mut(stage.number..stage.number + span).ok_or_else(|| fault("is past the last stage"))?;
        spanned.iter_mut().for_each(|costs| costs.push(cost));
        for field in unit.reads().into_iter().chain(unit.writes()) {
            let (place, is_written) = (pipeline.fields[field].place, unit.writes().contains(&field));
            let is_at_hand = match (ready.get(&field), place) {
                (Some(&(egress, from)), _) if egress == stage.egress => from <= stage.number,
                (_, Place::Intrinsic(Intrinsic::FrameLength)) => stage.egress,
                (None, Place::Local | Place::Fate(_)) => is_written,
                (None, Place::Metadata) if is_written => true,
                _ => !stage.egress || crossing.contains(&field),
            };
            require(is_at_hand, || fault(&format!("cannot have {} in its stage", pipeline.fields[field].name)))?;
        }
        ready.extend(unit.writes().into_iter().map(|field| (field, (stage.egress, stage.number + span))));
        require(unit.lookup.is_none() || unit.rules.fits_gateway(), || fault("has too long a condition"))?;
        require(unit.hashed().is_none() || unit.operations().count() == 1, || fault("does more than hash"))?;
        for operation in unit.operations() {
            require(is_one_operation(pipeline, operation, unit.lookup.is_some()), || {
                fault("is more than one operation")
            })?;
        }
        if let Some(stateful) = unit.stateful() {
            require(registers.insert(stateful.register), || fault("touches a register a second time"))?;
            require(fits_alu(unit, stateful.cell), || fault("is too much for a stateful ALU"))?;
        }
    }
    let sum = |costs: &[Resources]| costs.iter().fold(Resources::default(), |all, &cost| all + cost);
    let used = Vec::from_iter(costs.iter().map(|costs| sum(costs)));
    require(costs.iter().all(|costs| costs::find_rows(chip, costs.iter().copied())), || {
        "a register finds no rows".into()
    })?;
    require(costs::power(chip, &sum(&used)) <= Power::BUDGET, || "it draws too much power".into())?;
    match used.iter().enumerate().find_map(|(stage, used)| Some((stage, used.beyond(&chip.per_stage)?))) {
        Some((stage, (what, used, there))) => Err(format!("stage {stage} needs {used} {what}, and has {there}")),
        None => Ok(()),
    }
}

fn is_one_operation(pipeline: &Pipeline, operation: &Operation, has_parameters: bool) -> bool {
    let is_piece = |value: &Expr| value.value().is_some() || value.as_slice().is_some();
    let is_word = |value: &Expr| value.value().is_some() || value.as_field().is_some();
    match operation {
        Operation::Assign(field, value) => {
            let is_single = match &*value.node {
                Node::Binary(operation, a, b) => *operation != Binary::Multiply && is_word(a) && is_word(b),
                Node::ShiftLeft(shifted, _) | Node::ShiftRight(shifted, _) => is_word(shifted),
                Node::Crc(hashed) => hashed.pieces().iter().all(|(_, piece)| is_piece(piece)),
                _ => value.pieces().iter().all(|(_, piece)| is_piece(piece)),
            };
            [8, 16, 32].contains(&value.width)
                && pipeline.fields[*field].width == value.width
                && (is_single || has_parameters)
        }
        Operation::Count(_, index) => is_piece(index),
        Operation::Stateful(Stateful { register, index, cases, .. }) => {
            [8, 16, 32, 64].contains(&pipeline.registers[*register].width) && is_piece(index) && cases.len() == 1
        }
    }
}

fn fits_alu(unit: &Unit, cell: FieldId) -> bool {
    let mut inputs = BTreeSet::new();
    let is_plain = |operation: &Operation| {
        let Operation::Stateful(Stateful { cases, .. }) = operation else { return false };
        let (mut comparisons, mut is_known) = (Vec::new(), true);
        for value in cases[0].write.iter().chain(&cases[0].output) {
            value.visit(&mut |part| match &*part.node {
                Node::Field(field) if *field != cell => drop(inputs.insert(*field)),
                Node::Compare { .. } if !comparisons.contains(part) => comparisons.push(part.clone()),
                Node::Binary(Binary::Multiply | Binary::Or | Binary::Xor, ..)
                | Node::ShiftLeft(..)
                | Node::ShiftRight(..)
                | Node::Crc(_) => is_known = false,
                _ => {}
            });
        }
        is_known && comparisons.len() <= ALU_COMPARISONS
    };
    unit.actions.len() <= ALU_PROGRAMS && unit.operations().all(is_plain) && inputs.len() <= ALU_INPUTS
}

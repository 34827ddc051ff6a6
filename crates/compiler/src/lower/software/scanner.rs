//! Classifies a segment: one table look-up for each byte of its payload, over as many passes as that takes.
//!
//! The program knows no regex. Its tables hold an automaton whose states from `STOPPED` up are verdicts.

use std::collections::HashMap;

use num_bigint::BigUint;
use p4cep_ir::diagnostic::Result;
use p4cep_ir::pipeline::{
    ActionId, Entry, Expr, HeaderId, Key, MatchKind, Place, StateId, Statement, Table, TableId, Walk, id,
};
use p4cep_lang::automata::nfa::Nfa;
use p4cep_lang::automata::scanner::{Scanner, Step};
use p4cep_lang::automata::undecided::rules_left;
use p4cep_lang::plan::shadows::rules_of;
use p4cep_lang::plan::{Events, OperatorId, OperatorKind, packets};

use crate::lower::context::Context;
use crate::lower::guards::Guards;
use crate::lower::predicates::{STOPPED, scanner_of, with_headroom};
use crate::lower::software::multibyte::{MOST_ENTRIES, MOST_STEPS_IN_A_ROW, STEP_BYTES};
use crate::lower::software::{Software, multibyte};
use crate::lower::values::{Bits, Row};
use crate::lower::{predicates, prefixes};

#[derive(Clone)]
pub(super) struct Scan {
    pub bytes: HeaderId,
    state: Expr,
    cut: Expr,
    guards: Vec<TableId>,
    /// The action that also tests fields.
    branch: ActionId,
    /// The table, and the field that counts its hits.
    multibyte: (TableId, Expr),
    stages: TableId,
    ending: TableId,
    /// The table for a payload that was cut, and the field that tells whether its rest could have matched.
    undecided: (TableId, Expr),
    events: TableId,
    event: Expr,
    /// For each pattern, the positions that the event can enter.
    positions: Vec<Expr>,
}

/// What an entry does: go to a state or, if the segment passes one of these terms, stop at a verdict.
#[derive(Clone, Copy, PartialEq)]
enum Move {
    To(u32),
    Unless { verdict: u32, otherwise: u32 },
}

impl Scan {
    pub(super) fn declare(cx: &mut Context<Software>) -> Result<Option<Self>> {
        let classify = cx
            .plan
            .operators
            .iter()
            .find_map(|operator| if let OperatorKind::Classify(all) = &operator.kind { Some(all) } else { None });
        let Some(patterns) = classify else { return Ok(None) };
        let predicates = &cx.plan.predicates;
        let (scanner, guards) = (scanner_of(predicates)?, Guards::of(predicates)?);
        cx.layout.guarded = predicates.iter().any(|predicate| predicate.guard.is_some());

        let names = Vec::from_iter((0..cx.target.scan_bytes).map(|position| format!("byte_{position}")));
        let (bytes, byte) = cx.header("payload", &Vec::from_iter(names.iter().map(|name| (name.as_str(), 8))), 1);
        let state = cx.field("scan_state", 16, Place::Carried);
        let failed = cx.field("failed_tests", guards.width(), Place::Carried);
        let cut = cx.local("cut_short", 1);
        let guard_tables = declare_guards(cx, &guards, &failed);
        let step = cx.action("scan_to", &[("next_state", 16)], |builder, next| builder.assign(&state, &next[0]));
        let left = cx.frames().left.clone();
        let parameters = [("tests", failed.width), ("if_passed", 16), ("if_failed", 16)];
        let branch = cx.action("scan_if", &parameters, |builder, given| {
            // Without a condition, which older compilers refuse in an action.
            let passed = (&given[0] & !&failed).is_set().to(16);
            builder.assign(&state, &given[2] + passed * (&given[1] - &given[2]));
            builder.assign(&left, &left * (&given[0] & !&failed).is(0u8).to(left.width));
        });
        let stop = cx.action("scan_stop", &[("verdict", 16)], |builder, verdict| {
            builder.assign(&state, &verdict[0]);
            builder.set(&left, 0);
        });
        let (stage_entries, ending_entries) = scan_entries(&scanner, &guards);
        let mut table = |name: &str, comment: &str, last_key, entries: Vec<Entry>, least| {
            let (keys, size) = (vec![(id(&state), MatchKind::Exact), last_key], with_headroom(entries.len(), least));
            let table = Table {
                name: name.into(),
                comment: comment.into(),
                bank: Some(cx.bank()),
                keys,
                actions: vec![step, branch, stop],
                on_miss: 0,
                size,
            };
            cx.declare_table(table, entries)
        };
        let stages = table(
            "scan",
            "The automaton of all the regexes. A miss goes back to its start.",
            (id(&byte[0]), MatchKind::Lpm),
            stage_entries,
            4096,
        );
        let ending =
            table("scan_end", "Matches that end with the payload.", (id(&cut), MatchKind::Exact), ending_entries, 4096);
        let (events, event, positions) = declare_events(cx, &scanner, &guards, patterns, [&state, &failed]);
        let multibyte = declare_multibyte(cx, &scanner, &state, &byte[..STEP_BYTES]);
        let undecided = declare_undecided(cx, &scanner, &guards, [&state, &failed]);
        let guards = guard_tables;
        Ok(Some(Self {
            bytes,
            state,
            cut,
            guards,
            branch,
            multibyte,
            stages,
            ending,
            undecided,
            events,
            event,
            positions,
        }))
    }
}

fn declare_undecided(
    cx: &mut Context<Software>,
    scanner: &Scanner,
    guards: &Guards,
    [state, failed]: [&Expr; 2],
) -> (TableId, Expr) {
    let is_undecided = cx.field("is_undecided", 1, Place::Metadata);
    let action = cx.action("rest_needs", &[("has_tests", 1), ("tests", failed.width)], |builder, given| {
        builder.assign(&is_undecided, !&given[0] | (&given[1] & !failed).is_set())
    });
    let states = rules_left(scanner, &rules_of(&cx.plan.predicates)).into_iter().enumerate();
    let entries = Vec::from_iter(states.filter_map(|(number, rules)| {
        let tests = rules?.iter().flat_map(|&rule| &guards.masks[rule]).fold(BigUint::ZERO, |all, mask| all | mask);
        Some(Entry { keys: vec![Key::exact(number, 16)], action: 0, arguments: vec![1u8.into(), tests] })
    }));
    let table = Table {
        name: "scan_cut".into(),
        comment: "The states from which only predicates that test fields can still match.".into(),
        bank: Some(cx.bank()),
        keys: vec![(id(state), MatchKind::Exact)],
        actions: vec![action],
        on_miss: 0,
        size: with_headroom(entries.len(), 4096),
    };
    (cx.declare_table(table, entries), is_undecided)
}

fn declare_multibyte(cx: &mut Context<Software>, scanner: &Scanner, state: &Expr, bytes: &[Expr]) -> (TableId, Expr) {
    let count = cx.field("multibyte_steps", 8, Place::Metadata);
    let step = cx.action("step_multibyte", &[("next_state", 16)], |builder, next| {
        builder.assign(state, &next[0]);
        builder.assign(&count, &count + 1);
    });
    let table = Table {
        name: "scan_multibyte".into(),
        comment: format!("{STEP_BYTES} bytes at once, while the payload starts as a regex does."),
        bank: Some(cx.bank()),
        keys: [state].into_iter().chain(bytes).map(|key| (id(key), MatchKind::Exact)).collect(),
        actions: vec![step, cx.action("no_multibyte_step", &[], |_, _| {})],
        on_miss: 1,
        size: 2 * MOST_ENTRIES as u64,
    };
    (cx.declare_table(table, multibyte::entries(scanner)), count)
}

/// Tries one multi-byte step after another, from this one on, until one misses.
fn multibyte_step(cx: &mut Context<Software>, multibyte @ (table, count): &(TableId, Expr), number: usize) {
    let (frames, first) = (cx.frames(), number * STEP_BYTES);
    let is_next = if number == 0 { !&frames.resumed } else { count.is(number) };
    cx.when(is_next & frames.left.above(&frames.left.like(first + STEP_BYTES - 1)), |cx| {
        cx.push(Statement::Apply(*table, first));
        if number + 1 < MOST_STEPS_IN_A_ROW.min(cx.target.scan_bytes / STEP_BYTES) {
            multibyte_step(cx, multibyte, number + 1);
        }
    });
}

fn declare_guards(cx: &mut Context<Software>, guards: &Guards, failed: &Expr) -> Vec<TableId> {
    let action =
        cx.action("rule_out", &[("tests", failed.width)], |builder, tests| builder.assign(failed, failed | &tests[0]));
    let fields = cx.frames().segment_fields();
    let table = |(index, (column, field)): (usize, (p4cep_lang::plan::Column, Expr))| {
        let (entries, keys) = (guards.entries(index, field.width), vec![(id(&field), MatchKind::Lpm)]);
        let (name, comment) =
            (format!("test_{}", column.name), format!("The tests in predicates that each `{}` fails.", column.name));
        let size = with_headroom(entries.len(), 4096);
        cx.declare_table(
            Table { name, comment, bank: Some(cx.bank()), keys, actions: vec![action], on_miss: 0, size },
            entries,
        )
    };
    packets::columns().into_iter().zip(fields).enumerate().map(table).collect()
}

fn declare_events(
    cx: &mut Context<Software>,
    scanner: &Scanner,
    guards: &Guards,
    patterns: &[Events],
    [state, failed]: [&Expr; 2],
) -> (TableId, Expr, Vec<Expr>) {
    let nfas = Vec::from_iter(patterns.iter().map(Nfa::new));
    let mut words: Vec<Vec<&Nfa>> = Vec::new();
    let width = |word: &[&Nfa]| word.iter().map(|nfa| nfa.positions() as u32).sum::<u32>();
    for nfa in &nfas {
        match words.last_mut().filter(|word| width(word) + width(&[nfa]) <= cx.target.max_width) {
            Some(word) => word.push(nfa),
            None => words.push(vec![nfa]),
        }
    }
    let event = cx.local("event", 16);
    let fields = Vec::from_iter(words.iter().map(|word| cx.local("event_enters", width(word))));
    let slices = |(word, field): (&Vec<&Nfa>, &Expr)| {
        Vec::from_iter((0..word.len()).map(|index| field.slice(width(&word[..index]), width(&word[index..=index]))))
    };
    let positions = words.iter().zip(&fields).flat_map(slices).collect();
    let predicates = cx.plan.predicates.len();
    let counter = predicates::declare_event_counter(cx);
    let parameters =
        Vec::from_iter([("predicate", 16)].into_iter().chain(fields.iter().map(|field| ("positions", field.width))));
    let action = cx.action("set_event", &parameters, |builder, given| {
        [&event].into_iter().chain(&fields).zip(given).for_each(|(field, value)| builder.assign(field, value));
        builder.push(Statement::Count(counter, given[0].to(32)));
    });

    let arguments = Vec::from_iter((0..predicates).map(|predicate| {
        let mask = |word: &Vec<&Nfa>| {
            let mut mask = BigUint::ZERO;
            for (bit, class) in (0..).zip(word.iter().flat_map(|nfa| &nfa.classes)) {
                mask.set_bit(bit, class.predicates.binary_search(&predicate).is_ok() != class.negated);
            }
            mask
        };
        Vec::from_iter([(predicate + 1).into()].into_iter().chain(words.iter().map(mask)))
    }));
    let mut entries = Vec::new();
    for (verdict, &predicate) in
        (STOPPED..).zip(&scanner.verdicts).flat_map(|(verdict, all)| all.iter().map(move |one| (verdict, one)))
    {
        let terms = guards.masks[predicate].as_ref().map_or(vec![BigUint::ZERO], |mask| {
            (0..mask.bits()).filter(|&bit| mask.bit(bit)).map(|bit| BigUint::from(1u8) << bit).collect()
        });
        let keys = |mask| vec![Key::exact(verdict, 16), Key { value: BigUint::ZERO, mask }];
        entries.extend(terms.into_iter().map(|term| Entry {
            keys: keys(term),
            action: 0,
            arguments: arguments[predicate].clone(),
        }));
    }
    let table = Table {
        name: "event_of_verdict".into(),
        comment: "The predicate that won, and the positions of the patterns that it can enter.".into(),
        bank: Some(cx.bank()),
        keys: vec![(id(state), MatchKind::Exact), (id(failed), MatchKind::Ternary)],
        actions: vec![action],
        on_miss: 0,
        size: with_headroom(entries.len(), 1024),
    };
    (cx.declare_table(table, entries), event, positions)
}

/// On the first pass of a segment.
pub(super) fn test_fields(cx: &mut Context<Software>) {
    let Some(scan) = cx.backend.scanner.clone() else { return };
    cx.when(cx.frames().guarded.clone(), |cx| {
        scan.guards.iter().for_each(|&table| cx.push(Statement::Apply(table, 0)))
    });
}

/// Scans this pass's bytes, and tells whether the scan needs another pass.
pub(super) fn scan(cx: &mut Context<Software>, first_state: StateId) -> Expr {
    let Some(scan) = cx.backend.scanner.clone() else { return Expr::truth(false) };
    let (offset, left, window) = (cx.frames().offset.clone(), cx.frames().left.clone(), cx.target.scan_bytes);
    // An entry that reaches a verdict also sets `left` to zero, so that each stage needs only this one test.
    let goes_on = |stage: usize| left.above(&left.like(stage));
    cx.section("scan_payload", &format!("Runs the automaton over the next {window} bytes of the payload."), |cx| {
        let stages = cx.block(|cx| {
            let (_, multibyte) = &scan.multibyte;
            multibyte_step(cx, &scan.multibyte, 0);
            for (number, first) in (0..window).step_by(STEP_BYTES).enumerate() {
                let is_passed = if number < MOST_STEPS_IN_A_ROW {
                    multibyte.above(&multibyte.like(number))
                } else {
                    Expr::truth(false)
                };
                cx.when(goes_on(first) & !is_passed, |cx| {
                    for stage in first..window.min(first + STEP_BYTES) {
                        cx.when(if stage == first { Expr::truth(true) } else { goes_on(stage) }, |cx| {
                            cx.push(Statement::Apply(scan.stages, stage))
                        });
                    }
                });
            }
            let next_window = |cx: &mut Context<Software>| {
                cx.assign(&offset, &offset + window as u64);
                cx.assign(&left, &left - window as u64);
            };
            cx.either(goes_on(window), next_window, |cx| cx.set(&left, 0));
        });
        let (state, offset, left) = (id(&scan.state), id(&offset), id(&left));
        let walk = Walk {
            table: scan.stages,
            opaque: scan.branch,
            state,
            stop: STOPPED.into(),
            offset,
            left,
            bytes: scan.bytes,
            first_state,
        };
        cx.push(Statement::Walk(walk, stages));
    });
    left.is_set()
}

pub(super) fn classify(cx: &mut Context<Software>, id: OperatorId, row: &Row) {
    let scan = cx.backend.scanner.clone().expect("it was declared for this operator");
    cx.when(scan.state.below(&scan.state.named("STOPPED", STOPPED.into())), |cx| {
        let cut = cx.frames().cut();
        cx.assign(&scan.cut, cut);
        cx.when(&scan.cut, |cx| cx.push(Statement::Apply(scan.undecided.0, 0)));
        cx.push(Statement::Apply(scan.ending, 0));
    });
    cx.push(Statement::Apply(scan.events, 0));
    cx.when(&scan.undecided.1 & scan.event.is(0u8), Context::report_undecided);
    cx.when(scan.event.is_set(), |cx| cx.pass_on(id, row, scan.positions.into_iter().map(Bits::of).collect()));
}

/// The entries of each stage, and those for the end of the payload.
fn scan_entries(scanner: &Scanner, guards: &Guards) -> (Vec<Entry>, Vec<Entry>) {
    let mut tests = HashMap::new();
    let mut entry = |keys, what: Move| match what {
        Move::To(state) => Entry { keys, action: if state < STOPPED { 0 } else { 2 }, arguments: vec![state.into()] },
        Move::Unless { verdict, otherwise } => {
            let terms = || {
                scanner.verdicts[verdict as usize]
                    .iter()
                    .flat_map(|&rule| &guards.masks[rule])
                    .fold(BigUint::ZERO, |all, mask| all | mask)
            };
            Entry {
                keys,
                action: 1,
                arguments: vec![
                    tests.entry(verdict).or_insert_with(terms).clone(),
                    (STOPPED + verdict).into(),
                    otherwise.into(),
                ],
            }
        }
    };
    let (mut stages, mut ending) = (Vec::new(), Vec::new());
    for (number, state) in scanner.states.iter().enumerate() {
        let moves = std::array::from_fn(|byte| match scanner.step(number, byte as u8) {
            Step { verdict, next: None } => Move::To(STOPPED + verdict),
            Step { verdict: 0, next: Some(next) } => Move::To(next),
            Step { verdict, next: Some(otherwise) } => Move::Unless { verdict, otherwise },
        });
        for (byte, what) in prefixes::of_bytes(&moves, Some(Move::To(0))) {
            stages.push(entry(vec![Key::exact(number, 16), byte], what));
        }
        for (cut, verdict) in (0u8..).zip([state.at_end, state.at_cut]).filter(|&(_, verdict)| verdict != 0) {
            ending.push(entry(vec![Key::exact(number, 16), Key::exact(cut, 1)], Move::To(STOPPED + verdict)));
        }
    }
    (stages, ending)
}

//! Classifies a segment: one table look-up for each byte of its payload, over as many passes as that takes.
//!
//! The program knows no regex. Its tables hold an automaton whose states from `STOPPED` up are verdicts.

use std::collections::HashMap;

use num_bigint::BigUint;
use p4cep_ir::diagnostic::{Diagnostic, Result};
use p4cep_ir::pipeline::{
    CounterId, Entry, Expr, HeaderId, Key, MatchKind, Place, Statement, Table, TableId, Walk, id,
};
use p4cep_lang::automata::nfa::Nfa;
use p4cep_lang::automata::scanner::{Explosion, MAX_STATES, Scanner, Step};
use p4cep_lang::automata::undecided::rules_left;
use p4cep_lang::plan::{Events, OperatorId, OperatorKind, PacketPredicate, packets, shadows};

use super::frames::Input;
use super::guards::Guards;
use super::multibyte::{self, LEAP_BYTES, MOST_LEAP_ENTRIES, MOST_LEAPS_IN_A_ROW};
use super::values::{Bits, Row};
use super::{Lowering, Meaning, prefixes};
pub use p4cep_lang::plan::shadows::rules_of;

const STOPPED: u32 = 0x8000;

#[derive(Clone)]
pub struct Scan {
    pub bytes: HeaderId,
    state: Expr,
    cut: Expr,
    guards: Vec<TableId>,
    /// The action that also tests fields.
    branch: usize,
    /// The table, and the field that counts its hits.
    leaps: (TableId, Expr),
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

/// A size that leaves room for two banks, and for predicates to change without changing the program.
fn with_headroom(entries: usize, least: u64) -> u64 {
    std::iter::successors(Some(least), |size| Some(size * 4))
        .find(|&size| size >= 2 * entries as u64)
        .expect("sizes grow")
}

fn too_large(predicates: &[PacketPredicate], Explosion { rule, alone }: Explosion) -> Diagnostic {
    let PacketPredicate { name, span, .. } = &predicates[rule];
    let company = if alone { "" } else { ", together with the other predicates," };
    span.error(
        format!("the regex of `{name}`{company} needs too large an automaton (the limit is {MAX_STATES} states)"),
        "anchor it with `^`, shorten counted repetitions such as `.{20}`, or narrow `.*` to a class such as `[^ ]*`",
    )
}

pub fn scanner_of(predicates: &[PacketPredicate]) -> Result<Scanner> {
    let scanner = Scanner::new(&rules_of(predicates)).map_err(|explosion| too_large(predicates, explosion))?;
    if scanner.verdicts.len() > STOPPED as usize {
        return Err(too_large(predicates, Explosion { rule: predicates.len() - 1, alone: false }));
    }
    shadows::check(predicates, &scanner).map(|()| scanner)
}

impl Lowering<'_> {
    pub fn declare_scanner(&mut self) -> Result<()> {
        let classify = self
            .plan
            .operators
            .iter()
            .find_map(|operator| if let OperatorKind::Classify(all) = &operator.kind { Some(all) } else { None });
        let Some(patterns) = classify else { return Ok(()) };
        let predicates = &self.plan.predicates;
        let (scanner, guards) = (scanner_of(predicates)?, Guards::of(predicates)?);
        self.layout.guarded = predicates.iter().any(|predicate| predicate.guard.is_some());

        let names = Vec::from_iter((0..self.target.scan_bytes).map(|position| format!("byte_{position}")));
        let (bytes, byte) = self.header("payload", &Vec::from_iter(names.iter().map(|name| (name.as_str(), 8))), 1);
        let state = self.field("scan_state", 16, Place::Carried);
        let failed = self.field("failed_tests", guards.width(), Place::Carried);
        let cut = self.local("cut_short", 1);
        let guard_tables = self.declare_guards(&guards, &failed);
        let step = self.action("scan_to", &[("next_state", 16)], |builder, next| builder.assign(&state, &next[0]));
        let left = self.frames().left.clone();
        let parameters = [("tests", failed.width), ("if_passed", 16), ("if_failed", 16)];
        let branch = self.action("scan_if", &parameters, |builder, given| {
            // Without a condition, which older compilers refuse in an action.
            let passed = (&given[0] & !&failed).is_set().to(16);
            builder.assign(&state, &given[2] + passed * (&given[1] - &given[2]));
            builder.assign(&left, &left * (&given[0] & !&failed).is(0u8).to(left.width));
        });
        let stop = self.action("scan_stop", &[("verdict", 16)], |builder, verdict| {
            builder.assign(&state, &verdict[0]);
            builder.set(&left, 0);
        });
        let (stage_entries, ending_entries) = scan_entries(&scanner, &guards);
        let mut table = |name: &str, comment: &str, last_key, entries: Vec<Entry>, least| {
            let (keys, size) = (vec![(id(&state), MatchKind::Exact), last_key], with_headroom(entries.len(), least));
            let table = Table {
                name: name.into(),
                comment: comment.into(),
                bank: Some(self.bank()),
                keys,
                actions: vec![step, branch, stop],
                on_miss: 0,
                size,
            };
            self.declare_table(table, entries)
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
        let (events, event, positions) = self.declare_events(&scanner, &guards, patterns, [&state, &failed]);
        let leaps = self.declare_leaps(&scanner, &state, &byte[..LEAP_BYTES]);
        let undecided = self.declare_undecided(&scanner, &guards, [&state, &failed]);
        let guards = guard_tables;
        self.scanner = Some(Scan {
            bytes,
            state,
            cut,
            guards,
            branch,
            leaps,
            stages,
            ending,
            undecided,
            events,
            event,
            positions,
        });
        Ok(())
    }

    fn declare_undecided(
        &mut self,
        scanner: &Scanner,
        guards: &Guards,
        [state, failed]: [&Expr; 2],
    ) -> (TableId, Expr) {
        let is_undecided = self.field("is_undecided", 1, Place::Metadata);
        let action = self.action("rest_needs", &[("has_tests", 1), ("tests", failed.width)], |builder, given| {
            builder.assign(&is_undecided, !&given[0] | (&given[1] & !failed).is_set())
        });
        let states = rules_left(scanner, &rules_of(&self.plan.predicates)).into_iter().enumerate();
        let entries = Vec::from_iter(states.filter_map(|(number, rules)| {
            let tests = rules?.iter().flat_map(|&rule| &guards.masks[rule]).fold(BigUint::ZERO, |all, mask| all | mask);
            Some(Entry { keys: vec![Key::exact(number, 16)], action: 0, arguments: vec![1u8.into(), tests] })
        }));
        let table = Table {
            name: "scan_cut".into(),
            comment: "The states from which only predicates that test fields can still match.".into(),
            bank: Some(self.bank()),
            keys: vec![(id(state), MatchKind::Exact)],
            actions: vec![action],
            on_miss: 0,
            size: with_headroom(entries.len(), 4096),
        };
        (self.declare_table(table, entries), is_undecided)
    }

    fn declare_leaps(&mut self, scanner: &Scanner, state: &Expr, bytes: &[Expr]) -> (TableId, Expr) {
        let count = self.field("leaps", 8, Place::Metadata);
        let leap = self.action("leap_to", &[("next_state", 16)], |builder, next| {
            builder.assign(state, &next[0]);
            builder.assign(&count, &count + 1);
        });
        let table = Table {
            name: "leap".into(),
            comment: format!("{LEAP_BYTES} bytes at once, while the payload starts as a regex does."),
            bank: Some(self.bank()),
            keys: [state].into_iter().chain(bytes).map(|key| (id(key), MatchKind::Exact)).collect(),
            actions: vec![leap, self.action("no_leap", &[], |_, _| {})],
            on_miss: 1,
            size: 2 * MOST_LEAP_ENTRIES as u64,
        };
        (self.declare_table(table, multibyte::entries(scanner)), count)
    }

    /// Tries one leap after another, from this one on, until one misses.
    fn leap(&mut self, leaps @ (table, count): &(TableId, Expr), number: usize) {
        let (frames, first) = (self.frames(), number * LEAP_BYTES);
        let is_next = if number == 0 { !&frames.resumed } else { count.is(number) };
        self.when(is_next & frames.left.above(&frames.left.like(first + LEAP_BYTES - 1)), |this| {
            this.push(Statement::Apply(*table, first));
            if number + 1 < MOST_LEAPS_IN_A_ROW.min(this.target.scan_bytes / LEAP_BYTES) {
                this.leap(leaps, number + 1);
            }
        });
    }

    fn declare_guards(&mut self, guards: &Guards, failed: &Expr) -> Vec<TableId> {
        let action = self.action("rule_out", &[("tests", failed.width)], |builder, tests| {
            builder.assign(failed, failed | &tests[0])
        });
        let fields = self.frames().segment_fields();
        let table = |(index, (column, field)): (usize, (p4cep_lang::plan::Column, Expr))| {
            let (entries, keys) = (guards.entries(index, field.width), vec![(id(&field), MatchKind::Lpm)]);
            let (name, comment) = (
                format!("test_{}", column.name),
                format!("The tests in predicates that each `{}` fails.", column.name),
            );
            let size = with_headroom(entries.len(), 4096);
            self.declare_table(
                Table { name, comment, bank: Some(self.bank()), keys, actions: vec![action], on_miss: 0, size },
                entries,
            )
        };
        packets::columns().into_iter().zip(fields).enumerate().map(table).collect()
    }

    fn declare_events(
        &mut self,
        scanner: &Scanner,
        guards: &Guards,
        patterns: &[Events],
        [state, failed]: [&Expr; 2],
    ) -> (TableId, Expr, Vec<Expr>) {
        let nfas = Vec::from_iter(patterns.iter().map(Nfa::new));
        let mut words: Vec<Vec<&Nfa>> = Vec::new();
        let width = |word: &[&Nfa]| word.iter().map(|nfa| nfa.positions() as u32).sum::<u32>();
        for nfa in &nfas {
            match words.last_mut().filter(|word| width(word) + width(&[nfa]) <= self.target.max_width) {
                Some(word) => word.push(nfa),
                None => words.push(vec![nfa]),
            }
        }
        let event = self.local("event", 16);
        let fields = Vec::from_iter(words.iter().map(|word| self.local("event_enters", width(word))));
        let slices = |(word, field): (&Vec<&Nfa>, &Expr)| {
            Vec::from_iter((0..word.len()).map(|index| field.slice(width(&word[..index]), width(&word[index..=index]))))
        };
        let positions = words.iter().zip(&fields).flat_map(slices).collect();
        let predicates = self.plan.predicates.len();
        let counter = self.declare_event_counter();
        let parameters = Vec::from_iter(
            [("predicate", 16)].into_iter().chain(fields.iter().map(|field| ("positions", field.width))),
        );
        let action = self.action("set_event", &parameters, |builder, given| {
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
            bank: Some(self.bank()),
            keys: vec![(id(state), MatchKind::Exact), (id(failed), MatchKind::Ternary)],
            actions: vec![action],
            on_miss: 0,
            size: with_headroom(entries.len(), 1024),
        };
        (self.declare_table(table, entries), event, positions)
    }

    pub fn declare_event_counter(&mut self) -> CounterId {
        let size = with_headroom(self.plan.predicates.len().div_ceil(2) + 1, 256) as usize;
        let counter = self.counter("events", "Segments by the predicate that won, from 1.", size);
        *self.layout.events.insert(counter)
    }

    /// On the first pass of a segment.
    pub fn test_fields(&mut self) {
        let Some(scan) = self.scanner.clone() else { return };
        self.when(self.frames().guarded.clone(), |this| {
            scan.guards.iter().for_each(|&table| this.push(Statement::Apply(table, 0)))
        });
    }

    /// Scans this pass's bytes, and tells whether the scan needs another pass.
    pub fn scan(&mut self, first_state: usize) -> Expr {
        let Some(scan) = self.scanner.clone() else { return Expr::truth(false) };
        let (offset, left, window) = (self.frames().offset.clone(), self.frames().left.clone(), self.target.scan_bytes);
        // An entry that reaches a verdict also sets `left` to zero, so that each stage needs only this one test.
        let goes_on = |stage: usize| left.above(&left.like(stage));
        self.section(
            "scan_payload",
            &format!("Runs the automaton over the next {window} bytes of the payload."),
            |this| {
                let stages = this.block(|this| {
                    let (_, leaps) = &scan.leaps;
                    this.leap(&scan.leaps, 0);
                    for (number, first) in (0..window).step_by(LEAP_BYTES).enumerate() {
                        let is_passed = if number < MOST_LEAPS_IN_A_ROW {
                            leaps.above(&leaps.like(number))
                        } else {
                            Expr::truth(false)
                        };
                        this.when(goes_on(first) & !is_passed, |this| {
                            for stage in first..window.min(first + LEAP_BYTES) {
                                this.when(if stage == first { Expr::truth(true) } else { goes_on(stage) }, |this| {
                                    this.push(Statement::Apply(scan.stages, stage))
                                });
                            }
                        });
                    }
                    let next_window = |this: &mut Self| {
                        this.assign(&offset, &offset + window as u64);
                        this.assign(&left, &left - window as u64);
                    };
                    this.either(goes_on(window), next_window, |this| this.set(&left, 0));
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
                this.push(Statement::Walk(walk, stages));
            },
        );
        left.is_set()
    }

    /// The capture cut the segment in its headers, or in a payload whose rest could have matched.
    pub fn report_undecided(&mut self) {
        self.report(Meaning::Refused, vec![Expr::constant(Input::Segment.code(), 32)]);
    }

    pub fn classify(&mut self, id: OperatorId, row: &Row) {
        let scan = self.scanner.clone().expect("it was declared for this operator");
        self.when(scan.state.below(&scan.state.named("STOPPED", STOPPED.into())), |this| {
            let cut = this.frames().cut();
            this.assign(&scan.cut, cut);
            this.when(&scan.cut, |this| this.push(Statement::Apply(scan.undecided.0, 0)));
            this.push(Statement::Apply(scan.ending, 0));
        });
        self.push(Statement::Apply(scan.events, 0));
        self.when(&scan.undecided.1 & scan.event.is(0u8), Self::report_undecided);
        self.when(scan.event.is_set(), |this| {
            this.pass_on(id, row, scan.positions.into_iter().map(Bits::of).collect())
        });
    }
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

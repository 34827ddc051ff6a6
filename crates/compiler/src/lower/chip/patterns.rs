//! Patterns on a chip. Those that layers of bits can step take one pass, and the others are stepped as on any switch,
//! which takes a second pass to write back.

use indexmap::IndexSet;
use num_bigint::BigUint;
use p4cep_ir::pipeline::{Entry, Expr, Key, MatchKind, Statement, Table, id};
use p4cep_lang::automata::cascade::{Cascade, Cover, SYMBOL_BITS};
use p4cep_lang::automata::nfa::Nfa;
use p4cep_lang::automata::strides::{STOPPED, UNDECIDED};
use p4cep_lang::plan::{Alphabet, Class, OperatorId, OperatorKind, Pattern, StoreId, StreamId, packets};

use super::super::operators::State;
use super::super::values::{Bits, Row};
use super::super::{Lowering, Tally};
use super::{case, otherwise};

/// Each combination of the predicates that a row satisfies is a symbol.
const MAX_OVERLAPPING_PREDICATES: usize = 5;

/// What the table of events gives.
#[derive(Clone)]
pub struct Event {
    /// The predicate, from 1.
    number: Expr,
    is_undecided: Expr,
    /// Predicates that no pattern tells apart have one symbol.
    symbol: Expr,
    /// By symbol, from 1: one of its predicates. Empty if there are too many.
    examples: Vec<usize>,
    /// For each pattern, the positions that the event can enter.
    positions: Vec<Expr>,
}

fn enters(class: &Class, satisfies: impl Fn(usize) -> bool) -> bool {
    class.predicates.iter().any(|&predicate| satisfies(predicate)) != class.negated
}

fn entered(nfa: &Nfa, satisfies: impl Fn(usize) -> bool) -> BigUint {
    nfa.classes.iter().rev().fold(BigUint::ZERO, |mask, class| mask << 1u8 | BigUint::from(enters(class, &satisfies)))
}

fn covered(key: &Expr, cover: &Cover) -> Expr {
    Expr::any(cover.iter().map(|&(mask, value)| (key & mask).is(value)))
}

impl Lowering<'_> {
    /// `scan` are the state and the field tests.
    pub(super) fn look_up_event(&mut self, scan: [&Expr; 2], left: &Expr, is_cut: &Expr) {
        let scanning = self.on_chip().scanning.expect("there are predicates");
        let classified = self
            .plan
            .operators
            .iter()
            .filter_map(|it| if let OperatorKind::Classify(all) = &it.kind { Some(all) } else { None });
        let nfas = Vec::from_iter(classified.flatten().map(Nfa::new));
        let predicates = 0..self.plan.predicates.len();
        let masks = Vec::from_iter(
            predicates.map(|won| Vec::from_iter(nfas.iter().map(|nfa| entered(nfa, |other| other == won)))),
        );
        let symbols = IndexSet::<_>::from_iter(&masks);
        let example =
            |symbol: &&Vec<BigUint>| masks.iter().position(|masks| masks == *symbol).expect("it is one of them");
        let examples = Vec::from_iter(symbols.iter().filter(|_| symbols.len() < 1 << SYMBOL_BITS).map(example));
        let (number, symbol) = (self.local("event", 16), self.local("symbol", SYMBOL_BITS));
        let positions = Vec::from_iter(nfas.iter().map(|nfa| self.local("event_enters", nfa.positions() as u32)));
        let is_undecided = self.local("is_undecided", 8);
        let results = Vec::from_iter([&number, &symbol, &is_undecided].into_iter().chain(&positions));
        let names = ["predicate", "its_symbol", "undecided"].into_iter().chain(std::iter::repeat("positions"));
        let parameters = Vec::from_iter(names.zip(results.iter().map(|result| result.width)));
        let action = self.action("set_event", &parameters, |builder, given| {
            results.iter().zip(given).for_each(|(result, value)| builder.assign(result, value))
        });
        let entry = |keys: Vec<Key>, code: u16| {
            if let STOPPED | UNDECIDED = code {
                let mut arguments = vec![BigUint::ZERO; results.len()];
                arguments[2] = u8::from(code == UNDECIDED).into();
                return Entry { keys, action: 0, arguments };
            }
            let won = usize::from(code - STOPPED - 1);
            let symbol = (symbols.get_index_of(&masks[won]).expect("it is one of them") + 1) % (1 << SYMBOL_BITS);
            Entry {
                keys,
                action: 0,
                arguments: [vec![(won + 1).into(), symbol.into(), BigUint::ZERO], masks[won].clone()].concat(),
            }
        };
        let any = || Key::prefix(0u8, 0, 1);
        let verdicts = (1..=masks.len() as u16)
            .map(|number| entry(vec![Key::exact(STOPPED + number, 16), any(), any(), any()], STOPPED + number));
        let endings = scanning.endings.iter().map(|ending| {
            let cut = Key { mask: ending.bytes[0].0.into(), value: ending.bytes[0].1.into() };
            entry([scanning.keys(ending), vec![Key::exact(0u8, 16), cut]].concat(), ending.next)
        });
        let entries = Vec::from_iter(verdicts.chain(endings));
        let keys =
            [scan[0].clone(), scan[1].clone(), self.variable("bytes_left", left), self.variable("is_cut", is_cut)];
        let table = Table {
            name: "event_of_state".into(),
            comment: "The predicate that has won, or that wins because the payload ends here.".into(),
            bank: None,
            keys: keys.iter().map(|key| (id(key), MatchKind::Ternary)).collect(),
            actions: vec![action],
            on_miss: 0,
            size: p4cep_ir::pipeline::costs::tcam_size_for(entries.len()),
        };
        let table = self.declare_table(table, entries);
        self.push(Statement::Apply(table, 0));
        self.on_chip().event = Some(Event { number, is_undecided, symbol, examples, positions });
    }

    pub(super) fn classify_on_chip(&mut self, id: OperatorId, row: &Row) {
        let Event { number, is_undecided, positions, .. } =
            self.on_chip().event.clone().expect("the payload has been scanned");
        let counter = self.layout.events.expect("there are predicates");
        let number = number.to(self.pipeline.counters[counter].size.ilog2());
        self.push(Statement::Count(counter, number.clone()));
        let sent = |positions: Expr| if self.is_abridged(&positions) { number.to(positions.width) } else { positions };
        let positions = Row::from_iter(positions.into_iter().map(sent).map(Bits::of));
        self.when(is_undecided.bit(0), Self::report_undecided);
        self.when(number.is_set(), |this| this.pass_on(id, row, positions));
    }

    /// Whether the host is sent the event's number in place of these positions, since it steps every pattern.
    fn is_abridged(&self, positions: &Expr) -> bool {
        self.target.chip.is_some() && self.analysis.movable.contains(&0) && positions.width > 16
    }

    /// On the host: puts those positions back in a row of `stream`.
    pub fn restore_positions(&mut self, stream: StreamId, row: &mut Row) {
        let writer = self.plan.operators.iter().find(|operator| operator.output == Some(stream));
        let Some(OperatorKind::Classify(patterns)) = writer.map(|writer| &writer.kind) else { return };
        for (Bits { value, .. }, events) in row.iter_mut().rev().zip(patterns.iter().rev()) {
            if self.is_abridged(value) {
                let (nfa, number) = (Nfa::new(events), value.to(16));
                *value = self.variable("event_enters", value.like(0u8));
                for won in 0..self.plan.predicates.len() {
                    let positions = value.like(entered(&nfa, |other| other == won));
                    self.when(number.is(won + 1), |this| this.assign(value, positions));
                }
            }
        }
    }

    /// The hashes of a client's last segments lie in a ring, a register for each, so that all are compared at once.
    pub(super) fn mark_repeats_on_chip(&mut self, id: OperatorId, store: StoreId, row: &Row) {
        let (frames, slot, slots) = (self.frames().clone(), self.slot(store), self.layout.stores[store].slots);
        let fields = [
            row[packets::SERVER].value.to(128),
            row[packets::SRC_PORT].value.clone(),
            row[packets::DST_PORT].value.clone(),
        ];
        let hash = self
            .variable("segment_hash", Expr::concat(fields.into_iter().chain([frames.tcp_sequence.clone()])).crc(32));
        let (fresh, is_logged) = (self.on_chip().fresh[&store].clone(), frames.logged());
        let turn = self.touch(
            "segments_seen",
            "Counts each client's segments, to tell which hash is the oldest.",
            (8, slots),
            &slot,
            |cell| vec![case(!&is_logged, cell + 1, cell.clone())],
        );
        let mut repeats = Vec::new();
        for place in 0..packets::REPEAT_HISTORY {
            let register =
                self.register(&format!("segment_hash_{place}"), "One of the client's last four segments.", 32, slots);
            let (found, is_oldest) = (
                self.flag(&format!("repeats_{place}")),
                !&is_logged & turn.to(packets::REPEAT_HISTORY.ilog2()).is(place),
            );
            self.alu(register, &slot, &found, |cell| {
                let is_same = cell.equals(&hash).to(8);
                vec![
                    case(&fresh & &is_oldest, hash.clone(), None),
                    case(&fresh, cell.like(0u8), None),
                    case(is_oldest, hash.clone(), is_same.clone()),
                    case(!&is_logged, None, is_same),
                ]
            });
            repeats.push(found.bit(0));
        }
        let is_repeat = self.variable("is_repeat", Expr::any(repeats));
        self.when(&is_repeat, |this| this.tally(Tally::Repeats));
        self.pass_on(id, row, vec![Bits::of(is_repeat)]);
    }

    /// The row's symbol, and all that a pattern can meet with the positions that each enters.
    fn symbols(&mut self, pattern: &Pattern, nfa: &Nfa, row: &Row) -> Option<(Expr, Vec<(u8, u64)>)> {
        let mask =
            |satisfies: &dyn Fn(usize) -> bool| u64::try_from(entered(nfa, satisfies)).expect("it has few positions");
        match &pattern.alphabet {
            _ if nfa.positions() > 64 || pattern.within.is_some() => None,
            Alphabet::Exclusive(_) => {
                let Event { symbol, examples, .. } = self.on_chip().event.clone()?;
                let symbols = (1..=u8::MAX).zip(&examples).map(|(symbol, &won)| (symbol, mask(&|other| other == won)));
                (!examples.is_empty()).then(|| (symbol, symbols.collect()))
            }
            Alphabet::Overlapping(columns) if columns.len() <= MAX_OVERLAPPING_PREDICATES => {
                let bits = Expr::concat(
                    [Expr::truth(true)]
                        .into_iter()
                        .chain(columns.values().rev().map(|&column| row[column].value.clone())),
                );
                let symbols = (1u8 << columns.len()..2 << columns.len())
                    .map(|symbol| (symbol, mask(&|predicate| symbol >> columns.range(..predicate).count() & 1 == 1)));
                Some((self.variable("symbol", bits.to(SYMBOL_BITS)), symbols.collect()))
            }
            Alphabet::Overlapping(_) => None,
        }
    }

    /// Many rules look at each predicate of a record, and none should have to work it out.
    fn with_predicates_in_fields(&mut self, patterns: &[Pattern], row: &Row) -> Row {
        let mut row = row.clone();
        for pattern in patterns {
            let Alphabet::Overlapping(columns) = &pattern.alphabet else { continue };
            for &column in columns.values() {
                let holds = self.flag(&format!("{}_predicate", pattern.name));
                self.assign(&holds, row[column].value.to(8));
                row[column].value = holds.bit(0);
            }
        }
        row
    }

    pub(super) fn match_on_chip(&mut self, id: OperatorId, store: StoreId, patterns: &[Pattern], row: &Row) {
        let Some(State::Match(groups)) = self.states.get(&id).cloned() else { unreachable!("it was declared") };
        let (mut shared, row) = (None, &self.with_predicates_in_fields(patterns, row));
        // On a chip each pattern is a group of its own.
        for (index, (pattern, group)) in patterns.iter().zip(&groups).enumerate() {
            let nfa = Nfa::new(&pattern.events);
            let cascade = self
                .symbols(pattern, &nfa, row)
                .and_then(|(symbol, symbols)| Some((symbol, Cascade::of(&nfa, &symbols, pattern.skip_past_last_row)?)));
            self.in_clause(pattern.span, |this| {
                let Some((symbol, cascade)) = cascade else { return this.step_patterns(store, patterns, group, row) };
                this.when(pattern.visible.map_or(Expr::truth(true), |column| row[column].value.clone()), |this| {
                    // A client that starts afresh has no segment to repeat, so its first event always gets here.
                    let sees_all = pattern.visible.is_none() && matches!(pattern.alphabet, Alphabet::Exclusive(_));
                    let (restarts, before) = match sees_all {
                        true => {
                            let fresh = this.on_chip().fresh[&store].clone();
                            (
                                fresh,
                                shared.get_or_insert_with(|| this.symbol_before("last_symbol", store, &symbol)).clone(),
                            )
                        }
                        false => (
                            this.restarts(id, index, store),
                            this.symbol_before(&format!("{}_last_symbol", pattern.name), store, &symbol),
                        ),
                    };
                    let matches = this.step_layers(&pattern.name, store, &cascade, vec![symbol, before], &restarts);
                    this.when(matches, |this| this.write_match(pattern, group, row));
                });
            });
        }
    }

    fn symbol_before(&mut self, name: &str, store: StoreId, symbol: &Expr) -> Expr {
        let (slot, slots) = (self.slot(store), self.layout.stores[store].slots);
        self.touch(name, "The key's latest event.", (SYMBOL_BITS, slots), &slot, |cell| {
            vec![otherwise(symbol.clone(), cell.clone())]
        })
    }

    /// `known` starts with the symbol and the one before. Gives whether the pattern matches.
    fn step_layers(
        &mut self,
        name: &str,
        store: StoreId,
        cascade: &Cascade,
        mut known: Vec<Expr>,
        restarts: &Expr,
    ) -> Expr {
        let (slot, slots) = (self.slot(store), self.layout.stores[store].slots);
        let holds = |known: &[Expr], cover: &Cover| {
            let key = super::joined(known).to(64);
            restarts.select(covered(&known[0].to(64), cover), covered(&key, cover))
        };
        for (set, keep) in &cascade.bits {
            let (is_set, is_kept) = (holds(&known, set), holds(&known, keep) & !restarts);
            let comment = "Whether the key has reached one of some positions of the pattern.";
            let old = self.touch(&format!("{name}_reached"), comment, (8, slots), &slot, |cell| {
                vec![
                    case(is_set, cell.like(1u8), cell.clone()),
                    case(is_kept, None, cell.clone()),
                    otherwise(cell.like(0u8), cell.clone()),
                ]
            });
            known.push(old.bit(0));
        }
        holds(&known, &cascade.matches)
    }
}

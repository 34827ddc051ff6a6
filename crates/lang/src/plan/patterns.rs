//! `PATTERN`, over packets and over records.

use std::collections::BTreeSet;

use p4cep_ir::diagnostic::Result;

use super::aggregates::find_all;
use super::chain::Chain;
use super::planner::Planner;
use super::predicates::{Definitions, mentions_payload};
use super::resolve::Scope;
use super::window::is_prev;
use super::*;
use crate::automata::nfa::Nfa;
use crate::syntax::ast::{self, Input, Name, Statement};

/// Each one compares two start times.
const MAX_TIMED_TRANSITIONS: usize = 2048;

fn reads_packets(pattern: &ast::Pattern) -> bool {
    pattern.from.as_ref().is_none_or(|from| matches!(from, Input::Named(name) if name.is(packets::NAME)))
}

impl Planner<'_> {
    /// The longest `WITHIN` among these patterns, with its clause.
    fn longest_within<'p>(&self, patterns: impl Iterator<Item = &'p ast::Pattern>) -> Result<Option<(u64, Span)>> {
        let withins =
            patterns.flat_map(|pattern| &pattern.within).map(|within| Ok((self.duration(within, 1)?, within.span)));
        Ok(withins.collect::<Result<Vec<_>>>()?.into_iter().max_by_key(|&(nanos, _)| nanos))
    }

    /// A timeout below a `WITHIN` would drop matches that it allows.
    pub fn check_idle_timeout(&mut self) -> Result<()> {
        let patterns =
            self.statements.iter().filter_map(|it| if let Statement::Pattern(one) = it { Some(&**one) } else { None });
        let stated = self
            .statements
            .iter()
            .find_map(|it| if let Statement::IdleTimeout(timeout) = it { Some(timeout) } else { None });
        let (Some(stated), Some((within, span))) = (stated, self.longest_within(patterns)?) else { return Ok(()) };
        if self.idle_timeout < Some(within) {
            if !self.upgrade.replace(stated.span, &format!("{within} ns")) {
                let cause =
                    "the IDLE TIMEOUT is shorter than this, so a key could be forgotten in the middle of a match";
                return Err(span.error(cause, "raise the IDLE TIMEOUT to at least this, or leave it out"));
            }
            self.idle_timeout = Some(within);
        }
        Ok(())
    }

    /// Plans all the patterns over packets at once, since they share the scanner and each client's slot.
    pub fn plan_packet_patterns(&mut self) -> Result<()> {
        let definitions = Definitions::of(self.statements)?;
        let (mut patterns, mut for_records) = (Vec::new(), BTreeSet::new());
        for statement in self.statements {
            let Statement::Pattern(pattern) = statement else { continue };
            self.lateness(pattern.lateness.as_ref())?;
            let mut events = self.events(&definitions, pattern)?;
            if reads_packets(pattern) {
                patterns.push((&**pattern, events))
            } else {
                for_records.extend(events.predicates())
            }
        }
        let Some(span) = patterns.first().map(|(pattern, _)| pattern.span) else { return Ok(()) };
        let mut chain = Chain { stream: self.stream(&Name { text: packets::NAME.into(), span })?, span };
        let scope = self.scope_with(chain.stream, vec![packets::NAME.into()]);
        self.choose_predicates(&definitions, &scope, &mut patterns, &for_records)?;

        let events = patterns
            .iter()
            .map(|(pattern, events)| Column::new(&pattern.name.text, Type::Event(events.positions() as u32)));
        let classify = OperatorKind::Classify(patterns.iter().map(|(_, events)| events.clone()).collect());
        let first_event = self.append(&mut chain, classify, events.collect());
        let within = self.longest_within(patterns.iter().map(|&(pattern, _)| pattern))?.map_or(0, |(nanos, _)| nanos);
        let timeout = Some(self.idle_timeout.unwrap_or(packets::DEFAULT_IDLE_TIMEOUT.max(within)));
        let order = Some(Order { time: packets::TIME, going_back: GoingBack::StartsAfresh, tolerance: None });
        let client = vec![self.rows(&chain).column(packets::CLIENT)];
        let clients = self.enter(&mut chain, "client", &client, timeout)?;
        self.plan.clients = Some(clients);
        let repeat = self.append(
            &mut chain,
            OperatorKind::MarkRepeats { store: clients },
            vec![Column::new("repeat", Type::Bool)],
        );
        let fresh = Expr::test(ExprKind::Not(self.rows(&chain).column(repeat)));

        let mut partitions: Vec<(Vec<Expr>, Vec<usize>)> = Vec::new();
        for (index, (pattern, _)) in patterns.iter().enumerate() {
            let keys = Some(self.partition(&scope, pattern)?).filter(|keys| !keys.is_empty()).unwrap_or(client.clone());
            match partitions.iter_mut().find(|(known, _)| *known == keys) {
                Some((_, members)) => members.push(index),
                None => partitions.push((keys, vec![index])),
            }
        }
        for (keys, members) in partitions {
            let first = patterns[members[0]].0;
            let mut branch = Chain { span: first.span, ..chain };
            let store =
                if keys == client { clients } else { self.enter(&mut branch, &first.name.text, &keys, timeout)? };
            [clients, store].into_iter().for_each(|store| self.plan.stores[store].order = order);
            self.filter(&mut branch, fresh.clone());
            let mut planned = Vec::new();
            for index in members {
                let (pattern, events) = &patterns[index];
                let visible = pattern.filter.as_ref().map(|test| self.resolver(&scope).condition(test)).transpose()?;
                let visible = visible.map(|test| self.extend(&mut branch, &[test.or_false()])[0]);
                planned.push(Pattern {
                    visible,
                    ..self.unconnected(
                        pattern,
                        events.clone(),
                        Alphabet::Exclusive(first_event + index),
                        packets::TIME,
                    )?
                });
            }
            self.match_patterns(&branch, store, planned, packets::FIELDS);
        }
        Ok(())
    }

    /// Lists the predicates that compete for packets, and renumbers the patterns by that list.
    fn choose_predicates(
        &mut self,
        definitions: &Definitions,
        scope: &Scope,
        patterns: &mut [(&ast::Pattern, Events)],
        for_records: &BTreeSet<usize>,
    ) -> Result<()> {
        let used: BTreeSet<usize> = patterns.iter_mut().flat_map(|(_, events)| events.predicates()).collect();
        let mut numbers = Vec::new();
        for (index, definition) in definitions.0.values().enumerate() {
            numbers.push(self.plan.predicates.len());
            match self.packet_predicate(scope, definition) {
                Err(error) if mentions_payload(&definition.1) || (for_records.is_empty() && !used.contains(&index)) => {
                    return Err(error);
                }
                Err(mut error) if used.contains(&index) => {
                    error.remedy += "; a pattern reads `packets` unless it has `FROM stream`";
                    return Err(error);
                }
                Ok(predicate) if used.contains(&index) || !for_records.contains(&index) => {
                    self.plan.predicates.push(predicate)
                }
                _ => {}
            }
        }
        for (_, events) in patterns {
            events.for_each_class(&mut |class| {
                class.predicates.iter_mut().for_each(|predicate| *predicate = numbers[*predicate])
            });
        }
        Ok(())
    }

    pub fn pattern(&mut self, pattern: &ast::Pattern) -> Result<StreamId> {
        if let Some(from) = pattern.from.as_ref().filter(|_| !reads_packets(pattern)) {
            self.plan_record_pattern(pattern, from)?;
        }
        Ok(self.pattern_streams[&pattern.span.start])
    }

    fn plan_record_pattern(&mut self, pattern: &ast::Pattern, from: &Input) -> Result<()> {
        let mut chain = Chain { stream: self.input(from)?, span: pattern.span };
        self.require_whole_rows(chain.stream, pattern.span)?;
        let fields = self.rows(&chain).columns.len();
        let mut scope = self.scope_of(chain.stream, from, None);
        let definitions = Definitions::of(self.statements)?;
        let mut events = self.events(&definitions, pattern)?;
        let used = events.predicates();
        let written: Vec<&ast::Expr> = used.iter().map(|&index| &definitions.0[index].1).collect();

        self.filter_by(&mut chain, &scope, &Vec::from_iter(&pattern.filter))?;
        let keys = self.partition(&scope, pattern)?;
        let time = match pattern.within.is_some() || self.has_ordered_time(&chain) {
            true => Some(self.nanos(&mut chain, "WITHIN")?),
            false => None,
        };
        let store = self.enter(&mut chain, &pattern.name.text, &keys, self.idle_timeout)?;
        let previous = find_all(&written, &is_prev);
        if let Some(time) = time {
            self.order_rows(&chain, store, pattern, time, previous.is_empty())?;
        }
        self.previous_rows(&mut chain, &mut scope, store, &previous)?;
        let tests = written
            .iter()
            .map(|test| Ok(self.resolver(&scope).condition(test)?.or_false()))
            .collect::<Result<Vec<_>>>()?;
        let alphabet = Alphabet::Overlapping(used.into_iter().zip(self.extend(&mut chain, &tests)).collect());
        let planned = self.unconnected(pattern, events, alphabet, time.unwrap_or_default())?;
        self.match_patterns(&chain, store, vec![planned], fields);
        Ok(())
    }

    /// Whether the rows have times that never go back, and that a switch can compare in 64 bits.
    fn has_ordered_time(&self, chain: &Chain) -> bool {
        let rows = self.rows(chain);
        let fits = |nanos: Expr| !nanos.nullable && !nanos.ty.signed() && nanos.ty.bits() < 64;
        rows.time.is_some_and(|time| time.grain == 0) && rows.nanos().is_some_and(fits)
    }

    /// Has the store look after the order of its rows, and free what `WITHIN` has made useless if it `can_forget`.
    fn order_rows(
        &mut self,
        chain: &Chain,
        store: StoreId,
        pattern: &ast::Pattern,
        time: usize,
        can_forget: bool,
    ) -> Result<()> {
        let going_back = if self.has_ordered_time(chain) { GoingBack::IsLate } else { GoingBack::IsAllowed };
        let within = self.longest_within([pattern].into_iter())?.filter(|_| can_forget && self.idle_timeout.is_none());
        let (lateness, delay) = (self.plan.lateness.unwrap_or(0), self.rows(chain).time.map_or(0, |time| time.delay));
        // Senders on a live switch may lag behind each other, so state outlasts its use by a while.
        let tolerance = within.map(|(within, _)| delay + within.max(lateness));
        let store = &mut self.plan.stores[store];
        store.useless_after = within.zip(tolerance).map(|((within, _), tolerance)| within + tolerance);
        store.order = Some(Order { time, going_back, tolerance });
        Ok(())
    }

    fn partition(&self, scope: &Scope, pattern: &ast::Pattern) -> Result<Vec<Expr>> {
        pattern.partition.iter().map(|key| self.resolver(scope).value(key)).collect()
    }

    /// A pattern that has no output stream yet.
    fn unconnected(&self, pattern: &ast::Pattern, events: Events, alphabet: Alphabet, time: usize) -> Result<Pattern> {
        let within = pattern
            .within
            .as_ref()
            .map(|within| self.duration(within, 1))
            .transpose()?
            .map(|nanos| Within { nanos, time });
        let ast::Pattern { skip_past_last_row, span, .. } = *pattern;
        if within.is_some() && Nfa::new(&events).follow.iter().map(BTreeSet::len).sum::<usize>() > MAX_TIMED_TRANSITIONS
        {
            let cause = format!("a pattern with WITHIN has up to {MAX_TIMED_TRANSITIONS} transitions");
            return Err(span.error(cause, "write `A{0,9}` in place of `(A?){9}`, or `[A B]` in place of `A | B`"));
        }
        Ok(Pattern {
            name: pattern.name.text.clone(),
            events,
            alphabet,
            visible: None,
            within,
            skip_past_last_row,
            output: 0,
            span,
        })
    }

    /// Adds the operator, and for each pattern a stream of the first `fields` columns of its last rows.
    fn match_patterns(&mut self, chain: &Chain, store: StoreId, mut patterns: Vec<Pattern>, fields: usize) {
        let Stream { mut columns, time, .. } = self.rows(chain).clone();
        columns.truncate(fields);
        for pattern in &mut patterns {
            pattern.output = self.add_stream(Stream { columns: columns.clone(), time, ..Stream::default() });
            self.pattern_streams.insert(pattern.span.start, pattern.output);
        }
        self.add_operator(chain.stream, OperatorKind::Match { store, patterns }, None, chain.span);
    }
}

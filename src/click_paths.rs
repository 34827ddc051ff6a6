//! Works out requests that complete a query's patterns, for generated traffic.
//!
//! Predicates compete and may test fields, so each guess is tried on the built-in switch.

use std::collections::VecDeque;

use anyhow::Result;
use p4cep_compiler::Query;
use p4cep_ir::sink::Discard;
use p4cep_lang::automata::nfa::Nfa;
use p4cep_lang::plan::Alphabet;
use p4cep_runtime::host::Summary;
use p4cep_runtime::run::embedded::Embedded;
use p4cep_runtime::run::tables::TableData;
use p4cep_switch::Fusion;
use p4cep_workloads::clicks::{Connection, Direction, MAX_PAYLOAD_BYTES};
use regex_syntax::hir::{Class, Hir, HirKind};

/// Texts that are tried for one predicate.
const GUESSES: u64 = 32;
const REQUEST_END: &[u8] = b" HTTP/1.1\r\nHost: shop.example\r\n\r\n";
const OTHER_PAGES: [&[u8]; 4] = [b"GET /logo.png", b"GET /style.css", b"GET /app.js", b"HEAD /"];

#[derive(Default)]
pub(crate) struct ClickPaths {
    /// For each pattern that could be completed, the payloads that do so.
    pub paths: Vec<Vec<Vec<u8>>>,
    /// Requests that satisfy no predicate.
    pub noise: Vec<Vec<u8>>,
    /// The names of the other patterns over packets.
    pub unreached: Vec<String>,
}

struct Trial<'a> {
    switch: Embedded<'a>,
    /// The first tries single payloads, and each pattern has one of its own.
    clients: Vec<Connection>,
}

impl Trial<'_> {
    /// By how much the counts that `counts` picks have grown.
    fn send(&mut self, client: usize, payloads: &[Vec<u8>], counts: fn(Summary) -> Vec<u64>) -> Result<Vec<u64>> {
        let (before, mut frame) = (counts(self.switch.summary()), Vec::new());
        for payload in payloads {
            self.clients[client].write_frame(Direction::ToServer, payload, &mut frame);
            self.switch.process(&frame, 1)?;
        }
        Ok(counts(self.switch.summary()).iter().zip(before).map(|(after, before)| after - before).collect())
    }

    /// The predicate whose event the payload is.
    fn event_of(&mut self, payload: &[u8]) -> Result<Option<usize>> {
        Ok(self.send(0, &[payload.into()], |summary| summary.events)?.iter().position(|&count| count > 0))
    }

    /// As much like an HTTP request as the predicate allows.
    fn payload_for(&mut self, predicate: usize, regex: &Hir) -> Result<Option<Vec<u8>>> {
        for guess in 0..GUESSES {
            let mut text = Vec::new();
            write_match(regex, guess, &mut text);
            let method: &[u8] = match &text[..] {
                _ if text.contains(&b' ') => b"",
                [b'/', ..] => b"GET ",
                _ => b"GET /",
            };
            let end = if text.ends_with(b"HTTP") { &REQUEST_END[b" HTTP".len()..] } else { REQUEST_END };
            for payload in [[method, &text, end].concat(), [&text, end].concat(), [method, &text].concat(), text] {
                if (1..=MAX_PAYLOAD_BYTES).contains(&payload.len()) && self.event_of(&payload)? == Some(predicate) {
                    return Ok(Some(payload));
                }
            }
        }
        Ok(None)
    }
}

impl ClickPaths {
    pub(crate) fn of(query: &Query, tables: &TableData) -> Result<Self> {
        let (plan, mut rows) = (&query.plan, Discard);
        let mut trial = Trial {
            switch: Embedded::new(plan, &query.lowered, tables.entries(query), Fusion::Fused, &mut rows)?,
            clients: Connection::for_clients(plan.patterns().count() as u32 + 1, 0),
        };
        let payloads =
            plan.predicates.iter().enumerate().map(|(at, predicate)| trial.payload_for(at, &predicate.regex));
        let payloads = payloads.collect::<Result<Vec<_>>>()?;
        let mut found = Self::default();
        for request in OTHER_PAGES.map(|page| [page, REQUEST_END].concat()) {
            found.noise.extend(trial.event_of(&request)?.is_none().then_some(request));
        }
        for (index, pattern) in plan.patterns().enumerate() {
            let Alphabet::Exclusive(_) = pattern.alphabet else { continue };
            match shortest_path(&Nfa::new(&pattern.events), &payloads) {
                Some(steps) if trial.send(index + 1, &steps, |summary| summary.matches)?[index] > 0 => {
                    found.paths.push(steps)
                }
                _ => found.unreached.push(pattern.name.clone()),
            }
        }
        Ok(found)
    }
}

/// Guess 0 is a shortest text. Later ones take other branches and characters, and repeat once more.
fn write_match(regex: &Hir, guess: u64, text: &mut Vec<u8>) {
    let pick = |count: usize, at: usize| match guess {
        0 => 0,
        _ => xxhash_rust::xxh3::xxh3_64_with_seed(&at.to_le_bytes(), guess) as usize % count,
    };
    match regex.kind() {
        _ if text.len() > MAX_PAYLOAD_BYTES => {}
        HirKind::Empty | HirKind::Look(_) => {}
        HirKind::Literal(literal) => text.extend_from_slice(&literal.0),
        HirKind::Class(class) => {
            let mut members: Vec<Vec<u8>> = match class {
                Class::Bytes(class) => {
                    class.iter().flat_map(|range| range.start()..=range.end()).map(|byte| vec![byte]).collect()
                }
                Class::Unicode(class) => class
                    .iter()
                    .flat_map(|range| range.start()..=range.end())
                    .take(256)
                    .map(|one| one.to_string().into())
                    .collect(),
            };
            members.sort_by_key(|member| (!member[0].is_ascii_lowercase(), !member[0].is_ascii_graphic()));
            text.extend(members.get(pick(members.len().max(1), text.len())).into_iter().flatten());
        }
        HirKind::Repetition(repeat) => {
            let times = repeat.min.saturating_add(pick(2, text.len()) as u32).min(repeat.max.unwrap_or(u32::MAX));
            (0..times).for_each(|_| write_match(&repeat.sub, guess, text));
        }
        HirKind::Capture(group) => write_match(&group.sub, guess, text),
        HirKind::Concat(parts) => parts.iter().for_each(|part| write_match(part, guess, text)),
        HirKind::Alternation(branches) => {
            let mut branches = Vec::from_iter(branches);
            branches.sort_by_key(|branch| branch.properties().minimum_len().unwrap_or(usize::MAX));
            write_match(branches[pick(branches.len(), text.len())], guess, text);
        }
    }
}

/// Searches breadth first, through the positions that some payload can enter.
fn shortest_path(nfa: &Nfa, payloads: &[Option<Vec<u8>>]) -> Option<Vec<Vec<u8>>> {
    let payload_at = |position: usize| {
        let class = &nfa.classes[position];
        let mut enter = (0..payloads.len()).filter(|predicate| class.predicates.contains(predicate) != class.negated);
        enter.find_map(|predicate| payloads[predicate].as_ref())
    };
    let mut came_from = vec![None; nfa.positions()];
    let mut queue = VecDeque::from_iter(nfa.first.iter().map(|&position| (position, None)));
    while let Some((position, before)) = queue.pop_front() {
        if came_from[position].is_some() || payload_at(position).is_none() {
            continue;
        }
        came_from[position] = Some(before);
        if nfa.last.contains(&position) {
            let path = Vec::from_iter(std::iter::successors(Some(position), |&position| came_from[position].flatten()));
            return path.into_iter().rev().map(|position| payload_at(position).cloned()).collect();
        }
        queue.extend(nfa.follow[position].iter().map(|&next| (next, Some(position))));
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_get_round_competing_predicates_and_name_what_they_cannot_reach() {
        let text = r"DEFINE A AS (Payload = /\/a/) B AS (Payload = /\/[a-z]\.html/) S AS (Payload = /s3/ AND dst_port = 443)
                     PATTERN walk (A B{2} [^B]) PATTERN secure (A S)";
        let query = Query::compile("q.cep", text, p4cep_compiler::Settings::default()).unwrap();
        let found = ClickPaths::of(&query, &TableData::default()).unwrap();
        assert_eq!((found.paths.len(), found.paths[0].len(), &found.unreached[..]), (1, 4, &["secure".into()][..]));
        assert!(found.paths[0][0].starts_with(b"GET /a HTTP/1.1\r\n"));
        assert!(found.noise.iter().all(|request| !request.starts_with(b"GET /app")) && !found.noise.is_empty());
    }
}

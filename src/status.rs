//! Reads a running switch's counters and state, under the query's names.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use num_bigint::BigUint;
use p4cep_compiler::Query;
use p4cep_compiler::lower::{Piece, Settings, Tally};
use p4cep_controlplane::Switch;
use p4cep_ir::pipeline::RegisterId;
use p4cep_ir::wire::Kind;
use p4cep_lang::plan::{StoreId, Type, packets};
use p4cep_runtime::host::Summary;
use p4cep_runtime::live::occupancy::{Copied, Signs, bits_of};
use p4cep_runtime::live::poller::CELLS_PER_PROBE;
use p4cep_runtime::live::reports::{Visit, probe};

use crate::explain::{Definitions, Machine};

const ATTEMPTS: u32 = 3;
const PROBE_PATIENCE: Duration = Duration::from_secs(2);

/// A title, and the names and values under it.
pub(crate) type Section = (String, Vec<(String, String)>);

struct Registers<'a> {
    query: &'a Query,
    switch: &'a mut Switch,
    /// None over Thrift, which reads registers itself.
    visit: Option<Visit>,
}

impl Registers<'_> {
    async fn ask(&mut self, command: (Kind, u64)) -> Result<p4cep_runtime::live::reports::Answer> {
        let (visit, client) = self.visit.as_mut().zip(self.switch.p4runtime()).expect("only P4Runtime asks");
        for _ in 0..ATTEMPTS {
            if let Some(answer) = visit.ask(client, command, PROBE_PATIENCE).await?.filter(|answer| answer.whole) {
                return Ok(answer);
            }
        }
        bail!("it does not answer probes; is it overloaded, or was it started without --cpu-port?")
    }

    async fn clock(&mut self) -> Result<u64> {
        match (self.query.lowered.layout.clock, &self.visit) {
            (None, _) => Ok(0),
            (Some(clock), None) => self.cell(clock, 0).await,
            (Some(_), Some(_)) => Ok(self.ask((Kind::Sync, 0)).await?.clock),
        }
    }

    /// Those that are not zero.
    async fn cells(&mut self, register: RegisterId, range: Range<u32>) -> Result<BTreeMap<u32, u64>> {
        if let Some(thrift) = self.switch.thrift() {
            let name = &self.query.lowered.switch.registers[register].name;
            let cells = match range.len() {
                1 => vec![thrift.register_read(name, range.start as usize).await?],
                _ => thrift.register_read_all(name).await?.split_off(range.start as usize),
            };
            return Ok(range.zip(cells).filter(|&(_, value)| value != 0).collect());
        }
        let mut cells = BTreeMap::new();
        for first in range.clone().step_by(CELLS_PER_PROBE as usize) {
            let count = CELLS_PER_PROBE.min(range.end - first);
            let answer = self.ask((Kind::Probe, probe(register, first, count as u16))).await?;
            let ours =
                answer.cells.into_iter().filter(|(probed, index, _)| *probed == register && range.contains(index));
            cells.extend(ours.map(|(_, index, value)| (index, value)));
        }
        Ok(cells)
    }

    async fn cell(&mut self, register: RegisterId, index: u32) -> Result<u64> {
        Ok(self.cells(register, index..index + 1).await?.into_values().next().unwrap_or(0))
    }

    async fn value(&mut self, pieces: &[Piece], slot: u32) -> Result<BigUint> {
        let mut value = BigUint::ZERO;
        for piece in pieces.iter().rev() {
            value = value << piece.width | BigUint::from(bits_of(piece, self.cell(piece.register, slot).await?));
        }
        Ok(value)
    }

    /// None for a store whose keys each have a slot for ever.
    async fn slots_in_use(&mut self, store: StoreId, clock: u64) -> Result<Option<Vec<u32>>> {
        let (lowered, mut copied) = (&self.query.lowered, Copied::new());
        let signs = Signs::of(lowered, store);
        for &register in &signs.marks {
            let cells = self.cells(register, 0..lowered.layout.stores[store].slots as u32).await?;
            copied.extend(cells.into_iter().map(|(slot, value)| ((register, slot), value)));
        }
        Ok((!signs.marks.is_empty()).then(|| signs.slots_in_use(&mut copied, clock)))
    }

    async fn slot_of(&mut self, store: StoreId, key: &BigUint, used: &[u32]) -> Result<Option<u32>> {
        let layout = &self.query.lowered.layout.stores[store];
        let lowest = &layout.key[0];
        let wanted = bits_of(&Piece { low: 0, ..*lowest }, key.iter_u64_digits().next().unwrap_or(0));
        let cells = self.cells(lowest.register, 0..layout.slots as u32).await?;
        for &slot in used.iter().filter(|slot| bits_of(lowest, cells.get(slot).copied().unwrap_or(0)) == wanted) {
            if self.value(&layout.key, slot).await? == *key {
                return Ok(Some(slot));
            }
        }
        Ok(None)
    }

    /// What each pattern that is kept in this store has seen of the client.
    async fn client(&mut self, store: StoreId, client: &str, used: &[u32]) -> Result<Vec<(String, String)>> {
        let (query, key) = (self.query, BigUint::from_bytes_be(&packets::host(client).to_be_bytes()));
        let slot = self.slot_of(store, &key, used).await?;
        let mut states = Vec::new();
        let patterns = Machine::all(query, &Definitions::of(query)).into_iter().zip(&query.lowered.layout.patterns);
        for (machine, (_, pieces)) in patterns.filter(|(_, (kept_in, _))| *kept_in == store) {
            let state = match slot {
                Some(slot) => describe_positions(&machine, &self.value(pieces, slot).await?),
                None => "no slot: unseen, idle or overflowed".into(),
            };
            states.push((machine.name, state));
        }
        Ok(states)
    }
}

fn describe_positions(machine: &Machine, reached: &BigUint) -> String {
    let all = machine.labels.len();
    let describe = |position: usize| format!("{} (step {} of {all})", machine.labels[position], position + 1);
    let positions = Vec::from_iter((0..all).filter(|&at| reached.bit(at as u64)).map(describe));
    if positions.is_empty() { "not begun".into() } else { format!("after {}", positions.join(", ")) }
}

fn counts<'a>(title: &str, names: impl Iterator<Item = &'a str>, counts: &[u64]) -> Section {
    (title.into(), names.zip(counts).map(|(name, count)| (name.into(), count.to_string())).collect())
}

/// `cpu_port` is where reports must go for P4Runtime to hear them.
pub(crate) async fn read(
    query: &Query,
    identity: u32,
    switch: &mut Switch,
    cpu_port: u16,
    client: Option<&str>,
) -> Result<Vec<Section>> {
    let (plan, layout) = (&query.plan, &query.lowered.layout);
    let is_by_client = |store: StoreId| {
        matches!(&plan.stores[store].keys[..], [key] if key.ty == Type::Address && !key.nullable)
            && layout.patterns.iter().any(|&(kept_in, _)| kept_in == store)
    };
    ensure!(
        client.is_none() || plan.stores.indices().any(is_by_client),
        "--client needs a pattern that is kept for each address, and the query has none"
    );
    let Settings { report_port: port, key, .. } = p4cep_runtime::live::require_program(switch, identity).await?;
    let summary = p4cep_runtime::run::with_counters(query, switch, Summary::new(plan)).await?;
    let stores = || plan.stores.iter().map(|store| store.name.as_str());
    let mut sections = vec![
        counts("events", plan.predicates.iter().map(|predicate| predicate.name.as_str()), &summary.events),
        counts("matches in the switch", plan.patterns().map(|pattern| pattern.name.as_str()), &summary.matches),
        counts("rows that overflowed to the host", stores(), &summary.overflow),
        counts("packets", Tally::ALL.iter().map(|(_, name)| *name), &summary.tally),
    ];
    let visit = match switch.p4runtime() {
        Some(_) if port != cpu_port => {
            let cause = format!("P4Runtime reads state by the CPU port {cpu_port}, and results leave by port {port}");
            ensure!(client.is_none(), cause);
            sections.push(("slots in use".into(), vec![("unknown".into(), cause)]));
            return Ok(sections);
        }
        Some(stream) => Some(Visit::begin(stream, &query.lowered, key).await?),
        None => None,
    };
    let mut registers = Registers { query, switch, visit };
    let (clock, mut slots, mut states) = (registers.clock().await?, Vec::new(), Vec::new());
    for (store, name) in query.plan.stores.indices().zip(stores()) {
        let used = registers.slots_in_use(store, clock).await.with_context(|| format!("reading `{name}`"))?;
        let capacity = layout.stores[store].slots;
        let count = used
            .as_ref()
            .map_or(format!("{capacity}, one for each key"), |used| format!("{} of {capacity}", used.len()));
        slots.push((name.into(), count));
        if let Some((client, used)) = client.zip(used).filter(|_| is_by_client(store)) {
            states.extend(registers.client(store, client, &used).await?);
        }
    }
    sections.push(("slots in use".into(), slots));
    sections.extend(client.map(|client| (format!("client {client}"), states)));
    Ok(sections)
}

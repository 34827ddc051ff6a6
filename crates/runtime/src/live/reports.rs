//! Asks a switch something by packet-out, and finds the answer among its packet-ins.

use std::time::Duration;

use anyhow::Result;
use p4cep_compiler::lower::{Lowered, Meaning};
use p4cep_controlplane::{Listener, P4Runtime, PacketIn};
use p4cep_io::frames::Framer;
use p4cep_ir::pipeline::RegisterId;
use p4cep_ir::wire::reports::Header;
use p4cep_ir::wire::{Key, Kind};

use super::{nonce, utc_nanos};
use crate::decoder::Decoder;

const GREETING_PATIENCE: Duration = Duration::from_secs(1);

/// The argument of a `Probe`.
pub fn probe(register: RegisterId, first: u32, count: u16) -> u64 {
    (register.index() as u64) << 48 | u64::from(count) << 32 | u64::from(first)
}

/// Hears packet-ins beside a watcher, if there is one, without taking any from it.
pub struct Visit {
    key: Key,
    packets: PacketIn,
    decoder: Decoder,
}

pub struct Answer {
    pub clock: u64,
    /// The register, index and value of each probed cell that is not zero.
    pub cells: Vec<(RegisterId, u32, u64)>,
    /// False if some of them may have been lost on the way.
    pub whole: bool,
}

impl Visit {
    pub async fn begin(client: &mut P4Runtime, lowered: &Lowered, key: Key) -> Result<Self> {
        Ok(Self { key, packets: client.packet_in(Listener::Visitor).await?, decoder: Decoder::new(lowered, None) })
    }

    /// None if the switch does not answer in time.
    pub async fn ask(
        &mut self,
        client: &mut P4Runtime,
        (kind, argument): (Kind, u64),
        patience: Duration,
    ) -> Result<Option<Answer>> {
        let (mut framer, ours) = (Framer::new(0), nonce());
        client.packet_out(&self.key.sign(framer.command(kind, argument))).await?;
        client.packet_out(&self.key.sign(framer.command(Kind::Sync, ours))).await?;
        tokio::time::timeout(patience, self.answer_to(ours)).await.ok().transpose()
    }

    async fn answer_to(&mut self, ours: u64) -> Result<Answer> {
        let (mut cells, mut whole) = (Vec::new(), true);
        loop {
            let frame = self.packets.recv().await?;
            let Some(header) = Header::parse(&frame).filter(|_| self.key.is_source_of(&frame)) else { continue };
            let decoded = self.decoder.take(header, &frame);
            whole &= decoded.missing == 0;
            for report in self.decoder.kinds.each(&decoded.reports) {
                match report {
                    (Meaning::Probe, &[register, index, value]) => {
                        cells.push((RegisterId::new(register as usize), index as u32, value))
                    }
                    (Meaning::Answer, &[_, argument, clock]) if argument == ours => {
                        return Ok(Answer { clock, cells, whole });
                    }
                    _ => {}
                }
            }
        }
    }
}

/// Tells the switch the UTC time. False if no answer came back by the CPU port.
pub async fn greet(client: &mut P4Runtime, lowered: &Lowered, key: Key, reports_come_here: bool) -> Result<bool> {
    // Where no answer can come, the wait only keeps the stream open until the frame has arrived.
    let patience = if reports_come_here { GREETING_PATIENCE } else { GREETING_PATIENCE / 10 };
    let mut visit = Visit::begin(client, lowered, key).await?;
    Ok(visit.ask(client, (Kind::Hello, utc_nanos()), patience).await?.is_some())
}

//! The built-in switch on the live traffic of an interface.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use p4cep_compiler::Query;
use p4cep_io::capture::Packet;
use p4cep_io::frames::Framer;
use p4cep_io::link::Receiver;
use p4cep_ir::wire::{Key, Kind, is_tagged};
use p4cep_switch::Fusion;

use super::interrupt::Interrupt;
use super::monitor::Monitor;
use super::silence::Silence;
use super::{drops, key_file, unknown_layouts, utc_nanos};
use crate::host::Reply;
use crate::output::RowSink;
use crate::run::Outcome;
use crate::run::embedded::Embedded;
use crate::run::feed::Frames;
use crate::run::tables::TableData;

/// The longest that a row waits to be written. The kernel hands a frame over well within it.
const POLL: Duration = Duration::from_millis(50);
const WARN_EVERY: Duration = Duration::from_secs(1);
const OTHER_KEY: &str = "frames of EtherType 0x88b5 without this user's key are passed over; \
                         if they come from `replay`, name its bundle's operator.key in P4CEP_KEY_FILE";

/// Runs until Ctrl-C, which closes the open windows. `warn` takes losses as they are found.
pub fn run(
    query: &Query,
    interface: &str,
    tables: &TableData,
    sink: &mut dyn RowSink,
    monitor: Option<&dyn Monitor>,
    ready: impl FnOnce(),
    warn: impl Fn(String),
) -> Result<Outcome> {
    let mut switch = Embedded::new(&query.plan, &query.lowered, tables.entries(query), Fusion::Fused, sink)?;
    let (mut receiver, interrupt, mut commands) = (Receiver::open(interface)?, Interrupt::catch()?, Framer::new(0));
    let (mut read, mut flushed, mut warned, mut told) = (0, 0, Instant::now(), Vec::new());
    // Live traffic needs no key, so a user who can keep none loses only `replay`.
    let key = key_file::of_user().or_else(|error| {
        warn(format!("{error:#}. Frames from `replay` are passed over"));
        Key::random()
    })?;
    let (mut stop_at, mut admitted, mut silence) = (None, Vec::new(), Silence::default());
    let (mut has_told_layouts, mut has_told_key) = (false, false);
    // The kernel stamps frames on several processors, and the time of day can be set back.
    let mut latest = 0;
    let mut micros = |nanos: u64| {
        latest = nanos.max(latest);
        latest / 1000
    };
    ready();
    let failure = loop {
        // Every frame up to this time has been read.
        let now = match receiver.recv(POLL) {
            Ok(Some(frame)) => {
                read += 1;
                if is_tagged(frame.bytes) && !key.signed(frame.bytes) && !std::mem::replace(&mut has_told_key, true) {
                    warn(OTHER_KEY.into());
                }
                let (bytes, micros) = (key.admit(frame.bytes, &mut admitted), micros(frame.time));
                // Only a tag can say that a frame was cut, if IP states no length.
                let cut = frame.cut.then(|| Packet { cut: true, ..Packet::from_ethernet(1000 * micros, bytes) });
                switch.process(cut.map_or(bytes, |cut| commands.packet(&cut)), micros)?;
                frame.time
            }
            Ok(None) => utc_nanos().saturating_sub(POLL.as_nanos() as u64),
            Err(error) => break Some(error),
        };
        if now.abs_diff(flushed) < POLL.as_nanos() as u64 {
            continue;
        }
        flushed = now;
        switch.process(commands.command(Kind::Heartbeat, 0), micros(now))?;
        switch.flush()?;
        for reply in std::mem::take(&mut switch.host.replies) {
            if let Reply::Answer { kind, argument, clock } = reply
                && kind == Kind::Heartbeat as u8
                && let Some(time) = silence.tick(clock, argument == 1, now).filter(|_| !query.plan.sources.is_empty())
            {
                switch.process(commands.command(Kind::Tick, time), micros(now))?;
            }
        }
        if switch.host.summary().has_unknown_layouts && !std::mem::replace(&mut has_told_layouts, true) {
            warn(unknown_layouts());
        }
        if let Some(monitor) = monitor.filter(|monitor| monitor.is_due()) {
            monitor.look_at(query, &mut switch, read, receiver.dropped(), false)?;
        }
        if interrupt.came() && now >= *stop_at.get_or_insert_with(utc_nanos) {
            break None;
        }
        if warned.elapsed() >= WARN_EVERY {
            let mut losses = switch.host.summary().losses(query);
            losses.extend(Some(receiver.dropped()).filter(|&frames| frames > 0).map(drops));
            losses.iter().filter(|loss| !told.contains(*loss)).for_each(|loss| warn(format!("so far, {loss}")));
            (warned, told) = (Instant::now(), losses);
        }
    };
    switch.process(commands.command(Kind::End, 0), 0)?;
    switch.flush()?;
    let dropped = Some(receiver.dropped()).filter(|&frames| frames > 0).map(drops);
    let damage = Vec::from_iter(dropped.into_iter().chain(failure.map(|error| error.to_string())));
    let damage = (!damage.is_empty()).then(|| anyhow!(damage.join("; ")));
    Ok(Outcome { summary: switch.summary(), read, damage, cpu_times: None })
}

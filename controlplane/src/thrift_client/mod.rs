//! BMv2's Thrift interface.

mod connection;
mod json;
mod tables;
mod wire;

use crate::error::Doing;
use crate::launch::Process;
use crate::liveness::{while_alive, within};
use crate::program::{Counter, Program};
use crate::switch::SWAP_MARKER;
use crate::{Address, Compiled, Error, Options, Result};
use connection::Connection;
use std::collections::HashMap;
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;
use wire::{Arg, Calls, Decode, Packets, Reply};

/// simple_switch has one context.
const CONTEXT: Arg = Arg::I32(0);
/// Calls sent before their replies are read. The replies must fit a socket's buffer, or both ends would block.
const WINDOW: usize = 1024;
const UPTIME: &str = "simple_switch:get_time_elapsed_us";

/// The calls that only Thrift has. See [`crate::Switch::thrift`].
pub struct Thrift {
    switch: String,
    timeout: Duration,
    calls: Connection,
    /// BMv2 answers a connection's calls in order, so liveness checks need their own.
    checks: Connection,
    /// The switch, if it is ours, to say how it died.
    process: Option<Arc<Process>>,
    registers: Option<Vec<json::Register>>,
    /// From each table's last read, for the next delete or modify.
    handles: HashMap<String, tables::Handles>,
}

impl Thrift {
    pub(crate) async fn connect(address: &Address, options: &Options) -> Result<Self> {
        if options.tls.is_some() {
            return Err(Error::Invalid(format!("{address}: BMv2's Thrift has no TLS. Use p4rt:// for that")));
        }
        let switch = address.to_string();
        let dial = || {
            within(options.timeout, &switch, async {
                let socket = tokio::net::TcpStream::connect((address.host.as_str(), address.port)).await;
                socket
                    .and_then(|socket| socket.into_std())
                    .map_err(|cause| Error::Connection(format!("cannot connect to the switch at {switch}: {cause}")))
            })
        };
        let mut pause = Duration::from_millis(5);
        loop {
            match Self::over(&switch, [dial().await?, dial().await?], options.timeout, None).await {
                Err(Error::Refused(_)) if pause < options.timeout / 2 => tokio::time::sleep(pause).await,
                other => return other,
            }
            pause *= 2;
        }
    }

    /// Gives `Refused` in the moment between the port's opening and the registration of simple_switch's service.
    pub(crate) async fn over(
        switch: &str,
        sockets: [TcpStream; 2],
        timeout: Duration,
        process: Option<Arc<Process>>,
    ) -> Result<Self> {
        let [calls, checks] = sockets.map(|socket| Connection::new(switch, socket).doing("set up a socket"));
        let (calls, checks, switch) = (calls?, checks?, switch.to_owned());
        let client = Self { switch, timeout, calls, checks, process, registers: None, handles: HashMap::new() };
        client.ping().await?;
        Ok(client)
    }

    pub(crate) async fn ping(&self) -> Result<()> {
        let result = self.check().await;
        self.explain(result).await
    }

    async fn check(&self) -> Result<()> {
        within(self.timeout, &self.switch, self.checks.exchange::<i64>(Calls::one(UPTIME, &[]))).await.map(drop)
    }

    async fn exchange<T: Decode>(&self, calls: Calls) -> Result<Vec<Reply<T>>> {
        let result = while_alive(&self.switch, self.calls.exchange(calls), || self.check()).await;
        self.explain(result).await
    }

    async fn explain<T>(&self, result: Result<T>) -> Result<T> {
        let Err(Error::Connection(_)) = &result else { return result };
        self.calls.close();
        self.checks.close();
        let Some(process) = self.process.clone() else { return result };
        // The sockets close a moment before the process can be reaped.
        let death = tokio::task::spawn_blocking(move || process.death_within(Duration::from_secs(1))).await;
        death.ok().flatten().map_or(result, Err)
    }

    async fn try_call<T: Decode>(&self, method: &str, args: &[Arg<'_>]) -> Result<Reply<T>> {
        Ok(self.exchange(Calls::one(method, args)).await?.remove(0))
    }

    async fn call<T: Decode>(&self, method: &str, args: &[Arg<'_>]) -> Result<T> {
        self.try_call(method, args).await?.map_err(|code| self.refused(method, code))
    }

    fn refused(&self, method: &str, code: i32) -> Error {
        Error::Refused(format!("the switch at {} refused {method} with error code {code}", self.switch))
    }

    pub(crate) fn describe(json: &str) -> Result<Program> {
        Ok(json::describe(json)?.0)
    }

    async fn config(&self) -> Result<String> {
        self.call("standard:bm_get_config", &[]).await
    }

    pub(crate) async fn program(&mut self) -> Result<Option<Program>> {
        self.forget_program();
        let config = self.config().await?;
        if config == "{}" {
            return Ok(None);
        }
        let (program, registers) = json::describe(&config)?;
        self.registers = Some(registers);
        Ok(Some(program))
    }

    fn forget_program(&mut self) {
        self.registers = None;
        self.handles.clear();
    }

    pub(crate) async fn holds(&self, compiled: &Compiled) -> Result<bool> {
        Ok(self.config().await? == compiled.json)
    }

    /// False if another staged program is in the way.
    pub(crate) async fn try_stage(&mut self, compiled: &Compiled) -> Result<bool> {
        const METHOD: &str = "standard:bm_load_new_config";
        self.forget_program();
        self.set_clone_session(SWAP_MARKER, 0).await?;
        match self.try_call::<i32>(METHOD, &[Arg::Text(&compiled.json)]).await? {
            Ok(_) => Ok(true),
            Err(1) => self.mark_swap_done().await.and(Err(Error::SwapDisabled)),
            Err(2) => Ok(false),
            Err(code) => Err(self.refused(METHOD, code)),
        }
    }

    pub(crate) async fn swap(&self) -> Result<()> {
        self.call::<i32>("standard:bm_swap_configs", &[]).await.map(drop)
    }

    pub(crate) async fn swap_is_marked_pending(&self) -> Result<bool> {
        let marker = [Arg::I32(SWAP_MARKER.into())];
        Ok(self.call::<i32>("simple_switch:mirroring_mapping_get_egress_port", &marker).await? >= 0)
    }

    pub(crate) async fn mark_swap_done(&self) -> Result<()> {
        self.call::<i32>("simple_switch:mirroring_mapping_delete", &[Arg::I32(SWAP_MARKER.into())]).await.map(drop)
    }

    pub(crate) async fn set_clone_session(&self, id: u16, port: u16) -> Result<()> {
        let args = [Arg::I32(id.into()), Arg::Struct(&[Arg::I32(port.into())])];
        self.call::<i32>("simple_switch:mirroring_session_add", &args).await.map(drop)
    }

    pub(crate) async fn counters(&self, counter: &Counter) -> Result<Vec<u64>> {
        const METHOD: &str = "standard:bm_counter_read";
        let mut counts = Vec::new();
        for start in (0..counter.size).step_by(WINDOW) {
            let mut calls = Calls::default();
            for index in start..counter.size.min(start + WINDOW) {
                calls.push(METHOD, &[CONTEXT, Arg::Text(&counter.name), Arg::I32(index as i32)]);
            }
            for reply in self.exchange::<Packets>(calls).await? {
                counts.push(reply.map_err(|code| self.refused(METHOD, code))?.0);
            }
        }
        Ok(counts)
    }

    /// The time since the switch started, which is the clock of its timestamps.
    pub async fn uptime(&mut self) -> Result<Duration> {
        Ok(Duration::from_micros(self.call::<i64>(UPTIME, &[]).await? as u64))
    }

    /// How many packets each egress queue holds before it drops.
    pub async fn set_queue_depth(&mut self, packets: u32) -> Result<()> {
        let depth = Arg::I32(packets.try_into().unwrap_or(i32::MAX));
        self.call::<i32>("simple_switch:set_all_egress_queue_depths", &[depth]).await.map(drop)
    }

    /// BMv2 sends every value of 2^63 - 1 or more as 2^63 - 1, so reading one of those is an error.
    pub async fn register_read(&mut self, name: &str, index: usize) -> Result<u64> {
        let bits = self.register_width(name, index).await?;
        let args = [CONTEXT, Arg::Text(name), Arg::I32(index as i32)];
        exact_value(name, index, bits, self.call("standard:bm_register_read", &args).await?)
    }

    /// Has the limit of [`Self::register_read`].
    pub async fn register_read_all(&mut self, name: &str) -> Result<Vec<u64>> {
        let bits = self.register_width(name, 0).await?;
        let values: Vec<i64> = self.call("standard:bm_register_read_all", &[CONTEXT, Arg::Text(name)]).await?;
        values.into_iter().enumerate().map(|(index, value)| exact_value(name, index, bits, value)).collect()
    }

    pub async fn register_write(&mut self, name: &str, index: usize, value: u64) -> Result<()> {
        let bits = self.register_width(name, index).await?;
        // The switch sign-extends the value to the register's width, which is harmless at exactly 64 bits.
        let usable = if bits > 64 { 63 } else { bits };
        if value.checked_shr(usable).is_some_and(|rest| rest != 0) {
            return Err(Error::Invalid(format!("cannot write {value} to register {name}: it takes {usable} bits")));
        }
        let args = [CONTEXT, Arg::Text(name), Arg::I32(index as i32), Arg::I64(value as i64)];
        self.call::<i32>("standard:bm_register_write", &args).await.map(drop)
    }

    async fn register_width(&mut self, name: &str, index: usize) -> Result<u32> {
        if self.registers.is_none() {
            self.program().await?.ok_or(Error::Empty)?;
        }
        let register = self.registers.iter().flatten().find(|register| register.name == name);
        let json::Register { size, bitwidth, .. } = register.ok_or_else(|| Error::unknown("register", name))?;
        if index >= *size {
            return Err(Error::Invalid(format!("register {name} has {size} cells, so none with index {index}")));
        }
        Ok(*bitwidth)
    }
}

fn exact_value(name: &str, index: usize, bits: u32, value: i64) -> Result<u64> {
    if bits >= 64 && value == i64::MAX {
        return Err(Error::Refused(format!("{name}[{index}] is 2^63 - 1 or more, which Thrift cannot read exactly")));
    }
    Ok(value as u64)
}

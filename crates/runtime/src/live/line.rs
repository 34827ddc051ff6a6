//! A two-way path for frames to one switch: its report port, or its P4Runtime stream.

use std::sync::mpsc::{self, SyncSender};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use p4cep_compiler::lower::Settings;
use p4cep_controlplane::{Address, Listener, Options, Protocol, Switch};
use p4cep_io::link::{self, Outgoing};
use p4cep_ir::wire::Key;
use p4cep_ir::wire::reports::Header;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

const CHECK_DROPS_EVERY: Duration = Duration::from_millis(200);

pub enum News {
    Report(Header, Vec<u8>),
    /// Frames that the kernel had no room for.
    Dropped(u64),
    Failed(anyhow::Error),
}

pub struct Arrival {
    pub line: usize,
    pub at: Instant,
    pub news: News,
}

/// Where the thread of one line leaves what it hears.
pub struct Inbox {
    pub line: usize,
    pub arrivals: SyncSender<Arrival>,
}

impl Inbox {
    /// Fails once nobody reads.
    fn post(&self, news: News) -> Result<()> {
        self.arrivals.send(Arrival { line: self.line, at: Instant::now(), news }).ok().context("the watch has ended")
    }

    /// Any host can send a frame that looks like a report, but not from the address that is part of the key.
    fn post_frame(&self, key: Key, frame: impl AsRef<[u8]> + Into<Vec<u8>>) -> Result<()> {
        Header::parse(frame.as_ref())
            .filter(|_| key.is_source_of(frame.as_ref()))
            .map_or(Ok(()), |header| self.post(News::Report(header, frame.into())))
    }

    fn post_failure(&self, ended: Result<()>) {
        ended.err().into_iter().for_each(|error| drop(self.post(News::Failed(error))));
    }
}

pub struct Line {
    pub name: String,
    key: Key,
    outlet: Outlet,
}

enum Outlet {
    Interface(link::Sender),
    PacketOut(UnboundedSender<Vec<u8>>),
}

impl Line {
    pub fn interface(name: &str, key: Key, inbox: Inbox) -> Result<Self> {
        let (receiver, sender) = (link::Receiver::open_with(name, Outgoing::Skip)?, link::Sender::open(name)?);
        std::thread::spawn(move || inbox.post_failure(hear_interface(receiver, key, &inbox)));
        Ok(Self { name: name.into(), key, outlet: Outlet::Interface(sender) })
    }

    /// The switch must run the program `identity`, and report to `cpu_port`.
    pub fn p4runtime(address: &Address, options: &Options, identity: u32, cpu_port: u16, inbox: Inbox) -> Result<Self> {
        ensure!(
            address.protocol == Protocol::P4Runtime,
            "Thrift carries no packets; name the interface that is linked to the report port with --iface"
        );
        let ((outlet, outgoing), (opened, is_open)) = (unbounded_channel(), mpsc::channel());
        let (name, address, options) = (address.to_string(), address.clone(), options.clone());
        let runtime = crate::install::runtime()?;
        let open = async move {
            let mut switch = Switch::connect(&address, &options).await?;
            let Settings { report_port: port, key, .. } = super::require_program(&mut switch, identity).await?;
            ensure!(
                port == cpu_port,
                "its results leave by port {port}, and not by the CPU port {cpu_port}; watch that port with --iface"
            );
            let packets = switch.p4runtime().expect("the address says so").packet_in(Listener::Watcher).await?;
            Ok((switch, packets, key))
        };
        std::thread::spawn(move || match runtime.block_on(open) {
            Ok((switch, packets, key)) => {
                drop(opened.send(Ok(key)));
                inbox.post_failure(runtime.block_on(hear_stream(switch, packets, outgoing, key, &inbox)));
            }
            Err(error) => drop(opened.send(Err(error))),
        });
        let key = is_open.recv().map_err(|_| anyhow!("a bug in p4cep: a thread panicked"))??;
        Ok(Self { name, key, outlet: Outlet::PacketOut(outlet) })
    }

    pub fn send(&mut self, frame: &[u8]) -> Result<()> {
        let frame = self.key.sign(frame);
        match &mut self.outlet {
            Outlet::Interface(sender) => sender.send(&frame).and_then(|()| sender.flush())?,
            // A thread that has ended has posted the reason.
            Outlet::PacketOut(outlet) => drop(outlet.send(frame)),
        }
        Ok(())
    }

    /// What to check if the switch has never answered.
    pub fn remedy(&self) -> &'static str {
        match self.outlet {
            Outlet::Interface(_) => {
                "is this interface linked to the report port, and is the bundle loaded, with the operator.key that it has here?"
            }
            Outlet::PacketOut(_) => "was it started with --cpu-port?",
        }
    }
}

fn hear_interface(mut receiver: link::Receiver, key: Key, inbox: &Inbox) -> Result<()> {
    let (mut checked, mut dropped) = (Instant::now(), 0);
    loop {
        if let Some(frame) = receiver.recv(CHECK_DROPS_EVERY)? {
            inbox.post_frame(key, frame.bytes)?;
        }
        if checked.elapsed() >= CHECK_DROPS_EVERY {
            let before = std::mem::replace(&mut dropped, receiver.dropped());
            inbox.post(News::Dropped(dropped - before))?;
            checked = Instant::now();
        }
    }
}

async fn hear_stream(
    mut switch: Switch,
    mut packets: p4cep_controlplane::PacketIn,
    mut outgoing: UnboundedReceiver<Vec<u8>>,
    key: Key,
    inbox: &Inbox,
) -> Result<()> {
    let client = switch.p4runtime().expect("it gave the packets");
    loop {
        tokio::select! {
            packet = packets.recv() => inbox.post_frame(key, packet?)?,
            frame = outgoing.recv() => match frame {
                Some(frame) => client.packet_out(&frame).await?,
                None => return Ok(()),
            },
        }
    }
}

//! One interface over both protocols.

use crate::entry::Change;
use crate::error::Doing;
use crate::program::Program;
use crate::{Address, Compiled, Entry, Error, Options, P4Runtime, Protocol, Result, Thrift};
use std::collections::BTreeSet;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::Arc;

/// BMv2 does not say whether a swap is pending, so this clone session, which no program may use, records it.
pub(crate) const SWAP_MARKER: u16 = 32767;

/// A connection to one switch. Tables, actions and counters go by their full control-plane names.
pub struct Switch {
    backend: Backend,
    program: Option<Arc<Program>>,
    /// Present between `stage` and `commit`: the clone sessions that wait for the swap.
    staged_sessions: Option<Vec<(u16, u16)>>,
    /// None for a switch that nobody else can reach.
    address: Option<Address>,
    lock: Option<UnixDatagram>,
}

enum Backend {
    Thrift(Thrift),
    P4Runtime(Box<P4Runtime>),
}

macro_rules! either {
    ($switch:ident.$($call:tt)*) => {
        match &mut $switch.backend {
            Backend::Thrift(client) => client.$($call)*.await,
            Backend::P4Runtime(client) => client.$($call)*.await,
        }
    };
}

/// The program that a switch's control plane shows. Names are sorted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Running {
    pub tables: Vec<String>,
    pub actions: Vec<String>,
    pub counters: Vec<String>,
    /// A load was staged and never committed. The names are then the staged program's: BMv2 hides the one that still
    /// handles packets. Only `stage` or `load` gets the switch out of this.
    pub unfinished: bool,
}

/// How `stage` found the switch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Staged {
    Fresh,
    /// An unfinished load of the same program was emptied and taken up. The old program still runs.
    Resumed,
    /// An unfinished load of another program was in the way. BMv2 cannot discard one, so it was emptied and swapped
    /// in, and the old program no longer runs.
    Displaced,
}

impl Switch {
    pub async fn connect(address: &Address, options: &Options) -> Result<Self> {
        let backend = match address.protocol {
            Protocol::Thrift => Backend::Thrift(Thrift::connect(address, options).await?),
            Protocol::P4Runtime => Backend::P4Runtime(Box::new(P4Runtime::connect(address, options).await?)),
        };
        Ok(Self::over(backend, Some(address.clone())))
    }

    pub(crate) fn over_thrift(client: Thrift) -> Self {
        Self::over(Backend::Thrift(client), None)
    }

    fn over(backend: Backend, address: Option<Address>) -> Self {
        Self { backend, program: None, staged_sessions: None, address, lock: None }
    }

    /// Registers, queue depth and uptime, which only Thrift has.
    pub fn thrift(&mut self) -> Option<&mut Thrift> {
        if let Backend::Thrift(client) = &mut self.backend { Some(client) } else { None }
    }

    /// Packet-in and packet-out, which only P4Runtime has.
    pub fn p4runtime(&mut self) -> Option<&mut P4Runtime> {
        if let Backend::P4Runtime(client) = &mut self.backend { Some(client) } else { None }
    }

    /// One round trip.
    pub async fn ping(&mut self) -> Result<()> {
        either!(self.ping())
    }

    /// Keeps other loaders on this machine away until `commit` or drop. `stage` does this itself: to BMv2, a load
    /// under way looks like an abandoned one.
    pub fn lock(&mut self) -> Result<()> {
        let (Some(address), None) = (&self.address, &self.lock) else { return Ok(()) };
        let host = if address.host == "localhost" { "127.0.0.1" } else { &address.host };
        // An abstract socket is a lock that leaves no file and ends with its process.
        let name = SocketAddr::from_abstract_name(format!("p4cep-load-{}-{host:.80}", address.port));
        self.lock = Some(match name.and_then(|name| UnixDatagram::bind_addr(&name)) {
            Err(cause) if cause.kind() == io::ErrorKind::AddrInUse => {
                return Err(Error::Refused(format!("another p4cep is loading the switch at {address}")));
            }
            other => other.doing("lock the switch")?,
        });
        Ok(())
    }

    /// `None` for an empty switch. P4Runtime does not show a program that was given on the switch's command line.
    pub async fn running(&mut self) -> Result<Option<Running>> {
        self.program = None;
        let Some(program) = either!(self.program())? else { return Ok(None) };
        let unfinished = either!(self.swap_is_marked_pending())?;
        let actions = program.tables.values().flat_map(|table| &table.actions).map(|action| action.name.clone());
        let running = Running {
            tables: program.tables.keys().cloned().collect(),
            actions: actions.collect::<BTreeSet<_>>().into_iter().collect(),
            counters: program.counters.keys().cloned().collect(),
            unfinished,
        };
        if !unfinished || self.staged_sessions.is_some() {
            self.program = Some(Arc::new(program));
        }
        Ok(Some(running))
    }

    /// Replaces the program and fills its tables, each named once. Whatever can be refused without the switch is
    /// refused before it is touched. `progress` gets the number of entries written so far.
    pub async fn load(
        &mut self,
        compiled: &Compiled,
        tables: &[(&str, &[Entry])],
        mut progress: impl FnMut(usize),
    ) -> Result<Staged> {
        compiled.check(tables)?;
        let staged = self.stage(compiled).await?;
        let mut written = 0;
        for (table, entries) in tables {
            self.insert(table, entries, |done| progress(written + done)).await?;
            written += entries.len();
        }
        self.commit().await?;
        Ok(staged)
    }

    /// Puts a program with empty tables beside the running one. Calls then address it; packets meet it after `commit`.
    pub async fn stage(&mut self, compiled: &Compiled) -> Result<Staged> {
        let program = match &self.backend {
            Backend::Thrift(_) => Thrift::describe(&compiled.json)?,
            Backend::P4Runtime(_) => Thrift::describe(&compiled.json).and(P4Runtime::describe(&compiled.p4info))?,
        };
        self.lock()?;
        (self.program, self.staged_sessions) = (None, None);
        let staged = if either!(self.try_stage(compiled))? { Staged::Fresh } else { self.recover(compiled).await? };
        self.require_parsed(&program).await?;
        (self.program, self.staged_sessions) = (Some(Arc::new(program)), Some(Vec::new()));
        Ok(staged)
    }

    async fn recover(&mut self, compiled: &Compiled) -> Result<Staged> {
        let abandoned = either!(self.program())?.ok_or(Error::SwapDisabled)?;
        self.require_parsed(&abandoned).await?;
        for table in abandoned.writable_tables() {
            either!(self.clear(table))?;
        }
        if either!(self.holds(compiled))? {
            return Ok(Staged::Resumed);
        }
        either!(self.swap())?;
        if either!(self.try_stage(compiled))? {
            Ok(Staged::Displaced)
        } else {
            Err(Error::Refused("another client is loading a program into the switch".into()))
        }
    }

    /// BMv2 reports success for a program that it could not parse, and crashes if that is swapped in.
    async fn require_parsed(&mut self, program: &Program) -> Result<()> {
        let Some(table) = program.writable_tables().last() else { return Ok(()) };
        match either!(self.entry_count(table)) {
            Err(Error::Refused(_)) => Err(Error::Refused(
                "the switch could not parse the staged program; its log says why, and it may be older than p4c. \
                 The old program keeps running, but BMv2 must be restarted before it can take another"
                    .into(),
            )),
            other => other.map(drop),
        }
    }

    /// Swaps the staged program in, between two packets. Registers and counters start afresh.
    pub async fn commit(&mut self) -> Result<()> {
        let sessions = self.staged_sessions.clone().ok_or_else(|| Error::Invalid("no program is staged".into()))?;
        for (id, port) in sessions {
            either!(self.set_clone_session(id, port))?;
        }
        either!(self.swap())?;
        self.staged_sessions = None;
        either!(self.mark_swap_done())?;
        self.lock = None;
        Ok(())
    }

    /// `progress` gets the number of entries written so far. After a failure, some later entries may be in the table.
    pub async fn insert(&mut self, table: &str, entries: &[Entry], progress: impl FnMut(usize)) -> Result<()> {
        self.write(Change::Insert, table, entries, progress).await
    }

    /// Gives new actions and arguments to the entries with these keys and priorities.
    pub async fn modify(&mut self, table: &str, entries: &[Entry]) -> Result<()> {
        self.write(Change::Modify, table, entries, drop).await
    }

    /// Deletes by key and priority. Thrift must read the table first, unless `entries` has just done so.
    pub async fn delete(&mut self, table: &str, entries: &[Entry]) -> Result<()> {
        self.write(Change::Delete, table, entries, drop).await
    }

    async fn write(
        &mut self,
        change: Change,
        table: &str,
        entries: &[Entry],
        mut progress: impl FnMut(usize),
    ) -> Result<()> {
        let program = self.program().await?;
        let table = program.table(table)?;
        table.check(change, entries)?;
        if entries.is_empty() {
            return Ok(());
        }
        either!(self.write(change, table, entries, &mut progress))
    }

    /// Each equal to the entry that was written, in no particular order.
    pub async fn entries(&mut self, table: &str) -> Result<Vec<Entry>> {
        let program = self.program().await?;
        either!(self.entries(program.table(table)?))
    }

    pub async fn entry_count(&mut self, table: &str) -> Result<usize> {
        let program = self.program().await?;
        either!(self.entry_count(program.table(table)?))
    }

    /// The packet counts of an indexed counter array.
    pub async fn counters(&mut self, name: &str) -> Result<Vec<u64>> {
        let program = self.program().await?;
        let counter = program.counters.get(name).ok_or_else(|| Error::unknown("counter array", name))?;
        either!(self.counters(counter))
    }

    /// Sends the clones of session `id` to `port`. Sessions are shared with the old program, so while a program is
    /// staged this waits for `commit`.
    pub async fn set_clone_session(&mut self, id: u16, port: u16) -> Result<()> {
        if !(1..SWAP_MARKER).contains(&id) || port > 510 {
            return Err(Error::Invalid(format!(
                "cannot send clone session {id} to port {port}: sessions are 1 to {} and ports 0 to 510",
                SWAP_MARKER - 1
            )));
        }
        match &mut self.staged_sessions {
            Some(sessions) => sessions.push((id, port)),
            None => either!(self.set_clone_session(id, port))?,
        }
        Ok(())
    }

    async fn program(&mut self) -> Result<Arc<Program>> {
        if self.program.is_none() {
            self.running().await?.ok_or(Error::Empty)?;
        }
        self.program.clone().ok_or(Error::Unfinished)
    }
}

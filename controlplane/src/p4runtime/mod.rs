//! P4Runtime, as simple_switch_grpc serves it.

mod codec;
mod election;
mod packets;
mod proto;
mod relay;
mod rpc;
mod session;

pub use packets::{Listener, PacketIn};

use crate::entry::Change;
use crate::program::{Counter, Program, TableInfo};
use crate::switch::SWAP_MARKER;
use crate::{Address, Compiled, Entry, Error, Failure, Options, Result};
use prost::Message;
use proto::{Entity, PipelineConfig, Uint128, Update};
use rpc::{Answer, Rpc};
use session::Session;
use tonic::{Code, Status};

const BATCH: usize = 2000;
/// The cookie of the programs that we stage. Only they are known to get the swap marker when committed.
const COOKIE: u64 = u64::from_be_bytes(*b"p4cep\0\0\0");

const VERIFY_AND_SAVE: i32 = 2;
const COMMIT: i32 = 4;
const COOKIE_ONLY: i32 = 1;
const P4INFO_AND_COOKIE: i32 = 2;
const DEVICE_CONFIG_AND_COOKIE: i32 = 3;

/// The calls that only P4Runtime has. See [`crate::Switch::p4runtime`].
pub struct P4Runtime {
    rpc: Rpc,
    take_over: bool,
    /// Opened by the first write or packet. Reads need none.
    session: Option<Session>,
    route: Option<packets::Route>,
}

impl P4Runtime {
    pub(crate) async fn connect(address: &Address, options: &Options) -> Result<Self> {
        Ok(Self {
            rpc: Rpc::connect(address, options).await?,
            take_over: options.take_over,
            session: None,
            route: None,
        })
    }

    pub(crate) async fn ping(&self) -> Result<()> {
        self.rpc.ping().await
    }

    async fn session(&mut self) -> Result<&mut Session> {
        let session = match self.session.take() {
            Some(session) => session,
            None => Session::open(&self.rpc, self.take_over).await?,
        };
        Ok(self.session.insert(session))
    }

    /// A call that is denied because the primary has just changed had no effect, and is made again.
    async fn as_primary<Q: Message + 'static>(
        &mut self,
        method: &str,
        request: impl Fn(Uint128) -> Q,
    ) -> Result<Answer<()>> {
        loop {
            let primary = self.session().await?.primary().await?;
            let answer = self.rpc.call::<Q, ()>(method, request(primary.message())).await?.map(drop);
            let denied = matches!(&answer, Err(status) if status.code() == Code::PermissionDenied);
            if !denied || !self.session().await?.announcement().await {
                return Ok(answer);
            }
        }
    }

    async fn try_update(&mut self, updates: impl Fn() -> Vec<Update>) -> Result<Answer<()>> {
        let device_id = self.rpc.device_id;
        self.as_primary("Write", |id| proto::WriteRequest { device_id, election_id: Some(id), updates: updates() })
            .await
    }

    async fn update(&mut self, changes: &[(Change, Entity)]) -> Result<()> {
        let updates = || changes.iter().map(|(change, entity)| codec::update(*change, entity.clone())).collect();
        self.try_update(updates).await?.map_err(|status| self.refused(&status))
    }

    async fn read(&self, pattern: Entity) -> Result<impl Iterator<Item = Entity> + use<>> {
        let request = proto::ReadRequest { device_id: self.rpc.device_id, entities: vec![pattern] };
        let answer = self.rpc.call::<_, proto::ReadResponse>("Read", request).await?;
        Ok(answer.map_err(|status| self.refused(&status))?.into_iter().flat_map(|response| response.entities))
    }

    fn refused(&self, status: &Status) -> Error {
        self.rpc.refused(&first_failure(status).map_or_else(|| status.clone(), |(_, failure)| failure))
    }

    /// Empty if the switch has no pipeline.
    async fn config(&self, response_type: i32) -> Result<PipelineConfig> {
        let request = proto::GetPipelineRequest { device_id: self.rpc.device_id, response_type };
        match self.rpc.call::<_, proto::GetPipelineResponse>("GetForwardingPipelineConfig", request).await? {
            Ok(mut responses) => Ok(responses.pop().and_then(|response| response.config).unwrap_or_default()),
            Err(status) if status.code() == Code::FailedPrecondition => Ok(PipelineConfig::default()),
            Err(status) => Err(self.refused(&status)),
        }
    }

    async fn set_config(&mut self, action: i32, config: Option<PipelineConfig>) -> Result<Answer<()>> {
        let device_id = self.rpc.device_id;
        let request =
            |id| proto::SetPipelineRequest { device_id, election_id: Some(id), action, config: config.clone() };
        self.as_primary("SetForwardingPipelineConfig", request).await
    }

    pub(crate) fn describe(p4info: &[u8]) -> Result<Program> {
        codec::describe(p4info)
    }

    pub(crate) async fn program(&self) -> Result<Option<Program>> {
        let p4info = self.config(P4INFO_AND_COOKIE).await?.p4info;
        (!p4info.is_empty()).then(|| codec::describe(&p4info)).transpose()
    }

    pub(crate) async fn holds(&self, compiled: &Compiled) -> Result<bool> {
        Ok(self.config(DEVICE_CONFIG_AND_COOKIE).await?.device_config == compiled.json.as_bytes())
    }

    /// False if another staged program is in the way, or if swapping is disabled: the answer is the same.
    pub(crate) async fn try_stage(&mut self, compiled: &Compiled) -> Result<bool> {
        let config = PipelineConfig {
            p4info: compiled.p4info.clone(),
            device_config: compiled.json.clone().into(),
            cookie: Some(proto::Cookie { cookie: COOKIE }),
        };
        match self.set_config(VERIFY_AND_SAVE, Some(config)).await? {
            Ok(()) => Ok(true),
            Err(status) if status.message().contains("first phase of device update") => Ok(false),
            Err(status) => Err(self.refused(&status)),
        }
    }

    pub(crate) async fn swap(&mut self) -> Result<()> {
        self.set_config(COMMIT, None).await?.map_err(|status| self.refused(&status))
    }

    /// Staging makes the server forget its clone sessions, so here the marker's absence means "pending".
    pub(crate) async fn swap_is_marked_pending(&self) -> Result<bool> {
        let ours = self.config(COOKIE_ONLY).await?.cookie.is_some_and(|cookie| cookie.cookie == COOKIE);
        Ok(ours && !self.has_clone_session(SWAP_MARKER).await?)
    }

    pub(crate) async fn mark_swap_done(&mut self) -> Result<()> {
        self.update(&[(Change::Insert, codec::clone_session(SWAP_MARKER, None))]).await
    }

    async fn has_clone_session(&self, id: u16) -> Result<bool> {
        let all = self.read(codec::clone_session(0, None)).await?;
        Ok(all
            .filter_map(|entity| entity.replication_entry?.clone_session)
            .any(|found| found.session_id == u32::from(id)))
    }

    pub(crate) async fn set_clone_session(&mut self, id: u16, port: u16) -> Result<()> {
        let (empty, wanted) = (codec::clone_session(id, None), codec::clone_session(id, Some(port)));
        if self.has_clone_session(id).await? {
            return self.update(&[(Change::Modify, wanted)]).await;
        }
        // The data plane keeps a session that the server forgot at a swap. A plain insert would add to its ports, and
        // every clone would come twice.
        self.update(&[(Change::Insert, empty.clone()), (Change::Delete, empty), (Change::Insert, wanted)]).await
    }

    pub(crate) async fn write(
        &mut self,
        change: Change,
        table: &TableInfo,
        entries: &[Entry],
        progress: &mut impl FnMut(usize),
    ) -> Result<()> {
        for (batch, start) in entries.chunks(BATCH).zip((0..).step_by(BATCH)) {
            let updates = || batch.iter().map(|entry| codec::encode(change, table, entry)).collect();
            let answer = self.try_update(updates).await.map_err(|error| error.at_entry(&table.name, start))?;
            if let Err(status) = answer {
                return Err(self.failure(change, table, start, status).await);
            }
            progress(start + batch.len());
        }
        Ok(())
    }

    async fn failure(&self, change: Change, table: &TableInfo, start: usize, status: Status) -> Error {
        let Some((offset, status)) = first_failure(&status) else {
            return self.refused(&status).at_entry(&table.name, start);
        };
        // BMv2 gives no reason when its table refuses an entry.
        let is_full = async { self.entry_count(table).await.is_ok_and(|count| count >= table.size) };
        let (kind, detail) = match status.code() {
            Code::AlreadyExists => (Failure::Duplicate, ""),
            Code::NotFound if change != Change::Insert => (Failure::NotFound, ""),
            _ if change == Change::Insert && is_full.await => return table.full(start + offset),
            _ => (Failure::Refused, status.message()),
        };
        Error::entry(&table.name, start + offset, kind, detail)
    }

    pub(crate) async fn entries(&self, table: &TableInfo) -> Result<Vec<Entry>> {
        let entries = self.read(codec::whole_table(table)).await?.map(|entity| codec::decode(table, entity));
        entries.collect::<Option<_>>().ok_or_else(|| {
            Error::Refused(format!("table {} has entries of an unsupported kind, or has been replaced", table.name))
        })
    }

    pub(crate) async fn entry_count(&self, table: &TableInfo) -> Result<usize> {
        Ok(self.read(codec::whole_table(table)).await?.count())
    }

    pub(crate) async fn clear(&mut self, table: &TableInfo) -> Result<()> {
        let entries = self.entries(table).await?;
        self.write(Change::Delete, table, &entries, &mut drop).await
    }

    pub(crate) async fn counters(&self, counter: &Counter) -> Result<Vec<u64>> {
        let counter_entry = Some(proto::CounterEntry { counter_id: counter.id, ..Default::default() });
        let cells = self.read(Entity { counter_entry, ..Default::default() }).await?;
        let mut cells: Vec<_> = cells
            .filter_map(|entity| entity.counter_entry)
            .map(|cell| (cell.index.unwrap_or_default().index, cell.data.unwrap_or_default().packet_count as u64))
            .collect();
        if cells.len() != counter.size {
            return Err(Error::Refused(format!("counter array {} has been replaced", counter.name)));
        }
        cells.sort_unstable();
        Ok(cells.into_iter().map(|(_, packets)| packets).collect())
    }
}

/// A failed batch has one detail for each of its updates, the successful ones too.
fn first_failure(status: &Status) -> Option<(usize, Status)> {
    proto::Status::decode(status.details()).ok()?.details.iter().enumerate().find_map(|(index, detail)| {
        let error = proto::UpdateError::decode(&*detail.value).ok()?;
        (error.canonical_code != 0).then(|| (index, Status::new(error.canonical_code.into(), error.message)))
    })
}

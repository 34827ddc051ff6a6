//! The stream channel and arbitration.
//!
//! BMv2 has no roles: one client is primary, gets every packet-in, and alone may send packet-outs. A write, though,
//! need only carry the primary's election id. So p4cep's processes rank themselves by their need for packets, and all
//! write under the id of whichever of them is primary. They never use the id of another controller.

use super::proto::{Arbitration, Packet, StreamMessage, Uint128};
use super::rpc::Rpc;
use crate::liveness::{until_dead, within};
use crate::{Error, Result};
use futures_util::stream;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};
use tokio::sync::{broadcast, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tonic::{Code, Streaming};

/// The high half of our election ids, less the rank in its last byte.
const TAG: u64 = u64::from_be_bytes(*b"p4cep\0\0\0");
pub(super) const QUEUED_PACKETS: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    Writer = 1,
    Visitor,
    Watcher,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct ElectionId(pub u128);

impl ElectionId {
    /// Within a rank, the first to come stays primary.
    fn new(rank: Rank) -> Self {
        let nanoseconds = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        Self(u128::from(TAG | rank as u64) << 64 | u128::from(!nanoseconds))
    }

    /// None for another controller's id.
    pub fn rank(self) -> Option<Rank> {
        [Rank::Writer, Rank::Visitor, Rank::Watcher].into_iter().find(|&rank| self.message().high == TAG | rank as u64)
    }

    pub fn message(self) -> Uint128 {
        Uint128 { high: (self.0 >> 64) as u64, low: self.0 as u64 }
    }
}

/// Where packet-ins go. Those that nobody has asked for are dropped.
pub(super) struct Sinks {
    pub own: Mutex<Option<mpsc::Sender<Vec<u8>>>>,
    pub copies: broadcast::Sender<Vec<u8>>,
}

/// The primary's id, or why the stream has ended.
pub(super) type Standing = Result<ElectionId, String>;

pub(super) struct Session {
    rpc: Rpc,
    pub id: ElectionId,
    pub requests: mpsc::Sender<StreamMessage>,
    pub standing: watch::Receiver<Standing>,
    pub sinks: Arc<Sinks>,
    /// Aborted with the session, which closes the stream.
    pub tasks: JoinSet<()>,
}

impl Session {
    pub async fn open(rpc: &Rpc, take_over: bool) -> Result<Self> {
        let deadline = Instant::now() + rpc.timeout;
        let mut session = loop {
            // Id 0 displaces nobody, and the reply names the primary. Another process may be asking just now.
            let id = if take_over { ElectionId::new(Rank::Writer) } else { ElectionId(0) };
            match within(rpc.timeout, &rpc.switch, Self::join(rpc, id)).await? {
                Some(session) => break session,
                None if Instant::now() < deadline => sleep(Duration::from_millis(10)).await,
                None => return Err(foreign_primary(rpc, id)),
            }
        };
        let primary = session.primary_where(|_| true).await?;
        if primary != session.id && primary.rank().is_none() {
            return Err(foreign_primary(rpc, primary));
        }
        session.raise(Rank::Writer).await?;
        Ok(session)
    }

    /// None if the id is taken.
    async fn join(rpc: &Rpc, id: ElectionId) -> Result<Option<Self>> {
        let (requests, mut outgoing) = mpsc::channel(QUEUED_PACKETS);
        let _ = requests.try_send(arbitration(rpc, id));
        let opened = async {
            let mut responses = rpc.open("StreamChannel", stream::poll_fn(move |cx| outgoing.poll_recv(cx))).await?;
            let first: Option<StreamMessage> = responses.message().await?;
            Ok((responses, first))
        };
        let (responses, first) = match rpc.reached(opened.await)? {
            Ok(opened) => opened,
            Err(status) if status.code() == Code::InvalidArgument => return Ok(None),
            Err(status) => return Err(rpc.refused(&status)),
        };
        let primary = first.as_ref().and_then(announced_primary);
        let primary = primary.ok_or_else(|| Error::Refused(format!("{} did not answer arbitration", rpc.switch)))?;
        let (announce, standing) = watch::channel(Ok(primary));
        let sinks = Arc::new(Sinks { own: Mutex::default(), copies: broadcast::Sender::new(QUEUED_PACKETS) });
        let mut tasks = JoinSet::new();
        tasks.spawn(listen(rpc.clone(), responses, announce, sinks.clone()));
        Ok(Some(Self { rpc: rpc.clone(), id, requests, standing, sinks, tasks }))
    }

    /// The id to write under.
    pub async fn primary(&mut self) -> Result<ElectionId> {
        let primary = self.primary_where(|_| true).await?;
        if primary.rank().is_some() { Ok(primary) } else { Err(foreign_primary(&self.rpc, primary)) }
    }

    /// Waits for a primary that `suits`. One below our own id is news from before the switch had that id.
    pub async fn primary_where(&mut self, suits: impl Fn(ElectionId) -> bool) -> Result<ElectionId> {
        let (ours, switch, limit) = (self.id, &self.rpc.switch, self.rpc.timeout);
        let settled = |standing: &Standing| !matches!(standing, Ok(id) if id.0 < ours.0 || !suits(*id));
        match timeout(limit, self.standing.wait_for(settled)).await {
            Ok(Ok(standing)) => standing.clone().map_err(Error::Connection),
            _ => Err(Error::Connection(format!(
                "the switch at {switch} did not answer arbitration within {limit:?}, or another p4cep holds its packets"
            ))),
        }
    }

    /// Whether the switch announces another primary in time.
    pub async fn announcement(&mut self) -> bool {
        matches!(timeout(self.rpc.timeout, self.standing.changed()).await, Ok(Ok(())))
    }

    pub async fn raise(&mut self, rank: Rank) -> Result<()> {
        if self.id.rank() < Some(rank) {
            self.id = ElectionId::new(rank);
            self.send(arbitration(&self.rpc, self.id)).await?;
        }
        Ok(())
    }

    pub async fn send(&self, message: StreamMessage) -> Result<()> {
        let Rpc { switch, timeout, .. } = &self.rpc;
        let closed = |_| Error::Connection(format!("the switch at {switch} closed the stream"));
        within(*timeout, switch, async { self.requests.send(message).await.map_err(closed) }).await
    }
}

pub(super) fn packet_message(payload: Vec<u8>) -> StreamMessage {
    StreamMessage { arbitration: None, packet: Some(Packet { payload }) }
}

fn arbitration(rpc: &Rpc, id: ElectionId) -> StreamMessage {
    let arbitration = Arbitration { device_id: rpc.device_id, election_id: Some(id.message()) };
    StreamMessage { arbitration: Some(arbitration), packet: None }
}

fn announced_primary(message: &StreamMessage) -> Option<ElectionId> {
    let Uint128 { high, low } = message.arbitration.as_ref()?.election_id.clone().unwrap_or_default();
    Some(ElectionId(u128::from(high) << 64 | u128::from(low)))
}

fn foreign_primary(rpc: &Rpc, id: ElectionId) -> Error {
    Error::Refused(format!("another controller (election id {}) is the primary of the switch at {}", id.0, rpc.switch))
}

async fn listen(
    rpc: Rpc,
    mut responses: Streaming<StreamMessage>,
    announce: watch::Sender<Standing>,
    sinks: Arc<Sinks>,
) {
    let dispatch = async {
        loop {
            let message = match rpc.reached(responses.message().await) {
                Ok(Ok(Some(message))) => message,
                Ok(Ok(None)) => return Error::Connection(format!("the switch at {} closed the stream", rpc.switch)),
                Ok(Err(status)) => return rpc.refused(&status),
                Err(error) => return error,
            };
            if let Some(primary) = announced_primary(&message) {
                announce.send_if_modified(|standing| std::mem::replace(standing, Ok(primary)) != Ok(primary));
            }
            let Some(Packet { payload }) = message.packet else { continue };
            if sinks.copies.receiver_count() > 0 {
                let _ = sinks.copies.send(payload.clone());
            }
            if let Some(own) = sinks.own.lock().ok().and_then(|own| own.clone()) {
                // A slow reader holds the switch back, rather than lose packets here.
                let _ = own.send(payload).await;
            }
        }
    };
    let error = tokio::select! {
        error = dispatch => error,
        error = until_dead(|| rpc.ping()) => error,
    };
    announce.send_modify(|standing| *standing = Err(error.to_string()));
}

//! The stream channel and arbitration.
//!
//! BMv2 has no roles: one client is primary, gets every packet-in, and alone may send packet-outs. A write, though,
//! need only carry the primary's election id. So p4cep's processes rank themselves by their need for packets, and all
//! write under the id of whichever of them is primary. They never use the id of another controller.

use super::election::{ElectionId, Rank, Standing};
use super::proto::{Arbitration, Packet, StreamMessage};
use super::rpc::Rpc;
use crate::liveness::{until_dead, within};
use crate::{Error, Result};
use futures_util::stream;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::sync::{broadcast, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tonic::{Code, Streaming};

pub(super) const QUEUED_PACKETS: usize = 4096;

/// Where packet-ins go. Those that nobody has asked for are dropped.
pub(super) struct Sinks {
    pub own: Mutex<Option<mpsc::Sender<Vec<u8>>>>,
    pub copies: broadcast::Sender<Vec<u8>>,
}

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
    pub(super) async fn open(rpc: &Rpc, take_over: bool) -> Result<Self> {
        let deadline = Instant::now() + rpc.timeout;
        let mut session = loop {
            // No id displaces nobody, and the reply names the primary. BMv2 lets only one client at a time have none.
            let id = if take_over { ElectionId::new(0, Rank::Writer) } else { ElectionId::NONE };
            match within(rpc.timeout, &rpc.switch, Self::join(rpc, id)).await? {
                Some(session) => break session,
                None if Instant::now() < deadline => sleep(Duration::from_millis(10)).await,
                None => return Err(foreign_primary(rpc, id)),
            }
        };
        match session.settled().await? {
            Standing::Primary(primary) if primary.rank().is_none() && take_over => session.start_term(primary).await?,
            Standing::Primary(primary) if primary.rank().is_some() && !take_over => {
                session.bid(0, Rank::Writer).await?
            }
            _ => {}
        }
        session.primary().await?;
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
        let reply = first.and_then(|first| first.arbitration);
        let reply = reply.ok_or_else(|| Error::Refused(format!("{} did not answer arbitration", rpc.switch)))?;
        let (announce, standing) = watch::channel(Standing::of(&reply, &rpc.switch));
        let sinks = Arc::new(Sinks { own: Mutex::default(), copies: broadcast::Sender::new(QUEUED_PACKETS) });
        let mut tasks = JoinSet::new();
        tasks.spawn(listen(rpc.clone(), responses, announce, sinks.clone()));
        Ok(Some(Self { rpc: rpc.clone(), id, requests, standing, sinks, tasks }))
    }

    /// The id to write under. If the switch has no primary, this session becomes it.
    pub(super) async fn primary(&mut self) -> Result<ElectionId> {
        loop {
            match self.settled().await? {
                Standing::Ours(primary) => return Ok(primary),
                Standing::Primary(primary) if primary.rank().is_some() => return Ok(primary),
                Standing::Primary(primary) => return Err(foreign_primary(&self.rpc, primary)),
                Standing::Vacant(highest) => self.start_term(highest).await?,
                Standing::Taken => return Err(foreign_primary(&self.rpc, self.id)),
                Standing::Ended(cause) => return Err(Error::Connection(cause)),
            }
        }
    }

    /// Waits for the answer to our last bid. An id that ours would beat is news from before the switch had that.
    pub(super) async fn settled(&mut self) -> Result<Standing> {
        let (ours, switch, limit) = (self.id, &self.rpc.switch, self.rpc.timeout);
        let is_stale = |standing: &Standing| match *standing {
            Standing::Ours(id) => id < ours,
            Standing::Primary(id) | Standing::Vacant(id) => id <= ours && ours != ElectionId::NONE,
            _ => false,
        };
        match timeout(limit, self.standing.wait_for(|standing| !is_stale(standing))).await {
            Ok(Ok(standing)) => Ok(standing.clone()),
            _ => Err(Error::Connection(format!("the switch at {switch} did not answer arbitration within {limit:?}"))),
        }
    }

    pub(super) fn is_primary(&self) -> bool {
        *self.standing.borrow() == Standing::Ours(self.id)
    }

    /// Whether the switch announces another primary, or none, in time.
    pub(super) async fn announcement(&mut self) -> bool {
        matches!(timeout(self.rpc.timeout, self.standing.changed()).await, Ok(Ok(())))
    }

    async fn start_term(&mut self, highest: ElectionId) -> Result<()> {
        let switch = &self.rpc.switch;
        match highest.next_term() {
            Some(term) => self.bid(term, Rank::Writer).await,
            None => {
                Err(Error::Refused(format!("the switch at {switch} takes no primary above election id {}", highest.0)))
            }
        }
    }

    pub(super) async fn bid(&mut self, term: u64, rank: Rank) -> Result<()> {
        self.id = ElectionId::new(term, rank);
        self.send(arbitration(&self.rpc, self.id)).await
    }

    pub(super) async fn send(&self, message: StreamMessage) -> Result<()> {
        let Rpc { switch, timeout, .. } = &self.rpc;
        let closed = |_| Error::Connection(format!("the switch at {switch} closed the stream"));
        within(*timeout, switch, async { self.requests.send(message).await.map_err(closed) }).await
    }
}

pub(super) fn packet_message(payload: Vec<u8>) -> StreamMessage {
    StreamMessage { arbitration: None, packet: Some(Packet { payload }) }
}

fn arbitration(rpc: &Rpc, id: ElectionId) -> StreamMessage {
    let election_id = (id != ElectionId::NONE).then(|| id.message());
    let arbitration = Arbitration { device_id: rpc.device_id, election_id, status: None };
    StreamMessage { arbitration: Some(arbitration), packet: None }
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
                Ok(Ok(None)) => return Standing::Ended(format!("the switch at {} closed the stream", rpc.switch)),
                Ok(Err(status)) if status.code() == Code::InvalidArgument => return Standing::Taken,
                Ok(Err(status)) => return Standing::Ended(rpc.refused(&status).to_string()),
                Err(error) => return Standing::Ended(error.to_string()),
            };
            if let Some(new) = message.arbitration.map(|reply| Standing::of(&reply, &rpc.switch)) {
                announce.send_if_modified(|standing| std::mem::replace(standing, new.clone()) != new);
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
    announce.send_replace(tokio::select! {
        last = dispatch => last,
        error = until_dead(|| rpc.ping()) => Standing::Ended(error.to_string()),
    });
}

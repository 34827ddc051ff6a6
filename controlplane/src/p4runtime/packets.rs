//! Packet-in and packet-out, for programs that declare no controller headers.

use super::election::{ElectionId, Rank, Standing};
use super::session::{QUEUED_PACKETS, packet_message};
use super::{P4Runtime, relay};
use crate::error::Doing;
use crate::liveness::within;
use crate::{Error, Result};
use tokio::io::BufReader;
use tokio::net::unix::OwnedWriteHalf;
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;

/// Others that saw the same primary may have bid too. This is the time for their bids to arrive.
const RIVAL_BIDS: std::time::Duration = std::time::Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listener {
    /// Gets every packet-in for as long as the `Switch` lives, also the replies to visitors. A switch has one at most.
    Watcher,
    /// Gets packet-ins without taking any from the watcher, which must be on this machine if there is one. With no
    /// watcher, visitors take turns: each holds the switch until its `Switch` is dropped.
    Visitor,
}

/// The way that packet-outs take.
pub(super) enum Route {
    Stream,
    Relay(OwnedWriteHalf),
}

/// The packets that the switch sends to its CPU port, in order. Read it or drop it: a full one holds the switch back.
pub struct PacketIn {
    packets: mpsc::Receiver<Vec<u8>>,
    /// Any change of primary, however brief, may have taken packets elsewhere.
    standing: watch::Receiver<Standing>,
}

impl PacketIn {
    /// Waits for as long as the switch answers liveness checks. Cancelling it loses nothing. Once packets may have been
    /// missed, it gives those that came before, then an error.
    pub async fn recv(&mut self) -> Result<Vec<u8>> {
        tokio::select! {
            biased;
            packet = self.packets.recv() => if let Some(packet) = packet { return Ok(packet) },
            _ = self.standing.changed() => {}
        }
        self.packets.close();
        // A packet may have been queued between the two polls.
        if let Ok(packet) = self.packets.try_recv() {
            return Ok(packet);
        }
        Err(match &*self.standing.borrow() {
            Standing::Ended(cause) => Error::Connection(cause.clone()),
            _ => interrupted(),
        })
    }
}

fn interrupted() -> Error {
    Error::Connection("packets no longer come here: the switch has another primary, or this reader fell behind".into())
}

impl P4Runtime {
    /// Becomes primary with this rank, unless a watcher is. Gives the primary.
    async fn rise_to(&mut self, rank: Rank, sink: &mpsc::Sender<Vec<u8>>) -> Result<ElectionId> {
        let switch = self.rpc.switch.clone();
        loop {
            let session = self.session().await?;
            if session.settled().await? == Standing::Taken {
                self.session = None;
                continue;
            }
            // In place before the switch can make us primary, so that the first packet is not missed.
            if let Ok(mut own) = session.sinks.own.lock() {
                *own = Some(sink.clone());
            }
            let primary = session.primary().await?;
            if primary.rank() < Some(rank) {
                session.bid(primary.term(), rank).await?;
                session.settled().await?;
                tokio::time::sleep(RIVAL_BIDS).await;
            } else if session.is_primary() || primary.rank() == Some(Rank::Watcher) {
                return Ok(primary);
            } else if !session.announcement().await {
                return Err(Error::Connection(format!("another p4cep holds the packets of the switch at {switch}")));
            }
        }
    }

    /// The switch needs `--cpu-port`. A new receiver ends the one before it.
    pub async fn packet_in(&mut self, listener: Listener) -> Result<PacketIn> {
        let (switch, limit) = (self.rpc.switch.clone(), self.rpc.timeout);
        let (sink, packets) = mpsc::channel(QUEUED_PACKETS);
        let was_watcher = self.session().await?.id.rank() == Some(Rank::Watcher);
        let source =
            self.rise_to(if listener == Listener::Watcher { Rank::Watcher } else { Rank::Visitor }, &sink).await?;
        let session = self.session().await?;
        let (ours, standing) = (session.id, session.standing.clone());
        self.route = Some(match listener {
            Listener::Watcher if source != ours => {
                self.session = None;
                return Err(Error::Refused(format!("another p4cep is already watching the switch at {switch}")));
            }
            Listener::Watcher if !was_watcher => {
                let socket = relay::bind(ours).doing("open the socket for visitors")?;
                session.tasks.spawn(relay::serve(socket, session.requests.clone(), session.sinks.clone()));
                Route::Stream
            }
            _ if source == ours => Route::Stream,
            _ => {
                let Ok(Ok(stream)) = timeout(limit, relay::connect(source)).await else {
                    return Err(Error::Refused(format!(
                        "a p4cep that is watching the switch at {switch} holds its packets and cannot be reached. \
                         Run this on the same machine and as the same user"
                    )));
                };
                if let Ok(mut own) = session.sinks.own.lock() {
                    *own = None;
                }
                let (from_watcher, to_watcher) = stream.into_split();
                session.tasks.spawn(async move {
                    let mut from_watcher = BufReader::new(from_watcher);
                    while let Ok(packet) = relay::read_packet(&mut from_watcher).await
                        && sink.send(packet).await.is_ok()
                    {}
                });
                Route::Relay(to_watcher)
            }
        });
        Ok(PacketIn { packets, standing })
    }

    /// Queues a packet for the switch's CPU port, as a visitor unless `packet_in` was called. P4Runtime does not
    /// acknowledge it, so keep the `Switch` until the packet has had its effect.
    pub async fn packet_out(&mut self, packet: &[u8]) -> Result<()> {
        if !(1..=relay::LONGEST_PACKET).contains(&packet.len()) {
            return Err(Error::Invalid(format!("a packet-out is 1 to {} bytes", relay::LONGEST_PACKET)));
        }
        if self.route.is_none() {
            self.packet_in(Listener::Visitor).await?;
        }
        if let Some(Route::Relay(watcher)) = &mut self.route {
            let write = async { relay::write_packet(watcher, packet).await.map_err(|_| interrupted()) };
            return within(self.rpc.timeout, &self.rpc.switch, write).await.inspect_err(|_| self.route = None);
        }
        let session = self.session().await?;
        // The switch drops a backup's packets without a word.
        session.primary().await?;
        if !session.is_primary() {
            return Err(interrupted());
        }
        session.send(packet_message(packet.into())).await
    }
}

//! Pipelined calls on one socket. The thrift crate blocks, so each exchange runs on tokio's blocking pool.

use super::wire::{Calls, Decode, Reply, read_reply};
use crate::{Error, Result};
use std::io::{self, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::time::Duration;
use thrift::protocol::TBinaryInputProtocol;
use tokio::sync::Mutex;

/// With more replies than this to come, letting them gather is cheaper for both ends than waking for each.
const MANY_REPLIES: usize = 48;
const GATHER: Duration = Duration::from_micros(200);

pub(super) struct Connection {
    switch: String,
    socket: Arc<TcpStream>,
    /// Held for the length of an exchange.
    turn: Arc<Mutex<()>>,
}

impl Connection {
    pub(super) fn new(switch: &str, socket: TcpStream) -> io::Result<Self> {
        socket.set_nonblocking(false)?;
        socket.set_nodelay(true)?;
        Ok(Self { switch: switch.into(), socket: Arc::new(socket), turn: Arc::default() })
    }

    /// Has no deadline of its own. If the caller gives up, the exchange goes on, and the next one waits for it.
    pub(super) async fn exchange<T: Decode>(&self, calls: Calls) -> Result<Vec<Reply<T>>> {
        let (socket, turn) = (self.socket.clone(), self.turn.clone().lock_owned().await);
        let exchange = tokio::task::spawn_blocking(move || {
            let replies = exchange(&socket, &calls);
            if replies.is_err() {
                // Replies still on their way would be taken for those of later calls.
                let _ = socket.shutdown(Shutdown::Both);
            }
            drop(turn);
            replies
        });
        let switch = &self.switch;
        exchange.await.unwrap_or_else(|cause| Err(io::Error::other(cause).into())).map_err(|error| match error {
            thrift::Error::Application(cause) => {
                Error::Refused(format!("the switch at {switch} refused a call: {}", cause.message))
            }
            thrift::Error::Protocol(_) => Error::Connection(format!(
                "{switch} does not answer in BMv2's Thrift. For a P4Runtime switch, write p4rt://HOST:PORT"
            )),
            _ => Error::Connection(format!("the switch at {switch} closed the connection")),
        })
    }

    /// Ends the exchange under way, if any, and fails all later ones.
    pub(super) fn close(&self) {
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.close();
    }
}

fn exchange<T: Decode>(mut socket: &TcpStream, calls: &Calls) -> thrift::Result<Vec<Reply<T>>> {
    socket.write_all(&calls.bytes)?;
    let mut reader = BufReader::with_capacity(1 << 16, socket);
    (0..calls.count)
        .rev()
        .map(|to_come| {
            if to_come > MANY_REPLIES && reader.buffer().is_empty() {
                std::thread::sleep(GATHER);
            }
            read_reply(&mut TBinaryInputProtocol::new(&mut reader as &mut dyn Read, true))
        })
        .collect()
}

//! A watcher shares its stream with visitors on the same machine, so that it never has to give up being primary.
//!
//! The socket is abstract, so it leaves no file, and is named after the watcher's election id, which the switch tells
//! every client. Packets travel each way behind their length.

use super::election::ElectionId;
use super::proto::StreamMessage;
use super::session::{Sinks, packet_message};
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net;
use std::sync::Arc;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

pub(super) const LONGEST_PACKET: usize = 1 << 20;

fn address(watcher: ElectionId) -> io::Result<net::SocketAddr> {
    net::SocketAddr::from_abstract_name(format!("p4cep-watch-{:x}", watcher.0))
}

/// Abstract sockets have no permissions, and the stream may carry the watcher's TLS identity.
fn is_trusted(peer: &UnixStream) -> bool {
    peer.peer_cred().is_ok_and(|peer| peer.uid() == 0 || peer.uid() == nix::unistd::geteuid().as_raw())
}

pub(super) fn bind(watcher: ElectionId) -> io::Result<UnixListener> {
    let listener = net::UnixListener::bind_addr(&address(watcher)?)?;
    listener.set_nonblocking(true)?;
    UnixListener::from_std(listener)
}

pub(super) async fn serve(listener: UnixListener, requests: mpsc::Sender<StreamMessage>, sinks: Arc<Sinks>) {
    let mut visitors = JoinSet::new();
    while let Ok((visitor, _)) = listener.accept().await {
        while visitors.try_join_next().is_some() {}
        if is_trusted(&visitor) {
            visitors.spawn(serve_one(visitor, requests.clone(), sinks.clone()));
        }
    }
}

async fn serve_one(mut visitor: UnixStream, requests: mpsc::Sender<StreamMessage>, sinks: Arc<Sinks>) {
    let mut copies = sinks.copies.subscribe();
    let (from_visitor, mut to_visitor) = visitor.split();
    let outwards = async {
        let mut from_visitor = BufReader::new(from_visitor);
        while let Ok(packet) = read_packet(&mut from_visitor).await
            && requests.send(packet_message(packet)).await.is_ok()
        {}
    };
    let inwards = async {
        // An empty packet says that copies have begun. A visitor that falls behind is cut off, and so learns of it.
        let mut packet = Vec::new();
        while write_packet(&mut to_visitor, &packet).await.is_ok() {
            let Ok(next) = copies.recv().await else { break };
            packet = next;
        }
        let _ = to_visitor.shutdown().await;
    };
    tokio::pin!(outwards);
    tokio::select! {
        () = &mut outwards => {}
        () = inwards => outwards.await,
    }
}

/// Keeps trying, since a new watcher opens its socket just after the switch has announced it.
pub(super) async fn connect(watcher: ElectionId) -> io::Result<UnixStream> {
    let stream = loop {
        match net::UnixStream::connect_addr(&address(watcher)?) {
            Ok(stream) => break stream,
            Err(_) => tokio::time::sleep(std::time::Duration::from_millis(20)).await,
        }
    };
    stream.set_nonblocking(true)?;
    let mut stream = UnixStream::from_std(stream)?;
    read_packet(&mut stream).await?;
    Ok(stream)
}

pub(super) async fn read_packet(from: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let length = from.read_u32().await? as usize;
    if length > LONGEST_PACKET {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut packet = vec![0; length];
    from.read_exact(&mut packet).await?;
    Ok(packet)
}

pub(super) async fn write_packet(to: &mut (impl AsyncWrite + Unpin), packet: &[u8]) -> io::Result<()> {
    to.write_all(&[&(packet.len() as u32).to_be_bytes(), packet].concat()).await
}

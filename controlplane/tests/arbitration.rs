//! Arbitration against a server that follows the P4Runtime specification, as BMv2's does not: it remembers the highest
//! election id that it has seen, and promotes nobody.

use std::sync::{Arc, Mutex};

use h2::server::SendResponse;
use h2::{RecvStream, SendStream};
use p4cep_controlplane::{Address, Listener, Options, PacketIn, Switch};
use prost::Message;
use prost::bytes::{Buf, Bytes};
use tokio::net::TcpListener;
use tonic::Code;
use tonic::codegen::http::{HeaderMap, Request, Response};

#[derive(Clone, Copy, Message)]
struct Id {
    #[prost(uint64, tag = "1")]
    high: u64,
    #[prost(uint64, tag = "2")]
    low: u64,
}

#[derive(Message)]
struct Status {
    #[prost(int32, tag = "1")]
    code: i32,
}

/// A write has its election id in the same place.
#[derive(Message)]
struct Arbitration {
    #[prost(message, optional, tag = "3")]
    id: Option<Id>,
    #[prost(message, optional, tag = "4")]
    status: Option<Status>,
}

#[derive(Message)]
struct Write {
    #[prost(message, optional, tag = "3")]
    id: Option<Id>,
}

#[derive(Message)]
struct StreamMessage {
    #[prost(message, optional, tag = "1")]
    arbitration: Option<Arbitration>,
    #[prost(bytes = "vec", optional, tag = "2")]
    packet: Option<Vec<u8>>,
}

fn number(id: Option<Id>) -> Option<u128> {
    id.map(|id| u128::from(id.high) << 64 | u128::from(id.low))
}

struct Client {
    id: Option<u128>,
    stream: SendStream<Bytes>,
}

#[derive(Default)]
struct Server {
    highest: Option<u128>,
    /// Those that have left are None.
    clients: Vec<Option<Client>>,
    /// A controller outside the test holds the highest id.
    has_foreign_primary: bool,
    /// The id of each write that was accepted.
    writes: Vec<u128>,
}

fn send(stream: &mut SendStream<Bytes>, message: &impl Message) {
    let body = message.encode_to_vec();
    drop(stream.send_data([&[0][..], &(body.len() as u32).to_be_bytes(), &body].concat().into(), false));
}

fn finish(stream: &mut SendStream<Bytes>, code: Code) {
    drop(stream.send_trailers(HeaderMap::from_iter([("grpc-status".parse().unwrap(), (code as i32).into())])));
}

impl Server {
    fn primary(&mut self) -> Option<&mut Client> {
        self.clients.iter_mut().flatten().find(|client| client.id.is_some() && client.id == self.highest)
    }

    fn notify(&mut self, only: Option<usize>) {
        let (highest, has_primary) = (self.highest, self.primary().is_some() || self.has_foreign_primary);
        for (_, client) in self.clients.iter_mut().enumerate().filter(|(at, _)| only.is_none_or(|only| only == *at)) {
            let Some(client) = client else { continue };
            let code = match has_primary {
                true if client.id == highest => Code::Ok,
                true => Code::AlreadyExists,
                false => Code::NotFound,
            };
            let id = highest.map(|id| Id { high: (id >> 64) as u64, low: id as u64 });
            let arbitration = Some(Arbitration { id, status: Some(Status { code: code as i32 }) });
            send(&mut client.stream, &StreamMessage { arbitration, packet: None });
        }
    }

    fn leave(&mut self, at: usize, code: Code) {
        let Some(mut client) = self.clients[at].take() else { return };
        finish(&mut client.stream, code);
        if client.id.is_some() && client.id == self.highest {
            self.notify(None);
        }
    }

    /// The primary's packets come back to it.
    fn take(&mut self, at: usize, message: StreamMessage) {
        let Some(own) = self.clients[at].as_ref().map(|client| client.id) else { return };
        let Some(id) = message.arbitration.map(|arbitration| number(arbitration.id)) else {
            let primary = self.primary().filter(|primary| primary.id == own);
            let echo = StreamMessage { arbitration: None, packet: message.packet };
            return primary.into_iter().for_each(|primary| send(&mut primary.stream, &echo));
        };
        if id.is_some() && id != own && self.clients.iter().flatten().any(|client| client.id == id) {
            return self.leave(at, Code::InvalidArgument);
        }
        self.clients[at].as_mut().unwrap().id = id;
        let wins = id.is_some() && id >= self.highest;
        (self.highest, self.has_foreign_primary) = (self.highest.max(id), self.has_foreign_primary && !wins);
        self.notify((!wins).then_some(at));
    }
}

async fn next_message(body: &mut RecvStream, buffer: &mut Vec<u8>) -> Option<Vec<u8>> {
    loop {
        let end = buffer.get(1..5).map(|mut length| 5 + length.get_u32() as usize);
        if let Some(end) = end.filter(|&end| end <= buffer.len()) {
            return Some(buffer.drain(..end).skip(5).collect());
        }
        let data = body.data().await?.ok()?;
        body.flow_control().release_capacity(data.len()).ok()?;
        buffer.extend(data);
    }
}

async fn call(server: Arc<Mutex<Server>>, request: Request<RecvStream>, mut respond: SendResponse<Bytes>) {
    let head = Response::builder().header("content-type", "application/grpc").body(()).unwrap();
    let (mut stream, method) = (respond.send_response(head, false).unwrap(), request.uri().path().to_owned());
    let (mut body, mut buffer) = (request.into_body(), Vec::new());
    if method.ends_with("/StreamChannel") {
        let at = server.lock().unwrap().clients.len();
        server.lock().unwrap().clients.push(Some(Client { id: None, stream }));
        while let Some(message) = next_message(&mut body, &mut buffer).await {
            server.lock().unwrap().take(at, StreamMessage::decode(&message[..]).unwrap());
        }
        return server.lock().unwrap().leave(at, Code::Ok);
    }
    let message = next_message(&mut body, &mut buffer).await.unwrap_or_default();
    if method.ends_with("/Write") {
        let (id, mut server) = (number(Write::decode(&message[..]).unwrap().id), server.lock().unwrap());
        if server.primary().is_none_or(|primary| primary.id != id) {
            return finish(&mut stream, Code::PermissionDenied);
        }
        server.writes.extend(id);
    }
    send(&mut stream, &());
    finish(&mut stream, Code::Ok);
}

struct Mock {
    address: Address,
    server: Arc<Mutex<Server>>,
}

impl Mock {
    async fn start(server: Server) -> Self {
        let (listener, server) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::new(Mutex::new(server)));
        let (address, shared) = (format!("p4rt://{}", listener.local_addr().unwrap()).parse().unwrap(), server.clone());
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let server = shared.clone();
                socket.set_nodelay(true).unwrap();
                tokio::spawn(async move {
                    let mut connection = h2::server::handshake(socket).await.unwrap();
                    while let Some(Ok((request, respond))) = connection.accept().await {
                        tokio::spawn(call(server.clone(), request, respond));
                    }
                });
            }
        });
        Self { address, server }
    }

    async fn connect(&self, take_over: bool) -> Switch {
        Switch::connect(&self.address, &Options { take_over, ..Options::default() }).await.unwrap()
    }

    async fn listen(&self, listener: Listener) -> (Switch, PacketIn) {
        let mut switch = self.connect(false).await;
        let packets = switch.p4runtime().unwrap().packet_in(listener).await.unwrap();
        (switch, packets)
    }
}

async fn assert_echoes((switch, packets): &mut (Switch, PacketIn), byte: u8) {
    switch.p4runtime().unwrap().packet_out(&[byte]).await.unwrap();
    while packets.recv().await.unwrap() != [byte] {}
}

#[tokio::test]
async fn each_process_gets_above_the_ids_of_those_that_have_gone() {
    let mock = Mock::start(Server { highest: Some(7 << 100), ..Server::default() }).await;
    for round in 0..3 {
        assert_echoes(&mut mock.listen(Listener::Watcher).await, round).await;
        assert_echoes(&mut mock.listen(Listener::Visitor).await, round).await;
        mock.connect(false).await.set_clone_session(1, 1).await.unwrap();
    }
    let mut writes = mock.server.lock().unwrap().writes.clone();
    writes.dedup();
    assert!(writes.len() == 3 && writes.is_sorted() && writes[0] > 7 << 100, "{writes:x?}");
}

#[tokio::test]
async fn a_watcher_stays_primary_and_a_writer_outlives_it() {
    let mock = Mock::start(Server::default()).await;
    let (mut watcher, mut writer) = (mock.listen(Listener::Watcher).await, mock.connect(false).await);
    writer.set_clone_session(1, 1).await.unwrap();
    assert_echoes(&mut mock.listen(Listener::Visitor).await, 1).await;
    let second = mock.connect(false).await.p4runtime().unwrap().packet_in(Listener::Watcher).await;
    assert!(second.err().unwrap().to_string().contains("already watching"));
    assert_echoes(&mut watcher, 2).await;
    drop(watcher);
    while mock.server.lock().unwrap().primary().is_some() {
        tokio::task::yield_now().await;
    }
    writer.set_clone_session(1, 2).await.unwrap();
    let writes = mock.server.lock().unwrap().writes.clone();
    assert!(writes.first() < writes.last(), "{writes:x?}");
}

#[tokio::test]
async fn visitors_that_come_at_once_take_turns() {
    let mock = Mock::start(Server::default()).await;
    let visit = async |byte| {
        let (mut switch, mut packets) = mock.listen(Listener::Visitor).await;
        switch.p4runtime().unwrap().packet_out(&[byte]).await.unwrap();
        packets.recv().await.unwrap()[0]
    };
    for _ in 0..10 {
        assert_eq!(tokio::join!(visit(1), visit(2), visit(3), visit(4)), (1, 2, 3, 4));
    }
}

#[tokio::test]
async fn another_controller_counts_only_while_it_is_there() {
    let mock = Mock::start(Server { highest: Some(10), has_foreign_primary: true, ..Server::default() }).await;
    let refusal = mock.connect(false).await.set_clone_session(1, 1).await.unwrap_err().to_string();
    assert!(refusal.contains("another controller (election id 10)"), "{refusal}");
    assert_eq!(mock.server.lock().unwrap().highest, Some(10));
    mock.connect(true).await.set_clone_session(1, 1).await.unwrap();

    let mock = Mock::start(Server { highest: Some(u128::MAX), ..Server::default() }).await;
    let refusal = mock.connect(true).await.set_clone_session(1, 1).await.unwrap_err().to_string();
    assert!(refusal.contains("takes no primary above"), "{refusal}");
}

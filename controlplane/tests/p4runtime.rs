//! What only simple_switch_grpc has: packets, arbitration and TLS.

mod common;

use p4cep_controlplane::testing::{ServerTls, Setup, TestSwitch};
use p4cep_controlplane::{Error, Listener, Options, PacketIn, Protocol, Switch, Tls};

use common::*;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use std::fs;
use std::path::Path;

async fn connect(process: &TestSwitch) -> Switch {
    Switch::connect(&process.address, &Options::default()).await.unwrap()
}

async fn loaded() -> TestSwitch {
    let process = Setup::new(Protocol::P4Runtime).start().unwrap();
    let mut switch = connect(&process).await;
    // As a task, which needs the calls to be `Send`.
    tokio::spawn(async move { switch.load(&program(1), &[], drop).await }).await.unwrap().unwrap();
    process
}

async fn listen(process: &TestSwitch, listener: Listener) -> (Switch, PacketIn) {
    let mut switch = connect(process).await;
    let packets = switch.p4runtime().unwrap().packet_in(listener).await.unwrap();
    (switch, packets)
}

async fn send(switch: &mut Switch, state: u16) {
    switch.p4runtime().unwrap().packet_out(&probe(0, state, 0, 0)).await.unwrap();
}

async fn next(packets: &mut PacketIn) -> Result<Vec<u8>, Error> {
    tokio::time::timeout(PATIENCE, packets.recv()).await.expect("no packet and no error")
}

#[tokio::test]
async fn a_watcher_misses_nothing_while_others_come_and_go() {
    if !can_run(Protocol::P4Runtime) {
        return;
    }
    const VISITOR: u16 = 0xffff;
    let process = loaded().await;
    let (mut watcher, mut watched) = listen(&process, Listener::Watcher).await;
    let done = std::cell::Cell::new(false);
    let visits = async {
        for visit in 0..10 {
            connect(&process).await.load(&program(1 + visit % 2), &[], drop).await.unwrap();
            let (mut visitor, mut packets) = listen(&process, Listener::Visitor).await;
            visitor.insert("In.scan", &[scan(VISITOR, 0, 0, 99)], drop).await.unwrap();
            send(&mut visitor, VISITOR).await;
            while outcome(&next(&mut packets).await.unwrap()) != (99, 1 + visit % 2) {}
        }
        done.set(true);
    };
    let traffic = async {
        let (mut state, mut visitors_replies) = (0, 0);
        while !done.get() || visitors_replies < 10 {
            state = (state + 1) % VISITOR;
            send(&mut watcher, state).await;
            loop {
                match state_of(&next(&mut watched).await.unwrap()) {
                    VISITOR => visitors_replies += 1,
                    other => break assert_eq!(other, state),
                }
            }
        }
    };
    tokio::join!(visits, traffic);
    let second = connect(&process).await.p4runtime().unwrap().packet_in(Listener::Watcher).await;
    assert_says(second, "already watching");
}

#[tokio::test]
async fn visitors_take_turns_and_yield_to_a_watcher() {
    if !can_run(Protocol::P4Runtime) {
        return;
    }
    let process = loaded().await;
    let visit = async |state| {
        let (mut visitor, mut packets) = listen(&process, Listener::Visitor).await;
        send(&mut visitor, state).await;
        state_of(&next(&mut packets).await.unwrap())
    };
    assert_eq!(tokio::join!(visit(1), visit(2), visit(3)), (1, 2, 3));

    let (mut visitor, mut packets) = listen(&process, Listener::Visitor).await;
    let watcher = listen(&process, Listener::Watcher).await;
    assert_says(next(&mut packets).await, "another primary");
    assert_says(visitor.p4runtime().unwrap().packet_out(&probe(0, 0, 0, 0)).await, "another primary");
    visitor.insert("In.small", &[small(1)], drop).await.unwrap();
    drop(watcher);
    visitor.insert("In.small", &[small(2)], drop).await.unwrap();
    assert_eq!(visitor.entry_count("In.small").await.unwrap(), 2);
}

#[tokio::test]
async fn a_watcher_learns_that_the_switch_is_gone() {
    if !can_run(Protocol::P4Runtime) {
        return;
    }
    for end in [TestSwitch::kill, TestSwitch::freeze] {
        let process = loaded().await;
        let (_watcher, mut packets) = listen(&process, Listener::Watcher).await;
        end(&process);
        assert_says(next(&mut packets).await, &process.address.to_string());
    }
}

/// A StreamMessageRequest that holds only arbitration, with election id 10.
const ARBITRATION: [u8; 4] = [0x1a, 2, 0x10, 10];

#[derive(Clone, prost::Message)]
struct Stream {
    #[prost(bytes = "vec", tag = "1")]
    arbitration: Vec<u8>,
}

#[tokio::test]
async fn another_controller_is_left_alone_unless_told() {
    use futures_util::{StreamExt, stream};
    if !can_run(Protocol::P4Runtime) {
        return;
    }
    let process = loaded().await;
    let endpoint = tonic::transport::Endpoint::from_shared(format!("http://127.0.0.1:{}", process.address.port));
    let mut controller = tonic::client::Grpc::new(endpoint.unwrap().connect().await.unwrap());
    controller.ready().await.unwrap();
    let requests = stream::iter([Stream { arbitration: ARBITRATION.into() }]).chain(stream::pending());
    let (path, codec) = ("/p4.v1.P4Runtime/StreamChannel".parse().unwrap(), tonic_prost::ProstCodec::default());
    let mut held = controller.streaming::<_, _, Stream, _>(tonic::Request::new(requests), path, codec).await.unwrap();
    held.get_mut().message().await.unwrap().unwrap();

    let mut polite = connect(&process).await;
    assert_says(polite.insert("In.small", &[small(1)], drop).await, "another controller (election id 10)");
    let mut told = Switch::connect(&process.address, &Options { take_over: true, ..Options::default() }).await.unwrap();
    told.insert("In.small", &[small(2)], drop).await.unwrap();
    assert_eq!(polite.entries("In.small").await.unwrap(), [small(2)]);
}

/// Writes ca.pem, and a certificate and key each for the server and a client.
fn make_certificates(directory: &Path) {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "test authority");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    fs::write(directory.join("ca.pem"), authority.pem()).unwrap();
    for name in ["server", "client"] {
        let key = KeyPair::generate().unwrap();
        let cert = CertificateParams::new(["127.0.0.1".into()]).unwrap().signed_by(&key, &authority).unwrap();
        fs::write(directory.join(format!("{name}.pem")), cert.pem()).unwrap();
        fs::write(directory.join(format!("{name}.key")), key.serialize_pem()).unwrap();
    }
}

#[tokio::test]
async fn tls_authenticates_both_ends() {
    if !can_run(Protocol::P4Runtime) {
        return;
    }
    let (ours, strangers) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    make_certificates(ours.path());
    make_certificates(strangers.path());
    let file = |name| ours.path().join(name);
    let tls = ServerTls { cert: file("server.pem"), key: file("server.key"), client_ca: Some(file("ca.pem")) };
    let process = Setup { tls: Some(tls), ..Setup::new(Protocol::P4Runtime) }.start().unwrap();
    let connect = async |tls| Switch::connect(&process.address, &Options { tls, ..Options::default() }).await;

    let good = Tls { ca: file("ca.pem"), cert: Some(file("client.pem")), key: Some(file("client.key")) };
    let mut switch = connect(Some(good.clone())).await.unwrap();
    switch.load(&program(1), &[("In.small", &[small(1)])], drop).await.unwrap();
    assert_eq!(switch.entries("In.small").await.unwrap(), [small(1)]);

    assert_says(connect(None).await, "TLS");
    assert_says(connect(Some(Tls { cert: None, key: None, ..good.clone() })).await, "TLS");
    assert_says(connect(Some(Tls { ca: strangers.path().join("ca.pem"), ..good.clone() })).await, "certificate");
    assert_says(connect(Some(Tls { key: None, ..good.clone() })).await, "together");
    assert_says(connect(Some(Tls { ca: file("absent.pem"), ..good })).await, "absent.pem");
}

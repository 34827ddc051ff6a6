//! Switches that we start ourselves, out of the network's reach.

mod frames;
mod local;
mod mininet;
mod pcap_pipe;
mod process;
mod sandbox;
pub mod testing;

pub use frames::{Frame, FrameReceiver, FrameSender};
pub use local::LocalSwitch;
pub use mininet::Mininet;
pub(crate) use process::{Process, die_with_thread, inherit, memory_file, path_of};
pub use sandbox::try_isolating;

use crate::{Error, Result, Switch, Thrift};
use std::fs::File;
use std::net::{Ipv4Addr, SocketAddrV4, TcpStream};
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// The switches have ports 0 to `PORTS - 1`.
pub const PORTS: u16 = 3;
/// Each switch has a network of its own, so they cannot clash.
const THRIFT_PORT: u16 = 9090;
const STARTUP: Duration = Duration::from_secs(60);
/// How long a switch of ours may stand still. Generous, since nothing but a busy machine can be in the way.
const STALL: Duration = Duration::from_secs(10);

/// simple_switch's arguments, less its ports.
fn switch_arguments(json: &File) -> Vec<String> {
    let options =
        format!("--thrift-port {THRIFT_PORT} --notifications-addr inproc://notifications --log-console -L warn");
    options.split(' ').map(String::from).chain([path_of(json), "--".into(), "--enable-swap".into()]).collect()
}

/// Connects through sockets that were made in the switch's network, once it listens.
async fn connect_inside(process: &Arc<Process>, sockets: Vec<OwnedFd>) -> Result<Switch> {
    let deadline = Instant::now() + STARTUP;
    let mut sockets = sockets.into_iter();
    let mut pause = Duration::from_millis(1);
    while let (Some(calls), Some(checks)) = (sockets.next(), sockets.next()) {
        let pair = [dial(process, calls, deadline).await?, dial(process, checks, deadline).await?];
        sleep(pause).await;
        match Thrift::over("its private address", pair, STALL, Some(process.clone())).await {
            Ok(mut client) => {
                // A full egress queue drops silently.
                client.set_queue_depth(u32::MAX).await?;
                return Ok(Switch::over_thrift(client));
            }
            Err(Error::Refused(_)) => pause *= 3,
            Err(error) => return Err(error),
        }
    }
    Err(process.trouble("did not finish starting"))
}

async fn dial(process: &Process, socket: OwnedFd, deadline: Instant) -> Result<TcpStream> {
    let address = nix::sys::socket::SockaddrIn::from(SocketAddrV4::new(Ipv4Addr::LOCALHOST, THRIFT_PORT));
    while nix::sys::socket::connect(socket.as_raw_fd(), &address).is_err() {
        process.require_alive()?;
        if Instant::now() > deadline {
            return Err(process.trouble("did not open its Thrift port"));
        }
        sleep(Duration::from_millis(2)).await;
    }
    Ok(socket.into())
}
pub use process::cpu_time;

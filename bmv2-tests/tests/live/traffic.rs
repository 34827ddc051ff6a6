//! Traffic that carries no tag: inline, on the built-in switch, and in the demo.

use std::process::Command;
use std::time::SystemTime;

use p4cep_controlplane::{Protocol, toolchain};
use p4cep_io::link::{Outgoing, Receiver, Sender};
use p4cep_lang::plan::packets;
use p4cep_runtime::output::describe_row;
use p4cep_workloads::clicks::{Connection, Direction};

use crate::lab::{DEADLINE, Lab, P4CEP};

over_both_protocols!(inline_traffic_passes_byte_for_byte_and_in_order);

/// A segment whose request comes after so many other bytes.
pub fn request(client: &mut Connection, padding: usize, page: &str) -> Vec<u8> {
    let (payload, mut frame) = (format!("{}GET /{page}.html HTTP/1.1\r\n", "G".repeat(padding)), Vec::new());
    client.write_frame(Direction::ToServer, payload.as_bytes(), &mut frame);
    frame
}

pub fn nanos_now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64
}

/// The UTC time as rows give it.
pub fn now() -> String {
    let time = describe_row(&packets::columns()[..1], &[nanos_now()]);
    time[time.find('2').unwrap()..][..19].into()
}

pub fn time_of(row: &str) -> &str {
    &row.split_once(r#""time":""#).unwrap().1[..19]
}

fn inline_traffic_passes_byte_for_byte_and_in_order(lab: &Lab, protocol: Protocol) {
    let (switch, began) = (lab.switch_with_mtu(protocol, 9000), now());
    lab.run("gen booking.cep --inline 0,2 -o b");
    lab.run(&format!("load b {}", switch.control));
    let watch = lab.watch(&format!("b {}", switch.reports));
    for (mut client, (from, to)) in Connection::for_clients(2, 1).into_iter().zip([(0, 2), (2, 0)]) {
        let mut frames = Vec::new();
        for (padding, page) in [(8800, "form1"), (0, "form2"), (1400, "form3"), (31, "confirm"), (0, "thankyou1")] {
            let segment = request(&mut client, padding, page);
            let other = |ether_type: [u8; 2]| [&segment[..12], &ether_type, &segment[14..]].concat();
            frames.extend([other([0x08, 0x06]), other([0x88, 0xb6]), other([0x86, 0xdd]), segment[..20].to_vec()]);
            frames.push([&segment[..12], &[0x81, 0, 0, 7], &segment[12..]].concat());
            frames.push(segment);
        }
        let mut receiver = Receiver::open_with(&switch.links[to], Outgoing::Skip).unwrap();
        let mut sender = Sender::open(&switch.links[from]).unwrap();
        frames.iter().try_for_each(|frame| sender.send(frame)).and_then(|()| sender.flush()).unwrap();
        for (index, frame) in frames.iter().enumerate() {
            assert!(receiver.recv(DEADLINE).unwrap().unwrap().bytes == frame, "frame {index} from port {from}");
        }
    }
    let watched = watch.having_written(2).interrupt().success();
    let stamps = Vec::from_iter(watched.rows().into_iter().map(|row| row.split(',').nth(1)));
    assert!(stamps.len() == 2 && stamps[0] != stamps[1], "{}", watched.out);
    for row in watched.rows() {
        assert!(row.contains("booked") && (began.as_str()..=now().as_str()).contains(&time_of(row)), "{row}");
    }
}

#[test]
fn the_built_in_switch_closes_a_window_when_traffic_falls_silent() {
    Lab::with(&[], |lab| {
        let ([near, far], began) = (lab.link(1500), now());
        lab.write(
            "count.cep",
            "DEFINE A AS (Payload = /form1/) PATTERN seen (A);
             select client, max(time) as time from seen group by client window tumbling 1 second;",
        );
        let live = lab.start(&format!("run count.cep --iface {near}")).having_said("listening");
        let mut sender = Sender::open(&far).unwrap();
        sender.send(&request(&mut Connection::for_clients(1, 1)[0], 0, "form1")).and_then(|()| sender.flush()).unwrap();
        let done = live.having_written(1).interrupt().success();
        assert!(matches!(done.rows()[..], [row] if (began.as_str()..=now().as_str()).contains(&time_of(row))));
    });
}

#[test]
fn the_demo_reports_the_right_clients() {
    if !toolchain::available(&[toolchain::P4C, "simple_switch", "unshare", "ip", "ethtool", "curl", "python3"]) {
        return;
    }
    let output =
        Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../workloads/demo/live.sh")).arg(P4CEP).output().unwrap();
    let shown = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{shown}{}", String::from_utf8_lossy(&output.stderr));
    let rows = shown.lines().map(|line| Vec::from_iter(line.split_whitespace()));
    let mut matches = Vec::from_iter(
        rows.filter(|row| row.contains(&"10.0.0.1")).map(|row| format!("{} {}", row[row.len() - 4], row[0])),
    );
    matches.sort_unstable();
    assert_eq!(matches, ["10.0.0.11 booked", "10.0.0.12 corrected", "10.0.0.13 abandoned"], "{shown}");
}

//! Builds the frames of a client's connection to the one web server.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use fastrand::Rng;
use pnet::packet::ethernet::{EtherTypes, MutableEthernetPacket};
use pnet::packet::ip::IpNextHeaderProtocols;
use pnet::packet::ipv4::{self, Ipv4Flags, MutableIpv4Packet};
use pnet::packet::ipv6::MutableIpv6Packet;
use pnet::packet::tcp::{self, MutableTcpPacket, TcpFlags};
use pnet::util::MacAddr;

const ETHERNET_BYTES: usize = 14;
const IPV4_BYTES: usize = 20;
const IPV6_BYTES: usize = 40;
const TCP_BYTES: usize = 20;
/// What IPv4's length field leaves room for.
pub const MAX_PAYLOAD_BYTES: usize = u16::MAX as usize - IPV4_BYTES - TCP_BYTES;

const SERVER_V4: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 80);
const SERVER_V6: Ipv6Addr = Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 0x80);
const SERVER_PORT: u16 = 80;
const SERVER_MAC: MacAddr = MacAddr(2, 0, 0, 0, 0, 1);
const ROUTER_MAC: MacAddr = MacAddr(2, 0, 0, 0, 0, 2);
const HOP_LIMIT: u8 = 64;
const CLIENTS_PER_IPV6_CLIENT: u32 = 16;
const SIZED: &str = "the frame was sized for its headers";

/// A distinct address for each client up to [`super::MAX_CLIENTS`].
pub fn client_address(client: u32) -> IpAddr {
    // An odd multiplier permutes the 24 bits, so that addresses are scattered as real ones are.
    let host = client.wrapping_add(1).wrapping_mul(0x9e_3779) & 0xff_ffff;
    if client % CLIENTS_PER_IPV6_CLIENT == CLIENTS_PER_IPV6_CLIENT - 1 {
        Ipv6Addr::new(0x2001, 0xdb8, 1, 0, 0, 0, (host >> 16) as u16, host as u16).into()
    } else {
        Ipv4Addr::from_bits(10 << 24 | host).into()
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    ToServer,
    ToClient,
}

impl Direction {
    /// Source, then destination.
    fn order<T>(self, client: T, server: T) -> (T, T) {
        if self == Self::ToServer { (client, server) } else { (server, client) }
    }
}

/// An established connection.
pub struct Connection {
    client: u32,
    port: u16,
    client_sequence: u32,
    server_sequence: u32,
}

impl Connection {
    /// One connection for each client.
    pub fn for_clients(clients: u32, seed: u64) -> Vec<Self> {
        let mut random = Rng::with_seed(seed).fork();
        let open = |client| Self {
            client,
            port: random.u16(32768..61000),
            client_sequence: random.u32(..),
            server_sequence: random.u32(..),
        };
        (0..clients).map(open).collect()
    }

    /// Replaces `frame` with the next segment, a bare acknowledgement if `payload` is empty.
    ///
    /// # Panics
    /// If `payload` is longer than [`MAX_PAYLOAD_BYTES`].
    pub fn write_frame(&mut self, direction: Direction, payload: &[u8], frame: &mut Vec<u8>) {
        assert!(payload.len() <= MAX_PAYLOAD_BYTES);
        let client = client_address(self.client);
        let (ether_type, ip_bytes) =
            if client.is_ipv4() { (EtherTypes::Ipv4, IPV4_BYTES) } else { (EtherTypes::Ipv6, IPV6_BYTES) };
        frame.clear();
        frame.resize(ETHERNET_BYTES + ip_bytes + TCP_BYTES, 0);
        frame.extend_from_slice(payload);

        let mut ethernet = MutableEthernetPacket::new(frame).expect(SIZED);
        let (source, destination) = direction.order(ROUTER_MAC, SERVER_MAC);
        ethernet.set_source(source);
        ethernet.set_destination(destination);
        ethernet.set_ethertype(ether_type);

        let (ip_header, segment) = frame[ETHERNET_BYTES..].split_at_mut(ip_bytes);
        let segment_bytes = segment.len() as u16;
        let mut segment = MutableTcpPacket::new(segment).expect(SIZED);
        self.write_tcp(direction, payload.len() as u32, &mut segment);
        let checksum = match client {
            IpAddr::V4(client) => {
                let (source, destination) = direction.order(client, SERVER_V4);
                write_ipv4(ip_header, source, destination, segment_bytes);
                tcp::ipv4_checksum(&segment.to_immutable(), &source, &destination)
            }
            IpAddr::V6(client) => {
                let (source, destination) = direction.order(client, SERVER_V6);
                write_ipv6(ip_header, source, destination, segment_bytes);
                tcp::ipv6_checksum(&segment.to_immutable(), &source, &destination)
            }
        };
        segment.set_checksum(checksum);
    }

    fn write_tcp(&mut self, direction: Direction, payload_bytes: u32, segment: &mut MutableTcpPacket) {
        let (source, destination) = direction.order(self.port, SERVER_PORT);
        let (sent, received) = direction.order(&mut self.client_sequence, &mut self.server_sequence);
        segment.set_source(source);
        segment.set_destination(destination);
        segment.set_sequence(*sent);
        segment.set_acknowledgement(*received);
        segment.set_data_offset(TCP_BYTES as u8 / 4);
        segment.set_flags(if payload_bytes == 0 { TcpFlags::ACK } else { TcpFlags::ACK | TcpFlags::PSH });
        segment.set_window(u16::MAX);
        *sent = sent.wrapping_add(payload_bytes);
    }
}

fn write_ipv4(header: &mut [u8], source: Ipv4Addr, destination: Ipv4Addr, segment_bytes: u16) {
    let mut header = MutableIpv4Packet::new(header).expect(SIZED);
    header.set_version(4);
    header.set_header_length(IPV4_BYTES as u8 / 4);
    header.set_total_length(IPV4_BYTES as u16 + segment_bytes);
    header.set_flags(Ipv4Flags::DontFragment);
    header.set_ttl(HOP_LIMIT);
    header.set_next_level_protocol(IpNextHeaderProtocols::Tcp);
    header.set_source(source);
    header.set_destination(destination);
    header.set_checksum(ipv4::checksum(&header.to_immutable()));
}

fn write_ipv6(header: &mut [u8], source: Ipv6Addr, destination: Ipv6Addr, segment_bytes: u16) {
    let mut header = MutableIpv6Packet::new(header).expect(SIZED);
    header.set_version(6);
    header.set_payload_length(segment_bytes);
    header.set_next_header(IpNextHeaderProtocols::Tcp);
    header.set_hop_limit(HOP_LIMIT);
    header.set_source(source);
    header.set_destination(destination);
}

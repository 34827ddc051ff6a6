//! Takes frames apart, and searches a payload for each regex by itself.

use std::collections::HashMap;

use p4cep_ir::wire::{self, Kind};
use p4cep_lang::plan::{Value, packets};
use pnet::packet::ipv4::Ipv4Packet;
use pnet::packet::ipv6::Ipv6Packet;
use pnet::packet::tcp::TcpPacket;
use regex_automata::hybrid::LazyStateID;
use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::nfa::thompson;
use regex_automata::{Input, MatchKind};
use regex_syntax::hir::Hir;

use super::Row;
use super::cut::{self, Rest};

#[derive(Default)]
pub struct Segment {
    pub fields: Row,
    pub payload: Vec<u8>,
    pub cut: bool,
    /// None for a log line.
    pub sequence: Option<u32>,
}

pub enum Frame<'a> {
    Segment(Segment),
    Records {
        layout: u32,
        bytes: &'a [u8],
    },
    Name(u128, &'a [u8]),
    Tick(u64),
    End,
    /// The capture cut it before it could be told from a segment with a payload.
    CutInHeaders,
    Other,
}

fn number(bytes: &[u8], start: usize, length: usize) -> Option<u128> {
    Some(bytes.get(start..start + length)?.iter().fold(0, |high, &byte| high << 8 | u128::from(byte)))
}

pub fn parse(frame: &[u8]) -> Frame<'_> {
    let tag = frame.get(wire::ETHERNET_BYTES..).filter(|_| wire::is_tagged(frame));
    let is_cut =
        matches!(tag, Some(&[_, kind, flags, ..]) if kind == Kind::Stamped as u8 && flags & wire::FLAG_CUT != 0);
    try_parse(frame).unwrap_or(if is_cut { Frame::CutInHeaders } else { Frame::Other })
}

/// None if the frame ends inside a header.
fn try_parse(frame: &[u8]) -> Option<Frame<'_>> {
    let (mut ether_type, mut rest) = (number(frame, 12, 2)?, frame.get(wire::ETHERNET_BYTES..)?);
    let (mut flags, mut time) = (0, 0);
    let is_tagged = ether_type == u128::from(wire::TAG_ETHER_TYPE) && wire::Key::PUBLIC.signed(frame);
    if is_tagged {
        let (tag, after) = rest.split_at_checked(wire::TAG_BYTES)?;
        match tag[1] {
            kind if kind == Kind::End as u8 => return Some(Frame::End),
            kind if kind == Kind::Tick as u8 => return Some(Frame::Tick(number(tag, 8, 8)? as u64)),
            kind if kind == Kind::Name as u8 => {
                return Some(Frame::Name(number(after, 0, 16)?, after[16..].split(|&byte| byte == 0).next()?));
            }
            kind if kind != Kind::Stamped as u8 => return None,
            _ => (flags, time, ether_type, rest) = (tag[2], number(tag, 8, 8)? as u64, number(tag, 16, 2)?, after),
        }
    }
    while [0x8100, 0x88a8, 0x9100].contains(&ether_type) {
        (ether_type, rest) = (number(rest, 2, 2)?, rest.get(4..)?);
    }
    let (client, server, protocol, start, stated) = match ether_type {
        0x0800 => {
            let ip = Ipv4Packet::new(rest)?;
            let is_fragment = ip.get_flags() & 1 != 0 || ip.get_fragment_offset() != 0;
            if ip.get_version() != 4 || ip.get_header_length() < 5 || is_fragment {
                return Some(Frame::Other);
            }
            let [client, server] =
                [ip.get_source(), ip.get_destination()].map(|address| packets::ip_address(address.into()));
            let stated = Some(usize::from(ip.get_total_length())).filter(|&length| length > 0);
            (client, server, ip.get_next_level_protocol().0, 4 * usize::from(ip.get_header_length()), stated)
        }
        0x86dd => {
            let ip = Ipv6Packet::new(rest)?;
            if ip.get_version() != 6 {
                return Some(Frame::Other);
            }
            let (mut protocol, mut start) = (ip.get_next_header().0, 40);
            while let 0 | 43 | 51 | 60 | 135 = protocol {
                (protocol, start) = (
                    *rest.get(start)?,
                    start + 8 + usize::from(*rest.get(start + 1)?) * if protocol == 51 { 4 } else { 8 },
                );
            }
            let client = packets::address(
                if flags & wire::FLAG_NAMED != 0 { packets::NAMED } else { 6 },
                ip.get_source().to_bits(),
            );
            let stated =
                Some(usize::from(ip.get_payload_length())).filter(|&length| length > 0).map(|length| 40 + length);
            (client, packets::ip_address(ip.get_destination().into()), protocol, start, stated)
        }
        _ => return Some(Frame::Other),
    };
    let end = stated.unwrap_or(rest.len() + usize::from(flags & wire::FLAG_CUT != 0));
    if protocol == 17 && !is_tagged && number(rest, start + 2, 2)? == u128::from(wire::RECORD_PORT) {
        return Some(Frame::Records {
            layout: number(rest, start + 8, 4)? as u32,
            bytes: rest.get(start + 8 + wire::BATCH_BYTES..end)?,
        });
    }
    let transport = rest.get(start..)?;
    if protocol != 6 {
        return Some(Frame::Other);
    }
    let tcp = TcpPacket::new(transport)?;
    let start = start + 4 * usize::from(tcp.get_data_offset());
    let segment = (tcp.get_data_offset() >= 5 && end > start).then(|| {
        Frame::Segment(Segment {
            fields: vec![
                Value::of(time),
                Value::Int(client),
                Value::Int(server),
                Value::of(tcp.get_source()),
                Value::of(tcp.get_destination()),
            ],
            payload: rest.get(start..end.min(rest.len())).unwrap_or_default().to_vec(),
            cut: end > rest.len(),
            sequence: (flags & wire::FLAG_LOGGED == 0).then(|| tcp.get_sequence()),
        })
    });
    segment.or(Some(Frame::Other))
}

pub struct Matcher {
    dfa: DFA,
    cache: Cache,
    rests: HashMap<LazyStateID, Rest>,
}

impl Matcher {
    pub fn new(regex: &Hir) -> anyhow::Result<Self> {
        let config = thompson::Config::new().utf8(false).which_captures(thompson::WhichCaptures::None);
        let nfa = thompson::Compiler::new().configure(config).build_from_hir(regex)?;
        let dfa = DFA::builder()
            .configure(DFA::config().match_kind(MatchKind::All).cache_capacity(usize::MAX))
            .build_from_nfa(nfa)?;
        Ok(Self { cache: dfa.create_cache(), dfa, rests: HashMap::new() })
    }

    pub fn rest(&mut self, segment: &Segment) -> Rest {
        let rest = cut::rest(&self.dfa, &mut self.cache, &mut self.rests, &segment.payload);
        rest.unwrap_or(Rest { decides_here: true, can_match: true })
    }

    /// Where the first match to end does so. In a cut payload it must be there whatever byte came next, or none.
    pub fn first_end(&mut self, segment: &Segment) -> Option<usize> {
        let sequels: &[&[u8]] = if segment.cut { &[b"", b"a", b" ", b"\n", b"\r"] } else { &[b""] };
        let mut end = |sequel: &&[u8]| {
            let whole = [&segment.payload, *sequel].concat();
            let found = self
                .dfa
                .try_search_fwd(&mut self.cache, &Input::new(&whole).range(..segment.payload.len()).earliest(true));
            Some(found.ok()??.offset())
        };
        sequels.iter().map(&mut end).collect::<Option<Vec<_>>>()?.into_iter().max()
    }
}

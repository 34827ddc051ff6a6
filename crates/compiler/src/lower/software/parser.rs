//! The parser: Ethernet, the replay tag, VLAN tags, IPv4 and IPv6, and then TCP payloads or record packets.
//!
//! The first pass notes in carried fields what the packet is and where its unread part lies. Later passes skip there.

use std::ops::{Deref, DerefMut};

use p4cep_ir::pipeline::{Expr, HeaderId, Place, StateId, Step, id};
use p4cep_ir::wire;
use p4cep_ir::wire::Kind;
use p4cep_ir::wire::headers;
use p4cep_lang::plan::packets;

use crate::lower::context::Context;
use crate::lower::frames::{Frames, Input, constant_name};
use crate::lower::parser::{AUTHENTICATION, EXTENSIONS, FRAGMENT, States, set};
use crate::lower::software::{Software, passes};
use crate::lower::values::{Bits, Row};

/// The headers that the rest of the pipeline reads.
pub(super) struct Parsed {
    pub tag: HeaderId,
    pub addresses: Expr,
    pub kind: Expr,
    pub sender: Expr,
    pub sequence: Expr,
    pub name: Option<[Expr; 2]>,
    /// The header of a record packet, with its sender and sequence number.
    pub batch: Option<(HeaderId, Expr, Expr)>,
    pub window: StateId,
    /// For each source: the stack of its records, and their columns.
    pub records: Vec<(HeaderId, Row)>,
}

struct Parser<'c, 'a> {
    states: States<'c, 'a, Software>,
    frames: Frames,
    /// The length of the IP packet that the header states, as an offset in the frame.
    ip_end: Expr,
    frame_length: Expr,
}

impl<'c, 'a> Deref for Parser<'c, 'a> {
    type Target = States<'c, 'a, Software>;
    fn deref(&self) -> &Self::Target {
        &self.states
    }
}

impl DerefMut for Parser<'_, '_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.states
    }
}

impl<'c, 'a> Parser<'c, 'a> {
    fn new(cx: &'c mut Context<'a, Software>) -> Self {
        let (frames, ip_end) = (cx.frames().clone(), cx.field("ip_end", 32, Place::Metadata));
        let frame_length = cx.field("frame_length", 32, Place::PacketLength);
        Self { states: States::new(cx), frames, ip_end, frame_length }
    }

    fn mark(&self, input: Input) -> Step {
        set(&self.frames.input, self.frames.code_of(input))
    }

    fn skipped(&self, bytes: impl Into<Expr>) -> Step {
        set(&self.frames.offset, &self.frames.offset + bytes.into().to(32))
    }

    fn by_ether_type(&mut self, name: &str, steps: Vec<Step>, ether_type: Expr, tagged: bool) {
        let tag = tagged.then_some((wire::TAG_ETHER_TYPE.into(), "tag"));
        let cases = Vec::from_iter(
            tag.into_iter()
                .chain([(headers::IPV4.into(), "ipv4"), (headers::IPV6.into(), "ipv6")])
                .chain(headers::VLAN_TYPES.map(|vlan| (vlan.into(), "vlan"))),
        );
        self.states.select(name, steps, Some(ether_type), &cases, "accept");
    }

    fn by_protocol(&mut self, name: &str, steps: Vec<Step>, protocol: Expr, extensions: bool) {
        let plan = self.cx.plan;
        let mut cases = Vec::from_iter(
            plan.packets.map(|_| (6, "tcp")).into_iter().chain(plan.sources.first().map(|_| (17, "udp"))),
        );
        if extensions {
            cases.extend(
                EXTENSIONS
                    .map(|next| (next, "extension"))
                    .into_iter()
                    .chain([(FRAGMENT, "fragment"), (AUTHENTICATION, "authentication")]),
            );
        }
        self.states.select(name, steps, Some(protocol), &cases, "accept");
    }

    fn link_layer(&mut self) -> Parsed {
        let frames = self.frames.clone();
        let bytes = |count: usize| Expr::constant(count, 32);
        let (ethernet, [addresses, ether_type]) = self.header("ethernet", headers::ETHERNET);
        self.by_ether_type(
            "ethernet",
            vec![Step::Extract(ethernet, 0), set(&frames.offset, bytes(wire::ETHERNET_BYTES))],
            ether_type,
            true,
        );
        let layout = [
            ("version", 8),
            ("kind", 8),
            ("flags", 8),
            ("sender", 8),
            ("sequence", 32),
            ("time", 64),
            ("ether_type", 16),
        ];
        let (tag, [version, kind, flags, sender, sequence, time, ether_type]) = self.header("tag", layout);
        let steps = vec![Step::Extract(tag, 0), set(&frames.time, time.to(63).to(64))];
        let of_kind = |kind: Kind| u64::from(wire::VERSION) << 8 | kind as u64;
        let named = self.cx.plan.relays_names().then(|| (of_kind(Kind::Name), "host_name"));
        let commands = [Kind::End, Kind::Sync, Kind::Tick, Kind::Hello, Kind::Probe, Kind::Heartbeat, Kind::Receipt]
            .map(|kind| (of_kind(kind), "command"));
        let cases = Vec::from_iter([(of_kind(Kind::Stamped), "stamped")].into_iter().chain(commands).chain(named));
        self.states.select("tag", steps, Some(Expr::concat([version, kind.clone()])), &cases, "accept");
        let steps = vec![set(&frames.flags, flags), set(&frames.offset, bytes(wire::ETHERNET_BYTES + wire::TAG_BYTES))];
        self.by_ether_type("stamped", steps, ether_type, false);
        self.states.go("command", vec![set(&frames.input, kind.to(16))], "accept");
        let name = named.map(|_| {
            let (header, fields) = self.header("host_name", [("digest", 128), ("text", 8 * wire::NAME_BYTES as u32)]);
            self.states.go("host_name", vec![Step::Extract(header, 0)], "command");
            fields
        });
        let (vlan, [_, ether_type]) = self.header("vlan", headers::VLAN);
        self.by_ether_type("vlan", vec![Step::Extract(vlan, 0), self.skipped(bytes(4))], ether_type, false);
        Parsed {
            tag,
            addresses,
            kind,
            sender,
            sequence,
            name,
            batch: None,
            window: StateId::default(),
            records: Vec::new(),
        }
    }

    fn network_layer(&mut self) {
        let (frames, ip_end) = (self.frames.clone(), self.ip_end.clone());
        let has_segments = self.cx.plan.packets.is_some();
        let addresses = |family: Expr, source: Expr, server_family: u8, destination: Expr| {
            let server = Expr::concat([Expr::constant(server_family, 8), destination.to(128)]);
            if has_segments {
                vec![set(&frames.client, Expr::concat([family, source.to(128)])), set(&frames.server, server)]
            } else {
                Vec::new()
            }
        };
        let (ipv4, [version_words, _, length, _, fragment, _, protocol, _, source, destination]) =
            self.header("ipv4", headers::IPV4_HEADER);
        let header_bytes = version_words.to(4).to(32) * 4;
        let mut steps =
            vec![Step::Extract(ipv4, 0), set(&ip_end, &frames.offset + length.to(32)), self.skipped(&header_bytes)];
        steps.extend(addresses(Expr::constant(4u8, 8), source, 4, destination));
        let is_fragment = (fragment & 0x3fff).is_set();
        self.states.test(
            "ipv4",
            steps,
            version_words.equals(&version_words.named("IPV4_WITHOUT_OPTIONS", 0x45)) & !&is_fragment & length.is_set(),
            "ipv4_payload",
            "ipv4_unusual",
        );
        self.by_protocol("ipv4_payload", Vec::new(), protocol, false);
        let malformed =
            version_words.below(&version_words.like(0x45u8)) | version_words.above(&version_words.like(0x4fu8));
        self.states.select(
            "ipv4_unusual",
            Vec::new(),
            Some(Expr::concat([malformed, is_fragment])),
            &[(0, "ipv4_options"), (1, "fragment")],
            "malformed",
        );
        self.states.test(
            "ipv4_options",
            vec![Step::Advance(header_bytes - 20)],
            length.is_set(),
            "ipv4_payload",
            "ipv4_offloaded",
        );
        // A capture on the sender shows no length for a segment that its card has yet to split. If it is cut, there is more.
        let unstated_end = &self.frame_length + (&frames.flags & u64::from(wire::FLAG_CUT)).to(32);
        self.states.go("ipv4_offloaded", vec![set(&ip_end, &unstated_end)], "ipv4_payload");

        let (ipv6, [version, _, length, next_header, _, source, destination]) =
            self.header("ipv6", headers::IPV6_HEADER);
        let mut steps = vec![
            Step::Extract(ipv6, 0),
            self.skipped(Expr::constant(40u8, 32)),
            set(&ip_end, &frames.offset + length.to(32)),
        ];
        steps.extend(addresses(frames.named().to(8) * u64::from(packets::NAMED - 6) + 6, source, 6, destination));
        self.states.select(
            "ipv6",
            steps,
            Some(Expr::concat([version.is(6u8), length.is_set()])),
            &[(3, "ipv6_payload"), (2, "ipv6_offloaded")],
            "malformed",
        );
        self.by_protocol("ipv6_payload", Vec::new(), next_header, true);
        self.states.go("ipv6_offloaded", vec![set(&ip_end, &unstated_end)], "ipv6_payload");
        let (extension, [next_header, length]) = self.header("extension", headers::EXTENSION);
        for (name, unit) in [("extension", 8), ("authentication", 4)] {
            let bytes = length.to(32) * unit + 8;
            self.by_protocol(
                name,
                vec![Step::Extract(extension, 0), self.skipped(&bytes), Step::Advance(bytes - 2)],
                next_header.clone(),
                true,
            );
        }
        self.states.go("fragment", vec![self.mark(Input::Fragment)], "accept");
        self.states.go("malformed", vec![self.mark(Input::Malformed)], "accept");
    }

    fn segments(&mut self) {
        let input = id(&self.frames.input);
        self.cx.pipeline.fields[input].values.push((constant_name("INPUT", Input::Segment), Input::Segment.code()));
        let (frames, ip_end, frame_length) = (self.frames.clone(), self.ip_end.clone(), self.frame_length.clone());
        let (tcp, [src_port, dst_port, sequence, _, words, _]) = self.header("tcp", headers::TCP_HEADER);
        let steps = vec![Step::Extract(tcp, 0), self.skipped(words.to(32) * 4)];
        let well_formed = words.above(&words.like(4u8));
        self.states.test("tcp", steps, &well_formed & ip_end.above(&frames.offset), "segment", "no_payload");
        self.states.test(
            "no_payload",
            vec![self.mark(Input::Empty)],
            well_formed & ip_end.equals(&frames.offset),
            "accept",
            "malformed",
        );
        let fields = [
            (&frames.src_port, src_port),
            (&frames.dst_port, dst_port),
            (&frames.tcp_sequence, sequence),
            (&frames.left, &ip_end - &frames.offset),
        ];
        let steps = fields
            .into_iter()
            .map(|(field, value)| set(field, value))
            .chain([self.mark(Input::Segment), set(&frames.flags, &frames.flags & u64::from(!wire::FLAG_CUT))])
            .collect();
        // The frame may have padding after the payload. Only if it is shorter than IP says was the payload cut.
        self.states.test("segment", steps, ip_end.above(&frame_length), "cut", "tcp_options");
        let steps = vec![
            set(&frames.flags, &frames.flags | u64::from(wire::FLAG_CUT)),
            set(&frames.left, &frame_length - &frames.offset),
        ];
        self.states.test("cut", steps, frame_length.above(&frames.offset), "tcp_options", "cut_before_payload");
        self.states.go("cut_before_payload", vec![set(&frames.left, Expr::zero(32))], "accept");
        let Some(bytes) = self.cx.backend.scanner.as_ref().map(|scan| scan.bytes) else {
            return self.states.go("tcp_options", Vec::new(), "accept");
        };
        self.states.go("tcp_options", vec![Step::Advance(words.to(32) * 4 - 20)], "payload");
        let single = self.cx.pipeline.headers[bytes].fields.iter().map(|&byte| Step::ExtractByte(byte)).collect();
        self.up_to_left("payload", vec![Step::Extract(bytes, 0)], single);
    }

    /// Takes as many of the `single` steps as `left` says, or `all` in their place if that many are left.
    fn up_to_left(&mut self, name: &str, all: Vec<Step>, mut single: Vec<Step>) {
        let left = self.frames.left.clone();
        let [whole, first] = ["whole", "0"].map(|part| format!("{name}_{part}"));
        if single.len() == 1 {
            return self.states.go(name, all, "accept");
        }
        self.states.test(name, Vec::new(), left.below(&left.like(single.len())), &first, &whole);
        self.states.go(&whole, all, "accept");
        single.pop();
        let last = single.len() - 1;
        for (index, step) in single.into_iter().enumerate() {
            let (this, next) = (format!("{name}_{index}"), format!("{name}_{}", index + 1));
            match index == last {
                true => self.states.go(&this, vec![step], "accept"),
                false => {
                    self.states.select(&this, vec![step], Some(left.clone()), &[(index as u64 + 1, "accept")], &next)
                }
            }
        }
    }

    fn records(&mut self, parsed: &mut Parsed) {
        let frames = self.frames.clone();
        let (udp, [_, dst_port, _, _]) = self.header("udp", headers::UDP_HEADER);
        self.states.select(
            "udp",
            // It is no segment, wherever the capture has cut it.
            vec![set(&frames.flags, Expr::zero(8)), Step::Extract(udp, 0)],
            Some(dst_port),
            &[(wire::RECORD_PORT.into(), "batch")],
            "accept",
        );
        let (batch, [layout, sequence, sender, count]) =
            self.header("batch", [("layout", 32), ("sequence", 32), ("sender", 8), ("count", 8)]);
        parsed.batch = Some((batch, sender, sequence));
        let steps = vec![
            self.mark(Input::UnknownLayout),
            Step::Extract(batch, 0),
            self.skipped(Expr::constant(8 + wire::BATCH_BYTES, 32)),
            set(&frames.left, count.to(32)),
        ];
        let names = Vec::from_iter((0..parsed.records.len()).map(|source| format!("batch_{source}")));
        let cases = Vec::from_iter(
            self.cx.layout.record_layouts.iter().zip(&names).map(|(&layout, name)| (layout.into(), name.as_str())),
        );
        self.states.select("batch", steps, Some(layout), &cases, "accept");
        for (source, &(stack, _)) in parsed.records.iter().enumerate() {
            let end = &frames.offset + &frames.left * u64::from(self.cx.pipeline.headers[stack].bytes);
            let whole = count.is_set() & end.equals(&self.ip_end) & !self.ip_end.above(&self.frame_length);
            let [marked, records] = ["records_of", "record"].map(|name| format!("{name}_{source}"));
            self.states.test(&names[source], Vec::new(), whole, &marked, "refused");
            self.states.go(&marked, vec![self.mark(Input::Records(source))], &records);
        }
        self.states.go("refused", vec![self.mark(Input::Refused)], "accept");
    }
}

/// `finish` writes the pipeline, and may shorten the stacks of records before the states that fill them are made.
pub(super) fn with_parser(cx: &mut Context<Software>, finish: impl FnOnce(&mut Context<Software>, &Parsed)) {
    let (frames, sources, mut states) = (cx.frames().clone(), cx.plan.sources.len(), Parser::new(cx));
    let records = Vec::from_iter((0..sources).map(|source| record_stack(states.cx, source)));
    let mut parsed = Parsed { records, ..states.link_layer() };
    states.network_layer();
    if states.cx.plan.packets.is_some() {
        states.segments();
    }
    if !parsed.records.is_empty() {
        states.records(&mut parsed);
    }
    let scans = states.cx.backend.scanner.is_some();
    parsed.window = states.ids.get("payload").copied().unwrap_or_default();
    finish(states.cx, &parsed);

    let names = Vec::from_iter((0..parsed.records.len()).map(|source| format!("record_{source}")));
    for (name, &(stack, _)) in names.iter().zip(&parsed.records) {
        let records = Vec::from_iter(
            (0..states.cx.pipeline.headers[stack].elements).map(|element| Step::Extract(stack, element)),
        );
        states.up_to_left(name, records.clone(), records);
    }
    let records = names.iter().enumerate().map(|(source, name)| (Input::Records(source).code(), name.as_str()));
    let cases = Vec::from_iter(scans.then_some((Input::Segment.code(), "payload")).into_iter().chain(records));
    let unread = frames.left.is_set() & !passes::busy(states.cx);
    states.test("resumed", vec![set(&frames.resumed, Expr::truth(true))], unread, "unread", "accept");
    states.select("unread", vec![Step::Advance(frames.offset.clone())], Some(frames.input.clone()), &cases, "accept");
    cx.pipeline.start = states.id("ethernet").zip(states.id("resumed"));
}

/// Columns that the query does not read are merged into padding, which costs nothing to parse.
fn record_stack(cx: &mut Context<Software>, source: usize) -> (HeaderId, Row) {
    let source = &cx.plan.sources[source];
    let (stream, mut layout, mut places) = (&cx.plan.streams[source.stream], Vec::<(String, u32)>::new(), Vec::new());
    let is_clock = |index| cx.clock.is_some() && stream.time.is_some_and(|time| time.column == index);
    for (index, column) in source.layout.iter().enumerate() {
        let needed = cx.analysis.needed[source.stream][index] || is_clock(index);
        let mut follows_padding = places.last() == Some(&None);
        let flag = column.nullable.then(|| (format!("{}_null", column.name), 8));
        for (name, bits) in flag.into_iter().chain([(column.name.clone(), 8 * column.kind.bytes() as u32)]) {
            match layout
                .last_mut()
                .filter(|(_, width)| !needed && follows_padding && width + bits <= cx.target.max_width)
            {
                Some((_, width)) => *width += bits,
                None => layout.push((if needed { name } else { "unused".into() }, bits)),
            }
            follows_padding = true;
        }
        places.push(needed.then(|| layout.len() - 1));
    }
    let layout = Vec::from_iter(layout.iter().map(|(name, bits)| (name.as_str(), *bits)));
    let elements = cx.target.records_per_pass;
    let (stack, fields) = cx.header(&stream.name, &layout, elements);
    let bits = |(place, column): (Option<usize>, &p4cep_lang::plan::Column)| match place {
        Some(field) => Bits {
            value: fields[field].to(column.ty.bits()),
            null: if column.nullable { fields[field - 1].to(1) } else { Expr::truth(false) },
        },
        None => Bits::unused(column),
    };
    (stack, places.into_iter().zip(&stream.columns).map(bits).collect())
}

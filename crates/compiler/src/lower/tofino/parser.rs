//! A chip's parser. It cannot add or loop, so it selects on lengths, skips by constants, and follows only so many tags
//! and extension headers. It assigns each field at most once, and leaves behind only the bytes that it has not read.

use p4cep_ir::pipeline::{Expr, HeaderId, Intrinsic, Place, Step};
use p4cep_ir::wire;
use p4cep_ir::wire::Kind;
use p4cep_ir::wire::headers;

use crate::lower::frames::Input;
use crate::lower::parser::{AUTHENTICATION, EXTENSIONS, FRAGMENT, States, set};
use crate::lower::tofino::Tofino;
use crate::lower::tofino::frames::Fields;
use crate::lower::tofino::segments::Segment;

const VLAN_TAGS: usize = 3;
const EXTENSION_HEADERS: usize = 2;
/// In their own units of length.
const EXTENSION_LENGTHS: u64 = 8;

/// One case of a `select`, whose state may have a name that was just made up.
pub(super) type Cases = Vec<(u64, String)>;

/// The pieces of a record: the name and width of each, and the field that takes it if it is needed.
pub(super) type RecordLayout = Vec<(String, u32, Option<Expr>)>;

pub(super) fn skip(bytes: u64) -> Step {
    Step::Advance(Expr::constant(bytes, 16))
}

pub(super) fn set_to(field: &Expr, value: u64) -> Step {
    set(field, field.like(value))
}

impl States<'_, '_, Tofino<'_>> {
    pub(crate) fn switch(&mut self, name: &str, steps: Vec<Step>, on: Expr, cases: &Cases, otherwise: &str) {
        let cases = Vec::from_iter(cases.iter().map(|(value, next)| (*value, next.as_str())));
        self.select(name, steps, Some(on), &cases, otherwise);
    }

    /// As `switch`, for a state that may follow a long skip. The bytes to select on are fetched one state early.
    pub(crate) fn switch_after_skip(&mut self, name: &str, steps: Vec<Step>, on: Expr, cases: &Cases, otherwise: &str) {
        let header = format!("{name}_header");
        self.go(name, Vec::new(), &header);
        self.switch(&header, steps, on, cases, otherwise);
    }

    fn ends_as(&mut self, name: &str, fields: &Fields, input: Input) {
        self.go(name, vec![set(&fields.input, fields.code_of(input))], "accept");
    }

    /// As `ends_as`, unless `steps` or those before them have run into the checksum, which the parser takes for data.
    fn ends_whole_as(&mut self, name: &str, mut steps: Vec<Step>, fields: &Fields, input: Input) {
        let whole = format!("whole_{name}");
        steps.push(Step::Require);
        self.go(name, steps, &whole);
        self.ends_as(&whole, fields, input);
    }

    pub(crate) fn has(&mut self, header: HeaderId) -> Expr {
        let name = format!("has_{}", self.cx.pipeline.headers[header].name);
        self.cx.field(&name, 1, Place::Intrinsic(Intrinsic::Valid(header)))
    }

    /// Gives the headers that may follow Ethernet's, the tag first: a test for each, and its bytes.
    /// `seconds` are the fields that take a tick's time in that unit, from the highest.
    pub(crate) fn chip_link_layer(
        &mut self,
        fields: &Fields,
        segment: Option<&Segment>,
        seconds: &[Expr],
    ) -> Vec<(Expr, usize)> {
        let mut optional = Vec::new();
        let inner = |tags: usize| {
            let vlan = if tags < VLAN_TAGS { format!("vlan_{tags}") } else { "unread".into() };
            Cases::from_iter(
                [(headers::IPV4.into(), "ipv4".into()), (headers::IPV6.into(), "ipv6".into())]
                    .into_iter()
                    .chain(headers::VLAN_TYPES.map(|kind| (kind.into(), vlan.clone()))),
            )
        };
        // The template's table of ports, which checks the operator's key, takes these for the first two headers.
        let (ethernet, [_, ether_type]) = self.header("ethernet", headers::ETHERNET);
        let layout = [
            ("version", 8),
            ("kind", 8),
            ("flags", 8),
            ("sender", 8),
            ("sequence", 32),
            ("time_high", 32),
            ("time_low", 32),
            ("ether_type", 16),
        ];
        let (tag, [version, kind, flags, sender, sequence, high, low, inner_type]) = self.header("tag", layout);
        let cases = [vec![(wire::TAG_ETHER_TYPE.into(), "tag".into())], inner(0)].concat();
        self.switch("ethernet", vec![Step::Extract(ethernet, 0)], ether_type, &cases, "accept");
        for tags in 0..VLAN_TAGS {
            let name = format!("vlan_{tags}");
            let (vlan, [_, ether_type]) = self.header(&name, headers::VLAN);
            self.switch(&name, vec![Step::Extract(vlan, 0)], ether_type, &inner(tags + 1), "accept");
            optional.push((self.has(vlan), 4));
        }
        self.ends_whole_as("unread", Vec::new(), fields, Input::Unread);

        let mut steps = vec![Step::Extract(tag, 0), set(&fields.sender, sender), set(&fields.sequence, sequence)];
        steps.extend([set(&fields.time[0], low), set(&fields.time[1], high)]);
        steps.extend(segment.map(|segment| set(&segment.flags, flags)));
        let of_kind = |kind: Kind| u64::from(wire::VERSION) << 8 | kind as u64;
        let mut cases = vec![(of_kind(Kind::Stamped), if segment.is_some() { "stamped" } else { "refused" }.into())];
        let for_some =
            self.cx.plan.relays_names().then_some(Kind::Name).into_iter().chain(segment.map(|_| Kind::Offset));
        let for_all = [Kind::End, Kind::Sync, Kind::Tick, Kind::Hello, Kind::Probe, Kind::Heartbeat, Kind::Receipt];
        for kind in for_all.into_iter().chain(for_some) {
            let (name, mut steps) = (format!("{kind:?}"), vec![set(&fields.input, fields.command(kind))]);
            if kind == Kind::Tick && !seconds.is_empty() {
                let unused = ("unused", 64 - seconds.iter().map(|field| field.width).sum::<u32>());
                let layout = [unused].into_iter().chain(seconds.iter().map(|field| ("seconds", field.width)));
                let (tick, values) = self.cx.header("tick", &Vec::from_iter(layout.filter(|it| it.1 > 0)), 1);
                steps.push(Step::Extract(tick, 0));
                steps.extend(seconds.iter().rev().zip(values.iter().rev()).map(|(field, value)| set(field, value)));
            }
            self.go(&name, steps, "accept");
            cases.push((of_kind(kind), name));
        }
        self.switch("tag", steps, Expr::concat([version, kind]), &cases, "accept");
        if segment.is_some() {
            self.switch("stamped", Vec::new(), inner_type, &inner(0), "accept");
        }
        optional.insert(0, (self.has(tag), wire::TAG_BYTES));
        optional
    }

    /// Goes on to `transport`, or to `late_transport` after options or extension headers.
    pub(crate) fn chip_network_layer(&mut self, fields: &Fields, segment: Option<&Segment>) {
        let protocol_number = if segment.is_some() { 6 } else { 17 };
        let late = if segment.is_some() { "late_transport" } else { "transport" };
        let counted = |part: usize, bytes: u64| segment.map(|segment| set_to(&segment.header_bytes[part], bytes));
        let (ipv4, [version_words, _, length, _, fragment, _, protocol, _, source, destination]) =
            self.header("ipv4", headers::IPV4_HEADER);
        let mut steps = vec![Step::Extract(ipv4, 0)];
        // The parser can hold 32 bits to select on, and for a segment the length takes half of them.
        let name = if let Some(Segment { left, client, server, fragment: of_segment, .. }) = segment {
            steps.extend([
                set(left, length),
                set(&client[0], source),
                set(&server[0], destination),
                set(of_segment, fragment),
            ]);
            "ipv4"
        } else {
            self.switch(
                "ipv4",
                std::mem::take(&mut steps),
                fragment.to(14),
                &vec![(0, "ipv4_whole".into())],
                "fragment",
            );
            "ipv4_whole"
        };
        let cases = Cases::from_iter(
            (5..16).map(|words| ((0x40 + words) << 8 | protocol_number, format!("ipv4_of_{}", 4 * words))),
        );
        self.switch(name, steps, Expr::concat([version_words, protocol]), &cases, "accept");
        for bytes in (20..64).step_by(4) {
            let steps = (bytes > 20).then(|| skip(bytes - 20)).into_iter().chain(counted(0, bytes)).collect();
            self.go(&format!("ipv4_of_{bytes}"), steps, if bytes == 20 { "transport" } else { late });
        }
        self.ends_as("fragment", fields, Input::Fragment);

        let onwards = |headers: usize| {
            let next =
                |name: &str| if headers < EXTENSION_HEADERS { format!("{name}_{headers}") } else { "unread".into() };
            let transport = (protocol_number, if headers == 0 { "transport" } else { late }.into());
            let others = [transport, (FRAGMENT, "fragment".into()), (AUTHENTICATION, next("authentication"))];
            Cases::from_iter(others.into_iter().chain(EXTENSIONS.map(|kind| (kind, next("extension")))))
        };
        let (ipv6, [version, _, length, next_header, _]) = self.header("ipv6", headers::IPV6_START);
        let mut steps = vec![Step::Extract(ipv6, 0)];
        steps.extend(segment.iter().flat_map(|segment| [set(&segment.left, &length), set_to(&segment.is_ipv6, 1)]));
        let cases = Cases::from_iter(onwards(0).into_iter().map(|(kind, next)| (6 << 8 | kind, next)));
        for (name, address) in [("source", segment.map(|it| &it.client)), ("destination", segment.map(|it| &it.server))]
        {
            let (header, words) =
                self.header(&format!("ipv6_{name}"), [("word_0", 32), ("word_1", 32), ("word_2", 32), ("word_3", 32)]);
            steps.push(Step::Extract(header, 0));
            steps.extend(address.into_iter().flatten().zip(words.iter().rev()).map(|(field, word)| set(field, word)));
        }
        self.switch("ipv6", steps, Expr::concat([version, next_header]), &cases, "accept");
        for headers in 0..EXTENSION_HEADERS {
            let (header, [next_header, length]) = self.header(&format!("extension_{headers}"), headers::EXTENSION);
            let (after, of_size) =
                (format!("after_extension_{headers}"), |bytes: u64| format!("extension_{headers}_of_{bytes}"));
            for (name, unit) in [("extension", 8), ("authentication", 4)] {
                let cases = Cases::from_iter((0..EXTENSION_LENGTHS).map(|length| (length, of_size(8 + unit * length))));
                self.switch_after_skip(
                    &format!("{name}_{headers}"),
                    vec![Step::Extract(header, 0)],
                    length.clone(),
                    &cases,
                    "unread",
                );
                for bytes in (0..EXTENSION_LENGTHS).map(|length| 8 + unit * length) {
                    self.go(
                        &of_size(bytes),
                        [skip(bytes - 2)].into_iter().chain(counted(headers, bytes)).collect(),
                        &after,
                    );
                }
            }
            self.switch(&after, Vec::new(), next_header, &onwards(headers + 1), "accept");
        }
    }

    /// A packet has exactly one record. Gives a test for the packet having one, whole or not.
    pub(crate) fn chip_records(&mut self, fields: &Fields, columns: &[RecordLayout]) -> Expr {
        let (udp, [_, dst_port, length, _]) = self.header("udp", headers::UDP_HEADER);
        self.switch(
            "transport",
            vec![Step::Extract(udp, 0)],
            dst_port,
            &vec![(wire::RECORD_PORT.into(), "udp_length".into())],
            "accept",
        );
        let length_of = |source: usize| {
            8 + wire::BATCH_BYTES as u64 + columns[source].iter().map(|piece| u64::from(piece.1) / 8).sum::<u64>()
        };
        let lengths = std::collections::BTreeSet::from_iter((0..columns.len()).map(length_of));
        let cases = Cases::from_iter(lengths.iter().map(|length| (*length, format!("batch_of_{length}"))));
        self.switch("udp_length", Vec::new(), length, &cases, "other_length");
        let (batch, [layout]) = self.header("batch", [("layout", 32)]);
        let (numbering, [sequence, sender, count]) =
            self.header("numbering", [("sequence", 32), ("sender", 8), ("count", 8)]);
        let known = Cases::from_iter(self.cx.layout.record_layouts.iter().map(|&it| (it.into(), "refused".into())));
        self.switch("other_length", vec![Step::Extract(batch, 0)], layout.clone(), &known, "unknown_layout");
        self.ends_as("unknown_layout", fields, Input::UnknownLayout);
        for length in lengths {
            let sources = (0..columns.len()).filter(|&source| length_of(source) == length);
            let cases = Cases::from_iter(
                sources.map(|source| (self.cx.layout.record_layouts[source].into(), format!("count_{source}"))),
            );
            self.switch(
                &format!("batch_of_{length}"),
                vec![Step::Extract(batch, 0)],
                layout.clone(),
                &cases,
                "unknown_layout",
            );
        }
        for (source, pieces) in columns.iter().enumerate() {
            let record = format!("record_{source}");
            let steps =
                vec![Step::Extract(numbering, 0), set(&fields.sender, &sender), set(&fields.sequence, &sequence)];
            self.switch(&format!("count_{source}"), steps, count.clone(), &vec![(1, record.clone())], "refused");
            let plan = self.cx.plan;
            let layout = Vec::from_iter(pieces.iter().map(|(name, width, _)| (name.as_str(), *width)));
            let (header, values) = self.cx.header(&plan.streams[plan.sources[source].stream].name, &layout, 1);
            let kept = pieces.iter().zip(values).filter_map(|((.., field), value)| Some(set(field.as_ref()?, value)));
            let steps = [Step::Extract(header, 0)].into_iter().chain(kept).collect();
            self.ends_whole_as(&record, steps, fields, Input::Records(source));
        }
        self.ends_as("refused", fields, Input::Refused);
        self.has(numbering)
    }
}

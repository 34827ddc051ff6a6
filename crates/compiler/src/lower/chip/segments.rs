//! TCP segments on a chip: their fields, how much of the payload is left, and their time.

use p4cep_ir::pipeline::Comparison;
use p4cep_ir::pipeline::{Expr, Intrinsic, Place, Step};
use p4cep_ir::wire::{self, Kind};
use p4cep_lang::automata::strides::STOPPED;
use p4cep_lang::plan::{StreamId, packets};

use super::super::frames::Input;
use super::super::parser::{States, set};
use super::super::values::{Bits, Row};
use super::super::{Lowering, Meaning, Tally};
use super::frames::{Fields, Phase};
use super::parser::{Cases, set_to, skip};
use super::scanner::{LONGEST_USUAL_HEADERS, Window};
use super::{case, joined, limbs, otherwise};

pub struct Segment {
    /// From the lowest word. An IPv4 address has only that.
    pub client: [Expr; 4],
    pub server: [Expr; 4],
    pub is_ipv6: Expr,
    pub flags: Expr,
    /// IPv4's flags and fragment offset.
    pub fragment: Expr,
    /// The length that IP states, and after the first pass the payload bytes that are yet to be scanned.
    pub left: Expr,
    /// Of IPv4 or the first extension header, of the second, and of TCP.
    pub header_bytes: [Expr; 3],
    ports: [Expr; 2],
    tcp_sequence: Expr,
}

impl Segment {
    fn flag(&self, flag: u8) -> Expr {
        self.flags.bit(flag.ilog2())
    }
}

/// The bytes of a frame besides those that IP's length counts. `optional` are headers that it may have.
fn bytes_around(optional: &[(Expr, usize)], so_far: usize) -> Expr {
    match optional {
        [] => Expr::constant(so_far + wire::ETHERNET_BYTES + usize::from(wire::CHECKSUM_BYTES), 16),
        [(is_there, bytes), rest @ ..] => {
            is_there.select(bytes_around(rest, so_far + bytes), bytes_around(rest, so_far))
        }
    }
}

impl States<'_, '_> {
    fn tcp(&mut self, fields: &Fields, segment: &Segment) {
        let layout = [
            ("src_port", 16),
            ("dst_port", 16),
            ("sequence", 32),
            ("acknowledgement", 32),
            ("header_words", 4),
            ("rest", 60),
        ];
        let (tcp, [src_port, dst_port, sequence, _, words, _]) = self.header("tcp", layout);
        let steps = vec![
            Step::Extract(tcp, 0),
            set(&segment.ports[0], src_port),
            set(&segment.ports[1], dst_port),
            set(&segment.tcp_sequence, sequence),
            Step::Require,
        ];
        for (name, usual_bytes) in [("transport", LONGEST_USUAL_HEADERS - 20), ("late_transport", 0)] {
            let of_size = |bytes: u64| format!("{}tcp_of_{bytes}", if bytes <= usual_bytes { "" } else { "late_" });
            self.go(name, steps.clone(), &format!("{name}_options"));
            self.switch(
                &format!("{name}_options"),
                Vec::new(),
                words.clone(),
                &Cases::from_iter((5..16).map(|words| (words, of_size(4 * words)))),
                "accept",
            );
            for bytes in (20..64).step_by(4) {
                let (marked, skipped) = (of_size(bytes), format!("{}_options", of_size(bytes)));
                let payload = if bytes <= usual_bytes { "payload" } else { "late_payload" };
                let steps =
                    vec![set(&fields.input, fields.code_of(Input::Segment)), set_to(&segment.header_bytes[2], bytes)];
                self.go(&marked, steps, if bytes == 20 { payload } else { &skipped });
                (bytes > 20).then(|| self.go(&skipped, vec![skip(bytes - 20)], payload));
            }
        }
    }
}

impl Lowering<'_> {
    pub(super) fn segments_on_chip(&mut self, fields: &Fields, stream: StreamId) {
        let mut lasting = |name: &str, width| self.field(name, width, fields.lasting);
        let [client, server] =
            ["client", "server"].map(|name| [0, 1, 2, 3].map(|word| lasting(&format!("{name}_{word}"), 32)));
        let [is_ipv6, flags, left, tcp_sequence] = [("is_ipv6", 8), ("flags", 8), ("left", 16), ("tcp_sequence", 32)]
            .map(|(name, width)| lasting(name, width));
        let (ports, clock) = (
            ["src_port", "dst_port"].map(|name| lasting(name, 16)),
            ["clock_low", "clock_high"].map(|name| lasting(name, 32)),
        );
        let header_bytes =
            ["ip_bytes", "extension_bytes", "tcp_bytes"].map(|name| self.field(name, 16, Place::Metadata));
        let fragment = self.field("ipv4_fragment", 16, Place::Metadata);
        let segment = Segment { client, server, is_ipv6, flags, fragment, left, header_bytes, ports, tcp_sequence };
        let (optional, window) = self.chip_parser(|states| {
            let optional = states.chip_link_layer(fields, Some(&segment), &[]);
            states.chip_network_layer(fields, Some(&segment));
            states.tcp(fields, &segment);
            let window = states.payload(&segment.left);
            let resumed = if window.chunks.is_empty() { "accept" } else { "rest_of_payload" };
            ((optional, window), resumed)
        });
        let frames = self.frames.as_mut().expect("they are declared first");
        (frames.tcp_sequence, frames.flags) = (segment.tcp_sequence.clone(), segment.flags.clone());

        let now = self.time_of_day(fields);
        let takes_now = !&optional[0].0 | fields.asks(Kind::Hello) | fields.asks(Kind::Heartbeat);
        self.when(fields.is_first_pass() & takes_now, |this| {
            fields.time.iter().zip(limbs(&now, false)).for_each(|(half, now)| this.assign(half, now))
        });
        // A length of zero stands for the rest of the frame.
        let is_unstated = self.variable("is_unstated", fields.is_first_pass() & segment.left.is(0u8));
        let [ip, extension, tcp] = &segment.header_bytes;
        let headers = self.variable("header_bytes", ip + extension + tcp);
        let has_payload = is_unstated.select(window.has_last_byte.clone(), segment.left.above(&headers));
        let is_empty = self.variable("is_empty", fields.is_first_pass() & fields.is(Input::Segment) & !has_payload);
        let input = is_empty.select(fields.code_of(Input::Empty), fields.input.clone());
        self.assign(&fields.input, segment.fragment.to(14).is_set().select(fields.code_of(Input::Fragment), input));
        // Past the end of a frame the parser reads anything, which may look like a fragment.
        let is_unparsed = fields.input.is(0u8) | fields.is(Input::Fragment);
        self.arrive_on_chip(fields, fields.is(Input::Empty), segment.flag(wire::FLAG_CUT) & is_unparsed);
        self.move_clock_at_arrival(fields, &optional[0].0, &clock);

        let (is_ipv6, family) = (segment.is_ipv6.bit(0), |family: u8| Expr::constant(family, 8));
        let named = segment.flag(wire::FLAG_NAMED).select(family(packets::NAMED), family(6));
        let address =
            |ipv6_family: Expr, words: &[Expr]| Expr::concat([is_ipv6.select(ipv6_family, family(4)), joined(words)]);
        let time = self.variable("time", joined(&fields.time).to(63));
        let values = [time.clone(), address(named, &segment.client), address(family(6), &segment.server)]
            .into_iter()
            .chain(segment.ports.clone());
        let row = Row::from_iter(
            values.zip(packets::columns()).map(|(value, column)| Bits::of(self.keep(&column.name, value))),
        );
        let headers = [bytes_around(&[optional, vec![(is_ipv6, 40)]].concat(), 0), headers];
        let (is_ready, is_event) = self.scan_segment(fields, &segment, &window, &row, &headers, &is_unstated);
        let slot = if self.on_chip().scanning.is_some() {
            self.client_slot(&row[packets::CLIENT].value)
        } else {
            Expr::zero(1)
        };
        let only_patterns = self.plan.streams[stream].consumers.len() == 1;
        let may_write = fields.is(Input::Segment) & (is_event | Expr::truth(!only_patterns));
        let turn = self.take_turn(fields, &slot, is_ready | !fields.is(Input::Segment), may_write);
        self.when(&turn.is_served & fields.is(Input::Segment), |this| this.send(stream, &row));
        let clock = self.clock().to(63);
        self.finish_pass(fields, &turn, &clock, Expr::truth(true));
    }

    /// On the first pass, so that the clock moves in the order of arrival.
    fn move_clock_at_arrival(&mut self, fields: &Fields, has_tag: &Expr, clock: &[Expr; 2]) {
        self.when(fields.is_first_pass(), |this| {
            let is_segment = fields.is(Input::Segment);
            let mut moves = is_segment.clone();
            if this.plan.windows().next().is_some() {
                let (register, is_live) =
                    (this.register("is_live", "Whether heartbeats move the clock.", 8, 1), this.flag("ticks"));
                this.alu(register, &Expr::zero(1), &is_live, |cell| {
                    vec![case(&is_segment, (!has_tag).to(8), None), otherwise(None, cell.clone())]
                });
                moves = moves | fields.asks(Kind::Tick) | is_live.bit(0) & fields.asks(Kind::Heartbeat);
            }
            let ahead = this.move_clock(&joined(&fields.time), &moves, clock);
            // By the upper halves alone, which is to within a few seconds.
            let is_far_behind = ahead.compare(Comparison::Less, true, &(ahead.like(0u8) - (packets::FAR_BEHIND >> 32)));
            this.when(is_segment & is_far_behind, |this| this.tally(Tally::FarBehind));
        });
        self.use_clock(joined(clock));
    }

    /// Scans this pass's bytes. Gives whether the scan is over, and whether it may have found an event.
    fn scan_segment(
        &mut self,
        fields: &Fields,
        segment: &Segment,
        window: &Window,
        row: &Row,
        [around, headers]: &[Expr; 2],
        is_unstated: &Expr,
    ) -> (Expr, Expr) {
        if window.chunks.is_empty() {
            return (Expr::truth(true), Expr::truth(true));
        }
        let (left, cut, [start, end]) = (&segment.left, self.field("cut_short", 8, Place::Carried), window.span());
        let [start, end] = [("first_byte", start), ("last_byte", end)].map(|(name, place)| self.variable(name, place));
        let taken = self.variable("bytes_taken", end - start + headers);
        let spent = self.variable("bytes_spent", &taken + around);
        let is_whole = self.flag("is_whole_frame");
        self.assign(&is_whole, (is_unstated & !segment.flag(wire::FLAG_CUT)).to(8));
        // Only the egress knows the length of a frame, so until then one that states none has bytes left.
        self.assign(
            left,
            is_unstated.select(left.like(u16::MAX), window.has_tail.bit(0).select(left.like(0u8), left - taken)),
        );
        let state = self.scan_window(window, row, left, &cut.bit(0));
        let is_over = self.variable("is_over", state.bit(STOPPED.ilog2()) | left.is(0u8));
        let length = self.field("frame_length", 16, Place::Intrinsic(Intrinsic::FrameLength));
        let (in_frame, overran) = (self.variable("in_frame", length - spent), self.flag("overran"));
        self.assign(&overran, window.overran.to(8));
        let ends_in_options = overran.bit(0) & in_frame.bit(15);
        let is_short = fields.is_first_pass() & fields.is(Input::Segment) & (overran.bit(0) | in_frame.below(left));
        let is_short = self.variable("is_short", is_short);
        self.when(&is_short & !is_whole.bit(0), |this| {
            this.set(&cut, 1);
            this.tally(Tally::Cut);
        });
        // Tofino 2 loses the bytes of the step that fails, so a window that it has kept can be too short.
        let keeps_all = Expr::truth(self.target.chip.is_some_and(|chip| chip.parses_past_end));
        let is_lost = !keeps_all & overran.bit(0) & fields.is_in(Phase::Waiting) & !&is_over;
        self.when(&is_lost, |this| this.report(Meaning::Unread, vec![Expr::truth(true)]));
        let has_none = &is_over | is_lost | ends_in_options | !fields.is(Input::Segment);
        self.assign(left, has_none.select(left.like(0u8), is_short.select(in_frame, left.clone())));
        (is_over, !state.is(STOPPED))
    }
}

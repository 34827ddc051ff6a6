//! The switch's pipeline from the top: what each kind of frame sets going.

use p4cep_ir::pipeline::{self, Expr, MatchKind, Node, Place, RegisterId, Statement, Table, id};
use p4cep_ir::wire::{self, Kind};
use p4cep_lang::plan::packets;

use super::parser::Parsed;
use super::values::{Bits, Row};
use super::{Lowering, Meaning, Settings};

/// How far the clock of a program that sends records may be ahead of the switch's, in nanoseconds.
const CLOCK_SKEW: u64 = 100_000_000;

/// What the parser found. Commands keep the numbers of their `Kind`.
#[derive(Clone, Copy, Debug)]
pub enum Input {
    Fragment,
    Malformed,
    Empty,
    Segment,
    /// A record packet for this query that is not whole.
    Refused,
    Unread,
    /// UDP to the port for records, which may be another protocol's.
    UnknownLayout,
    /// A record that would move the clock of a query over packets past the time of day.
    Ahead,
    Records(usize),
}

impl Input {
    pub fn code(self) -> u64 {
        match self {
            Self::Fragment => 16,
            Self::Malformed => 17,
            Self::Empty => 18,
            Self::Segment => 19,
            Self::Refused => 20,
            Self::Unread => 21,
            Self::UnknownLayout => 22,
            Self::Ahead => 23,
            Self::Records(source) => 32 + source as u64,
        }
    }
}

/// Frames and segments that are counted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tally {
    OtherProtocols,
    Fragments,
    Malformed,
    WithoutPayload,
    Cut,
    FarBehind,
    Repeats,
}

impl Tally {
    pub const ALL: [(Self, &str); 7] = [
        (Self::OtherProtocols, "of other protocols"),
        (Self::Fragments, "fragments"),
        (Self::Malformed, "malformed"),
        (Self::WithoutPayload, "without payload"),
        (Self::Cut, "cut short by the capture"),
        (Self::FarBehind, "stamped far behind the clock"),
        (Self::Repeats, "retransmissions"),
    ];
}

#[derive(Clone)]
pub struct Frames {
    pub resumed: Expr,
    pub input: Expr,
    /// Where the unread payload bytes or records lie, and how many there are.
    pub offset: Expr,
    pub left: Expr,
    /// A segment's stamp, a command's argument, or the latest time that a packet's records may have.
    pub time: Expr,
    pub flags: Expr,
    pub client: Expr,
    pub server: Expr,
    pub src_port: Expr,
    pub dst_port: Expr,
    pub tcp_sequence: Expr,
    pub guarded: Expr,
    bank: Expr,
    /// The addresses that the operator's frames have, on a packet's first pass.
    key: Expr,
    /// By sender: the sequence number that is due.
    pub expected: RegisterId,
    /// Whether the switch stamped the last segment itself.
    pub is_live: RegisterId,
    /// Whether a record packet, and one of an unknown layout, has come since the last heartbeat.
    pub heard: RegisterId,
    /// The words of reports that a watch has written out, or that only answer a command.
    pub receipts: RegisterId,
}

/// `WithoutPayload` as `WITHOUT_PAYLOAD`, after a prefix.
pub fn constant_name(prefix: &str, variant: impl std::fmt::Debug) -> String {
    let spell = |c: char| {
        (c.is_uppercase() || c == '(')
            .then_some('_')
            .into_iter()
            .chain(c.is_alphanumeric().then(|| c.to_ascii_uppercase()))
    };
    prefix.chars().chain(format!("{variant:?}").chars().flat_map(spell)).collect()
}

impl Frames {
    pub fn code_of(&self, input: Input) -> Expr {
        self.input.named(constant_name("INPUT", input), input.code())
    }

    pub fn is(&self, input: Input) -> Expr {
        self.input.equals(&self.code_of(input))
    }

    pub fn asks(&self, kind: Kind) -> Expr {
        self.input.equals(&self.input.named(constant_name("COMMAND", kind), kind as u64))
    }

    fn flag(&self, flag: u8) -> Expr {
        self.flags.bit(flag.ilog2())
    }

    pub fn cut(&self) -> Expr {
        self.flag(wire::FLAG_CUT)
    }

    pub fn logged(&self) -> Expr {
        self.flag(wire::FLAG_LOGGED)
    }

    pub fn named(&self) -> Expr {
        self.flag(wire::FLAG_NAMED)
    }

    pub fn segment_fields(&self) -> [Expr; packets::FIELDS] {
        [&self.time, &self.client, &self.server, &self.src_port, &self.dst_port].map(Expr::clone)
    }
}

impl Lowering<'_> {
    pub fn frames(&self) -> &Frames {
        self.frames.as_ref().expect("they are declared first")
    }

    pub fn bank(&self) -> Expr {
        self.frames().bank.clone()
    }

    pub fn tally(&mut self, what: Tally) {
        let counter = self.layout.tally;
        self.push(Statement::Count(counter, Expr::zero(32).named(constant_name("TALLY", what), what as u64)));
    }

    pub fn declare_frames(&mut self) {
        let resumed = self.field("resumed", 1, Place::Metadata);
        let mut carried = |name, width| self.field(name, width, Place::Carried);
        let settings = carried("settings", Settings::parameters()[0].1);
        let [input, offset, left, time] =
            [("input", 16), ("offset", 32), ("left", 32), ("time", 64)].map(|(name, width)| carried(name, width));
        let [flags, client, server] =
            [("flags", 8), ("client", 136), ("server", 136)].map(|(name, width)| carried(name, width));
        let [src_port, dst_port, tcp_sequence] =
            [("src_port", 16), ("dst_port", 16), ("tcp_sequence", 32)].map(|(name, width)| carried(name, width));
        let bank = carried("bank", 1);
        let mut low = 0;
        let parts = Settings::PARTS.map(|(name, width)| {
            low += width;
            (name, self.part(&settings, name, low - width, width))
        });
        self.layout.settings_parts = parts.to_vec();
        let [(_, latched), (_, guarded), ..] = parts;
        let key = self.field("operator_addresses", 96, Place::Metadata);
        let action = self.action("use_settings", &Settings::parameters(), |builder, arguments| {
            builder.assign(&settings, &arguments[0]);
            builder.assign(&key, &arguments[1]);
            builder.assign(&bank, latched);
        });
        let comment = "One entry, read on a packet's first pass. Rewriting it moves every later packet to the other bank of entries.".into();
        let table = Table {
            name: "p4cep".into(),
            comment,
            bank: None,
            keys: vec![(id(&resumed), MatchKind::Exact)],
            actions: vec![action],
            on_miss: 0,
            size: 1,
        };
        self.layout.settings = self.declare_table(table, Vec::new());

        self.layout.tally = self.counter("tally", "Frames and segments that are only counted.", Tally::ALL.len());
        self.layout.record_layouts = self
            .plan
            .sources
            .iter()
            .map(|source| p4cep_ir::record::layout_id(&self.plan.streams[source.stream].name, &source.layout))
            .collect();
        let expected = self.register("sequence_due", "For each sender, the number of its next frame.", 32, 256);
        let is_live = self.register("stamps_live", "Whether the clock follows the switch's own time.", 1, 1);
        let heard = self.register("heard", "Whether records, and unknown layouts, came since the heartbeat.", 1, 2);
        let receipts = self.register("receipts", "The words of reports that are accounted for.", 32, 1);
        self.frames = Some(Frames {
            resumed,
            input,
            offset,
            left,
            time,
            flags,
            client,
            server,
            src_port,
            dst_port,
            tcp_sequence,
            guarded,
            bank,
            key,
            expected,
            is_live,
            heard,
            receipts,
        });

        self.declare_report(Meaning::Fault, "fault", vec![16, 8]);
        self.declare_report(Meaning::Gap, "gap", vec![8, 32, 32]);
        self.declare_report(Meaning::Answer, "answer", vec![8, 64, 64]);
        self.declare_report(Meaning::Refused, "refused", vec![32]);
        self.declare_report(Meaning::Probe, "probe", vec![16, 32, 64]);
        if self.plan.relays_names() {
            self.declare_report(Meaning::Name, "host_name", vec![128, 8 * wire::NAME_BYTES as u32]);
        }
        if self.plan.packets.is_some() {
            self.layout.utc_offset =
                Some(self.register("utc_offset", "Nanoseconds from 1970 to the start of the switch.", 64, 1));
        }
    }

    pub fn switch_pipeline(&mut self) {
        self.with_parser(|this, parsed| {
            let frames = this.frames().clone();
            this.when(!&frames.resumed, |this| {
                this.section("arrive", "What happens once for each packet.", |this| this.arrive(parsed))
            });
            let is_segment = frames.is(Input::Segment);
            let mut scanning = Expr::truth(false);
            this.when(&is_segment, |this| scanning = &is_segment & this.scan(parsed.window));
            this.either(
                scanning,
                |this| this.push(Statement::Resubmit),
                |this| {
                    this.when(frames.input.is_set(), |this| this.pass(|this| this.handle_input(parsed)));
                },
            );
        });
    }

    fn arrive(&mut self, parsed: &Parsed) {
        let frames = self.frames().clone();
        let settings = self.layout.settings;
        self.push(Statement::Apply(settings, 0));
        let valid = |header| Expr::new(Node::Valid(header), 1);
        // A switch whose tables are empty has a key of zeros, and no key lacks the bit of a local address.
        let from_operator = self.variable("from_operator", parsed.addresses.equals(&frames.key) & frames.key.bit(89));
        let is_tagged = valid(parsed.tag);
        self.when(&is_tagged & &from_operator, |this| {
            this.check_sequence(&parsed.sender, &parsed.sequence, parsed.kind.is(Kind::Stamped as u8))
        });
        let parser_error = self.field("parser_error", 1, Place::ParserError);
        let ignore = |this: &mut Self, what| {
            this.block(|this| {
                this.tally(what);
                this.set(&frames.input, 0);
            })
        };
        let is = |input: Input| frames.is(input);
        let has_records = !frames.input.below(&frames.code_of(Input::Refused)) & Expr::truth(parsed.batch.is_some());
        // A replayed packet is captured traffic, whichever port it went to.
        let mut cases = vec![(&is_tagged & (!&from_operator | &has_records), ignore(self, Tally::OtherProtocols))];
        cases.extend(
            self.plan.packets.map(|_| (is(Input::Segment), self.block(|this| this.stamp_segment(is_tagged.clone())))),
        );
        if let Some((batch, sender, sequence)) = &parsed.batch {
            cases.push((is(Input::UnknownLayout) & !&from_operator, self.block(Self::pass_over_unknown_layout)));
            let admit = self.block(|this| {
                this.when(valid(*batch), |this| this.check_sequence(sender, sequence, Expr::truth(true)));
                this.write(frames.heard, &Expr::zero(32), Expr::truth(true));
                this.when(is(Input::UnknownLayout), |this| this.assign(&frames.input, frames.code_of(Input::Refused)));
                if this.plan.packets.is_some() {
                    this.comment("Any host can send records, and must not move the clock that packets go by.");
                    let limit = this.switch_time() + CLOCK_SKEW;
                    this.assign(&frames.time, from_operator.select(limit.like(u64::MAX), limit));
                }
            });
            cases.push((has_records, admit));
        }
        if self.plan.packets.is_some() {
            let lose = [self.block(Self::report_undecided), ignore(self, Tally::Cut)].concat();
            cases.push((&parser_error & frames.cut() & frames.input.is(0u8), lose));
        }
        cases.push((parser_error | is(Input::Malformed), ignore(self, Tally::Malformed)));
        cases.push((is(Input::Empty), ignore(self, Tally::WithoutPayload)));
        cases.push((is(Input::Fragment), ignore(self, Tally::Fragments)));
        cases.push((frames.input.is(0u8), ignore(self, Tally::OtherProtocols)));
        if let Some(name) = &parsed.name {
            let relay = self.block(|this| {
                this.report(Meaning::Name, name.to_vec());
                this.set(&frames.input, 0);
            });
            cases.push((frames.asks(Kind::Name), relay));
        }
        self.first_of(cases);
    }

    /// Its sender may have an outdated manifest. One report between two heartbeats says so, and cannot crowd out rows.
    fn pass_over_unknown_layout(&mut self) {
        let (frames, cell) = (self.frames().clone(), Expr::constant(1u8, 32));
        let is_told = self.read("is_told", frames.heard, &cell);
        self.when(!is_told, |this| {
            this.write(frames.heard, &cell, Expr::truth(true));
            this.report_in_passing(Meaning::Refused, vec![frames.input.to(32)]);
        });
        self.tally(Tally::OtherProtocols);
        self.set(&frames.input, 0);
    }

    /// Sender 0 does not number its frames. A command carries the number of the next frame, and 0 starts a new run.
    fn check_sequence(&mut self, sender: &Expr, sequence: &Expr, counts: Expr) {
        let expected = self.frames().expected;
        self.when(sender.is_set(), |this| {
            let due = this.shared("due_sequence", 32);
            this.read_into(&due, expected, sender);
            this.write(expected, sender, sequence + counts.to(32));
            this.when(!sequence.equals(&due) & sequence.is_set(), |this| {
                this.report(Meaning::Gap, vec![sender.clone(), due, sequence.clone()])
            });
        });
    }

    pub fn switch_time(&mut self) -> Expr {
        let uptime = self.field("uptime", 64, Place::Uptime) * 1000;
        self.layout.utc_offset.map_or(uptime.clone(), |offset| self.read("started", offset, &Expr::zero(32)) + uptime)
    }

    fn stamp_segment(&mut self, stamped: Expr) {
        let frames = self.frames().clone();
        self.write(frames.is_live, &Expr::zero(32), !&stamped);
        self.when(!stamped, |this| {
            let now = this.switch_time();
            this.assign(&frames.time, now.to(63).to(64));
        });
        self.when(frames.cut(), |this| this.tally(Tally::Cut));
        self.test_fields();
    }

    fn handle_input(&mut self, parsed: &Parsed) {
        let (frames, finished) = (self.frames().clone(), self.passes.finished.clone());
        let mut cases = Vec::new();
        if let Some(stream) = self.plan.packets {
            let segment = |this: &mut Self| {
                let time = frames.time.to(63);
                this.at_time(&frames.time, |this| {
                    this.set(&finished, 1);
                    this.when((&frames.time + packets::FAR_BEHIND).below(&this.clock()), |this| {
                        this.tally(Tally::FarBehind)
                    });
                    let row = [time.clone()].into_iter().chain(frames.segment_fields().into_iter().skip(1));
                    this.send(stream, &row.map(Bits::of).collect());
                });
            };
            let block =
                self.block(|this| this.section("handle_segment", "A segment whose payload has been scanned.", segment));
            cases.push((frames.is(Input::Segment), block));
        }
        for (source, (stack, row)) in parsed.records.iter().enumerate() {
            cases
                .push((frames.is(Input::Records(source)), self.block(|this| this.handle_records(source, *stack, row))));
        }
        cases.push((
            Expr::truth(true),
            self.block(|this| this.section("obey", "Frames that p4cep sends to ask something.", Self::obey)),
        ));
        self.when(!finished, |this| this.first_of(cases));
    }

    fn handle_records(&mut self, source: usize, stack: pipeline::HeaderId, row: &Row) {
        let (frames, stream) = (self.frames().clone(), self.plan.sources[source].stream);
        let detours = self.plan_detours(stream);
        let handled = self.field("records_handled", 32, Place::Metadata);
        let paused = Expr::any(detours.iter().map(|(_, detour)| detour.waiting.clone())) | self.busy();
        let body = self.block(|this| {
            this.when(!paused, |this| {
                let proceed = |this: &mut Self| {
                    this.assign(&handled, &handled + 1);
                    this.send(stream, row);
                };
                match this.plan.time_of(stream).filter(|_| this.passes.clock.is_some()) {
                    Some(time) => {
                        let time = this.evaluate(&time, row).value.to(64);
                        let time = this.keep("record_time", time);
                        let is_ahead = time.above(&frames.time) & Expr::truth(this.plan.packets.is_some());
                        let refuse = |this: &mut Self| {
                            this.assign(&handled, &handled + 1);
                            this.report(Meaning::Refused, vec![frames.code_of(Input::Ahead).to(32)]);
                        };
                        this.either(is_ahead, refuse, |this| this.at_time(&time, proceed));
                    }
                    None => proceed(this),
                }
            });
        });
        let (mut size, mut applies) = (1, false);
        pipeline::visit(&body, &mut |statement| {
            size += 1;
            applies |= matches!(statement, Statement::Apply(..));
        });
        let header = &mut self.builder.pipeline.headers[stack];
        header.elements = if applies { 1 } else { (self.target.unrolled_statements / size).clamp(1, header.elements) };
        let (name, bytes) = (format!("handle_{}", header.name), header.bytes);
        self.layout.records_per_pass.push(header.elements);
        let routine = self.routine(&name, "One record.", body);
        self.push(Statement::Each(stack, routine));
        self.finish_detours(detours);
        self.assign(&frames.offset, &frames.offset + &handled * u64::from(bytes));
        self.assign(&frames.left, &frames.left - handled);
        let finished = self.passes.finished.clone();
        self.assign(&finished, frames.left.is(0u8));
    }
}

//! What lies around a chip's pipeline: the port that loops back, and the mirror sessions to the report port.

use std::collections::VecDeque;

use p4cep_ir::pipeline::{Pipeline, Staged};
use p4cep_ir::wire::chip_reports::{FIELDS_START, NAME_REPORT_BYTES, NAME_SESSION, SPARE_BYTES};

use super::{Error, Switch};

/// The packets that can be recirculating at once, and so the frames that can overtake one between two of its passes.
const LOOP_PACKETS: usize = 8;
const CHECKSUM: usize = p4cep_ir::wire::CHECKSUM_BYTES as usize;
/// What a parser finds past the end of a frame is not known, so nothing may count on zero.
const LEFT_OVER: u8 = b'a';
/// The chip tells the length of a frame in 16 bits, with its checksum.
pub const MAX_FRAME_BYTES: usize = u16::MAX as usize - CHECKSUM;

/// Takes a frame that leaves by the report port. Its first [`FIELDS_START`] bytes are left as zeros.
pub type Mirror<'a> = dyn FnMut(&[u8]) + 'a;

/// Counts of passes through the pipeline.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Passes {
    pub first: u64,
    /// Later ones that took more of the payload.
    pub scanning: u64,
    /// Those that waited for a turn, wrote back or swept.
    pub other: u64,
}

pub struct Loop {
    /// The bytes of each field of the outgoing frame.
    widths: Vec<usize>,
    circling: VecDeque<Vec<u8>>,
    spare: Vec<Vec<u8>>,
    /// The frame that is passing, as the parser sees it.
    arrived: Vec<u8>,
    pub passes: Passes,
}

impl Loop {
    pub fn new(pipeline: &Pipeline, staged: &Staged) -> Self {
        let widths = staged.frame.fields().map(|field| pipeline.bytes_of([field])).collect();
        Self { widths, circling: VecDeque::new(), spare: Vec::new(), arrived: Vec::new(), passes: Passes::default() }
    }

    /// Takes a frame from outside. Those that are recirculating move on by one, or until there is room.
    pub fn receive(
        &mut self,
        switch: &mut Switch,
        frame: &[u8],
        micros: u64,
        mirror: &mut Mirror,
    ) -> Result<(), Error> {
        while self.turn(switch, micros, mirror)? && self.circling.len() >= LOOP_PACKETS {}
        self.pass(switch, frame, false, micros, mirror)
    }

    pub fn run_dry(&mut self, switch: &mut Switch, mirror: &mut Mirror) -> Result<(), Error> {
        while self.turn(switch, 0, mirror)? {}
        Ok(())
    }

    /// Drops the frame that was recirculated last, as a full queue does. False if none is recirculating.
    pub fn drop_newest(&mut self) -> bool {
        self.circling.pop_back().is_some()
    }

    fn turn(&mut self, switch: &mut Switch, micros: u64, mirror: &mut Mirror) -> Result<bool, Error> {
        let Some(frame) = self.circling.pop_front() else { return Ok(false) };
        self.pass(switch, &frame[FIELDS_START..], true, micros, mirror)?;
        self.spare.push(frame);
        Ok(true)
    }

    fn pass(
        &mut self,
        switch: &mut Switch,
        frame: &[u8],
        is_recirculated: bool,
        micros: u64,
        mirror: &mut Mirror,
    ) -> Result<(), Error> {
        let length = frame.len() + CHECKSUM;
        self.arrived.clear();
        self.arrived.extend_from_slice(frame);
        // A checksum may be any bytes, and the frame's own are the likeliest to be taken for more of it.
        self.arrived.extend_from_within(frame.len().saturating_sub(CHECKSUM)..);
        self.arrived.resize(length + switch.memory().overrun, LEFT_OVER);
        let field_bytes = self.widths.iter().sum::<usize>();
        switch.pass(&self.arrived, length, is_recirculated, micros, &mut |report| {
            let [_, dropped, done, session, unparsed, fields @ ..] = report else {
                unreachable!("fitting wrote this report")
            };
            let (start, end) = ((unparsed >> 32) as usize, *unparsed as u32 as usize);
            *match is_recirculated {
                false => &mut self.passes.first,
                true if start > field_bytes + SPARE_BYTES => &mut self.passes.scanning,
                true => &mut self.passes.other,
            } += 1;
            if *dropped != 0 || (*done != 0 && *session == 0) {
                return;
            }
            let mut sent = self.spare.pop().unwrap_or_default();
            sent.clear();
            sent.resize(FIELDS_START, 0);
            fields
                .iter()
                .zip(&self.widths)
                .for_each(|(field, bytes)| sent.extend_from_slice(&field.to_be_bytes()[8 - bytes..]));
            sent.extend_from_slice(&[0; SPARE_BYTES]);
            sent.extend_from_slice(&self.arrived[start..end]);
            // The port writes a checksum over the last bytes, whatever they are.
            sent.truncate(sent.len() - CHECKSUM);
            if *session != 0 {
                let name = if *session == u64::from(NAME_SESSION) { SPARE_BYTES + NAME_REPORT_BYTES } else { 0 };
                mirror(&sent[..sent.len().min(FIELDS_START + field_bytes + name)]);
            }
            if *done == 0 { self.circling.push_back(sent) } else { self.spare.push(sent) }
        })
    }
}

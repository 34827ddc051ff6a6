//! The model as a child process. It reads commands, and logs the frames that leave its ports.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStderr, Command, Stdio};

use anyhow::{Context, Result, ensure};
use p4cep_controlplane::toolchain::{TOFINO_MODEL, TOFINO2_MODEL};
use p4cep_ir::target::TargetName;
use serde_json::Value;

use super::memories::{Memories, each, number};

pub const INPUT_PORT: u64 = 16;
const REPORT_PORT: u64 = 8;
/// The harness cannot wait for the chip's own loop. So programs get an ordinary port, whose frames are sent in again.
pub const LOOP_PORT: u64 = 24;
/// New frames join those that recirculate until there are so many.
const FRAMES_PER_LAP: usize = 4;
/// The harness prints nothing when it is idle, but it does complain of a command that it lacks.
const MARK: &str = "tell_when_idle";

/// What differs between the models of the two chips.
pub struct Family {
    pub target: TargetName,
    pub harness: &'static str,
    /// Where the number of a stage lies in the address of a memory.
    stage_shift: u32,
    /// The addresses and values of the registers that send a session's copies, cut to a length, to the report port.
    mirror: fn(u64, u64) -> Vec<(u64, u64)>,
}

pub const TOFINO: &Family = &Family {
    target: TargetName::Tofino,
    harness: TOFINO_MODEL,
    stage_shift: 33,
    mirror: |session, bytes| {
        let start = 0x27a_0000 + 32 * session;
        vec![(0x27a_8000, 3), (start, 8 | REPORT_PORT << 4), (start + 0x14, 2 | 56 << 8 | bytes << 16)]
    },
};

pub const TOFINO2: &Family = &Family {
    target: TargetName::Tofino2,
    harness: TOFINO2_MODEL,
    stage_shift: 34,
    mirror: |session, bytes| {
        let slices = (0..4).map(|slice| (0x4c9_0000 + 2048 * slice + 4 * session, 3 | bytes << 4));
        [(0x4c8_0014, 1 << 14 | REPORT_PORT), (0x4c8_2000 + 4 * session, 0)].into_iter().chain(slices).collect()
    },
};

pub struct Model {
    child: Child,
    complaints: BufReader<ChildStderr>,
    sent: BufReader<File>,
    /// The frames that have left by the loop port.
    circling: Vec<Vec<u8>>,
    pub arrivals: usize,
    pub passes: usize,
}

impl Model {
    /// Does what the driver and set_up.py would, for the first pipe. `bundle` holds the compiler's output.
    pub fn start(family: &Family, bundle: &Path) -> Result<Self> {
        let (out, read) =
            (bundle.join("out/pipe"), |path: &Path| anyhow::Ok(serde_json::from_slice(&std::fs::read(path)?)?));
        let (mut context, entries): (Value, Value) =
            (read(&out.join("context.json"))?, read(&bundle.join("entries.json"))?);
        let memories = Memories::of(&context, &entries, family.stage_shift)?;
        // The harness sets the default actions. It would get the constant entries wrong.
        for table in context["tables"].as_array_mut().context("no tables are listed")? {
            table["static_entries"] = Value::Array(Vec::new());
        }
        std::fs::write(out.join("defaults.json"), context.to_string())?;
        std::fs::write(out.join("set_up.bin"), [mirror_sessions(family, &entries), memories.binary.clone()].concat())?;
        let sent = File::options().create(true).truncate(true).read(true).write(true).open(out.join("sent.log"))?;
        let mut command = Command::new(family.harness);
        command.args(["--observation-log", "sent.log", "-l0", &format!("{}.bin", family.target.target().name)]);
        command.args(["-l0", "set_up.bin", "-l0", "defaults.json", "-"]);
        command.current_dir(&out).stdin(Stdio::piped()).stdout(File::create(out.join("model.log"))?);
        let mut child = command.stderr(Stdio::piped()).spawn()?;
        let (complaints, sent) = (BufReader::new(child.stderr.take().expect("it is piped")), BufReader::new(sent));
        let mut model = Self { child, complaints, sent, circling: Vec::new(), arrivals: 0, passes: 0 };
        model.run(&memories.commands())?;
        Ok(model)
    }

    /// Gives the frames that have left, each after its port.
    fn run(&mut self, commands: &str) -> Result<Vec<(u64, Vec<u8>)>> {
        let (mut input, mut said) = (self.child.stdin.as_ref().expect("it is piped"), String::new());
        std::thread::scope(|scope| {
            scope.spawn(move || writeln!(input, "{commands}wait\n{MARK}"));
            while !said.contains(MARK) && self.complaints.read_line(&mut said).is_ok_and(|bytes| bytes > 0) {}
        });
        ensure!(said.lines().count() == 1 && said.contains(MARK), "the model said:\n{said}");
        let frame = |line: std::io::Result<String>| {
            let line = line?;
            let (port, hex) = line.split_once(' ').context("a line of the log has no port")?;
            let bytes = (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16));
            Ok((port.parse()?, bytes.collect::<Result<_, _>>()?))
        };
        (&mut self.sent).lines().map(frame).collect()
    }

    pub fn is_idle(&self) -> bool {
        self.circling.is_empty()
    }

    /// Gives each frame that recirculates a pass, and as many of `arriving` as there is room for. Gives the reports.
    /// `drops` tells of each frame that would recirculate whether it is lost.
    pub fn lap(
        &mut self,
        arriving: impl Iterator<Item = Vec<u8>>,
        mut drops: impl FnMut() -> bool,
    ) -> Result<Vec<Vec<u8>>> {
        let arriving = arriving.take(FRAMES_PER_LAP.saturating_sub(self.circling.len()));
        let again = self.circling.drain(..).filter(|_| !drops()).map(|frame| (LOOP_PORT, frame));
        let lap = Vec::from_iter(again.chain(arriving.map(|frame| (INPUT_PORT, frame))));
        self.passes += lap.len();
        self.arrivals += lap.iter().filter(|(port, _)| *port == INPUT_PORT).count();
        ensure!(self.passes <= 1000 + 30 * self.arrivals, "packets keep recirculating, such as {:02x?}", lap[0].1);
        let command = |(port, frame): &(u64, Vec<u8>)| {
            format!("packet {port} {}\n", String::from_iter(frame.iter().map(|byte| format!("{byte:02x}"))))
        };
        let mut reports = Vec::new();
        for (port, frame) in self.run(&String::from_iter(lap.iter().map(command)))? {
            ensure!([REPORT_PORT, LOOP_PORT].contains(&port), "a frame left by port {port}");
            if port == REPORT_PORT { reports.push(frame) } else { self.circling.push(frame) }
        }
        Ok(reports)
    }

    /// Runs laps until every frame is done.
    pub fn play(&mut self, frames: &[Vec<u8>], mut drops: impl FnMut() -> bool) -> Result<Vec<Vec<u8>>> {
        let (mut waiting, mut reports) = (frames.iter().cloned(), Vec::new());
        while waiting.len() > 0 || !self.is_idle() {
            reports.extend(self.lap(&mut waiting, &mut drops)?);
        }
        Ok(reports)
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// As writes to registers, in the assembler's binary format.
fn mirror_sessions(family: &Family, entries: &Value) -> Vec<u8> {
    let writes = |session: &Value| (family.mirror)(number(&session["id"]), number(&session["bytes"]) + 4);
    let writes = each(&entries["mirror_sessions"]).flat_map(writes);
    let words = writes.flat_map(|(address, value)| [u64::from(b'r') << 24, address, value]);
    words.flat_map(|word| (word as u32).to_le_bytes()).collect()
}

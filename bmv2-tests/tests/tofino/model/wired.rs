//! The model between two interfaces, so that `replay` and `watch` meet it as they would a chip.

use std::collections::VecDeque;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use anyhow::Result;
use p4cep_bmv2_tests::Case;
use p4cep_io::frames::Framer;
use p4cep_io::link::{self, Outgoing, Sender};
use p4cep_ir::wire::chip_reports::FIELDS_START;
use p4cep_ir::wire::{Key, Kind};
use p4cep_runtime::bundle::Bundle;

use super::harness::{Family, Model};
use super::{SLOTS, start};
use crate::lab::{Lab, Running};

const POLL: Duration = Duration::from_millis(10);
/// A heartbeat's sweep takes the model over a second. So it drops most of them, as a busy switch may.
const ARRIVALS_PER_HEARTBEAT: usize = 100;

/// Takes frames off the link faster than the model can.
fn drain(mut port: link::Receiver, frames: mpsc::Sender<Vec<u8>>, running: &Running) {
    while running.goes_on() {
        if let Some(frame) = port.recv(POLL).unwrap() {
            let _ = frames.send(frame.bytes.into());
        }
    }
}

struct Wiring {
    commands: Receiver<Vec<u8>>,
    input: Receiver<Vec<u8>>,
    reports: Sender,
    entries_id: u32,
}

impl Wiring {
    fn serve(&mut self, model: &mut Model, running: &Running) -> Result<()> {
        let heartbeat = Framer::new(0).command(Kind::Heartbeat, 0).to_vec();
        let (mut commands, mut next_heartbeat) = (VecDeque::new(), ARRIVALS_PER_HEARTBEAT);
        while running.goes_on() {
            for command in self.commands.try_iter() {
                if !command.starts_with(&heartbeat) {
                    commands.push_back(command);
                } else if model.arrivals >= next_heartbeat {
                    next_heartbeat = model.arrivals + ARRIVALS_PER_HEARTBEAT;
                    commands.push_back(command);
                }
            }
            let passes = model.passes;
            let arriving = std::iter::from_fn(|| commands.pop_front()).chain(self.input.try_iter());
            for mut report in model.lap(arriving, || false)? {
                // set_up.py gives these to the action that heads a report.
                report[6..12].copy_from_slice(&Key::PUBLIC.reporter);
                report[FIELDS_START - 4..FIELDS_START].copy_from_slice(&self.entries_id.to_be_bytes());
                self.reports.send(&report)?;
            }
            self.reports.flush()?;
            if model.passes == passes {
                std::thread::sleep(POLL);
            }
        }
        Ok(())
    }
}

/// `watch` must print the reference's rows, and every command must succeed. Gives the rows.
pub fn replay_and_watch(lab: &Lab, family: &Family, case: &Case, tables: &[&str]) -> String {
    lab.write("query.cep", &case.query);
    let (mut streams, mut files) = (String::new(), String::new());
    for (name, bytes) in &case.inputs {
        std::fs::write(lab.path(name), bytes).unwrap();
        *(if tables.contains(&name.as_str()) { &mut files } else { &mut streams }) += &format!(" {name}={name}");
    }
    lab.run(&format!("gen query.cep{files} --target {} --slots {SLOTS} -o b", family.target.target().name));
    lab.write("b/operator.key", &Key::PUBLIC.spelled());
    let Bundle { query, tables, .. } = Bundle::open(&lab.path("b")).unwrap();
    let mut model = start(family, &query, &tables).unwrap();

    let (links, running) = ([(); 2].map(|()| lab.link(1500)), Running::default());
    let watched = std::thread::scope(|scope| {
        let (_stop, running) = (running.until_dropped(), &running);
        let [input, commands] = links.each_ref().map(|[near, _]| {
            let (port, (sender, frames)) = (link::Receiver::open_with(near, Outgoing::Skip).unwrap(), mpsc::channel());
            scope.spawn(move || drain(port, sender, running));
            frames
        });
        let (reports, entries_id) =
            (Sender::open(&links[1][0]).unwrap(), p4cep_ir::pipeline::entries_id(&tables.entries(&query)));
        let (mut wiring, model) = (Wiring { commands, input, reports, entries_id }, &mut model);
        scope.spawn(move || wiring.serve(model, running).unwrap());
        let mut watch = lab.watch(&format!("b --iface {} --until-end --format jsonl", links[1][1]));
        lab.run(&format!("replay b{streams} --iface {} --rate 2000", links[0][1]));
        // No deadline is needed: the model caps its passes, and `watch` ends if it is silent.
        while watch.is_running() {
            std::thread::sleep(POLL);
        }
        watch.finish().success()
    });
    assert_eq!(watched.rows(), lab.run(&format!("run query.cep{streams}{files} --on reference --format jsonl")).rows());
    eprintln!("{} frames took {} passes, and gave {} rows", model.arrivals, model.passes, watched.rows().len());
    watched.out
}

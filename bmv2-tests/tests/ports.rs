//! A decoupled stream leaves a real switch by a port for each value.

use std::time::Duration;

use p4cep::{Query, Settings};
use p4cep_controlplane::{LocalSwitch, toolchain};
use p4cep_io::frames::{Batch, Framer};
use p4cep_ir::wire::reports::{Assembler, Header};
use p4cep_runtime::install::{Installation, runtime};
use p4cep_runtime::run::tables::TableData;

#[test]
fn each_value_leaves_by_its_port_and_all_are_reported() {
    if !toolchain::available(&[toolchain::P4C, "simple_switch"]) {
        return;
    }
    let mut settings = Settings::default();
    settings.bindings.ports = [("part:a".into(), 2), ("part:b".into(), 0)].into();
    let query = Query::compile("q.cep", "STREAM s (k TEXT(1), n UINT8); decouple s to part by k;", settings).unwrap();
    let installation = Installation::new(&query, query.program().unwrap(), &TableData::default());
    let runtime = runtime().unwrap();
    let mut local =
        runtime.block_on(LocalSwitch::start(&p4cep_runtime::p4c::compile(&installation.program).unwrap())).unwrap();
    runtime.block_on(installation.fill_started(&mut local.switch, 1)).unwrap();

    let mut batch = Batch::new(query.lowered.layout.record_layouts[0], &query.plan.sources[0].layout, 255);
    for number in 0..90 {
        batch.next_record().copy_from_slice(&[b'a' + number % 3, number]);
        batch.records += 1;
    }
    local.sender.send(0, Framer::new(0).batch(&mut batch)).unwrap();
    local.sender.flush().unwrap();
    let mut numbers = [const { Vec::new() }; 3];
    while numbers.iter().map(Vec::len).sum::<usize>() < 150 {
        let frame = local.receiver.recv(Duration::from_secs(10)).unwrap().expect("more rows are due");
        let (mut assembler, mut rows) =
            (Assembler::new(&query.lowered.switch, p4cep_compiler::emit::words(&query.lowered), None), Vec::new());
        assembler.take(Header::parse(&frame.bytes).unwrap(), &frame.bytes, &mut rows);
        numbers[usize::from(frame.port)].extend(rows.chunks(3).map(|row| row[2]));
    }
    assert_eq!(numbers, [(1, 3), (0, 1), (0, 3)].map(|(first, step)| Vec::from_iter((first..90).step_by(step))));
}

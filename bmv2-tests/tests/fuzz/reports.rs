//! The decoder of results: from report packets, through the host, to printed rows.

use p4cep::{Query, Settings};
use p4cep_compiler::lower::Meaning;
use p4cep_ir::wire::reports::{Assembler, CONTINUED, HEADER_BYTES, Header};
use p4cep_ir::wire::{REPORT_ETHER_TYPE, VERSION};
use p4cep_lang::plan::{Operator, OperatorKind};
use p4cep_runtime::host::Host;
use p4cep_runtime::output::{Destination, Format, Printer, RowSink};
use p4cep_switch::{Error, Fusion, Switch};

use crate::{Compiled, Rows, mutate, random_case, search};

fn takes_passes(operator: &Operator) -> bool {
    matches!(operator.kind, OperatorKind::Window(_) | OperatorKind::Repeat(_))
}

#[test]
fn a_clock_of_all_ones_counts_as_lost() {
    let query = "STREAM s (time TIMESTAMP, k TEXT(8)); select k, count(*) from s group by k window tumbling 1 s;";
    let (query, mut rows) = (Query::compile("q.cep", query, Settings::default()).unwrap(), Rows::default());
    let mut host = Host::new(&query.plan, &query.lowered, query.lowered.entries.clone(), &mut rows);
    let spill = query.lowered.meanings.iter().position(|meaning| matches!(meaning, Meaning::Spill(_))).unwrap();
    let mut report = vec![u64::MAX; query.lowered.switch.reports.raw[spill].words()];
    report[0] = spill as u64;
    host.take(&report);
    assert_eq!(host.summary().lost_words, 1);
}

#[test]
fn the_host_reads_nothing_past_the_end_of_a_report() {
    let query = "STREAM s (time TIMESTAMP, k TEXT(8)); select k, count(*) from s group by k window tumbling 1 s;";
    let lowered = Query::compile("q.cep", query, Settings::default()).unwrap().lowered;
    let mut host = Switch::new(&lowered.host, &lowered.entries, Fusion::Fused).unwrap();
    let spill = lowered.meanings.position(|meaning| matches!(meaning, Meaning::Spill(_))).unwrap();
    let mut report = vec![0; lowered.switch.reports[spill].words()];
    report[0] = spill.index() as u64;
    assert!(matches!(host.process(&[], 0, &mut |_| {}), Err(Error::ShortReport)));
    for words in 0..report.len() {
        assert!(matches!(host.deliver(&report[..words], &mut |_| {}), Err(Error::ShortReport)), "{words} words");
    }
    host.deliver(&report, &mut |_| {}).unwrap();
}

#[test]
fn any_report_packet_gives_rows_that_are_json() {
    search(80, |seed, rng| {
        let compiled = Compiled::new(&random_case(seed), 4).unwrap();
        let (query, out) = (&compiled.query, tempfile::NamedTempFile::new().unwrap());
        let format = [Format::Jsonl, Format::Jsonl, Format::Csv, Format::Table][rng.usize(..4)];
        let mut printer =
            Printer::new(&query.plan, format, Destination::Stream(Box::new(out.reopen().unwrap()))).unwrap();
        let mut host = Host::new(&query.plan, &query.lowered, compiled.tables.entries(query), &mut printer);
        let (kinds, words) = (&query.lowered.switch.reports, p4cep_compiler::emit::words(&query.lowered));
        let (mut assembler, mut number) = (Assembler::new(&query.lowered.switch, words, None), rng.u32(..));
        for _ in 0..2000 {
            let kind = rng.usize(..kinds.len());
            // The host trusts its switch's state: told of a row centuries ahead, it closes every window on the way.
            let is_state = matches!(query.lowered.meanings.raw[kind], Meaning::Spill(_) | Meaning::Cell(_));
            if is_state && query.plan.operators.iter().any(takes_passes) {
                continue;
            }
            let count = kinds.raw[kind].widths.iter().sum::<u32>().div_ceil(words.value_bits()).max(1);
            let mut frame = [&[0; 12][..], &REPORT_ETHER_TYPE.to_be_bytes(), &[VERSION, count as u8]].concat();
            frame.resize(HEADER_BYTES - 4, 0);
            frame.extend(number.to_be_bytes());
            number = number.wrapping_add(count);
            for word in 0..count {
                frame.extend(if word == 0 { kind as u16 } else { CONTINUED }.to_be_bytes());
                let mut values = vec![0; words.bytes - 2];
                (0..rng.u32(..12)).for_each(|_| mutate::overwrite(&mut values, rng));
                frame.extend(values);
            }
            // The decoder takes a far jump in the numbers for a great loss, and all that follows for old copies.
            if rng.u32(..8) == 0 {
                let mut damaged = frame.clone();
                mutate::edit(&mut damaged, &[], rng);
                Header::parse(&damaged).map(|header| {
                    Assembler::new(&query.lowered.switch, words, Some(number)).take(header, &damaged, &mut Vec::new())
                });
            }
            let mut reports = Vec::new();
            assert_eq!(assembler.take(Header::parse(&frame).unwrap(), &frame, &mut reports), 0);
            host.take(&reports);
        }
        let summary = host.summary_with_matches();
        assert!(summary.losses(query).iter().all(|loss| !loss.is_empty()));
        drop(host);
        printer.flush().unwrap();
        let text = std::fs::read_to_string(out.path()).unwrap();
        if format == Format::Jsonl {
            let is_object = |line: &&str| serde_json::from_str::<serde_json::Map<_, _>>(line).is_ok();
            assert_eq!(text.lines().filter(is_object).count() as u64, summary.rows);
        }
        summary.rows > 0
    });
}

//! Reads the compiler's assembly for what it can do to a parser without a word.

use anyhow::{Result, ensure};

pub fn check_parser(assembly: &str, parses_past_end: bool) -> Result<()> {
    let parser = assembly.lines().skip_while(|line| *line != "parser ingress:").skip(1);
    let lines = Vec::from_iter(parser.take_while(|line| line.starts_with(' ')).map(str::trim));
    check_copies(&lines)?;
    lines
        .split(|line| line.starts_with("next:"))
        .filter(|_| parses_past_end)
        .try_for_each(|step| check_step(&step.join("\n")))
}

/// Tofino 1 finishes the step in which it runs past a frame's end, and takes no further one. Tofino 2 does
/// not start that step.
fn check_step(step: &str) -> Result<()> {
    for after in step.split("ingress::hdr.chunk_").skip(1) {
        let valid = format!("chunk_{}.$valid", after.split('.').next().unwrap_or_default());
        ensure!(step.contains(&valid), "a chunk is read before it is valid, and so can be lost:\n{step}");
    }
    let is_trusted = step.contains("hdr.spare.bytes") && step.contains(".input");
    ensure!(!is_trusted, "a frame is taken for whole in the step that finds out:\n{step}");
    Ok(())
}

/// A copy into part of a container overwrites the rest, with the bytes that lie beside the field in the packet. Each
/// line that fills a container has a comment for each field that it is meant for.
fn check_copies(lines: &[&str]) -> Result<()> {
    let (mut extractions, mut copies) = (Vec::<String>::new(), 0);
    for &line in lines {
        match extractions.last_mut().filter(|_| line.starts_with("# -")) {
            Some(extraction) => *extraction += line,
            None => extractions.push(line.into()),
        }
    }
    let is_own = |line: &&String| ["hdr.carried.", "hdr.bridged.", "meta."].iter().any(|name| line.contains(name));
    for line in extractions.iter().filter(is_own).filter(|line| line.starts_with(|first: char| first.is_ascii_digit()))
    {
        let (place, comment) = line.split_once('#').unwrap_or((line, ""));
        let (taken, meant) = (8 * span(place), comment.split("-> ").skip(1).map(span).sum::<u32>());
        ensure!(!comment.contains("->") || meant == taken, "the parser overwrites other fields: {line}");
        copies += 1;
    }
    ensure!(copies > 0, "the assembly's parser has no line that is known here");
    Ok(())
}

/// The length of the range that starts the text, or follows its first bracket: `4..7: W1`, `9: B2` or `W1 bit[15..8]`.
fn span(text: &str) -> u32 {
    let range = text.split_once('[').map_or(text, |(_, range)| range).split([']', ':']).next().unwrap_or_default();
    let ends = Vec::from_iter(range.split("..").filter_map(|end| end.parse::<u32>().ok()));
    ends.first().zip(ends.last()).map_or(0, |(first, last)| first.abs_diff(*last) + 1)
}

#[test]
fn a_copy_into_part_of_a_container_is_found() {
    let parser = |line: &str| check_parser(&format!("parser ingress:\n  states:\n    {line}\ndeparser ingress:"), true);
    assert!(parser("0..3: W15  # bit[16..23] -> W15 bit[15..8]: ingress::hdr.carried.flags").is_err());
    assert!(parser("2: B3  # ingress::hdr.carried.flags").is_ok());
    let [high, low] = [("0..7", "15..8"), ("8..15", "7..0")]
        .map(|(from, to)| format!("\n      # - bit[{from}] -> H1 bit[{to}]: ingress::hdr.carried.field"));
    assert!(parser(&format!("0..1: H1{high}{low}")).is_ok() && parser(&format!("0..1: H1{high}")).is_err());
}

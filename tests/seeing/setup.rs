//! `init`, `doctor`, help, completions, the man page, progress and closed pipes.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use p4cep_controlplane::toolchain;

use crate::common::{BOOKING, LOG, command, finish, folder, p4cep};

fn commands() -> Vec<String> {
    let help = p4cep(&folder(&[]), "--help").rows;
    let listed = help.split("Commands:\n").nth(1).unwrap().lines().map_while(|line| line.split_whitespace().next());
    listed.filter(|name| *name != "help").map(Into::into).collect()
}

#[test]
fn init_overwrites_nothing_and_writes_all_or_nothing() {
    let folder = folder(&[("trades.csv", "mine")]);
    let done = p4cep(&folder, "init .");
    assert!(!done.succeeded && done.said.contains("trades.csv is in the way"), "{}", done.said);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    assert_eq!(fs::read_to_string(folder.path().join("trades.csv")).unwrap(), "mine");
    for _ in 0..2 {
        assert!(p4cep(&folder, "init new/it's;here").said.contains(r"cd 'new/it'\''s;here'"));
    }
}

#[test]
fn doctor_tells_found_broken_and_missing_programs_apart() {
    let folder = folder(&[
        ("p4c-bm2-ss", "#!/bin/sh\necho p4c-bm2-ss; echo Version 1.2.3"),
        ("simple_switch", "#!/bin/sh\necho libbm.so is missing >&2; exit 127"),
    ]);
    for file in fs::read_dir(&folder).unwrap() {
        fs::set_permissions(file.unwrap().path(), fs::Permissions::from_mode(0o755)).unwrap();
    }
    let done = finish(command(folder.path(), "doctor").env("PATH", folder.path()));
    let has = |parts: &[&str]| done.rows.lines().any(|line| parts.iter().all(|part| line.contains(part)));
    assert!(done.succeeded && has(&["found", "p4c-bm2-ss", "1.2.3"]) && has(&["broken", "libbm.so"]), "{}", done.rows);
    assert!(has(&["ready", "load"]) && has(&["no ", "--on bmv2", "needs simple_switch"]), "{}", done.rows);
    assert!(
        has(&["missing", "bfas"]) && has(&["Tofino", "p4lang/p4c"]) && has(&["apt install mininet"]),
        "{}",
        done.rows
    );
}

#[test]
fn each_commands_help_has_examples_whose_options_exist() {
    let (folder, commands) = (folder(&[]), commands());
    assert!(commands.len() >= 12);
    for name in commands {
        let help = p4cep(&folder, &format!("{name} --help")).rows;
        let (options, examples) = help.split_once("\nExample").expect(&name);
        let calls = Vec::from_iter(
            examples.split(['\n', '|', '&']).filter_map(|call| call.split_once(&format!("p4cep {name}"))),
        );
        assert!(!calls.is_empty(), "{help}");
        let mut used = calls.iter().flat_map(|(_, rest)| rest.split(' ')).filter(|word| word.starts_with("--"));
        assert_eq!(used.find(|option| !options.contains(option)), None, "{help}");
    }
}

#[test]
fn bash_completes_an_option_and_man_shows_every_command() {
    let folder = folder(&[]);
    let script = p4cep(&folder, "completions bash").rows
        + "COMP_WORDS=(p4cep run --tra); COMP_CWORD=2; _p4cep p4cep --tra run; echo ${COMPREPLY[*]}";
    fs::write(folder.path().join("complete"), script).unwrap();
    assert_eq!(finish(Command::new("bash").arg("complete").current_dir(&folder)).rows, "--trace\n");
    fs::write(folder.path().join("p4cep.1"), p4cep(&folder, "man").rows).unwrap();
    if toolchain::available(&["man", "groff"]) {
        let shown =
            finish(Command::new("man").args(["--warnings", "-l", "p4cep.1"]).current_dir(&folder).env("LC_ALL", "C"));
        assert!(shown.succeeded && shown.said.is_empty() && shown.rows.contains("--trace"), "{}", shown.said);
        commands()
            .iter()
            .for_each(|name| assert!(shown.rows.contains(&format!("P4CEP {}", name.to_uppercase())), "{name}"));
    }
}

#[test]
fn a_closed_pipe_ends_every_command_quietly() {
    let folder = folder(&[("q.cep", BOOKING), ("a.log", LOG)]);
    assert!(p4cep(&folder, "gen q.cep -o b").succeeded);
    let real = toolchain::available(&[toolchain::P4C, "simple_switch"]).then_some("run q.cep a.log --on bmv2");
    let always = [
        "run q.cep a.log",
        "run q.cep a.log --format table --on reference",
        "run q.cep a.log --trace 10.0.0.1",
        "run q.cep a.log --web --web-port 0",
        "replay b --generate --write /dev/stdout",
        "check q.cep",
        "explain q.cep",
        "doctor",
        "completions zsh",
        "man",
        "--help",
    ];
    for arguments in always.into_iter().chain(real) {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let done = finish(command(folder.path(), arguments).stdout(writer));
        let is_quiet = done.said.lines().all(|line| line.starts_with("serving"));
        assert!(done.succeeded && is_quiet, "{arguments}: {}", done.said);
    }
}

#[test]
fn a_terminal_shows_how_far_a_replay_of_a_file_has_come() {
    if !toolchain::available(&["script", "mkfifo"]) {
        return;
    }
    let every_request = "DEFINE A AS (Payload = /HTTP/) PATTERN request (A)";
    let folder = folder(&[("q.cep", every_request), ("a.log", &LOG.repeat(2000))]);
    assert!(p4cep(&folder, "gen q.cep -o b").succeeded);
    // Nobody reads the pipe until the bar has been seen, so the work is long on any machine.
    for work in ["replay b a.log --write /dev/stdout", "run q.cep a.log"] {
        let reader = "timeout --foreground 60 cat go; cat > /dev/null";
        let line = format!("stty cols 100 rows 20; rm -f go; mkfifo go; \"$P4CEP\" {work} | ({reader})");
        let mut script = Command::new("script");
        script.args(["-qec", &line, "/dev/null"]).env("P4CEP", env!("CARGO_BIN_EXE_p4cep")).env("TERM", "xterm");
        let mut terminal = script.current_dir(&folder).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (mut screen, mut shown) = (terminal.stdout.take().unwrap(), Vec::new());
        while !String::from_utf8_lossy(&shown).contains("% of 3.") {
            let mut more = [0; 256];
            let count = screen.read(&mut more).unwrap();
            shown.extend(&more[..count]);
            assert!(count > 0 && shown.len() < 1 << 16, "{}", String::from_utf8_lossy(&shown));
        }
        writeln!(fs::File::create(folder.path().join("go")).unwrap()).unwrap();
        screen.read_to_end(&mut shown).unwrap();
        assert!(terminal.wait().unwrap().success() && String::from_utf8_lossy(&shown).contains("46000 inputs"));
    }
}

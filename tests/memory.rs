//! Memory follows the rows that are held, and not the room that a window could need.

use std::fmt::Write;
use std::process::{Command, Stdio};

const KEYS: u32 = 30_000;

/// The rows that a query gives for one row of each key, and its peak memory in MB.
fn run(statement: &str) -> (usize, i64) {
    let folder = tempfile::tempdir().unwrap();
    let mut records = String::new();
    (0..KEYS).for_each(|key| writeln!(records, "{},{key},7", key / 100).unwrap());
    std::fs::write(folder.path().join("s.csv"), records).unwrap();
    std::fs::write(folder.path().join("q.cep"), format!("STREAM s (time UINT32, k UINT32, v INT32); {statement};"))
        .unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_p4cep"));
    let output =
        command.current_dir(&folder).args(["run", "q.cep", "s.csv"]).stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success());
    // SAFETY: the structure is plain numbers, which the call fills in.
    let usage = unsafe {
        let mut usage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    (output.stdout.iter().filter(|&&byte| byte == b'\n').count(), usage.ru_maxrss / 1024)
}

/// With all its room, each key would take over 20 kB.
#[test]
fn keys_with_one_row_take_little_of_a_long_window() {
    for (statement, rows) in [
        ("select k, sum(v) from s group by k window size 1000", 0),
        ("select k, sum(v) from s group by bounded(k, 0, 99999) window size 1000", 0),
        ("select k, sum(v) from s group by k window tumbling 1 minute lateness 1 day", KEYS as usize),
    ] {
        let (written, megabytes) = run(statement);
        assert!(written == rows && megabytes < 150, "{statement}: {written} rows in {megabytes} MB");
    }
}

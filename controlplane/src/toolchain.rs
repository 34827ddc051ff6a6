//! Finds the P4 programs on this machine, and compiles with p4c.

use crate::error::Doing;
use crate::launch::{die_with_thread, inherit, memory_file, path_of};
use crate::{Entry, Error, Result, Thrift};
use prost::Message;
use sha2::{Digest, Sha256};
use std::env;
use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::Command;

pub const P4C: &str = "p4c-bm2-ss";
/// The programs of Intel's models of Tofino 1 and 2 that need no driver.
pub const TOFINO_MODEL: &str = "tofino_test_harness";
pub const TOFINO2_MODEL: &str = "jbay_test_harness";
/// No program, but needed like one by the switches that are started here.
pub const NAMESPACES: &str = "network namespaces";
const CACHED_PROGRAMS: usize = 200;

#[derive(Clone, PartialEq, Eq, Message)]
pub struct Compiled {
    /// The program as BMv2 loads it.
    #[prost(string, tag = "1")]
    pub json: String,
    /// Binary P4Info.
    #[prost(bytes = "vec", tag = "2")]
    pub p4info: Vec<u8>,
}

impl Compiled {
    /// Finds the entries that a switch would refuse. BMv2 cannot take back a staged program, so ask before staging.
    pub fn check(&self, tables: &[(&str, &[Entry])]) -> Result<()> {
        let program = Thrift::describe(&self.json)?;
        tables.iter().try_for_each(|(table, entries)| program.table(table)?.check_contents(entries))
    }
}

pub fn find(name: &str) -> Result<PathBuf> {
    which::which(name).map_err(|_| Error::Missing { program: name.into(), remedy: remedy(name) })
}

/// Where to get a program.
pub fn remedy(name: &str) -> &'static str {
    match name {
        P4C => "Install p4lang-p4c (see https://github.com/p4lang/p4c), or use the p4lang/p4c Docker image",
        "simple_switch" | "simple_switch_grpc" | "simple_switch_CLI" => {
            "Install p4lang-bmv2 (see https://github.com/p4lang/behavioral-model), or use the p4lang/p4c Docker image"
        }
        "p4c-barefoot" | "bfas" | "p4c-gen-conf" => {
            "Get the Tofino back end of https://github.com/p4lang/p4c, or Intel's P4 Studio"
        }
        TOFINO_MODEL | TOFINO2_MODEL => {
            "Build simple_test_harness, in pkgsrc/tofino-model of https://github.com/p4lang/open-p4studio"
        }
        "mn" | "mnexec" => "Install Mininet: `apt install mininet` on Debian and Ubuntu",
        "unshare" | "nsenter" => "Install util-linux",
        "ip" => "Install iproute2",
        NAMESPACES => "Be root, or allow unprivileged user namespaces. Docker needs --privileged",
        _ => "Install it with the system's package manager",
    }
}

/// Programs that are installed together. All others are of the group `system`.
const GROUPS: [(&str, &[&str]); 7] = [
    ("bmv2", &[P4C, "simple_switch", "simple_switch_grpc", "simple_switch_CLI"]),
    ("mininet", &["mn", "mnexec"]),
    ("tofino", &["p4c-barefoot", "bfas", "p4c-gen-conf"]),
    ("tofino-model", &[TOFINO_MODEL]),
    ("tofino2-model", &[TOFINO2_MODEL]),
    ("viewers", &["chromium", "dot", "groff", "man"]),
    ("system", &[]),
];

/// `groups` are separated by commas, and 1 stands for all.
fn is_required(name: &str, groups: &str) -> bool {
    let known = GROUPS.map(|(group, _)| group);
    let listed = if groups == "1" { known.into() } else { Vec::from_iter(groups.split_terminator(',')) };
    assert!(groups == "0" || listed.iter().all(|group| known.contains(group)), "`{groups}` is no list of {known:?}");
    listed.contains(&GROUPS.iter().find(|(_, names)| names.contains(&name)).map_or("system", |(group, _)| group))
}

/// Whether a test that needs these programs can run.
///
/// # Panics
/// If one is missing whose group `P4CEP_REQUIRE_TOOLCHAIN` lists.
pub fn available(names: &[&str]) -> bool {
    let groups = env::var("P4CEP_REQUIRE_TOOLCHAIN").unwrap_or_default();
    let missing = names.iter().filter_map(|name| Some((is_required(name, &groups), find(name).err()?)));
    let Some((is_required, missing)) = missing.min_by_key(|(is_required, _)| !is_required) else { return true };
    assert!(!is_required, "{missing}");
    let line = format!("SKIPPED {}: {missing}\n", std::thread::current().name().unwrap_or("test"));
    // The test harness captures eprintln!, but not this.
    let _ = io::stderr().write_all(line.as_bytes());
    false
}

/// Compiles a self-contained v1model program, and blocks meanwhile. Results are kept in `P4CEP_CACHE`, or else in
/// `p4cep` under the user's cache directory.
pub fn compile(p4_source: &str) -> Result<Compiled> {
    let compiler = find(P4C)?;
    let cached = cache_directory().zip(cache_name(&compiler, p4_source)).map(|(directory, name)| directory.join(name));
    if let Some(compiled) = cached.as_deref().and_then(read_cached) {
        return Ok(compiled);
    }
    let compiled = run_p4c(&compiler, p4_source)?;
    if let Some(path) = cached {
        // A cache that cannot be written costs only time.
        let _ = write_cached(&path, &compiled);
    }
    Ok(compiled)
}

/// Works on files that have no name, so that no signal can leave one behind.
fn run_p4c(compiler: &Path, source: &str) -> Result<Compiled> {
    let (json, p4info) = (memory_file(b"")?, memory_file(b"")?);
    let mut command = Command::new(compiler);
    command.args(["--std", "p4-16", "--p4runtime-format", "binary", "--Wdisable=deprecated", "--p4runtime-file"]);
    command.arg(path_of(&p4info)).arg("-o").arg(path_of(&json)).arg("/dev/stdin");
    command.stdin(memory_file(source.as_bytes())?);
    inherit(&mut command, &json);
    inherit(&mut command, &p4info);
    die_with_thread(&mut command);
    let output = command.output().doing("run p4c-bm2-ss")?;
    if !output.status.success() {
        let messages = String::from_utf8_lossy(&output.stderr).replace("/dev/stdin", "program.p4");
        return Err(Error::Compile(format!("{}\n({})", messages.trim_end(), output.status)));
    }
    let json = fs::read_to_string(path_of(&json)).doing("read p4c's output")?;
    if json.is_empty() {
        return Err(Error::Compile("it wrote nothing. The program needs a `main`".into()));
    }
    Ok(Compiled { json, p4info: fs::read(path_of(&p4info)).doing("read p4c's output")? })
}

/// None if others could plant a program there.
fn cache_directory() -> Option<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let root = variable("P4CEP_CACHE").or_else(|| {
        let user = variable("XDG_CACHE_HOME").filter(|path| path.is_absolute());
        Some(user.or_else(|| Some(env::home_dir()?.join(".cache")))?.join("p4cep"))
    })?;
    let directory = root.join("p4c");
    DirBuilder::new().recursive(true).mode(0o700).create(&directory).ok()?;
    let metadata = directory.symlink_metadata().ok()?;
    (metadata.uid() == nix::unistd::geteuid().as_raw() && metadata.mode() & 0o022 == 0).then_some(directory)
}

fn cache_name(compiler: &Path, source: &str) -> Option<String> {
    let compiler = compiler.canonicalize().ok()?;
    let metadata = compiler.metadata().ok()?;
    let identity = format!("{compiler:?} {} {} {}\n", metadata.len(), metadata.mtime(), metadata.mtime_nsec());
    let digest = Sha256::new().chain_update(identity).chain_update(source).finalize();
    Some(digest.iter().map(|byte| format!("{byte:02x}")).collect::<String>() + ".compiled")
}

fn read_cached(path: &Path) -> Option<Compiled> {
    let bytes = fs::read(path).ok()?;
    let (checksum, body) = bytes.split_at_checked(Sha256::output_size())?;
    (Sha256::digest(body)[..] == *checksum).then(|| Compiled::decode(body).ok())?
}

fn write_cached(path: &Path, compiled: &Compiled) -> io::Result<()> {
    let directory = path.parent().ok_or(io::ErrorKind::NotFound)?;
    let body = compiled.encode_to_vec();
    let mut file = tempfile::Builder::new().suffix(".compiled").tempfile_in(directory)?;
    file.write_all(&Sha256::digest(&body))?;
    file.write_all(&body)?;
    file.persist(path)?;

    let ours = fs::read_dir(directory)?.flatten().filter(|file| file.path().extension() == path.extension());
    let mut by_age: Vec<_> =
        ours.filter_map(|file| Some((file.metadata().ok()?.modified().ok()?, file.path()))).collect();
    by_age.sort();
    by_age.iter().rev().skip(CACHED_PROGRAMS).try_for_each(|(_, old)| fs::remove_file(old))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_cache_file_is_a_miss() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("a.compiled");
        let compiled = Compiled { json: "{}".into(), p4info: vec![1, 2, 3] };
        write_cached(&path, &compiled).unwrap();
        assert_eq!(read_cached(&path), Some(compiled));
        let whole = fs::read(&path).unwrap();
        for length in 0..whole.len() {
            fs::write(&path, &whole[..length]).unwrap();
            assert_eq!(read_cached(&path), None);
        }
    }

    #[test]
    fn the_cache_is_bounded_and_spares_other_files() {
        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join("notes.txt"), "").unwrap();
        for number in 0..CACHED_PROGRAMS + 5 {
            write_cached(&directory.path().join(format!("{number}.compiled")), &Compiled::default()).unwrap();
        }
        assert_eq!(fs::read_dir(&directory).unwrap().count(), CACHED_PROGRAMS + 1);
        assert!(directory.path().join("notes.txt").exists());
    }

    #[test]
    fn each_group_of_programs_is_required_on_its_own() {
        let programs = [P4C, "mn", "bfas", TOFINO_MODEL, "dot", "ip"];
        let required = |groups| Vec::from_iter(programs.into_iter().filter(|name| is_required(name, groups)));
        assert_eq!(required("bmv2,mininet,system"), [P4C, "mn", "ip"]);
        assert_eq!(required("tofino"), ["bfas"]);
        assert_eq!(required("1"), programs);
        assert!(required("").is_empty() && required("0").is_empty());
    }

    #[test]
    #[should_panic(expected = "is no list of")]
    fn a_misspelled_group_is_no_reason_to_skip() {
        is_required(P4C, "bmv");
    }
}

//! `p4cep init`

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use p4cep_workloads::samples;

const README: (&str, &str) = ("README.md", include_str!("init.md"));

#[derive(clap::Args)]
#[command(after_help = "Example:\n  p4cep init demo && cd demo && p4cep run booking.cep booking.log")]
pub(super) struct Init {
    /// The directory to write in, which is made if need be. No file is overwritten
    #[arg(value_name = "DIR")]
    directory: PathBuf,
}

/// As one word of a shell's command, and not as an option.
fn shell_word(path: &str) -> String {
    let path = if path.starts_with('-') { format!("./{path}") } else { path.into() };
    let is_plain = path.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c));
    if is_plain { path } else { format!("'{}'", crate::explain::printable(&path).replace('\'', r"'\''")) }
}

impl Init {
    pub(super) fn run(self) -> Result<()> {
        let files = samples::FILES.into_iter().chain([README]).map(|(name, text)| (self.directory.join(name), text));
        let missing =
            Vec::from_iter(files.filter(|(path, text)| !fs::read(path).is_ok_and(|held| held == text.as_bytes())));
        if let Some((taken, _)) = missing.iter().find(|(path, _)| path.symlink_metadata().is_ok()) {
            bail!("{} is in the way, so nothing was written; name another directory", taken.display());
        }
        fs::create_dir_all(&self.directory).with_context(|| format!("cannot make {}", self.directory.display()))?;
        for (path, text) in missing {
            let written = File::create_new(&path).and_then(|mut file| file.write_all(text.as_bytes()));
            written.with_context(|| format!("cannot write {}", path.display()))?;
        }
        super::say(format!(
            "wrote two queries with their input, and a README. Try:\n  cd {}\n  p4cep run booking.cep booking.log",
            shell_word(&self.directory.to_string_lossy())
        ));
        Ok(())
    }
}

//! `p4cep completions` and `p4cep man`, both made from the definitions of the arguments.

use std::io::Write;

use anyhow::Result;
use clap::CommandFactory;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};

use super::Arguments;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  source <(p4cep completions bash)\n  \
                        p4cep completions fish > ~/.config/fish/completions/p4cep.fish")]
pub(super) struct Completions {
    /// The shell to write them for
    shell: clap_complete::Shell,
}

impl Completions {
    pub(super) fn run(self) -> Result<()> {
        // The generator panics if it cannot write.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Arguments::command(), "p4cep", &mut script);
        Ok(std::io::stdout().write_all(&script)?)
    }
}

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  p4cep man | man -l -\n  p4cep man > ~/.local/share/man/man1/p4cep.1")]
pub(super) struct Manual {}

/// One command's part of the page, whose headings become subheadings.
fn section(command: &clap::Command) -> Result<String> {
    let (man, mut parts) = (Man::new(command.clone()), Vec::new());
    man.render_synopsis_section(&mut parts)?;
    man.render_description_section(&mut parts)?;
    man.render_options_section(&mut parts)?;
    let parts = String::from_utf8(parts)?;
    let demoted = parts.lines().filter(|line| !line.contains(".ds Aq ")).map(|line| match line.strip_prefix(".SH ") {
        Some("SYNOPSIS" | "DESCRIPTION" | "OPTIONS") => ".PP\n".to_owned(),
        Some(heading) => format!(".SS {heading}\n"),
        None => format!("{line}\n"),
    });
    let heading =
        Roff::new().control("SH", [command.get_bin_name().unwrap_or_default().to_uppercase().as_str()]).to_roff();
    Ok(heading + &String::from_iter(demoted) + &examples(command))
}

fn examples(command: &clap::Command) -> String {
    let mut roff = Roff::new();
    roff.control("PP", []).control("nf", []);
    command.get_after_help().unwrap_or_default().to_string().lines().for_each(|line| _ = roff.text([roman(line)]));
    roff.control("fi", []).to_roff()
}

impl Manual {
    pub(super) fn run(self) -> Result<()> {
        let mut command = Arguments::command().disable_help_subcommand(true);
        command.build();
        let (man, mut page) = (Man::new(command.clone()), Vec::new());
        man.render_title(&mut page)?;
        man.render_name_section(&mut page)?;
        man.render_synopsis_section(&mut page)?;
        man.render_description_section(&mut page)?;
        page.extend(examples(&command).bytes());
        for subcommand in command.get_subcommands() {
            page.extend(section(subcommand)?.bytes());
        }
        Ok(std::io::stdout().write_all(&page)?)
    }
}

//! Runs the examples in the README, in docs/ and in the README that `init` writes.
//!
//! | Block | Check |
//! |---|---|
//! | `sh` | Each command succeeds |
//! | `console` | Each command after `$ ` prints what follows it, where `...` is any text, or alone on a line any lines |
//! | `cep` | The query compiles |
//! | `cep NAME` | It is saved under that name, for later commands |
//!
//! Builds and benchmarks are not run. The make targets and cargo examples that they name must exist.

mod page;
mod session;

use p4cep_controlplane::testing::in_own_network;
use p4cep_controlplane::{toolchain, try_isolating};

use page::Page;

#[test]
fn examples_that_need_no_other_program_run() {
    let ran: usize = Page::all().iter().map(|page| session::run(page, |needs| needs.is_empty())).sum();
    assert!(ran > 30, "only {ran} examples were found");
}

/// They open ports and make interfaces, so they have a network of their own.
#[test]
fn examples_that_need_other_programs_run() {
    let pages = Vec::from_iter(Page::all().into_iter().filter(Page::needs_programs));
    assert!(!pages.is_empty());
    if try_isolating().is_err() {
        toolchain::available(&[toolchain::NAMESPACES]);
    } else if in_own_network() {
        pages.iter().for_each(|page| _ = session::run(page, toolchain::available));
    }
}

#[test]
fn links_lead_to_files_and_headings_that_exist() {
    let links = regex_automata::meta::Regex::new(r"\]\([^):\s]+\)").unwrap();
    let mut checked = 0;
    for page in Page::all() {
        for link in links.find_iter(&page.text).map(|found| &page.text[found.start() + 2..found.end() - 1]) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let path = if file.is_empty() { page.path.clone() } else { page.path.with_file_name(file) };
            assert!(path.exists(), "{}: {link}", page.path.display());
            let anchor_of = |line: &str| {
                let title = line.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
                title.replace(|c: char| !c.is_alphanumeric() && c != '-' && c != '_', "")
            };
            let is_heading = |line: &str| line.starts_with('#') && anchor_of(line) == anchor;
            let found = anchor.is_empty() || std::fs::read_to_string(&path).unwrap().lines().any(is_heading);
            assert!(found, "{}: {link}", page.path.display());
            checked += 1;
        }
    }
    assert!(checked > 20);
}

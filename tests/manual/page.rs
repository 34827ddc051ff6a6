//! Finds the examples in a page.

use std::fs;
use std::path::{Path, PathBuf};

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Words of a command, and the programs that it then needs.
const NEEDS: [(&str, &[&str]); 12] = [
    ("--on bmv2", &["p4c-bm2-ss", "simple_switch"]),
    ("--on mininet", &["p4c-bm2-ss", "simple_switch", "mn"]),
    ("p4c-bm2-ss ", &["p4c-bm2-ss"]),
    ("simple_switch ", &["p4c-bm2-ss", "simple_switch", "ss"]),
    ("simple_switch_grpc ", &["p4c-bm2-ss", "simple_switch_grpc", "ss"]),
    ("p4c-barefoot ", &["p4c-barefoot"]),
    ("bfas ", &["bfas"]),
    ("p4c-gen-conf ", &["p4c-gen-conf"]),
    ("ip link", &["ip"]),
    ("ethtool ", &["ethtool"]),
    ("curl ", &["curl"]),
    ("| dot ", &["dot"]),
];
const KEYWORDS: [&str; 9] = ["define", "pattern", "stream", "table", "select", "param", "idle", "union", "decouple"];

pub enum Example {
    Query { name: Option<String>, text: String },
    Command { text: String, prints: Option<String> },
}

pub struct Page {
    pub path: PathBuf,
    pub text: String,
    /// The examples under each heading, which may depend on each other.
    pub sections: Vec<Vec<Example>>,
}

pub fn needs(section: &[Example]) -> Vec<&'static str> {
    let has = |words| section.iter().any(|one| matches!(one, Example::Command { text, .. } if text.contains(words)));
    NEEDS.iter().filter(|(words, _)| has(words)).flat_map(|(_, programs)| programs.iter().copied()).collect()
}

/// A command goes on after a backslash, and a loop until its `done`.
fn commands(lines: &[&str], is_console: bool) -> Vec<Example> {
    let mut all = Vec::<(String, String)>::new();
    for line in lines {
        match (all.last_mut(), line.strip_prefix("$ ")) {
            (Some((text, _)), _) if text.ends_with('\\') || (text.starts_with("for ") && !text.ends_with("done")) => {
                *text += &format!("\n{line}")
            }
            (Some((_, prints)), None) if is_console => *prints += &format!("{line}\n"),
            _ if line.is_empty() || line.starts_with('#') => {}
            (_, prompted) => all.push((prompted.unwrap_or(line).into(), String::new())),
        }
    }
    all.into_iter().map(|(text, prints)| Example::Command { text, prints: is_console.then_some(prints) }).collect()
}

fn examples(info: &str, lines: &[&str]) -> Vec<Example> {
    let (language, name) = info.split_once(' ').map_or((info, None), |(language, name)| (language, Some(name.into())));
    let text = lines.join("\n") + "\n";
    let first_word = text.split_whitespace().next().unwrap_or_default().to_lowercase();
    match language {
        "sh" | "console" => commands(lines, language == "console"),
        "cep" => vec![Example::Query { name, text }],
        "" if KEYWORDS.contains(&first_word.as_str()) => examples("cep", lines),
        "" if ["p4cep", "cargo", "make"].contains(&first_word.as_str()) => examples("sh", lines),
        _ => Vec::new(),
    }
}

impl Page {
    pub fn all() -> Vec<Self> {
        let docs = fs::read_dir(Path::new(ROOT).join("docs")).unwrap().map(|file| file.unwrap().path());
        let others = ["README.md", "src/cli/init.md"].map(|name| Path::new(ROOT).join(name));
        docs.filter(|path| path.extension().is_some_and(|ending| ending == "md"))
            .chain(others)
            .map(Self::read)
            .collect()
    }

    fn read(path: PathBuf) -> Self {
        let (text, mut sections) = (fs::read_to_string(&path).unwrap(), vec![Vec::new()]);
        let mut lines = text.lines();
        while let Some(line) = lines.next() {
            if let Some(info) = line.strip_prefix("```") {
                let block = Vec::from_iter(lines.by_ref().take_while(|line| *line != "```"));
                sections.last_mut().unwrap().extend(examples(info, &block));
            } else if line.starts_with("## ") {
                sections.push(Vec::new());
            }
        }
        Self { path, text, sections }
    }

    pub fn needs_programs(&self) -> bool {
        self.sections.iter().any(|section| !needs(section).is_empty())
    }
}

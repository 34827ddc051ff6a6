//! Errors in a query: the place, the cause and a remedy.

use std::fmt::{self, Write};

/// A range of bytes in the query text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    pub start: usize,
    pub end: usize,
}

impl Span {
    pub fn to(self, last: Span) -> Span {
        Span { start: self.start, end: last.end }
    }

    /// The line, counted from 1, on which the span starts.
    pub fn line(self, source: &str) -> usize {
        memchr::memchr_iter(b'\n', &source.as_bytes()[..self.start]).count() + 1
    }

    /// The spanned text on one line, in printable ASCII, so that it is safe in a comment.
    pub fn excerpt(self, source: &str) -> String {
        const LONGEST: usize = 100;
        let words: Vec<&str> = source[self.start..self.end].split_whitespace().take(LONGEST).collect();
        let printable = |c: char| if c == ' ' || c.is_ascii_graphic() { c } else { '?' };
        let text: String = words.join(" ").chars().map(printable).collect();
        if text.len() > LONGEST { format!("{} ...", &text[..LONGEST]) } else { text }
    }

    /// Points back to a clause of the query.
    pub fn quoted(self, source: &str) -> String {
        format!("line {}: {}", self.line(source), self.excerpt(source))
    }

    pub fn error(self, cause: impl Into<String>, remedy: impl Into<String>) -> Diagnostic {
        Diagnostic { span: self, cause: cause.into(), remedy: remedy.into() }
    }
}

#[derive(Clone, Debug)]
pub struct Diagnostic {
    pub span: Span,
    pub cause: String,
    pub remedy: String,
}

pub type Result<T> = std::result::Result<T, Diagnostic>;

impl Diagnostic {
    /// The message with its line and a caret under the place.
    pub fn render(&self, file: &str, source: &str) -> String {
        /// How much of a very long line is shown on each side of the place.
        const CONTEXT: usize = 100;
        let (before, after) = source.split_at(self.span.start);
        let shown = |c: char| if c.is_control() { ' ' } else { c };
        let left: Vec<char> = before.rsplit('\n').next().unwrap_or_default().chars().map(shown).collect();
        let right: String = after.lines().next().unwrap_or_default().chars().map(shown).take(CONTEXT).collect();
        let column = left.len() + 1;
        let left = String::from_iter(&left[left.len().saturating_sub(CONTEXT)..]);
        let marked = source[self.span.start..self.span.end].chars().count().min(right.chars().count()).max(1);
        let line = self.span.line(source);
        let margin = " ".repeat(line.to_string().len());
        let mut text = format!("{}\n{margin}--> {file}:{line}:{column}\n{line} | {left}{right}\n", self.cause);
        let _ = writeln!(text, "{margin} | {}{}", " ".repeat(left.chars().count()), "^".repeat(marked));
        text + &format!("{margin} = help: {}", self.remedy)
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.cause, self.remedy)
    }
}

impl std::error::Error for Diagnostic {}

/// A remedy for an unknown name: the nearest known one, or else all of them.
pub fn suggest<'a>(unknown: &str, known: impl IntoIterator<Item = &'a str>, what: &str) -> String {
    let known: Vec<&str> = known.into_iter().filter(|name| !name.is_empty()).collect();
    let distance = |name: &&&str| strsim::damerau_levenshtein(&name.to_lowercase(), &unknown.to_lowercase());
    match known.iter().min_by_key(distance) {
        Some(near) if distance(&near) <= unknown.len().div_ceil(3) => format!("did you mean `{near}`?"),
        Some(_) => format!("the {what} are {}", known[..known.len().min(20)].join(", ")),
        None => format!("there are no {what} here"),
    }
}

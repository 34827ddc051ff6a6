//! Errors in a query: the place, the cause and a remedy.

use std::fmt;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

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

/// A [`Diagnostic`] with its place in a file. It displays as the line with a caret under the place.
#[derive(Clone, Debug)]
pub struct Located {
    pub file: String,
    /// Counted from 1.
    pub line: usize,
    /// In characters, counted from 1.
    pub column: usize,
    pub cause: String,
    pub remedies: Vec<String>,
    line_text: String,
    marked: std::ops::Range<usize>,
}

impl Diagnostic {
    pub fn located(&self, file: &str, source: &str) -> Located {
        let (before, after) = source.split_at(self.span.start);
        let left = before.rsplit('\n').next().unwrap_or_default();
        let right = after.lines().next().unwrap_or_default();
        Located {
            file: file.into(),
            line: self.span.line(source),
            column: left.chars().count() + 1,
            cause: self.cause.clone(),
            remedies: vec![self.remedy.clone()],
            line_text: [left, right].concat(),
            marked: left.len()..left.len() + right.len().min(self.span.end - self.span.start),
        }
    }
}

impl fmt::Display for Located {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = Snippet::source(&self.line_text).path(&self.file).line_start(self.line);
        let message = Level::ERROR
            .no_name()
            .primary_title(&self.cause)
            .element(line.annotation(AnnotationKind::Primary.span(self.marked.clone())))
            .elements(self.remedies.iter().map(|remedy| Level::HELP.message(remedy.replace(char::is_control, " "))));
        f.write_str(&Renderer::plain().render(&[message]))
    }
}

impl std::error::Error for Located {}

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

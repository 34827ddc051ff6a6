//! Bars and spinners on standard error. They show only on a terminal, and only once the work has proved long.

use std::io::{self, IsTerminal, Write};
use std::sync::LazyLock;
use std::time::Duration;

use indicatif::{HumanCount, MultiProgress, ProgressBar, ProgressFinish, ProgressState, ProgressStyle};
use p4cep_runtime::run::inputs::Input;

const SHOWN_AFTER: Duration = Duration::from_millis(400);
const REDRAWN_EVERY: Duration = Duration::from_millis(100);

static SHOWN: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the template is well formed").progress_chars("█▌░")
}

/// It shows a while after its work has begun, and goes away when it is finished or dropped.
fn styled(style: ProgressStyle, has_begun: impl Fn(&ProgressBar) -> bool + Send + 'static) -> ProgressBar {
    let bar = ProgressBar::hidden().with_style(style).with_finish(ProgressFinish::AndClear);
    if io::stderr().is_terminal() {
        let waiting = bar.downgrade();
        let unfinished = move || waiting.upgrade().filter(|bar| !bar.is_finished());
        std::thread::spawn(move || {
            while unfinished().is_some_and(|bar| !has_begun(&bar)) {
                std::thread::sleep(REDRAWN_EVERY);
            }
            std::thread::sleep(SHOWN_AFTER);
            unfinished().into_iter().for_each(|bar| SHOWN.add(bar).enable_steady_tick(REDRAWN_EVERY));
        });
    }
    bar
}

pub(super) fn bar(template: &str) -> ProgressBar {
    styled(style(template), |_| true)
}

/// For work of unknown length.
pub(super) fn spinner(doing: &str) -> ProgressBar {
    bar("{spinner} {msg}, {elapsed}").with_message(doing.to_owned())
}

/// Follows the reading of these inputs by their bytes, or spins if one is a pipe. `items` is shown beside it.
pub(super) fn reading<'a>(
    doing: &str,
    inputs: impl IntoIterator<Item = &'a mut Input>,
    items: Option<ProgressBar>,
) -> ProgressBar {
    let inputs = Vec::from_iter(inputs);
    let length = |input: &&mut Input| input.path.metadata().ok().filter(|_| input.is_file()).map(|file| file.len());
    let bytes = inputs.iter().map(length).sum::<Option<u64>>().filter(|&bytes| bytes > 0 && io::stderr().is_terminal());
    let template = match bytes {
        Some(_) => "{msg} {bar:24} {percent}% of {total_bytes}{items}, {eta} left",
        None => "{spinner} {msg}{items}, {elapsed}",
    };
    let counted = items.clone();
    let has_begun = move |bar: &ProgressBar| counted.iter().chain([bar]).any(|bar| bar.position() > 0);
    let count = move |_: &ProgressState, out: &mut dyn std::fmt::Write| {
        items.iter().for_each(|items| write!(out, ", {} inputs", HumanCount(items.position())).unwrap_or_default());
    };
    let bar = styled(style(template).with_key("items", count), has_begun).with_message(doing.to_owned());
    if let Some(bytes) = bytes {
        bar.set_length(bytes);
        inputs.into_iter().for_each(|input| input.progress = Some(bar.downgrade()));
    }
    bar
}

/// Takes the bars off the screen while something else is written to it.
pub(super) fn aside<T>(write: impl FnOnce() -> T) -> T {
    SHOWN.suspend(write)
}

/// A writer of whole lines to the terminal that the bars are on.
pub(super) struct Aside<W>(pub W);

impl<W: Write> Write for Aside<W> {
    fn write(&mut self, lines: &[u8]) -> io::Result<usize> {
        aside(|| self.0.write_all(lines)).map(|()| lines.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

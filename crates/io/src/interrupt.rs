//! The process's request to end its input now, which Ctrl-C makes.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// How often a thread that waits looks for the request.
pub const POLL: Duration = Duration::from_millis(25);

static REQUESTED: AtomicBool = AtomicBool::new(false);
static WRITING: Mutex<()> = Mutex::new(());

/// Makes the request. A second one ends the process, though not in the middle of a [`whole`].
pub fn request() {
    if REQUESTED.swap(true, Ordering::Relaxed) {
        whole(|| std::process::exit(130))
    }
}

#[inline(always)]
pub fn came() -> bool {
    REQUESTED.load(Ordering::Relaxed)
}

/// Does a short piece of work that must not be left half done.
pub fn whole<T>(work: impl FnOnce() -> T) -> T {
    let _writing = WRITING.lock().unwrap_or_else(PoisonError::into_inner);
    work()
}

/// Sleeps for this long, or until the request.
pub fn sleep(duration: Duration) {
    let started = Instant::now();
    while let Some(left) = duration.checked_sub(started.elapsed()).filter(|_| !came()) {
        std::thread::sleep(left.min(POLL));
    }
}

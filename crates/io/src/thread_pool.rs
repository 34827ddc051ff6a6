//! The threads that share a process's work. Whoever waits for a job does other jobs meanwhile, so it is one of them.

use std::sync::{LazyLock, OnceLock};

use crossbeam_channel::{Receiver, Sender, bounded, select_biased, unbounded};

/// More would only wait for the one thread that takes their results in order.
const MOST_BY_DEFAULT: usize = 16;

type Work = Box<dyn FnOnce() + Send>;

static THREADS: OnceLock<usize> = OnceLock::new();
static QUEUE: LazyLock<(Sender<Work>, Receiver<Work>)> = LazyLock::new(|| {
    let (sender, receiver) = unbounded::<Work>();
    for _ in 1..threads() {
        let queue = receiver.clone();
        // A thread that cannot start leaves its share to the others.
        let _ = std::thread::Builder::new().spawn(move || queue.iter().for_each(|work| work()));
    }
    (sender, receiver)
});

/// Sets the number of threads, the caller's included. Only a call before the first job counts.
pub fn set_threads(count: usize) {
    THREADS.get_or_init(|| count.max(1));
}

/// By default, one for each core.
pub fn threads() -> usize {
    *THREADS.get_or_init(|| std::thread::available_parallelism().map_or(1, |cores| cores.get().min(MOST_BY_DEFAULT)))
}

pub struct Job<T>(Receiver<T>);

impl<T: Send + 'static> Job<T> {
    pub fn start(work: impl FnOnce() -> T + Send + 'static) -> Self {
        let (sender, receiver) = bounded(1);
        // Either may fail only if nobody wants the result.
        let _ = QUEUE.0.send(Box::new(move || drop(sender.send(work()))));
        Self(receiver)
    }

    pub fn is_done(&self) -> bool {
        !self.0.is_empty()
    }

    pub fn finish(self) -> T {
        loop {
            select_biased! {
                recv(self.0) -> result => return result.expect("the job did not panic"),
                recv(QUEUE.1) -> work => work.expect("the queue stays open")(),
            }
        }
    }
}

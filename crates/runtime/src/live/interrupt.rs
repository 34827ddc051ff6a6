//! Ctrl-C as a request to finish in good order.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use p4cep_io::interrupt;
use tokio::signal::unix::{SignalKind, signal};

/// `timeout` signals the process and then its group, which is not a second request.
const ECHO: Duration = Duration::from_millis(100);

pub struct Interrupt(());

impl Interrupt {
    /// From now on SIGINT or SIGTERM is only noted, and ends the input. A second one ends the process.
    pub fn catch() -> std::io::Result<Self> {
        static IS_CAUGHT: AtomicBool = AtomicBool::new(false);
        if IS_CAUGHT.swap(true, Ordering::Relaxed) {
            return Ok(Self(()));
        }
        let runtime = crate::install::runtime()?;
        let (mut interrupt, mut terminate) = {
            let _inside = runtime.enter();
            (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?)
        };
        std::thread::spawn(move || {
            let mut first = None;
            loop {
                runtime.block_on(async {
                    tokio::select! { _ = interrupt.recv() => {} _ = terminate.recv() => {} }
                });
                if first.is_none_or(|first: Instant| first.elapsed() > ECHO) {
                    interrupt::request();
                }
                first.get_or_insert_with(Instant::now);
            }
        });
        Ok(Self(()))
    }

    pub fn wait(&self) {
        interrupt::sleep(Duration::MAX);
    }

    pub fn came(&self) -> bool {
        interrupt::came()
    }
}

//! Keeps a thread on one processor for a while.

use std::mem;

#[derive(Clone, Copy)]
pub(crate) struct Processor(usize);

/// Gives the thread its processors back when it is dropped, so that the threads that it starts are not confined.
pub(crate) struct Pinned(libc::cpu_set_t);

fn allow(processors: &libc::cpu_set_t) -> bool {
    // SAFETY: the pointer and the length describe the set, which is only read.
    unsafe { libc::sched_setaffinity(0, size_of_val(processors), processors) == 0 }
}

impl Processor {
    pub(crate) fn current() -> Option<Self> {
        // SAFETY: it takes no argument.
        let number = unsafe { libc::sched_getcpu() };
        (0..libc::CPU_SETSIZE).contains(&number).then_some(Self(number as usize))
    }

    /// None if the thread may no longer run there.
    pub(crate) fn pin(self) -> Option<Pinned> {
        // SAFETY: zero is an empty set, the processor's number is within one, and the length is that of the set.
        let (before, only) = unsafe {
            let [mut before, mut only]: [libc::cpu_set_t; 2] = mem::zeroed();
            libc::CPU_SET(self.0, &mut only);
            (libc::sched_getaffinity(0, size_of_val(&before), &mut before) == 0).then_some((before, only))?
        };
        allow(&only).then(|| Pinned(before))
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        allow(&self.0);
    }
}

#[cfg(test)]
mod tests {
    use super::Processor;

    fn allowed() -> String {
        let status = std::fs::read_to_string("/proc/thread-self/status").unwrap();
        status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap().trim().into()
    }

    #[test]
    fn a_thread_stays_on_one_processor_only_while_it_is_pinned() {
        let (before, processor) = (allowed(), Processor::current().unwrap());
        let pinned = processor.pin().unwrap();
        assert_eq!(allowed(), processor.0.to_string());
        drop(pinned);
        assert_eq!(allowed(), before);
    }
}

//! Gives the memory that a server has freed back to the system.
//!
//! glibc returns only the top of a heap by itself, so one small allocation that lives on keeps all
//! that a crowd of connections had used below it. The allocators of musl and Apple need no help.

use std::thread;
use std::time::{Duration, Instant};

/// A pass stops each thread's allocations while it walks that thread's heap, so the pause after it
/// is this many times as long, within these bounds.
const REST: u32 = 2000;
const PAUSE: (Duration, Duration) = (Duration::from_secs(10), Duration::from_secs(120));

/// Starts a thread that does so for as long as the process lives.
pub(crate) fn keep_trimmed() {
    let trimming = || {
        let mut took = Duration::ZERO;
        loop {
            thread::sleep((took * REST).clamp(PAUSE.0, PAUSE.1));
            let start = Instant::now();
            trim();
            took = start.elapsed();
        }
    };
    // Without the thread, memory is only reused instead.
    let _ = thread::Builder::new().name("heap".into()).stack_size(64 << 10).spawn(trimming);
}

#[allow(unsafe_code)]
fn trim() {
    // SAFETY: it takes no pointer, locks each arena, and releases only pages that are free.
    unsafe { libc::malloc_trim(0) };
}

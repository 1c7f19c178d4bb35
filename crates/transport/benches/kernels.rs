//! How fast each of this CPU's kernels does the repair code's one operation, on one packet.

use std::hint::black_box;
use std::time::{Duration, Instant};

use fulmar_transport::Kernel;

const PACKET: usize = 1400;

/// The best of many short runs, in GB/s, so that a busy machine doesn't count.
fn speed(kernel: Kernel) -> f64 {
    let source: Vec<u8> = (0..PACKET).map(|index| index as u8).collect();
    let mut target = vec![0; PACKET];
    let run = |_| {
        let start = Instant::now();
        (1..=255).for_each(|factor| {
            kernel.multiply_add(black_box(&mut target), black_box(&source), factor)
        });
        start.elapsed()
    };
    let best = (0..2000).map(run).min().unwrap_or(Duration::MAX);
    (255 * PACKET) as f64 / best.as_nanos() as f64
}

fn main() {
    let speeds: Vec<_> =
        Kernel::available().into_iter().map(|kernel| (kernel.name, speed(kernel))).collect();
    for (name, speed) in &speeds {
        println!("{name:8}{speed:6.1} GB/s {:6.1} x scalar", speed / speeds[0].1);
    }
}

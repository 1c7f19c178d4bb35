//! The NEON kernel.
#![allow(unsafe_code)]

use std::arch::aarch64::*;

use super::vector::{Halves, Vectors};

pub(super) fn kernel() -> Option<(&'static str, Vectors)> {
    std::arch::is_aarch64_feature_detected!("neon").then_some::<(_, Vectors)>((
        "neon",
        // SAFETY: this kernel exists only where NEON was detected.
        |target, source, halves| unsafe { neon(target, source, halves) },
    ))
}

#[target_feature(enable = "neon")]
fn neon(target: &mut [u8], source: &[u8], halves: &Halves) -> usize {
    // SAFETY: the array has the 16 bytes that are read, and the load needs no alignment.
    let load = |bytes: &[u8; 16]| unsafe { vld1q_u8(bytes.as_ptr()) };
    let (low, high, mask) = (load(&halves.low), load(&halves.high), vdupq_n_u8(0xf));
    for (target, source) in target.as_chunks_mut::<16>().0.iter_mut().zip(source.as_chunks().0) {
        let source = load(source);
        let low = vqtbl1q_u8(low, vandq_u8(source, mask));
        let high = vqtbl1q_u8(high, vshrq_n_u8::<4>(source));
        let sum = veorq_u8(load(target), veorq_u8(low, high));
        // SAFETY: the array has the 16 bytes that are written, and the store needs no alignment.
        unsafe { vst1q_u8(target.as_mut_ptr(), sum) };
    }
    source.len() / 16 * 16
}

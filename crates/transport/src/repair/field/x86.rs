//! The SSSE3 and AVX2 kernels.
#![allow(unsafe_code)]

use std::arch::x86_64::*;

use super::vector::{Halves, Vectors};

pub(super) fn kernels() -> impl Iterator<Item = (&'static str, Vectors)> {
    let ssse3 = is_x86_feature_detected!("ssse3").then_some::<(_, Vectors)>((
        "ssse3",
        // SAFETY: this kernel exists only where SSSE3 was detected.
        |target, source, halves| unsafe { ssse3(target, source, halves) },
    ));
    let avx2 = is_x86_feature_detected!("avx2").then_some::<(_, Vectors)>((
        "avx2",
        // SAFETY: this kernel exists only where AVX2 was detected.
        |target, source, halves| unsafe { avx2(target, source, halves) },
    ));
    ssse3.into_iter().chain(avx2)
}

fn load(bytes: &[u8; 16]) -> __m128i {
    // SAFETY: the array has the 16 bytes that are read, and the load needs no alignment.
    unsafe { _mm_loadu_si128(bytes.as_ptr().cast()) }
}

#[target_feature(enable = "ssse3")]
fn ssse3(target: &mut [u8], source: &[u8], halves: &Halves) -> usize {
    let (low, high, mask) = (load(&halves.low), load(&halves.high), _mm_set1_epi8(0xf));
    for (target, source) in target.as_chunks_mut::<16>().0.iter_mut().zip(source.as_chunks().0) {
        let source = load(source);
        let low = _mm_shuffle_epi8(low, _mm_and_si128(source, mask));
        let high = _mm_shuffle_epi8(high, _mm_and_si128(_mm_srli_epi64::<4>(source), mask));
        let sum = _mm_xor_si128(load(target), _mm_xor_si128(low, high));
        // SAFETY: the array has the 16 bytes that are written, and the store needs no alignment.
        unsafe { _mm_storeu_si128(target.as_mut_ptr().cast(), sum) };
    }
    source.len() / 16 * 16
}

#[target_feature(enable = "avx2")]
fn avx2(target: &mut [u8], source: &[u8], halves: &Halves) -> usize {
    let low = _mm256_broadcastsi128_si256(load(&halves.low));
    let high = _mm256_broadcastsi128_si256(load(&halves.high));
    let mask = _mm256_set1_epi8(0xf);
    // SAFETY: the array has the 32 bytes that are read, and the load needs no alignment.
    let load = |bytes: &[u8; 32]| unsafe { _mm256_loadu_si256(bytes.as_ptr().cast()) };
    let (targets, target_rest) = target.as_chunks_mut::<32>();
    let (sources, source_rest) = source.as_chunks();
    for (target, source) in targets.iter_mut().zip(sources) {
        let source = load(source);
        let low = _mm256_shuffle_epi8(low, _mm256_and_si256(source, mask));
        let high =
            _mm256_shuffle_epi8(high, _mm256_and_si256(_mm256_srli_epi64::<4>(source), mask));
        let sum = _mm256_xor_si256(load(target), _mm256_xor_si256(low, high));
        // SAFETY: the array has the 32 bytes that are written, and the store needs no alignment.
        unsafe { _mm256_storeu_si256(target.as_mut_ptr().cast(), sum) };
    }
    sources.len() * 32 + ssse3(target_rest, source_rest, halves)
}

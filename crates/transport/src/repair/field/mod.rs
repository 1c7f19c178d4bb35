//! Arithmetic in GF(256), modulo x⁸ + x⁴ + x³ + x² + 1, with vector kernels chosen at run time.

#[cfg(target_arch = "aarch64")]
mod neon;
mod vector;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::sync::LazyLock;

use self::vector::{Halves, Vectors};

/// Powers of x, twice over so that two logarithms can be added, and their inverse.
static POWERS: ([u8; 510], [u8; 256]) = {
    let (mut exp, mut log) = ([0; 510], [0; 256]);
    let (mut power, mut value) = (0, 1u8);
    while power < 255 {
        (exp[power], exp[power + 255], log[value as usize]) = (value, value, power as u8);
        value = (value << 1) ^ ((value >> 7) * 0x1d);
        power += 1;
    }
    (exp, log)
};

pub(super) fn multiply(a: u8, b: u8) -> u8 {
    let (exp, log) = &POWERS;
    if a == 0 || b == 0 {
        0
    } else {
        exp[usize::from(log[usize::from(a)]) + usize::from(log[usize::from(b)])]
    }
}

/// `a` must not be zero.
pub(super) fn inverse(a: u8) -> u8 {
    let (exp, log) = &POWERS;
    exp[255 - usize::from(log[usize::from(a)])]
}

impl Halves {
    fn of(factor: u8) -> Self {
        Self {
            low: std::array::from_fn(|half| multiply(factor, half as u8)),
            high: std::array::from_fn(|half| multiply(factor, (half as u8) << 4)),
        }
    }
}

/// One way to compute [`Kernel::multiply_add`].
#[derive(Clone, Copy)]
pub struct Kernel {
    /// The instruction set that it uses.
    pub name: &'static str,
    vectors: Vectors,
}

impl Kernel {
    /// The kernels that this CPU can run: the scalar one first, and the fastest last.
    pub fn available() -> Vec<Self> {
        let scalar = std::iter::once::<(_, Vectors)>(("scalar", |_, _, _| 0));
        #[cfg(target_arch = "aarch64")]
        let scalar = scalar.chain(neon::kernel());
        #[cfg(target_arch = "x86_64")]
        let scalar = scalar.chain(x86::kernels());
        scalar.map(|(name, vectors)| Self { name, vectors }).collect()
    }

    /// Adds `factor` times `source` to `target`, as far as both reach.
    pub fn multiply_add(self, target: &mut [u8], source: &[u8], factor: u8) {
        let len = target.len().min(source.len());
        let halves = Halves::of(factor);
        let done = (self.vectors)(&mut target[..len], &source[..len], &halves);
        for (target, &source) in target[done..].iter_mut().zip(&source[done..]) {
            *target ^=
                halves.low[usize::from(source & 0xf)] ^ halves.high[usize::from(source >> 4)];
        }
    }
}

pub(super) fn multiply_add(target: &mut [u8], source: &[u8], factor: u8) {
    static FASTEST: LazyLock<Option<Kernel>> = LazyLock::new(|| Kernel::available().pop());
    match *FASTEST {
        Some(kernel) if source.len() >= 16 => kernel.multiply_add(target, source, factor),
        _ => target.iter_mut().zip(source).for_each(|(sum, &term)| *sum ^= multiply(term, factor)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn multiply_by_shifting(a: u8, b: u8) -> u8 {
        let product =
            (0..8).filter(|bit| b >> bit & 1 == 1).fold(0, |sum, bit| sum ^ u16::from(a) << bit);
        (8..16).rev().fold(product, |rest, bit| rest ^ ((rest >> bit & 1) * (0x11d << (bit - 8))))
            as u8
    }

    #[test]
    fn the_tables_agree_with_polynomial_arithmetic() {
        for a in 0..=255 {
            (0..=255).for_each(|b| assert_eq!(multiply(a, b), multiply_by_shifting(a, b)));
            assert!(a == 0 || multiply(a, inverse(a)) == 1);
        }
    }

    #[test]
    fn every_kernel_is_right_for_every_factor_length_and_alignment() {
        let kernels = Kernel::available();
        assert!(kernels.len() > 1 || !cfg!(target_arch = "aarch64"), "NEON is always there");
        let bytes: Vec<u8> = (0..700u32).map(|i| (i * 167 + i / 256) as u8).collect();
        for (kernel, factor) in kernels.iter().flat_map(|k| (0..=255).map(move |f| (k, f))) {
            for len in [0, 1, 15, 16, 17, 31, 32, 33, 63, 300] {
                let source = &bytes[usize::from(factor % 33)..][..len];
                let mut target = bytes[350..].to_vec();
                let mut expected = target.clone();
                expected[1..].iter_mut().zip(source).for_each(|(e, &s)| *e ^= multiply(s, factor));
                kernel.multiply_add(&mut target[1..], source, factor);
                assert_eq!(target, expected, "{} with factor {factor}", kernel.name);
            }
        }
    }
}

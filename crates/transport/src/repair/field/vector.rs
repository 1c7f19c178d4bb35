//! What the vector kernels have in common.

/// A factor's products with each low and each high half of a byte. Sixteen entries fill one
/// register, where a shuffle looks up a whole vector of them at once.
pub(super) struct Halves {
    pub(super) low: [u8; 16],
    pub(super) high: [u8; 16],
}

/// Does the whole vectors of two slices of equal length, and returns how many bytes that was.
pub(super) type Vectors = fn(&mut [u8], &[u8], &Halves) -> usize;

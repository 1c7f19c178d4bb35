//! Sorting in little code.

use std::collections::BinaryHeap;

/// A heap sort. Each use of the standard sorts adds about 5 KB to a phone's library.
pub(crate) fn sorted<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    items.collect::<BinaryHeap<_>>().into_sorted_vec()
}

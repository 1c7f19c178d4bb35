//! An entry of a recording, placed in time.

use std::time::Duration;

use super::entry::{BodySize, Entry};

/// An entry that is replayed. Times count from the file's earliest entry.
pub(super) struct Call<'a> {
    pub(super) entry: &'a Entry,
    pub(super) start: Duration,
    pub(super) size: BodySize,
}

impl Call<'_> {
    pub(super) fn end(&self) -> Duration {
        self.start + self.entry.took()
    }

    pub(super) fn first_byte(&self) -> Duration {
        self.end().saturating_sub(self.entry.receiving())
    }
}

//! What the sender has measured of the path.

use std::time::Duration;

use crate::config::PathHint;

/// The round trip assumed before the first sample.
pub(crate) fn first_rtt(hint: &PathHint) -> Duration {
    let guess = hint.rtt.unwrap_or(Duration::from_millis(100));
    guess.clamp(Duration::from_millis(10), Duration::from_secs(1))
}

//! Congestion control: how fast to send, and how much may be in flight.

use std::time::{Duration, Instant};

use crate::rate::Rate;

/// What one acknowledgement showed.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Feedback {
    /// When it arrived.
    pub now: Instant,
    /// When the newest packet that it acknowledges was sent.
    pub sent: Instant,
    /// Bytes newly known to have arrived.
    pub delivered: u64,
    /// Bytes newly known to be lost. A packet that repair rebuilt is lost (RFC 9265 §4).
    pub lost: u64,
    /// The smoothed round trip.
    pub rtt: Duration,
}

/// A congestion controller. One pacer meters data, copies and repair by its two answers.
pub trait Controller: Send + 'static {
    /// Learns from an acknowledgement.
    fn on_feedback(&mut self, feedback: &Feedback);

    /// How fast to send.
    fn pacing_rate(&self) -> Rate;

    /// How many bytes may be in flight.
    fn window(&self) -> u64;
}

//! What a controller is told, and what it answers.

use std::time::{Duration, Instant};

use crate::datagram::MAX_MTU;
use crate::rate::Rate;

/// A full packet, in bytes.
pub(super) const PACKET: f64 = MAX_MTU as f64;

/// A congestion controller. One pacer meters data, copies and repair by its two answers.
pub trait Controller: Send + 'static {
    /// Learns from an acknowledgement.
    fn on_feedback(&mut self, feedback: &Feedback);

    /// How fast to send.
    fn pacing_rate(&self) -> Rate;

    /// How many bytes may follow the newest packet that is known to have arrived. Two packets
    /// always may.
    fn window(&self) -> u64;
}

/// What one acknowledgement showed.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Feedback {
    /// When it arrived.
    pub now: Instant,
    /// When the newest packet that it acknowledges was sent.
    pub sent: Instant,
    /// Whether a round trip has passed since this was last true.
    pub new_round: bool,
    /// What held the sender back when that packet left.
    pub limit: Limit,
    /// Bytes newly known to have arrived.
    pub delivered: u64,
    /// Bytes newly known to be lost, less probes and packets too large for the path. A packet that
    /// repair rebuilt is lost (RFC 9265 §4).
    pub lost: u64,
    /// The path marked a packet (ECN), or is losing more than it does when left alone.
    pub congested: bool,
    /// The share of packets that the path loses without being congested.
    pub radio_loss: f64,
    /// The least of the last few round trips, if this acknowledgement timed one.
    pub rtt: Option<Duration>,
    /// The least round trip within the last one.
    pub standing_rtt: Duration,
    /// How long the link has lately stalled, as a radio does between its turns.
    pub jitter: Duration,
    /// The rate at which the latest flight crossed the link, radio losses included.
    pub link_rate: Option<Rate>,
    /// Whether the link spread that flight out. If not, its rate may be higher still.
    pub spread: bool,
    /// The rate at which that flight arrived.
    pub goodput: Option<Rate>,
    /// Runs of losses that began, less those that the radio would have caused.
    pub(crate) excess: f64,
    /// The runs that the radio is excused for each packet that arrives.
    pub(crate) excused: f64,
    /// The least round trip of the last 10 to 20 s.
    pub(crate) least_rtt: Duration,
    /// The round trip is clearly above that.
    pub(crate) queued: bool,
    /// A stall of a length that every round meets.
    pub(crate) frequent_stall: Duration,
}

/// What held a sender back.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Limit {
    /// It had no more to send.
    Application,
    /// [`Controller::pacing_rate`].
    Pacer,
    /// [`Controller::window`].
    Window,
}

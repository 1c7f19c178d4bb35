//! A seeded model of one direction of a bad network link.
//!
//! Nothing here reads a clock or a socket: a time is the [`Duration`] since the link was made, and
//! arrivals are polled. So one model serves both simulations and live runs.
//!
//! A packet meets, in order: the MTU, the policer, the queue with its CoDel, the rate or trace with
//! its stalls, outages, loss, corruption, then the delay with its jitter, retries, batches,
//! reordering and duplication.
//!
//! ```
//! use std::time::Duration;
//! use fulmar_link::{Config, Link, Rate};
//!
//! let config = Config::new(Rate::from_mbit(12.0), Duration::from_millis(70));
//! let mut link = Link::new(config, 1);
//! link.send(Duration::ZERO, vec![0u8; 1500]);
//! let due = link.next_arrival().unwrap();
//! assert_eq!(due, Duration::from_millis(1 + 35));
//! assert!(link.recv(due).is_some());
//! ```

#![forbid(unsafe_code)]

mod bottleneck;
mod codel;
mod config;
mod drain;
mod draw;
mod floor;
mod link;
mod loss;
mod policer;
mod radio;
mod rate;
mod rng;
mod trace;

pub use config::{Burst, Capacity, CoDel, Config, Policer};
pub use draw::draw;
pub use floor::{Wave, floor};
pub use link::{Counters, Fate, Link, Packet};
pub use policer::TokenBucket;
pub use radio::Radio;
pub use rate::{FULL_PACKET, Rate};
pub use rng::Rng;
pub use trace::{Trace, TraceError};

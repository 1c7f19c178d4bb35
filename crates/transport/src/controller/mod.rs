//! Congestion control: how fast to send, and how much may be in flight.

mod base;
mod ceiling;
mod feedback;
mod goodput;
#[cfg(test)]
mod tests;

pub use feedback::{Controller, Feedback, Limit};
pub(crate) use goodput::Goodput;

//! Puts a bad network between a client and a server, and measures them.

mod input;
pub mod live;
pub mod network;
pub mod path;
pub mod units;

pub use input::InputError;

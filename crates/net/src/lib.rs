//! Drives HTTP/3 from UDP sockets and timers, on tokio.
//!
//! Each socket has one task, and one lock around its [`fulmar_h3::Endpoint`]. Handles call into
//! the endpoint directly, so no packet or chunk passes through a channel.

mod beat;
mod check;
mod client;
mod driver;
mod error;
mod interface;
mod metered;
mod naps;
mod receiver;
mod sender;
mod server;
mod shared;
mod socket;
#[cfg(target_os = "linux")]
mod stamps;
pub mod task;
pub mod wire;

pub use check::{Check, Checking};
pub use client::{Connection, Links};
pub use error::{Closed, ConnectError, Error, SendBodyError};
pub use interface::{Hold, Interface, Named, Purse};
pub use receiver::{PriorityHandle, Receiver};
pub use sender::Sender;
pub use server::{Accepted, Handshake, Inlet, Server};
pub use shared::Status;

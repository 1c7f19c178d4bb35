//! An HTTP/3 client that stays fast on lossy networks, and falls back to TCP by itself.
//!
//! ```no_run
//! # async fn example() -> Result<(), fulmar::Error> {
//! let client = fulmar::Client::builder().hint("img.example.com", 443).build()?;
//! let mut response = client.get("https://img.example.com/a.jpg").await?;
//! while let Some(chunk) = response.body_mut().chunk().await? {
//!     println!("{} bytes over {:?}", chunk.len(), response.body().record().protocol);
//! }
//! client.close().await;
//! # Ok(())
//! # }
//! ```
//!
//! Dropping a request's future or its [`ResponseBody`] cancels it.

#![forbid(unsafe_code)]

mod body;
mod builder;
mod call;
mod client;
mod clock;
mod dialer;
mod driver;
mod error;
mod handover;
pub mod host;
mod launch;
mod leg;
mod logs;
mod metered;
mod options;
mod peer;
mod record;
mod relay;
mod resolver;
mod secret;
mod state;
mod store;
mod task;
mod tcp_stack;
mod tls;

pub use body::Body;
pub use builder::Builder;
pub use call::ResponseBody;
pub use client::Client;
pub use error::{Error, ErrorKind};
pub use fulmar_net::Interface;
pub use fulmar_route::{
    Arm, HttpsRecord, Mode, Network, NetworkKind, Off, Origin, Protocol, Quality, Resolution,
    Retry, Why,
};
pub use fulmar_transport::Multipath;
pub use metered::Metered;
pub use options::{Options, Priority};
pub use peer::Peer;
pub use record::Record;
#[doc(hidden)]
pub use relay::fuzzing::fuzz_relay;
pub use relay::{LocalProxy, Relay};
pub use resolver::{Resolver, Resolving};
pub use tls::Verifier;
#[doc(hidden)]
pub use tls::built_in_verifier;
pub use {bytes, http};

/// Congestion control, which governs what the client sends: uploads.
pub mod congestion {
    pub use fulmar_transport::{Congestion, Controller, Feedback, Limit, Rate, UnknownController};
}

/// Takes a lock. A panic in a host's callback must not turn every later request into one.
fn lock<T: ?Sized>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

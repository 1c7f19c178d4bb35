//! Decides which connection carries a request: discovery, racing, pooling, retrying, resuming and
//! switching between HTTP/3 and TCP.
//!
//! Nothing here reads a clock, a socket or a file. A driver tells the [`Router`] what happened,
//! then carries out each [`Action`] that it polls.

#![forbid(unsafe_code)]

mod action;
mod alt_svc;
mod config;
mod context;
mod discovery;
mod event;
mod hash;
mod hosts;
mod memory;
mod meter;
mod network;
mod origin;
mod policy;
mod reader;
mod relay;
mod resume;
mod router;
mod serial_map;
mod site;
mod time;

pub use action::{Action, Attempt, ConnId, Dispatch, LookupId, RequestId, Setup, Verdict, Why};
pub use alt_svc::best_alternative;
pub use config::{Config, Mode};
pub use discovery::{HttpsRecord, Resolution};
pub use event::{Failure, FailureKind, PathReport, Protocol, RequestInfo, Retry, Scope};
pub use memory::{Memory, MemoryError, PathHint};
pub use network::{Network, NetworkKind, Quality};
pub use origin::{Origin, OriginError};
pub use policy::{Arm, Paths, Policy, PolicyError};
pub use reader::STREAM_WINDOW;
pub use relay::{Echoes, Relay, TunnelNews};
pub use resume::Resume;
pub use router::{Off, Router};
pub use time::Time;

/// Drops the byte order mark that some editors put before JSON.
fn without_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text)
}

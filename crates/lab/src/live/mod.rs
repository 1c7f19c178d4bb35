//! The live link: real programs and the kernel's own TCP, in network namespaces.
//!
//! Each end is a namespace with one device. A thread reads the packets that leave a device, runs
//! them through the `Path`, and writes them into the other end's. The
//! namespaces have no names, so they end with this process however it ends, and the machine's own
//! network is never touched.

mod door;
mod forwarding;
mod remote;

#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "linux")]
pub use linux::{Live, tether};

#[cfg(not(target_os = "linux"))]
mod elsewhere;
#[cfg(not(target_os = "linux"))]
pub use elsewhere::{Live, tether};

pub use door::Door;
pub use forwarding::Forwarding;
pub use fulmar_report::Lateness;
pub use remote::Remote;

use crate::network::Network;
pub use crate::path::Traffic;

/// Why this machine can't run a live link.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unavailable(String);

impl Unavailable {
    /// How to get a live link all the same.
    pub const REMEDY: &str = "To run live, use a Linux container, from the project's folder: docker run --rm -it \
        --privileged -v \"$PWD\":/src -w /src rust cargo run --release --target-dir /tmp/target -- bench";
}

/// A link, and the servers beyond it.
#[derive(Debug)]
pub struct Setup {
    /// The link.
    pub network: Network,
    /// The seed of its losses.
    pub seed: u64,
    /// What can be reached over it. No port is there twice.
    pub forward: Vec<Forwarding>,
    /// The kernel's name for TCP's controller at both ends, if not its default.
    pub tcp_controller: Option<String>,
    /// Tells the user that a server is down, or a limit is met.
    pub warn: fn(&str),
}

//! The live link on Linux.

mod backhaul;
mod behind;
mod child;
mod chromium;
mod device;
mod failure;
mod forward;
mod gateway;
mod host;
mod load;
mod names;
mod netlink;
mod okhttp;
mod origin;
mod servers;
mod trials;
mod wire;

use std::{fs, io};

pub use child::tether;
use nix::{
    sched::{CloneFlags, unshare},
    sys::resource::{Resource, getrlimit, setrlimit},
    unistd::{getegid, geteuid},
};

use self::{failure::doing, host::Host};
use super::Unavailable;
use crate::path::client_address;

/// Proof that this process can make live links.
#[derive(Debug)]
pub struct Live(());

impl Live {
    /// Gains the right to make namespaces, and tries it. Call this before any thread is started.
    pub fn enter() -> Result<Self, Unavailable> {
        if !privileged() {
            enter_user_namespace().map_err(|error| {
                Unavailable(format!("this user may not make a user namespace ({error})"))
            })?;
        }
        // A benchmark holds a few descriptors for each of hundreds of links.
        if let Ok((_, most)) = getrlimit(Resource::RLIMIT_NOFILE) {
            let _ = setrlimit(Resource::RLIMIT_NOFILE, most, most);
        }
        Host::new(client_address(0, false), fulmar_link::FULL_PACKET, None)
            .map_err(|error| Unavailable(error.to_string()))?;
        Ok(Self(()))
    }
}

/// Whether the process has CAP_NET_ADMIN and CAP_SYS_ADMIN already.
fn privileged() -> bool {
    const NEEDED: u64 = 1 << 12 | 1 << 21;
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let effective = status.lines().find_map(|line| line.strip_prefix("CapEff:"));
    effective
        .and_then(|bits| u64::from_str_radix(bits.trim(), 16).ok())
        .is_some_and(|bits| bits & NEEDED == NEEDED)
}

/// The user keeps their own IDs, so the programs that we start have no more rights than before.
fn enter_user_namespace() -> io::Result<()> {
    let (user, group) = (geteuid(), getegid());
    unshare(CloneFlags::CLONE_NEWUSER)?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("{group} {group} 1"))
}

/// A runtime whose one thread stays in the caller's namespace.
fn relay_runtime() -> io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()
}

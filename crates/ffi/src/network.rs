//! The network that a host names.

use std::ffi::c_char;
use std::mem::MaybeUninit;

use crate::args;
use crate::error::Failure;

/// How the device is attached.
#[repr(C)]
#[derive(Clone, Copy)]
#[allow(dead_code, reason = "C makes them")]
pub enum NetworkKind {
    Unknown,
    Wifi,
    Cellular,
    Ethernet,
    Vpn,
}

/// # Safety
/// `kind` is initialised, and `identity` is null or text.
pub(crate) unsafe fn network(
    kind: MaybeUninit<NetworkKind>,
    identity: *const c_char,
) -> Result<fulmar::Network, Failure> {
    use fulmar::NetworkKind::*;
    // SAFETY: the caller's promise.
    unsafe {
        let kind = args::choice(kind, "network", &[Unknown, Wifi, Cellular, Ethernet, Vpn])?;
        Ok(fulmar::Network::new(kind, args::text(identity, "identity")?))
    }
}

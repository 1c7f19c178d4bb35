//! The C interface to the Fulmar client. Doc comments on exported items become `fulmar.h`.
//!
//! Every exported function trusts one thing, which the header states: a pointer is null, or valid
//! for what its type and length say. Handles that stay the caller's arrive as `Option<&T>`.

#![allow(unsafe_code, reason = "this is the boundary")]
#![allow(unreachable_pub, reason = "C reaches what Rust doesn't")]
#![allow(clippy::missing_safety_doc, reason = "the one rule is above")]

mod args;
#[cfg(feature = "cache")]
mod cache;
mod client;
mod control;
mod engine;
mod error;
mod events;
mod handle;
mod handover;
mod hook;
mod message;
mod network;
mod options;
mod record;
mod request;
mod task;
mod text;
mod transfer;

use std::ffi::c_char;
use std::mem::MaybeUninit;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// A part of the library that a build may lack.
#[repr(C)]
#[derive(Clone, Copy)]
pub enum Feature {
    /// HTTP/2 and HTTP/1.1 of its own, gzip, and the system's trust roots.
    Tcp,
    /// The HTTP cache.
    Cache,
}

/// The library's version, such as "0.1.0". The text is static.
#[unsafe(no_mangle)]
pub extern "C" fn fulmar_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// Whether this build has `feature`. Every build exports every function.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fulmar_has_feature(feature: MaybeUninit<Feature>) -> bool {
    // SAFETY: C passes an initialised enum.
    unsafe { args::choice(feature, "feature", &[cfg!(feature = "tcp"), cfg!(feature = "cache")]) }
        .unwrap_or(false)
}

/// Takes a lock. One caught panic must not turn every later call into one.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

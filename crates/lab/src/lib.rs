//! Puts a bad network between a client and a server, and measures them.
//!
//! An [`Experiment`] is read from a file. [`bench::run`] runs its trials, over a `path` that the
//! simulator and the [`live`] link share, and gives [`Results`], which write the reports. Apart from
//! that, [`probe`] examines a real origin and [`field`] compares the records of real installs.

#![cfg_attr(
    not(target_os = "linux"),
    allow(dead_code, unused_imports, reason = "the live link needs them")
)]

pub mod bench;
mod client;
mod experiment;
pub mod live;
mod measure;
pub mod network;
mod path;
pub mod probe;
mod roots;
mod run;
mod sim;
mod tls;
mod workload;

pub use client::serve_errand;
pub use experiment::{Experiment, Overrides};
use fulmar_input as input;
pub use fulmar_input::{InputError, units};
pub use fulmar_report::{Budget, Comparison, Results, field, plain};
pub use roots::Roots;
pub use workload::har::Replay;

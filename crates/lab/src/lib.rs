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
pub mod field;
mod input;
pub mod live;
mod measure;
pub mod network;
mod path;
pub mod probe;
mod render;
mod results;
mod roots;
mod sim;
mod stats;
mod tls;
pub mod units;
mod workload;

pub use client::serve_errand;
pub use experiment::{Experiment, Overrides};
pub use input::InputError;
pub use render::plain;
pub use results::{Budget, Comparison, Results};
pub use roots::Roots;

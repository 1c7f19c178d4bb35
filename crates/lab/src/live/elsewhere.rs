//! Systems without network namespaces. No [`Live`] can be made, so its methods never run.

use std::{ffi::OsString, io, process::ExitStatus};

use super::{Behind, Lateness, Unavailable};
use crate::{
    bench::Run,
    experiment::{Contender, Experiment},
};

/// Proof that this process can make live links.
#[derive(Debug)]
pub enum Live {}

impl Live {
    /// Always fails here.
    pub fn enter() -> Result<Self, Unavailable> {
        Err(Unavailable(format!("{} has no network namespaces", std::env::consts::OS)))
    }

    /// Runs a command behind a link.
    pub fn run_behind(&self, _: &Behind) -> io::Result<(ExitStatus, Lateness)> {
        match *self {}
    }

    pub(crate) fn obstacle(&self, _: &Contender, _: &Experiment) -> Option<String> {
        match *self {}
    }

    pub(crate) fn run_trials(&self, _: &Run<'_>) -> io::Result<()> {
        match *self {}
    }
}

/// Always fails here.
pub fn tether(_parent: u32, _command: &[OsString]) -> io::Error {
    io::ErrorKind::Unsupported.into()
}

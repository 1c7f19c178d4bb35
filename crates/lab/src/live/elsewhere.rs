//! Systems without network namespaces. No [`Live`] can be made, so its methods never run.

use std::{ffi::OsString, io, process::ExitStatus};

use super::{Door, Lateness, Remote, Setup, Traffic, Unavailable};
use crate::{
    experiment::{Contender, Experiment},
    run::Run,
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
    pub fn run_behind(
        &self,
        _: &Setup,
        _: &[OsString],
    ) -> io::Result<(ExitStatus, Vec<Traffic>, Lateness)> {
        match *self {}
    }

    /// Leads ports over a link.
    pub fn run_gateway(
        &self,
        _: &Setup,
        _: Vec<Door>,
        _: impl FnOnce(&Remote) -> io::Result<()>,
    ) -> io::Result<(Traffic, Lateness)> {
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

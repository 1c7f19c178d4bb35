//! Runs any command behind a link.

use std::{collections::BTreeSet, io, process::ExitStatus, slice, thread};

use nix::{
    libc,
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use signal_hook::iterator::{SignalsInfo, exfiltrator::WithRawSiginfo};

use super::{
    Live,
    child::tethered,
    forward::Forward,
    relay_runtime,
    wire::{Ends, Wire},
};
use crate::{
    live::{Behind, Lateness},
    path::{Path, server_address},
};

impl Live {
    /// Runs the command to its end, and says how it ended and how punctual the link was.
    pub fn run_behind(&self, job: &Behind) -> io::Result<(ExitStatus, Lateness)> {
        let ends = Ends::new(0, &job.network, job.tcp_controller.as_deref())?;
        let runtime = relay_runtime()?;
        let _context = runtime.enter();
        let ports = BTreeSet::from_iter(&job.forward).into_iter();
        let _relays = ports
            .map(|&port| Forward::bind(&ends.server, port)?.spawn())
            .collect::<io::Result<Vec<_>>>()?;
        let path = Path::new(&job.network, job.seed);
        let mut wire = Wire::new(&job.network, path, slice::from_ref(&ends));
        let status = wire.during(|| ends.client.inside(|| run(job)))?;
        Ok((status, wire.lateness))
    }
}

/// Signals go to the command, and the link stays up until it has dealt with them.
fn run(job: &Behind) -> io::Result<ExitStatus> {
    let (program, arguments) = job.command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let mut signals =
        SignalsInfo::<WithRawSiginfo>::new([libc::SIGINT, libc::SIGTERM, libc::SIGHUP])?;
    let mut child = tethered(program)?
        .args(arguments)
        .env("FULMAR_LAB_HOST", server_address(0).to_string())
        .spawn()?;
    let (pid, listening) = (Pid::from_raw(child.id() as i32), signals.handle());
    thread::scope(|scope| {
        scope.spawn(|| {
            // A terminal's Ctrl-C has reached the command already.
            for info in signals.forever().filter(|info| info.si_code != libc::SI_KERNEL) {
                let _ = kill(pid, Signal::try_from(info.si_signo).ok());
            }
        });
        let status = child.wait();
        listening.close();
        status
    })
}

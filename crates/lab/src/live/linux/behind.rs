//! Runs any command behind a link.

use std::{ffi::OsString, io, process::ExitStatus, slice, thread};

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
    wire::{Ends, Wire},
};
use crate::{
    live::{Lateness, Setup},
    path::{Path, Traffic, server_address},
};

impl Live {
    /// Runs the command to its end. Says how it ended, what crossed each link, and how punctually.
    pub fn run_behind(
        &self,
        setup: &Setup,
        command: &[OsString],
    ) -> io::Result<(ExitStatus, Vec<Traffic>, Lateness)> {
        let ends = Ends::new(0, &setup.network, setup.tcp_controller.as_deref())?;
        let _exits = Forward::exits(&ends.server, setup)?;
        let path = Path::new(&setup.network, setup.seed);
        let mut wire = Wire::new(&setup.network, path, slice::from_ref(&ends));
        let status = wire.during(|| ends.client.inside(|| run(command)))?;
        Ok((status, wire.path.traffic_by_link(), wire.lateness))
    }
}

/// Signals go to the command, and the link stays up until it has dealt with them.
fn run(command: &[OsString]) -> io::Result<ExitStatus> {
    let (program, arguments) = command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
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

//! Child processes that can't outlive this one.

use std::{
    env,
    ffi::{OsStr, OsString},
    io,
    os::unix::process::{CommandExt, parent_id},
    process::{self, Command},
};

use nix::sys::{prctl, signal::Signal};

/// A command that the kernel kills when the thread that spawned it ends, even by SIGKILL.
///
/// It goes through `fulmar lab tether`. A `pre_exec` hook would do the same, but needs a full
/// `fork`, which stalls the threads of every link while it copies page tables.
pub(super) fn tethered(program: impl AsRef<OsStr>) -> io::Result<Command> {
    let mut command = Command::new(env::current_exe()?);
    command.args(["lab", "tether", &process::id().to_string(), "--"]).arg(program);
    Ok(command)
}

/// Becomes `command`, tied to the life of `parent`. Returns only if that fails.
pub fn tether(parent: u32, command: &[OsString]) -> io::Error {
    if let Err(error) = prctl::set_pdeathsig(Signal::SIGKILL) {
        return error.into();
    }
    match command {
        [program, arguments @ ..] if parent_id() == parent => {
            Command::new(program).args(arguments).exec()
        }
        _ => io::Error::other("the lab has ended"),
    }
}

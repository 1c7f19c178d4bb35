//! Child processes that can't outlive this one.

use std::{
    env,
    ffi::{OsStr, OsString},
    fs,
    io::{self, BufRead, BufReader, Write},
    os::{
        fd::AsFd,
        unix::process::{CommandExt, parent_id},
    },
    process::{self, Command},
};

use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, poll},
    sys::{prctl, signal::Signal},
    time::clock_getcpuclockid,
    unistd::Pid,
};

use crate::measure::Usage;

/// A process that is killed when this is dropped.
#[derive(Debug)]
pub(super) struct Child(process::Child);

impl Child {
    /// It gets a process group of its own: Ctrl-C is for the lab, which ends trials in good order.
    pub(super) fn spawn(command: &mut Command) -> io::Result<Self> {
        command.process_group(0).spawn().map(Self)
    }

    pub(super) fn has_ended(&mut self) -> bool {
        !matches!(self.0.try_wait(), Ok(None))
    }

    /// Writes a line to its piped input and reads one from its piped output, unless `give_up`.
    pub(super) fn ask(&mut self, question: &str, give_up: impl Fn() -> bool) -> io::Result<String> {
        let (Some(input), Some(output)) = (&mut self.0.stdin, &mut self.0.stdout) else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        writeln!(input, "{question}")?;
        while let Ok(0) | Err(Errno::EINTR) =
            poll(&mut [PollFd::new(output.as_fd(), PollFlags::POLLIN)], 200u8)
        {
            if give_up() {
                return Err(io::Error::other("the client never answered"));
            }
        }
        BufReader::new(output)
            .lines()
            .next()
            .ok_or_else(|| io::Error::other("the client crashed"))?
    }

    /// What it has cost so far.
    pub(super) fn usage(&self) -> io::Result<Usage> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0.id()))?;
        let peak =
            status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next());
        let kibibytes: u64 = peak
            .and_then(|peak| peak.parse().ok())
            .ok_or_else(|| io::Error::other("a process of the trial died"))?;
        let cpu = clock_getcpuclockid(Pid::from_raw(self.0.id() as i32))?.now()?.into();
        Ok(Usage { cpu, peak_bytes: kibibytes * 1024 })
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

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

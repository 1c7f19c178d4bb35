//! `fulmar lab`: any command, or a phone, behind an emulated link.

mod gateway;
mod link;

use std::{
    ffi::OsString,
    io::{self, Write},
    os::unix::process::ExitStatusExt,
    process::ExitCode,
};

use fulmar_lab::live::{self, Forwarding};

use self::link::Link;
use crate::failure::Failure;

/// Put any program, or a phone, behind an emulated link (Linux)
#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Run a command behind an emulated link; its output and exit status are passed on
    Run(Box<Run>),
    /// Lead ports of this machine over an emulated link to a server, for a phone or an emulator
    ///
    /// It shows figures for each second with traffic. A line of link flags on standard input changes
    /// the link, and `reset` changes it back.
    Gateway(Box<gateway::Args>),
    /// The client of one live trial
    #[command(hide = true)]
    Client,
    /// The lab starts its children through this, so that they end when it does
    #[command(hide = true)]
    Tether {
        parent: u32,
        #[arg(last = true, required = true)]
        command: Vec<OsString>,
    },
}

#[derive(Debug, clap::Args)]
struct Run {
    /// Reach a port of the machine's loopback or of HOST, TCP and UDP, at $FULMAR_LAB_HOST (repeats)
    #[arg(long, value_name = "[PORT=][HOST:]PORT")]
    forward: Vec<Forwarding>,
    /// The program and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    link: Link,
}

pub(crate) fn run(args: Args) -> Result<ExitCode, Failure> {
    match args.command {
        Command::Run(run) => run_behind(*run),
        Command::Gateway(args) => gateway::run(*args),
        Command::Client => {
            fulmar_lab::serve_errand().map(|()| ExitCode::SUCCESS).map_err(Failure::runtime)
        }
        Command::Tether { parent, command } => {
            let error = live::tether(parent, &command);
            Failure::runtime(format_args!("can't run {}: {error}", command[0].display())).report();
            // As a shell does.
            Ok(ExitCode::from(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 }))
        }
    }
}

fn run_behind(run: Run) -> Result<ExitCode, Failure> {
    let setup = run.link.setup(run.forward)?;
    let (status, traffic, lateness) =
        link::enter()?.run_behind(&setup, &run.command).map_err(Failure::runtime)?;
    let mut totals = link::totals(&traffic[0], &lateness);
    totals.extend(traffic.get(1).map(|second| format!("the second link:\n{second}\n")));
    let _ = write!(io::stderr(), "fulmar: the link: {}\n{totals}", setup.network.describe());
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    Ok(ExitCode::from(code.unwrap_or(1) as u8))
}

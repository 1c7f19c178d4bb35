//! `fulmar lab`: any command behind an emulated link.

use std::{
    ffi::OsString, io, os::unix::process::ExitStatusExt, process::ExitCode, time::SystemTime,
};

use fulmar_lab::{
    live::{self, Behind, Live},
    network::{Network, NetworkSpec},
};

use crate::failure::Failure;

/// Run any program behind an emulated link (Linux)
#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Run a command behind an emulated link; its output and exit status are passed on
    Run(Box<Run>),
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
    /// Reach this port of the machine's loopback, TCP and UDP, at $FULMAR_LAB_HOST (repeats)
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..))]
    forward: Vec<u16>,
    /// TCP's congestion controller on the link, such as cubic or bbr [default: the kernel's]
    #[arg(long, value_name = "NAME")]
    tcp_controller: Option<String>,
    /// Seed of the link's losses [default: another each time]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// The program and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    link: NetworkSpec,
}

pub(crate) fn run(args: Args) -> Result<ExitCode, Failure> {
    match args.command {
        Command::Run(run) => run_behind(*run),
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
    let clock = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let job = Behind {
        network: Network::new(run.link).map_err(Failure::usage)?,
        seed: run.seed.unwrap_or(clock.as_nanos() as u64),
        forward: run.forward,
        tcp_controller: run.tcp_controller.map(|name| name.to_lowercase()),
        command: run.command,
    };
    for warning in job.network.warnings() {
        eprintln!("fulmar: {warning}");
    }
    let live = Live::enter().map_err(|why| {
        Failure::runtime(format_args!("no live link here: {why}; use a privileged Linux container"))
    })?;
    let (status, lateness) = live.run_behind(&job).map_err(Failure::runtime)?;
    if lateness.starved() {
        eprintln!(
            "fulmar: the link was starved of CPU: packets were {:.1} ms late on average, {:.0} ms at worst",
            lateness.mean_ms(),
            lateness.max_ms()
        );
    }
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    Ok(ExitCode::from(code.unwrap_or(1) as u8))
}

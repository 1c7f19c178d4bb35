//! The `fulmar` command: flags and output only.

mod bench;
mod edge;
mod failure;
mod get;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod heap;
mod lab;
mod probe;
mod report;
mod stdout;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::failure::Failure;

/// HTTP/3 that stays fast on lossy networks: a client, an edge proxy and a lab.
#[derive(Debug, Parser)]
#[command(name = "fulmar", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

/// Each subcommand is a module with an `Args` and a `run(Args) -> Result<ExitCode, Failure>`.
#[derive(Debug, Subcommand)]
enum Command {
    Get(Box<get::Args>),
    Bench(Box<bench::Args>),
    Edge(edge::Args),
    Lab(lab::Args),
    Probe(probe::Args),
    Report(report::Args),
}

fn run() -> Result<ExitCode, Failure> {
    let cli = Cli::try_parse().map_err(Failure::from_clap)?;
    match cli.command {
        Command::Get(args) => get::run(*args),
        Command::Bench(args) => bench::run(*args),
        Command::Edge(args) => {
            #[cfg(all(target_os = "linux", target_env = "gnu"))]
            heap::keep_trimmed();
            edge::run(args)
        }
        Command::Lab(args) => lab::run(args),
        Command::Probe(args) => probe::run(args),
        Command::Report(args) => report::run(args),
    }
}

fn main() -> ExitCode {
    run().unwrap_or_else(|failure| failure.report())
}

//! `fulmar report`: compares the arms of a rollout.

use std::{path::PathBuf, process::ExitCode};

use fulmar_lab::field::{FieldReport, Question};

use crate::{failure::Failure, stdout::print};

/// Compare the arms of a rollout, from the client's request records
#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Files with one JSON record a line; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The arm that the others are compared with [default: tcp]
    #[arg(long, value_name = "ARM")]
    baseline: Option<String>,
    /// Break down by network, host, hour or a tag's name (repeats) [default: all of them]
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    by: Vec<String>,
    /// Compare the time to the first byte, and not to the last
    #[arg(long)]
    first_byte: bool,
    /// Hours east of UTC, for the hour of day
    #[arg(long, value_name = "HOURS", default_value_t = 0.0, allow_negative_numbers = true)]
    utc_offset: f64,
    /// Print JSON, with every percentile of every group
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: Args) -> Result<ExitCode, Failure> {
    let Args { files, baseline, by, first_byte, utc_offset, json } = args;
    if !(-14.0..=14.0).contains(&utc_offset) {
        return Err(Failure::usage(format_args!(
            "--utc-offset {utc_offset} is not from -14 to 14 hours"
        )));
    }
    let report = FieldReport::new(&files, &Question { baseline, by, first_byte, utc_offset })
        .map_err(Failure::usage)?;
    print(if json {
        serde_json::to_string(&report).map_err(Failure::runtime)? + "\n"
    } else {
        report.to_string()
    })
}

//! `fulmar probe`: does HTTP/3 work between here and an origin, or through a relay?

use std::{fmt::Display, net::IpAddr, path::PathBuf, process::ExitCode};

use fulmar::Origin;
use fulmar_lab::{
    Roots,
    probe::{Probe, Token},
    units::Time,
};
use serde::Serialize;

use crate::{
    failure::Failure,
    get::{Url, fixed_address, relay_token, url},
    stdout::print,
};

/// Find out whether an origin offers HTTP/3, and whether it gets through from here
#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// An https URL; it is asked for with HEAD
    #[arg(value_parser = url)]
    url: Url,
    /// Check instead that this relay carries a TLS handshake to the URL's host
    #[arg(long, value_name = "https://HOST:PORT", value_parser = url)]
    relay: Option<Url>,
    /// The relay's token, or with @ a file that holds it
    #[arg(long, value_name = "TOKEN|@FILE", requires = "relay", allow_hyphen_values = true)]
    relay_token: Option<String>,
    /// Trust the certificates in this file, in place of the system's
    #[arg(long, value_name = "FILE")]
    cacert: Option<PathBuf>,
    /// Use these addresses for a host and port; repeats
    #[arg(long, value_name = "HOST:PORT:ADDRESS", value_parser = fixed_address)]
    resolve: Vec<(Origin, Vec<IpAddr>)>,
    /// How long to wait for each step
    #[arg(long, value_name = "TIME", default_value = "5s")]
    timeout: Time,
    /// Print one line of JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: Args) -> Result<ExitCode, Failure> {
    let roots = args.cacert.as_deref().map(Roots::load).transpose().map_err(Failure::usage)?;
    let probe = Probe { url: args.url.uri, roots, resolve: args.resolve, timeout: args.timeout.0 };
    let Some(relay) = args.relay else {
        let findings = probe.run().map_err(Failure::usage)?;
        return show(&findings, findings.reached(), args.json);
    };
    let malformed = || Failure::usage("--relay-token has a space, or is not ASCII");
    let token = args.relay_token.as_deref().map(relay_token).transpose()?;
    let token = token.map(|token| Token::new(&token).ok_or_else(malformed)).transpose()?;
    let findings = probe.run_through(&relay.uri, token.as_ref()).map_err(Failure::usage)?;
    show(&findings, findings.works(), args.json)
}

fn show(
    findings: &(impl Display + Serialize),
    good: bool,
    json: bool,
) -> Result<ExitCode, Failure> {
    print(if json {
        serde_json::to_string(findings).map_err(Failure::runtime)? + "\n"
    } else {
        findings.to_string()
    })?;
    Ok(if good { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

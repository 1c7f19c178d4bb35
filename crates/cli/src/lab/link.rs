//! What `lab run` and `lab gateway` share: the flags of a link, and what is said of it.

use std::{
    io::{self, Write},
    time::SystemTime,
};

use fulmar_lab::{
    live::{Forwarding, Lateness, Live, Setup, Traffic},
    network::{Network, NetworkSpec},
};

use crate::failure::{Failure, one_line};

#[derive(Debug, clap::Args)]
pub(super) struct Link {
    /// TCP's congestion controller on the link, such as cubic or bbr [default: the kernel's]
    #[arg(long, value_name = "NAME")]
    tcp_controller: Option<String>,
    /// Seed of the link's losses [default: another each time]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    #[command(flatten)]
    pub(super) spec: NetworkSpec,
}

impl Link {
    pub(super) fn setup(&self, forward: Vec<Forwarding>) -> Result<Setup, Failure> {
        let clock = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Ok(Setup {
            forward: Forwarding::distinct(forward).map_err(Failure::usage)?,
            network: network(self.spec.clone())?,
            seed: self.seed.unwrap_or(clock.as_nanos() as u64),
            tcp_controller: self.tcp_controller.as_ref().map(|name| name.to_lowercase()),
            warn,
        })
    }
}

/// Checks the settings, and warns of any that won't do what they seem to.
pub(super) fn network(spec: NetworkSpec) -> Result<Network, Failure> {
    let omissions = spec.omissions();
    let of_second = spec.second.as_ref().map(|second| second.omissions()).unwrap_or_default();
    let network = Network::new(spec).map_err(Failure::usage)?;
    network.warnings().iter().chain(&omissions).for_each(|warning| warn(warning));
    for warning in network.second.iter().flat_map(|it| it.warnings()).chain(&of_second) {
        warn(&format!("the second link: {warning}"));
    }
    Ok(network)
}

pub(super) fn enter() -> Result<Live, Failure> {
    Live::enter().map_err(|why| {
        Failure::runtime(format_args!("no live link here: {why}; use a privileged Linux container"))
    })
}

pub(super) fn warn(text: &str) {
    let _ = writeln!(io::stderr(), "fulmar: {}", one_line(text));
}

/// The lines that end a run.
pub(super) fn totals(traffic: &Traffic, lateness: &Lateness) -> String {
    let (mean, worst) = (lateness.mean_ms(), lateness.max_ms());
    if lateness.starved() {
        warn(&format!(
            "the link was starved of CPU: packets were {mean:.1} ms late on average, {worst:.0} ms at worst"
        ));
    }
    format!("{traffic}\n")
}

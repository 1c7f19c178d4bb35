//! `fulmar bench`: runs an experiment, and writes its reports.

use std::{
    fs,
    num::NonZeroU32,
    path::{Path, PathBuf},
    process::ExitCode,
    sync::{Arc, atomic::AtomicBool},
    time::{Duration, Instant},
};

use fulmar_lab::{
    Budget, Comparison, Experiment, Overrides, Replay, Results,
    bench::{self, Venue},
    live::{Live, Unavailable},
    network::NetworkSpec,
    plain,
    units::Time,
};
use indicatif::{ProgressBar, ProgressStyle};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::failure::Failure;
use crate::stdout::print;

/// Measure Fulmar beside HTTP/2 and other HTTP/3 stacks, over emulated bad networks
#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// A built-in experiment, a TOML file, or a recording (.har, .har.gz) [default: gallery]
    experiment: Option<PathBuf>,
    /// Name the built-in experiments
    #[arg(long, exclusive = true)]
    list: bool,
    /// Print a built-in experiment's file, to start your own from
    #[arg(long, value_name = "NAME", exclusive = true)]
    show: Option<String>,
    /// Trials of each contender in each cell [default: the experiment's, or until the verdict is firm]
    #[arg(long, value_name = "N")]
    trials: Option<NonZeroU32>,
    /// Add trials until the verdict is firm, for at most this long [default: 160s]
    #[arg(long, value_name = "TIME", conflicts_with = "trials")]
    time_limit: Option<Time>,
    /// Run only the workloads, networks or contenders of this name (repeats)
    #[arg(long, value_name = "NAME")]
    only: Vec<String>,
    /// Run at most this many live trials at a time [default: what the machine can carry]
    #[arg(long, value_name = "N")]
    at_once: Option<NonZeroU32>,
    /// A trial that takes longer has failed, such as 60s [default: the experiment's]
    #[arg(long, value_name = "TIME")]
    timeout: Option<Time>,
    /// Seed of the links' losses
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// Run in virtual time: far faster and exactly repeatable, but without TCP
    #[arg(long)]
    sim: bool,
    /// Folder for report.html, results.json, results.csv and chart.svg
    #[arg(long, value_name = "DIR", default_value = "fulmar-results")]
    out: PathBuf,
    /// Replay this recording's sizes, hosts, waits and dependencies as the workload
    #[arg(long, value_name = "FILE")]
    har: Option<PathBuf>,
    #[command(flatten)]
    replay: Replay,
    /// Fetch these URLs, one a line, over the real network
    #[arg(long, value_name = "FILE", conflicts_with_all = ["har", "sim"])]
    urls: Option<PathBuf>,
    /// With --urls: fetch their paths from this origin, put behind the edge and an emulated link
    #[arg(long, value_name = "URL", requires = "urls")]
    upstream: Option<String>,
    /// With --urls: trust these certificates, and not the system's
    #[arg(long, value_name = "FILE", requires = "urls", conflicts_with = "upstream")]
    cacert: Option<PathBuf>,
    /// Judge by the time to this request: a part of its URL, or its number
    #[arg(long, value_name = "TEXT")]
    request: Option<String>,
    /// Put the hosts and paths of requests in the reports, which otherwise hold nothing of a URL
    #[arg(long)]
    show_urls: bool,
    /// Exit with 1 if the last contender is worse than this in any cell, such as time=2s or time.p90=3s (repeats)
    #[arg(long, value_name = "MEASURE=LIMIT")]
    budget: Vec<Budget>,
    /// With --compare: exit with 1 if the last contender got worse beyond chance
    #[arg(long, requires = "compare")]
    fail_on_regression: bool,
    /// Show what got worse or better since this results.json
    #[arg(long, value_name = "FILE")]
    compare: Option<PathBuf>,
    #[command(flatten)]
    link: NetworkSpec,
}

pub(crate) fn run(args: Args) -> Result<ExitCode, Failure> {
    if args.list {
        return print(
            Experiment::builtin()
                .map(|(name, title)| format!("{name:<12} {title}\n"))
                .collect::<String>(),
        );
    }
    if let Some(name) = args.show {
        let unknown = || {
            Failure::usage(format_args!(
                "no built-in experiment is called {name:?}; --list names them"
            ))
        };
        return print(Experiment::builtin_text(&name).ok_or_else(unknown)?);
    }
    let Args { mut experiment, har, urls, upstream, out, .. } = args;
    let har = match experiment.take_if(|path| is_recording(path)) {
        Some(_) if har.is_some() || urls.is_some() => {
            return Err(Failure::usage("give one recording or list of URLs, not two"));
        }
        recording => recording.or(har),
    };
    let usual = match (&har, &urls, &upstream) {
        (Some(_), ..) => "app",
        (_, Some(_), None) => "urls",
        _ => "gallery",
    };
    let overrides = Overrides {
        trials: args.trials,
        time_limit: args.time_limit,
        timeout: args.timeout,
        seed: args.seed,
        link: args.link,
        har,
        replay: args.replay,
        urls,
        upstream,
        cacert: args.cacert,
        request: args.request,
        show_urls: args.show_urls,
    };
    let experiment = Experiment::load(&experiment.unwrap_or(usual.into()), overrides)
        .and_then(|experiment| experiment.only(&args.only))
        .map_err(Failure::usage)?
        .at_most_at_once(args.at_once.unwrap_or(NonZeroU32::MAX));
    // All that could be wrong with the call is found before minutes are spent.
    let old = args.compare.as_deref().map(Results::load).transpose().map_err(Failure::usage)?;
    let unwritable = |error| format!("can't write to {}: {error}", out.display());
    fs::create_dir_all(&out)
        .and_then(|()| tempfile::tempfile_in(&out))
        .map_err(|error| Failure::usage(unwritable(error)))?;

    let account = experiment.account(true);
    account.iter().for_each(|line| eprintln!("{}", plain(line)));
    let venue = venue(&experiment, args.sim);
    let started = Instant::now();
    let results = measure(&experiment, &venue)?;
    let saved = results.save(&out);
    let comparison = old.map(|old| Comparison::new(&old, &results, args.fail_on_regression));
    let changes = comparison.as_ref().map(|comparison| format!("\n{comparison}"));
    eprintln!("{}\n", plain(&results.finding()));
    print(format!("{}{}", results.text(), changes.unwrap_or_default()))?;

    eprintln!();
    for note in results.notes().iter().filter(|note| !account.contains(note)) {
        eprintln!("{}", plain(note));
    }
    for path in saved.map_err(|error| Failure::runtime(unwritable(error)))? {
        eprintln!("Wrote {}", path.display());
    }
    eprintln!("Took {:.1} s", started.elapsed().as_secs_f64());
    let mut breaches: Vec<_> = args.budget.iter().flat_map(|one| one.breaches(&results)).collect();
    breaches.extend(comparison.iter().flat_map(Comparison::breaches).cloned());
    for breach in &breaches {
        eprintln!("Budget not met. {}", plain(breach));
    }
    Ok(if results.interrupted() || !breaches.is_empty() {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    })
}

fn is_recording(path: &Path) -> bool {
    let name = path.to_string_lossy().to_lowercase();
    name.strip_suffix(".gz").unwrap_or(&name).ends_with(".har")
}

/// No thread may have been started yet.
fn venue(experiment: &Experiment, sim: bool) -> Venue {
    if sim {
        return Venue::Simulator;
    }
    if !experiment.needs_link() {
        return Venue::RealNetwork;
    }
    Live::enter().map_or_else(
        |why| {
            eprintln!(
                "No live link here: {why}. Simulating instead, which leaves TCP out.\n{}",
                Unavailable::REMEDY
            );
            Venue::Simulator
        },
        Venue::Namespaces,
    )
}

fn measure(experiment: &Experiment, venue: &Venue) -> Result<Results, Failure> {
    let stop = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register(signal, stop.clone()).map_err(Failure::runtime)?;
    }
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} trials, {elapsed_precise}");
    let bar = ProgressBar::new(0).with_style(style.map_err(Failure::runtime)?);
    bar.enable_steady_tick(Duration::from_secs(1));
    let results = bench::run(experiment, venue, &stop, &|done, total| {
        bar.set_length(total as u64);
        bar.set_position(done as u64);
    });
    bar.finish_and_clear();
    results.map_err(Failure::runtime)
}

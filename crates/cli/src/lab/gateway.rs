//! `fulmar lab gateway`: its flags, the lines that change the link, and the figures.

use std::{
    io::{self, BufRead, IsTerminal, Read},
    net::{IpAddr, SocketAddr},
    process::ExitCode,
    sync::mpsc::{self, SyncSender},
    thread,
    time::{Duration, Instant},
};

use fulmar_lab::{
    live::{Door, Forwarding, Remote, Setup, Traffic},
    network::{Network, NetworkSpec},
};
use signal_hook::{
    consts::{SIGINT, SIGTERM},
    iterator::Signals,
};

use super::link::{self, Link, warn};
use crate::{failure::Failure, stdout::print};

/// How often the figures are shown.
const INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_LINE: usize = 64 << 10;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Lead a port, TCP and UDP, over the link to a server, such as 4433 or 8443=localhost:4433 (repeats)
    #[arg(long, value_name = "[PORT=][HOST:]PORT", required = true)]
    forward: Vec<Forwarding>,
    /// The address of this machine to listen on; for a phone, the one on its Wi-Fi (repeats)
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1", value_parser = address)]
    listen: Vec<IpAddr>,
    #[command(flatten)]
    link: Link,
}

fn address(text: &str) -> Result<IpAddr, &'static str> {
    let bare = text.trim().trim_matches(['[', ']']);
    bare.parse().map_err(|_| "give an IP address alone; the ports are those of --forward")
}

fn one_link(spec: &NetworkSpec) -> Result<(), Failure> {
    let why = "a gateway has one link; --second is for lab run and bench";
    spec.second.as_ref().map_or(Ok(()), |_| Err(Failure::usage(why)))
}

enum Event {
    Line(String),
    Stop,
}

pub(super) fn run(mut args: Args) -> Result<ExitCode, Failure> {
    one_link(&args.link.spec)?;
    let setup = args.link.setup(args.forward)?;
    args.listen.sort();
    args.listen.dedup();
    Door::check(&args.listen, &setup.forward).map_err(Failure::usage)?;
    let addresses =
        args.listen.iter().flat_map(|&ip| setup.forward.iter().map(move |it| (ip, it.port)));
    let doors = addresses.map(|address| Door::open(address.into())).collect::<io::Result<_>>();
    let (doors, live) = (doors.map_err(Failure::runtime)?, link::enter()?);
    let (traffic, lateness) = live
        .run_gateway(&setup, doors, |remote| {
            let events = events()?;
            greet(&args.listen, &setup);
            steer(remote, &events, &args.link.spec, &setup.network)
        })
        .map_err(Failure::runtime)?;
    print(link::totals(&traffic, &lateness))
}

fn greet(listen: &[IpAddr], setup: &Setup) {
    for &Forwarding { port, target } in &setup.forward {
        for &ip in listen {
            let own = SocketAddr::new(ip, port);
            warn(&format!("{own} leads over the link to {target}, TCP and UDP"));
        }
        if port != target.port() {
            warn(&format!(
                "if the server's Alt-Svc names port {}, HTTP/3 will miss the link; it must name {port}",
                target.port()
            ));
        }
    }
    if io::stdin().is_terminal() {
        warn("type link flags, such as --loss 5%, to change the link, or `reset`; Ctrl-C ends it");
    }
    warn(&format!("the link: {}", setup.network.describe()));
}

/// Shows the figures and obeys changes, until a signal comes.
fn steer(
    remote: &Remote,
    events: &mpsc::Receiver<Event>,
    flags: &NetworkSpec,
    first: &Network,
) -> io::Result<()> {
    let start = Instant::now();
    let (mut shown, mut before) = (start, Traffic::default());
    loop {
        match events.recv_timeout(INTERVAL.saturating_sub(shown.elapsed())) {
            Ok(Event::Stop) => return Ok(()),
            Ok(Event::Line(line)) => match changed(&line, flags, first) {
                Ok(network) => {
                    let words = network.describe();
                    remote.change(network)?;
                    warn(&format!("the link: {words}"));
                }
                Err(failure) => warn(&format!("the link is unchanged: {failure}")),
            },
            Err(_) => {}
        }
        if shown.elapsed() >= INTERVAL {
            let (traffic, now) = (remote.traffic()?, Instant::now());
            if let Some(line) = traffic.since(&before, now - shown) {
                let _ = print(format!("{:4} s  {line}\n", (now - start).as_secs()));
            }
            (shown, before) = (now, traffic);
        }
    }
}

/// The link that a line asks for. `flags` are those that made the `first`.
fn changed(line: &str, flags: &NetworkSpec, first: &Network) -> Result<Network, Failure> {
    if line.len() > LONGEST_LINE {
        return Err(Failure::usage(format_args!("a line may have {LONGEST_LINE} bytes")));
    }
    let line = if line.eq_ignore_ascii_case("reset") { "" } else { line };
    let spec = NetworkSpec::from_flags(line).map_err(Failure::usage)?;
    one_link(&spec)?;
    let network = link::network(spec.amending(flags))?;
    network.may_follow(first).map_err(Failure::usage)?;
    Ok(network)
}

fn events() -> io::Result<mpsc::Receiver<Event>> {
    let (sender, events) = mpsc::sync_channel(0);
    let (mut signals, lines) = (Signals::new([SIGINT, SIGTERM])?, sender.clone());
    thread::spawn(move || signals.forever().try_for_each(|_| sender.send(Event::Stop)));
    thread::spawn(move || read_lines(&lines));
    Ok(events)
}

/// The end of the input leaves the gateway running.
fn read_lines(events: &SyncSender<Event>) -> io::Result<()> {
    // In the background, reading the terminal then fails, where it would have stopped the process.
    #[cfg(target_os = "linux")]
    nix::sys::signal::SigSet::from(nix::sys::signal::SIGTTIN).thread_block()?;
    let mut input = io::stdin().lock();
    loop {
        let mut line = Vec::new();
        match input.by_ref().take(LONGEST_LINE as u64 + 2).read_until(b'\n', &mut line) {
            Ok(0) => return Ok(()),
            Ok(_) => {}
            Err(_) if input.is_terminal() => thread::sleep(INTERVAL),
            Err(error) => return Err(error),
        }
        let (cut, text) =
            (line.len() > LONGEST_LINE && !line.ends_with(b"\n"), String::from_utf8_lossy(&line));
        let text = if cut { &text } else { text.trim_start_matches('\u{feff}').trim() };
        if !text.is_empty() && !text.starts_with('#') {
            events.send(Event::Line(text.to_owned())).map_err(|_| io::ErrorKind::BrokenPipe)?;
        }
        if cut {
            input.skip_until(b'\n')?;
        }
    }
}

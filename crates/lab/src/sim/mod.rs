//! Trials in virtual time, on the HTTP/3 endpoint that ships.

mod client;
mod clock;
mod connection;
mod server;

use std::{
    array,
    net::{SocketAddr, SocketAddrV4},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::{Duration, Instant},
};

use fulmar_link::Rng;
use fulmar_transport::{Datagram, Ecn, Link, Transmit};

use self::{
    client::Client,
    clock::{BATCH, Clock},
    server::Server,
};
use crate::{
    experiment::{self, Contender, Protocol, Target},
    measure::Observed,
    path::{
        Direction, IpPacket, Path, client_address, flow_of, is_second, second_address,
        server_address,
    },
    run::{Job, Outcome},
};

/// Of the contender's server. The next is that of the ordinary server, for the hosts that it leaves.
const SERVER_PORT: u16 = 443;
/// Why the contender can't be simulated, if it can't.
pub(crate) fn obstacle(contender: &Contender, target: &Target) -> Option<String> {
    let why = match (contender.protocol, contender.server.program(), target) {
        (_, _, Target::Upstream(_) | Target::Real(_)) => "real URLs can't be simulated",
        (Protocol::H2 | Protocol::Auto, _, _) => "TCP is the kernel's, so it runs only live",
        (_, Some(_), _) => "its server runs only live",
        _ if contender.client != experiment::Client::Fulmar => "its client runs only live",
        _ => return None,
    };
    Some(why.to_owned())
}

pub(crate) fn trial(job: &Job<'_>, timeout: Duration, stop: &AtomicBool) -> Outcome {
    let network = &job.contender.way_over(job.cell.network.clone());
    let flows = job.cell.workload.flows(job.contender);
    let mut rng = Rng::new(!job.seed);
    let mut secret = || array::from_fn(|_| rng.next_u64() as u8);
    let mut ends = Vec::new();
    for (number, flow) in flows.iter().enumerate() {
        let address = SocketAddrV4::new(server_address(number), SERVER_PORT);
        let client = Client::new(flow, address, timeout, secret())?;
        let leaves = flow.plan.hosts().into_iter().any(|host| flow.contender.leaves(host));
        let server = |left| Server::new(&flow.contender.serving(left), secret());
        let servers = [false].into_iter().chain(leaves.then_some(true)).map(server);
        ends.push((client, servers.collect::<Result<Vec<_>, _>>()?));
    }
    let mut path = Path::for_trial(network, job.seed);
    let mut clock = Clock { epoch: Instant::now(), now: Duration::ZERO };
    let mut buffer = Vec::new();

    while !stop.load(Relaxed) {
        let moved = network.faults.change_address.is_some_and(|time| clock.now >= time);
        while let Some((direction, packet)) = path.recv(clock.now) {
            let to = *packet.destination().ip();
            let (client, servers) = &mut ends[flow_of(to)];
            let datagram = Datagram {
                remote: packet.source().into(),
                local_ip: None,
                ecn: Ecn::from_bits(packet.ecn()),
                payload: packet.udp_payload().unwrap_or_default().into(),
            };
            match direction {
                Direction::Up => {
                    let server =
                        &mut servers[usize::from(packet.destination().port() - SERVER_PORT)];
                    server.endpoint.receive(clock.instant(), datagram)
                }
                Direction::Down if is_second(to) || to == client_address(flow_of(to), moved) => {
                    let link = if is_second(to) { Link::Metered } else { Link::Preferred };
                    client.receive(clock, packet.destination().port(), link, datagram)
                }
                Direction::Down => {}
            }
        }

        let mut wake = Duration::MAX;
        for (number, (client, servers)) in ends.iter_mut().enumerate() {
            client.advance(clock).map_err(|error| match flows.len() {
                1 => error,
                all => format!("flow {} of {all}: {error}", number + 1),
            })?;
            for server in servers.iter_mut() {
                server.advance(clock)?;
                wake = wake.min(server.wake());
            }
            let mut send = |from, direction, transmit, bytes: &[u8]| {
                for packet in packets(from, transmit, bytes) {
                    path.send(clock.now, direction, packet);
                }
            };
            let addresses = [client_address(number, moved), second_address(number)];
            let mut timers = Vec::new();
            for (port, connection) in client.connections() {
                while let Some((link, transmit)) = connection.poll_transmit(clock, &mut buffer) {
                    let from = SocketAddrV4::new(addresses[link as usize], port);
                    send(from, Direction::Up, transmit, &buffer);
                }
                timers.extend(connection.endpoint.poll_timeout());
            }
            for (port, Server { endpoint, .. }) in (SERVER_PORT..).zip(servers) {
                let from = SocketAddrV4::new(server_address(number), port);
                while let Some(transmit) =
                    endpoint.poll_transmit(clock.instant(), BATCH, &mut buffer)
                {
                    send(from, Direction::Down, transmit, &buffer);
                }
                timers.extend(endpoint.poll_timeout());
            }
            wake = timers.into_iter().fold(wake, |wake, time| wake.min(time - clock.epoch));
            wake = wake.min(client.wake());
        }
        if ends.iter().all(|(client, _)| client.is_done()) {
            let seen = ends.into_iter().map(|(client, _)| client.into_observed()).collect();
            return Ok(Observed::of_flows(&job.cell.workload, seen, path.into_log()));
        }
        wake = path.next_arrival().map_or(wake, |arrival| arrival.min(wake));
        // Nothing happens in no time, so a timer that is already due can't hold the clock still.
        clock.now = wake.max(clock.now + Duration::from_micros(1));
    }
    Err("interrupted".to_owned())
}

fn packets(from: SocketAddrV4, transmit: Transmit, bytes: &[u8]) -> impl Iterator<Item = IpPacket> {
    bytes.chunks(transmit.segment_size).filter_map(move |datagram| {
        let SocketAddr::V4(to) = transmit.remote else { return None };
        Some(IpPacket::udp(from, to, transmit.ecn.map_or(0, |ecn| ecn as u8), datagram))
    })
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::{
        Experiment, Overrides,
        bench::{self, Venue},
        input::Source,
    };

    #[test]
    fn a_failure_names_its_flow_and_why_the_connection_closed() {
        let text = "version = 1\ntrials = 1\ncontender = [{ name = 'a' }]\n\
            network = [{ like = 'lte', udp-blocked = true }]\n\
            workload = [{ bulk = { duration = '60s', flows = 2, stagger = '1s', last = true } }]";
        let source = Source { path: Path::new("mine.toml"), text };
        let experiment = Experiment::parse(&source, Overrides::default()).unwrap();
        let stop = AtomicBool::new(false);
        let results = bench::run(&experiment, &Venue::Simulator, &stop, &|_, _| {}).unwrap();
        assert_eq!(
            results.notes(),
            ["a failed 1 ×: flow 2 of 2: the handshake failed: timed out."]
        );
    }
}

//! QUIC: an endpoint for each socket, and the way of each datagram to its connection.

use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use fulmar_h3 as h3;
use fulmar_net::{Accepted, Inlet, Server};
use fulmar_transport::{self as transport, Admission, Datagram, Listener};
use tokio::runtime::Handle;

use crate::connection_id::{Layout, Owner};
use crate::error::Error;
use crate::generation::Live;
use crate::handover::relay::{Ears, Elders};
use crate::http3;
use crate::metrics::Protocol;
use crate::peer::{Peer, Source};
use crate::reset_key::ResetKey;
use crate::site::Site;
use crate::state::{Phase, State};

/// All of this process's endpoints.
pub(crate) struct Endpoints {
    layout: Layout,
    elders: Arc<Elders>,
    token_secret: [u8; 32],
    ports: Vec<Port>,
}

struct Port {
    address: SocketAddr,
    servers: Vec<(Server, Inlet)>,
}

impl Port {
    fn place(&self, owner: Owner) -> usize {
        usize::from(owner.worker) % self.servers.len()
    }
}

fn limits(site: &Site) -> h3::Limits {
    let limits = &site.config.limits;
    h3::Limits { field_section: limits.header_size.0, resets_per_second: limits.resets_per_second }
}

fn failed(error: std::io::Error) -> Error {
    Error::system("serve HTTP/3", error)
}

impl Endpoints {
    /// `ports` gives each address with its number of sockets.
    pub(crate) fn new(
        state: &Arc<State>,
        site: &Site,
        ports: impl Iterator<Item = (SocketAddr, usize)>,
        elders: Arc<Elders>,
        token_secret: [u8; 32],
    ) -> Result<Self, Error> {
        let cluster = &site.config.cluster;
        let mut all =
            Self { layout: Layout::new(cluster), elders, token_secret, ports: Vec::new() };
        let (listener, key) = (all.listener(state, site)?, ResetKey::new(cluster, &state.report)?);
        for (address, count) in ports {
            let listener = listener.clone().reset_secret(key.secret(address));
            let servers = (0..count).map(|place| {
                let server =
                    Server::new(all.stamped(&listener, place), limits(site)).map_err(failed)?;
                let inlet = server.inlet();
                Ok((server, inlet))
            });
            let servers = servers.collect::<Result<_, Error>>()?;
            all.ports.push(Port { address, servers });
        }
        Ok(all)
    }

    pub(crate) fn reconfigure(&self, state: &Arc<State>, site: &Site) -> Result<(), Error> {
        let listener = self.listener(state, site)?;
        for (place, (server, _)) in
            self.ports.iter().flat_map(|port| port.servers.iter().enumerate())
        {
            server.reconfigure(self.stamped(&listener, place), limits(site));
        }
        Ok(())
    }

    fn stamped(&self, listener: &Listener, place: usize) -> Listener {
        let layout = self.layout.clone();
        let owner = Owner { worker: place as u8, process: self.elders.own_number() };
        listener.clone().connection_ids(layout.len(), move |id| layout.stamp(owner, id))
    }

    fn listener(&self, state: &Arc<State>, site: &Site) -> Result<Listener, Error> {
        let (sending, limits) = (&site.config.transport, &site.config.limits);
        let window = limits.upload_window.0 as u32;
        let settings = transport::Config::default()
            .controller(sending.controller.clone())
            .repair(sending.repair)
            .copies(sending.copies)
            .accept_multipath(sending.multipath)
            .idle_timeout(limits.idle_timeout.0)
            .max_streams(limits.streams)
            .stream_window(window)
            .connection_window(2 * window);
        let listener = Listener::new(site.quic_tls.clone(), settings)
            .map_err(|error| Error::system("set up QUIC", error))?
            .token_secret(&self.token_secret, Instant::now(), SystemTime::now())
            .max_hellos(limits.most_hellos());
        let (state, config) = (state.clone(), site.config.clone());
        Ok(listener.admit(move |arrival| {
            // Once replaced, it sees only hellos that it has a part in, which nobody else could finish.
            if !config.http3 || state.phase() == Phase::Draining {
                return Admission::Refuse;
            }
            let (admission, limit) = state.gate.admit(&config, arrival);
            limit.into_iter().for_each(|limit| state.metrics.limited(limit));
            admission
        }))
    }

    /// Serves the sockets of the port with this `index`. If they are `kept` open after this process,
    /// a drain ignores new clients, who will then try again and reach the next edge.
    pub(crate) fn serve(
        self: &Arc<Self>,
        live: &Arc<Live>,
        index: usize,
        sockets: Vec<UdpSocket>,
        workers: &[Handle],
        kept: bool,
    ) -> Result<(), Error> {
        let port = self.ports[index].address.port();
        for (place, socket) in sockets.into_iter().enumerate() {
            let (all, state, worker) = (self.clone(), live.state.clone(), place % workers.len());
            let steer = move |datagram: Datagram| match all.layout.owner(&datagram.payload) {
                Some(owner) => all.steer(datagram, owner, (index, place), &state),
                None => Some(datagram).filter(|_| !(kept && state.phase() == Phase::Draining)),
            };
            let _on_worker = workers[worker].enter();
            self.ports[index].servers[place].0.serve(socket, steer).map_err(failed)?;
            let (all, live) = (self.clone(), live.clone());
            tokio::spawn(async move {
                loop {
                    accept(&live, all.ports[index].servers[place].0.accept().await, port, worker);
                }
            });
        }
        Ok(())
    }

    /// The kernel picks a socket by address, so after a migration it may pick another worker's.
    fn steer(
        &self,
        datagram: Datagram,
        owner: Owner,
        here: (usize, usize),
        state: &State,
    ) -> Option<Datagram> {
        let port = &self.ports[here.0];
        if self.elders.relay(owner.process, port.address, &datagram) {
            return None;
        }
        // A last read may have caught the successor's, which must not be reset either.
        if owner.process != self.elders.own_number() && state.phase() == Phase::Replaced {
            return None;
        }
        if port.place(owner) == here.1 {
            return Some(datagram);
        }
        state.metrics.steered.inc();
        port.servers[port.place(owner)].1.deliver(datagram);
        None
    }
}

impl Ears for Endpoints {
    fn read_all_but(&self, addresses: &[SocketAddr]) {
        for Port { address, servers } in &self.ports {
            servers.iter().for_each(|(server, _)| server.set_reading(!addresses.contains(address)));
        }
    }

    fn deliver(&self, address: SocketAddr, datagram: Datagram) {
        let port = self.ports.iter().find(|port| port.address == address);
        if let Some((port, owner)) = port.zip(self.layout.owner(&datagram.payload)) {
            port.servers[port.place(owner)].1.deliver(datagram);
        }
    }
}

fn accept(live: &Arc<Live>, connection: Accepted, port: u16, worker: usize) {
    let address = connection.inspect(transport::Connection::remote).ip().to_canonical();
    match live.state.gate.enter(&live.config(), address) {
        Ok(place) => {
            let from = Source { address, port, worker, plain: false };
            let peer = Peer::new(live.state.clone(), place, from, Protocol::Http3);
            tokio::spawn(http3::serve(live.clone(), connection, peer));
        }
        // Others got in between its admission and now. Dropping it closes it.
        Err(limit) => live.state.metrics.limited(limit),
    }
}

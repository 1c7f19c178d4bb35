//! The thread that carries packets between namespaces, on time.

use std::{
    io::{self, PipeReader, Read},
    iter,
    os::fd::AsFd,
    panic,
    sync::{
        atomic::{AtomicU64, Ordering::Relaxed},
        mpsc,
    },
    thread,
    time::{Duration, Instant},
};

use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, ppoll},
    sys::prctl,
};

use super::{
    backhaul::{Backhaul, Origin},
    device::Device,
    host::Host,
};
use crate::{
    live::{Lateness, Remote, remote::Order},
    network::Network,
    path::{
        Direction, IpPacket, Path, client_address, flow_of, is_second, origin_address,
        second_address, server_address,
    },
};

/// Packets read from one device before the others and the clock get a turn.
const BATCH: usize = 32;

/// The two ends of one flow.
#[derive(Debug)]
pub(super) struct Ends {
    pub(super) client: Host,
    pub(super) server: Host,
    pub(super) origin: Option<Origin>,
}

impl Ends {
    pub(super) fn new(
        flow: usize,
        network: &Network,
        controller: Option<&str>,
    ) -> io::Result<Self> {
        let host = |address| Host::new(address, network.least_mtu(), controller);
        let mut client = host(client_address(flow, false))?;
        if network.second.is_some() {
            client.add_second(second_address(flow), network.least_mtu(), controller)?;
        }
        Ok(Self { client, server: host(server_address(flow))?, origin: None })
    }
}

/// A path, and the flows that share it.
#[derive(Debug)]
pub(super) struct Wire<'a> {
    /// When the clients' addresses are to change, and whether they have.
    change_address: Option<Duration>,
    moved: bool,
    flows: &'a [Ends],
    pub(super) path: Path,
    backhaul: Backhaul,
    /// The path's time zero: when the first packet was sent, or the link was last changed.
    pub(super) epoch: Option<Instant>,
    pub(super) lateness: Lateness,
    counter: Option<(&'a AtomicU64, u64)>,
}

impl<'a> Wire<'a> {
    pub(super) fn new(network: &Network, path: Path, flows: &'a [Ends]) -> Self {
        Self {
            change_address: network.faults.change_address,
            moved: false,
            flows,
            path,
            backhaul: Backhaul::default(),
            epoch: None,
            lateness: Lateness::default(),
            counter: None,
        }
    }

    /// Adds `weight` to `counter` for each packet sent.
    pub(super) fn counting_in(self, counter: &'a AtomicU64, weight: u64) -> Self {
        Self { counter: Some((counter, weight)), ..self }
    }

    /// Carries packets for as long as `work` runs.
    pub(super) fn during<T>(&mut self, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        self.steered(|_| work())
    }

    /// The same, for `work` that watches or changes the link.
    pub(super) fn steered<T>(
        &mut self,
        work: impl FnOnce(&Remote) -> io::Result<T>,
    ) -> io::Result<T> {
        let ((rung, bell), (orders, ordered)) = (io::pipe()?, mpsc::channel());
        thread::scope(|scope| {
            let carrier =
                thread::Builder::new().spawn_scoped(scope, || self.carry(rung, ordered))?;
            let result = work(&Remote { orders, bell });
            carrier.join().unwrap_or_else(|payload| panic::resume_unwind(payload))?;
            result
        })
    }

    fn carry(&mut self, bell: PipeReader, orders: mpsc::Receiver<Order>) -> io::Result<()> {
        // By default the kernel may wake a sleeper 50 µs late.
        prctl::set_timerslack(1)?;
        let origins = self.flows.iter().flat_map(|ends| &ends.origin);
        let sources: Vec<_> = (self.flows.iter())
            .flat_map(|ends| [(&ends.client, Direction::Up), (&ends.server, Direction::Down)])
            .chain(origins.map(|origin| (&origin.host, Direction::Down)))
            .flat_map(|(host, way)| {
                iter::once(&host.device).chain(&host.second).map(move |it| (it, way))
            })
            .collect();
        let fds = sources.iter().map(|(device, _)| device.as_fd()).chain([bell.as_fd()]);
        let mut polled: Vec<_> = fds.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        loop {
            let wakes =
                [self.path.next_arrival(), self.backhaul.next_arrival(), self.change_address];
            let wake = wakes.into_iter().flatten().min();
            let sleep =
                wake.zip(self.epoch).map(|(wake, epoch)| wake.saturating_sub(epoch.elapsed()));
            match ppoll(&mut polled, sleep.map(Into::into), None) {
                Err(Errno::EINTR) => continue,
                result => result?,
            };
            if polled[sources.len()].any() == Some(true) {
                if (&bell).read(&mut [0])? == 0 {
                    return Ok(());
                }
                orders.try_iter().for_each(|order| self.obey(order));
            }
            for (&(device, direction), polled) in sources.iter().zip(&polled) {
                if polled.any() == Some(true) {
                    self.collect(device, direction)?;
                }
            }
            let Some(epoch) = self.epoch else { continue };
            if self.change_address.take_if(|at| *at <= epoch.elapsed()).is_some() {
                self.moved = !self.moved;
                for (flow, ends) in self.flows.iter().enumerate() {
                    let [old, new] = [!self.moved, self.moved].map(|it| client_address(flow, it));
                    ends.client.change_address(old, new)?;
                }
            }
            self.deliver(epoch)?;
        }
    }

    fn obey(&mut self, order: Order) {
        match order {
            Order::Report(answer) => drop(answer.send(self.path.traffic())),
            Order::Change(network, _done) => self.change(&network),
        }
    }

    fn change(&mut self, network: &Network) {
        let now = Instant::now();
        self.path.change(self.epoch.map_or(Duration::ZERO, |epoch| now - epoch), network);
        (self.epoch, self.change_address) =
            (self.epoch.and(Some(now)), network.faults.change_address);
    }

    fn collect(&mut self, device: &Device, direction: Direction) -> io::Result<()> {
        for _ in 0..BATCH {
            let Some(packet) = device.read()? else { break };
            let now = self.epoch.get_or_insert_with(Instant::now).elapsed();
            match self.origin_of(&packet).filter(|_| direction == Direction::Down) {
                Some(origin) => self.backhaul.send(now, origin, packet),
                None => self.path.send(now, direction, packet),
            }
            if let Some((counter, weight)) = self.counter {
                counter.fetch_add(weight, Relaxed);
            }
        }
        Ok(())
    }

    fn deliver(&mut self, epoch: Instant) -> io::Result<()> {
        let now = epoch.elapsed();
        while let Some(due) = self.path.next_arrival()
            && let Some((direction, packet)) = self.path.recv(now)
        {
            let to = *packet.destination().ip();
            let Some(ends) = self.flows.get(flow_of(to)) else { continue };
            let host = if direction == Direction::Up { &ends.server } else { &ends.client };
            let device = host.second.as_ref().filter(|_| is_second(to)).unwrap_or(&host.device);
            self.lateness.record(epoch.elapsed() - due);
            match self.origin_of(&packet).filter(|_| direction == Direction::Up) {
                Some(origin) => self.backhaul.send(due, origin, packet),
                None => device.write(&packet)?,
            }
        }
        while let Some(packet) = self.backhaul.recv(now) {
            let (to, origin) = (*packet.destination().ip(), self.origin_of(&packet));
            match (origin, self.flows.get(flow_of(to))) {
                (Some(origin), _) if to == origin_address(flow_of(to)) => {
                    origin.host.device.write(&packet)?
                }
                (_, Some(ends)) if to == server_address(flow_of(to)) => {
                    ends.server.device.write(&packet)?
                }
                _ => self.path.send(now, Direction::Down, packet),
            }
        }
        Ok(())
    }

    /// The origin that a packet comes from or goes to.
    fn origin_of(&self, packet: &IpPacket) -> Option<&'a Origin> {
        let ends = [*packet.destination().ip(), *packet.source().ip()];
        let address = ends.into_iter().find(|&end| end == origin_address(flow_of(end)))?;
        self.flows.get(flow_of(address))?.origin.as_ref()
    }
}

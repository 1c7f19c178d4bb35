//! Gives each UDP client a socket of its own, as a NAT does, so the server sees a rebinding as one.

use std::{
    collections::HashMap,
    io::{self, IoSliceMut},
    net::{self, IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    slice,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use nix::sys::socket::{setsockopt, sockopt};
use quinn_udp::{RecvMeta, Transmit, UdpSocketState};
use tokio::{
    io::Interest,
    net::UdpSocket,
    task::JoinSet,
    time::{Instant, interval},
};

use super::leg::{Leg, MOST_CLIENTS, Place};

/// A flow that carries nothing either way for this long is forgotten (RFC 4787 §4.3).
const IDLE: Duration = Duration::from_secs(120);
/// Room for bursts while the relay waits for the CPU.
const BUFFER: usize = 8 << 20;
/// Loopback carries datagrams of any size. A larger one is dropped before the link, rather than
/// fragmented, or its sender would discover an MTU that isn't there.
const LARGEST: usize = fulmar_link::FULL_PACKET - 28;

/// A client's address, and the one of ours that it wrote to, from which it must be answered.
type Client = (SocketAddr, Option<IpAddr>);

/// What all flows share.
struct Port {
    socket: UdpSocket,
    state: UdpSocketState,
    leg: Arc<Leg>,
    opened: Instant,
}

struct Flow {
    onward: UdpSocket,
    /// In microseconds since the port was opened.
    last_used: AtomicU64,
}

pub(super) struct Relay {
    port: Arc<Port>,
    /// Dropping the set ends the task that carries the flow's replies.
    flows: HashMap<Client, (Arc<Flow>, JoinSet<()>)>,
}

impl Relay {
    pub(super) fn new(socket: net::UdpSocket, leg: Arc<Leg>) -> io::Result<Self> {
        let state = UdpSocketState::new((&socket).into())?;
        let port = Port { socket: roomy(socket)?, state, leg, opened: Instant::now() };
        Ok(Self { port: port.into(), flows: HashMap::new() })
    }

    pub(super) async fn run(mut self) {
        let (port, mut sweeps) = (self.port.clone(), interval(IDLE / 8));
        let largest = if port.leg.place == Place::Entrance { LARGEST } else { usize::MAX };
        let mut buffer = vec![0; usize::from(u16::MAX)];
        loop {
            tokio::select! {
                received = port.receive(&mut buffer) => {
                    let Ok(meta) = received else { continue };
                    // The kernel may have joined several datagrams of one size.
                    for datagram in buffer[..meta.len].chunks(meta.stride.max(1)) {
                        if datagram.len() <= largest {
                            self.pass((meta.addr, meta.dst_ip), datagram).await;
                        }
                    }
                }
                _ = sweeps.tick() => {
                    let oldest = port.now().saturating_sub(IDLE.as_micros() as u64);
                    self.flows.retain(|_, (flow, _)| flow.last_used.load(Relaxed) >= oldest);
                }
            }
        }
    }

    async fn pass(&mut self, client: Client, datagram: &[u8]) {
        let port = self.port.clone();
        let flow = match self.flow(client) {
            Ok(flow) => flow,
            Err(error) => return port.leg.failed(&error),
        };
        flow.last_used.store(port.now(), Relaxed);
        match flow.onward.send(datagram).await {
            Ok(_) => {}
            // The link's near end has a new address, which only a new socket takes.
            Err(_) if port.leg.place == Place::Entrance => drop(self.flows.remove(&client)),
            Err(error) => port.leg.failed(&error),
        }
    }

    fn flow(&mut self, client: Client) -> io::Result<Arc<Flow>> {
        if let Some((flow, _)) = self.flows.get(&client) {
            return Ok(flow.clone());
        }
        if self.flows.len() >= MOST_CLIENTS {
            self.port.leg.full("the quietest are forgotten");
            let quietest = self.flows.iter().min_by_key(|(_, it)| it.0.last_used.load(Relaxed));
            quietest.map(|(&client, _)| client).map(|client| self.flows.remove(&client));
        }
        let flow = Arc::new(Flow { onward: connect(self.port.leg.target)?, last_used: 0.into() });
        let mut replies = JoinSet::new();
        replies.spawn(self.port.clone().pass_replies(flow.clone(), client));
        self.flows.insert(client, (flow.clone(), replies));
        Ok(flow)
    }
}

impl Port {
    fn now(&self) -> u64 {
        self.opened.elapsed().as_micros() as u64
    }

    async fn receive(&self, buffer: &mut [u8]) -> io::Result<RecvMeta> {
        let read = || {
            let (mut meta, buffers) = (RecvMeta::default(), &mut [IoSliceMut::new(buffer)]);
            self.state.recv((&self.socket).into(), buffers, slice::from_mut(&mut meta))?;
            Ok(meta)
        };
        self.socket.async_io(Interest::READABLE, read).await
    }

    async fn pass_replies(self: Arc<Self>, flow: Arc<Flow>, (destination, src_ip): Client) {
        let mut buffer = [0; LARGEST + 1];
        loop {
            match flow.onward.recv(&mut buffer).await {
                Ok(len @ ..=LARGEST) => {
                    self.leg.answered();
                    flow.last_used.store(self.now(), Relaxed);
                    let contents = &buffer[..len];
                    let reply =
                        Transmit { destination, ecn: None, contents, segment_size: None, src_ip };
                    let send = || self.state.try_send((&self.socket).into(), &reply);
                    let _ = self.socket.async_io(Interest::WRITABLE, send).await;
                }
                Ok(_) => {}
                Err(error) => self.leg.failed(&error),
            }
        }
    }
}

fn connect(target: SocketAddr) -> io::Result<UdpSocket> {
    let any: IpAddr =
        if target.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = net::UdpSocket::bind((any, 0))?;
    socket.connect(target)?;
    roomy(socket)
}

fn roomy(socket: net::UdpSocket) -> io::Result<UdpSocket> {
    setsockopt(&socket, sockopt::RcvBuf, &BUFFER)?;
    socket.set_nonblocking(true)?;
    UdpSocket::from_std(socket)
}

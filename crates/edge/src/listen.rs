//! Opens the listening sockets, or takes those that are open already.

use std::io;
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::time::Duration;

use socket2::{Domain, SockRef, Socket, Type};

use crate::config::Config;
use crate::error::Error;

/// Accepting fails when descriptors run out, and trying again at once would spin.
pub(crate) const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// How often a free TCP port may turn out to be taken on UDP.
const FREE_PORT_TRIES: usize = 32;

/// Listening sockets that are open already. The edge takes each whose address it is to listen on.
#[derive(Debug, Default)]
pub struct Sockets {
    pub(crate) tcp: Vec<TcpListener>,
    pub(crate) udp: Vec<UdpSocket>,
}

/// The sockets of one address.
pub(crate) struct Port {
    pub(crate) address: SocketAddr,
    pub(crate) tcp: Option<TcpListener>,
    /// One for each worker where the kernel spreads datagrams over them, and otherwise one.
    pub(crate) udp: Vec<UdpSocket>,
}

impl Sockets {
    /// Those that systemd's socket activation passed to this process. Call it once, before any
    /// thread starts, since it changes the environment.
    pub fn activated() -> Result<Self, Error> {
        let (mut passed, mut sockets) = (listenfd::ListenFd::from_env(), Self::default());
        for index in 0..passed.len() {
            match passed.take_tcp_listener(index) {
                Ok(tcp) => sockets.tcp.extend(tcp),
                Err(_) => sockets.udp.extend(passed.take_udp_socket(index).map_err(|_| {
                    Error::config(format_args!("passed descriptor {} is not TCP or UDP", index + 3))
                })?),
            }
        }
        Ok(sockets)
    }

    /// Where they listen, in order and once each.
    pub fn addresses(&self) -> Vec<SocketAddr> {
        let tcp = self.tcp.iter().flat_map(TcpListener::local_addr);
        let mut all: Vec<_> = tcp.chain(self.udp.iter().flat_map(UdpSocket::local_addr)).collect();
        all.sort();
        all.dedup();
        all
    }

    /// `peers` are the other addresses of its kind: `[::]` takes IPv4 too, unless that is listed.
    pub(crate) fn tcp(
        &mut self,
        address: SocketAddr,
        peers: &[SocketAddr],
    ) -> Result<TcpListener, Error> {
        let mut open = || -> io::Result<TcpListener> {
            if let Some(listener) =
                self.tcp.extract_if(.., |it| is_at(it.local_addr(), address)).next()
            {
                listener.set_nonblocking(true)?;
                return Ok(listener);
            }
            let socket = socket(address, Type::STREAM, is_v6_only(address, peers))?;
            socket.set_reuse_address(true)?;
            socket.bind(&address.into())?;
            socket.listen(4096)?;
            Ok(socket.into())
        };
        open().map_err(|error| Error::system(format_args!("listen on TCP {address}"), error))
    }

    pub(crate) fn port(
        &mut self,
        config: &Config,
        address: SocketAddr,
        workers: usize,
    ) -> Result<Port, Error> {
        let mut tries = if address.port() == 0 { FREE_PORT_TRIES } else { 1 };
        loop {
            let tcp = config.tcp.then(|| self.tcp(address, &config.listen)).transpose()?;
            let wanted = tcp.as_ref().and_then(|tcp| tcp.local_addr().ok()).unwrap_or(address);
            tries -= 1;
            match self.udp(wanted, is_v6_only(address, &config.listen), workers) {
                Ok((address, udp)) => {
                    if let Some(tcp) = &tcp {
                        set_controller(tcp, config.transport.tcp_controller.as_deref())?;
                    }
                    return Ok(Port { address, tcp, udp });
                }
                Err(error) if tries == 0 => {
                    return Err(Error::system(format_args!("listen on UDP {wanted}"), error));
                }
                Err(_) => {}
            }
        }
    }

    fn udp(
        &mut self,
        address: SocketAddr,
        v6_only: bool,
        workers: usize,
    ) -> io::Result<(SocketAddr, Vec<UdpSocket>)> {
        let mut sockets: Vec<_> =
            self.udp.extract_if(.., |it| is_at(it.local_addr(), address)).collect();
        let inherited = !sockets.is_empty();
        if !inherited {
            // The first socket offers to share only once it is bound. Otherwise a second edge on the
            // same port would start, and quietly take half of this one's packets.
            let first = socket(address, Type::DGRAM, v6_only)?;
            first.bind(&address.into())?;
            sockets.push(first.into());
        }
        let address = sockets[0].local_addr()?;
        while cfg!(target_os = "linux") && sockets.len() < workers {
            match sharer(&sockets[0], address) {
                Ok(next) => sockets.push(next),
                // Only the user who opened a port may join it.
                Err(_) if inherited => break,
                Err(error) => return Err(error),
            }
        }
        Ok((address, sockets))
    }
}

fn is_at(bound: io::Result<SocketAddr>, address: SocketAddr) -> bool {
    bound.is_ok_and(|bound| bound == address)
}

fn is_v6_only(address: SocketAddr, peers: &[SocketAddr]) -> bool {
    peers.iter().any(|other| other.is_ipv4() && other.port() == address.port())
}

fn sharer(first: &UdpSocket, address: SocketAddr) -> io::Result<UdpSocket> {
    let first = SockRef::from(first);
    first.set_reuse_port(true)?;
    let next = socket(address, Type::DGRAM, address.is_ipv6() && first.only_v6()?)?;
    next.set_reuse_port(true)?;
    next.bind(&address.into())?;
    Ok(next.into())
}

fn socket(address: SocketAddr, kind: Type, v6_only: bool) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), kind, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(v6_only)?;
    }
    socket.set_nonblocking(true)?;
    Ok(socket)
}

/// Connections inherit their listener's controller. One that was asked for by name must be had.
fn set_controller(listener: &TcpListener, named: Option<&str>) -> Result<(), Error> {
    let name = named.unwrap_or("bbr").to_ascii_lowercase();
    #[cfg(target_os = "linux")]
    let set = SockRef::from(listener).set_tcp_congestion(name.as_bytes());
    #[cfg(not(target_os = "linux"))]
    let set = listener.local_addr().and(Err::<(), _>(io::ErrorKind::Unsupported.into()));
    match set {
        Err(error) if named.is_some() => Err(Error::system(
            format_args!("use {name:?} on TCP (see net.ipv4.tcp_allowed_congestion_control)"),
            error,
        )),
        _ => Ok(()),
    }
}

/// Each TCP connection and each file being sent takes a descriptor, and the usual soft limit is 1,024.
pub(crate) fn raise_descriptor_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let limit = getrlimit(Resource::Nofile);
    // If the system refuses, accepting pauses whenever descriptors run out.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}

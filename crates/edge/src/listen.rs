//! Opens the listening sockets.

use std::io;
use std::net::{SocketAddr, TcpListener, UdpSocket};

use socket2::{Domain, Socket, Type};

use crate::config::Config;
use crate::error::Error;

/// The sockets of one address.
pub(crate) struct Port {
    pub(crate) address: SocketAddr,
    pub(crate) tcp: Option<TcpListener>,
    /// One for each worker where the kernel spreads datagrams over them, and otherwise one.
    pub(crate) udp: Vec<UdpSocket>,
}

/// How often a free TCP port may turn out to be taken on UDP.
const FREE_PORT_TRIES: usize = 32;

impl Port {
    pub(crate) fn open(
        config: &Config,
        address: SocketAddr,
        workers: usize,
    ) -> Result<Self, Error> {
        // `[::]` takes IPv4 too, unless that is listed by itself.
        let v6_only =
            config.listen.iter().any(|other| other.is_ipv4() && other.port() == address.port());
        let mut tries = if address.port() == 0 { FREE_PORT_TRIES } else { 1 };
        loop {
            let tcp = config.tcp.then(|| tcp(address, v6_only)).transpose()?;
            let wanted = tcp.as_ref().and_then(|tcp| tcp.local_addr().ok()).unwrap_or(address);
            tries -= 1;
            match udp(wanted, v6_only, workers) {
                Ok((address, udp)) => {
                    if let Some(tcp) = &tcp {
                        set_controller(tcp, config.transport.tcp_controller.as_deref())?;
                    }
                    return Ok(Self { address, tcp, udp });
                }
                Err(error) if tries == 0 => {
                    return Err(Error::system(format_args!("listen on UDP {wanted}"), error));
                }
                Err(_) => {}
            }
        }
    }
}

fn socket(address: SocketAddr, kind: Type, v6_only: bool) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), kind, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(v6_only)?;
    }
    socket.set_nonblocking(true)?;
    Ok(socket)
}

pub(crate) fn tcp(address: SocketAddr, v6_only: bool) -> Result<TcpListener, Error> {
    let open = || -> io::Result<TcpListener> {
        let socket = socket(address, Type::STREAM, v6_only)?;
        socket.set_reuse_address(true)?;
        socket.bind(&address.into())?;
        socket.listen(4096)?;
        Ok(socket.into())
    };
    open().map_err(|error| Error::system(format_args!("listen on TCP {address}"), error))
}

fn udp(
    address: SocketAddr,
    v6_only: bool,
    workers: usize,
) -> io::Result<(SocketAddr, Vec<UdpSocket>)> {
    // The first socket offers to share only once it is bound. Otherwise a second edge on the same
    // port would start, and quietly take half of this one's packets.
    let first = socket(address, Type::DGRAM, v6_only)?;
    first.bind(&address.into())?;
    let sharers = if cfg!(target_os = "linux") { workers - 1 } else { 0 };
    first.set_reuse_port(sharers > 0)?;
    let mut sockets = vec![UdpSocket::from(first)];
    let address = sockets[0].local_addr()?;
    for _ in 0..sharers {
        let next = socket(address, Type::DGRAM, v6_only)?;
        next.set_reuse_port(true)?;
        next.bind(&address.into())?;
        sockets.push(next.into());
    }
    Ok((address, sockets))
}

/// Connections inherit their listener's controller. One that was asked for by name must be had.
fn set_controller(listener: &TcpListener, named: Option<&str>) -> Result<(), Error> {
    let name = named.unwrap_or("bbr").to_ascii_lowercase();
    #[cfg(target_os = "linux")]
    let set = socket2::SockRef::from(listener).set_tcp_congestion(name.as_bytes());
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

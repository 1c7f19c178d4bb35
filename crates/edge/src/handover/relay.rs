//! Carries datagrams from the edge that reads a port to an older one that has their connection.

use std::io::{self, ErrorKind, IoSlice};
use std::mem::MaybeUninit;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;

use fulmar_transport::{Datagram, Ecn};
use socket2::{Domain, Socket, Type};
use tokio::net::UnixDatagram;

/// What may wait for a busy process. The system's own limit may cut it down.
const BUFFER: usize = 7 << 20;

/// Ahead of each payload, as a line of JSON: where it was sent to, its sender, the machine's address
/// that it came to, and its ECN bits.
type Envelope = (SocketAddr, SocketAddr, Option<IpAddr>, u8);

/// An edge's QUIC endpoints.
pub(crate) trait Ears: Send + Sync {
    /// Reads the sockets of every address but these.
    fn read_all_but(&self, addresses: &[SocketAddr]);
    fn deliver(&self, address: SocketAddr, datagram: Datagram);
}

/// The end that receives, and the end that sends. The first learns when every copy of the second
/// has closed.
pub(super) fn link() -> io::Result<(Socket, Socket)> {
    let (receiving, sending) = Socket::pair(Domain::UNIX, Type::SEQPACKET, None)?;
    receiving.set_nonblocking(true)?;
    sending.set_nonblocking(true)?;
    sending.set_send_buffer_size(BUFFER)?;
    Ok((receiving, sending))
}

/// The edges that this one replaced, newest first.
#[derive(Default)]
pub(crate) struct Elders {
    links: Vec<(u8, Socket)>,
    number: u8,
}

impl Elders {
    pub(super) fn new(links: impl Iterator<Item = (u8, OwnedFd)>) -> Self {
        let links: Vec<_> = links.map(|(process, link)| (process, link.into())).collect();
        let mut later = (1..=255).map(|step| links.first().map_or(0, |it| it.0).wrapping_add(step));
        let number = later.find(|&number| links.iter().all(|it| it.0 != number)).unwrap_or(0);
        Self { links, number }
    }

    /// This process's number, which none of them has.
    pub(crate) fn own_number(&self) -> u8 {
        self.number
    }

    pub(super) fn running(&self) -> Vec<&(u8, Socket)> {
        let waits = |link: &Socket| {
            link.peek(&mut [MaybeUninit::uninit()])
                .is_err_and(|it| it.kind() == ErrorKind::WouldBlock)
        };
        self.links.iter().filter(|(_, link)| waits(link)).collect()
    }

    /// Says whether `process` still runs. If so nobody else may see the datagram, even if it was
    /// dropped for lack of room: they would answer it with a reset.
    pub(crate) fn relay(&self, process: u8, address: SocketAddr, datagram: &Datagram) -> bool {
        let Some((_, link)) = self.links.iter().find(|it| it.0 == process) else { return false };
        let ecn = datagram.ecn.map_or(0, |ecn| ecn as u8);
        let envelope: Envelope = (address, datagram.remote, datagram.local_ip, ecn);
        let envelope = serde_json::to_vec(&envelope).unwrap_or_default();
        let sent = link.send_vectored(&[&envelope[..], b"\n", &datagram.payload].map(IoSlice::new));
        !sent.is_err_and(|error| super::wire::has_left(&error))
    }
}

/// Takes in what successors relay, until the last has gone.
pub(super) async fn receive(link: Socket, ears: &dyn Ears) {
    let Ok(link) = UnixDatagram::from_std(OwnedFd::from(link).into()) else { return };
    let mut message = vec![0; 1 << 17];
    while let Ok(length @ 1..) = link.recv(&mut message).await {
        let mut parts = message[..length].splitn(2, |&byte| byte == b'\n');
        if let Some(Ok((address, remote, local_ip, ecn))) =
            parts.next().map(serde_json::from_slice::<Envelope>)
            && let Some(payload) = parts.next()
        {
            let (ecn, payload) = (Ecn::from_bits(ecn), payload.into());
            ears.deliver(address, Datagram { remote, local_ip, ecn, payload });
        }
    }
}

//! A UDP socket with batching, segmentation offload and ECN where the system has them.

use std::io::{self, IoSliceMut};
use std::net::{self, SocketAddr};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::BytesMut;
use fulmar_transport::{Datagram, Ecn, Transmit};
use quinn_udp::{BATCH_SIZE, EcnCodepoint, RecvMeta, UdpSocketState};
use socket2::{Domain, SockRef, Type};
use tokio::io::unix::AsyncFd;
use tokio::io::{Interest, Ready};

use crate::interface::Interface;

/// The most that the kernel coalesces into one message.
const MESSAGE_SIZE: usize = 1 << 16;

/// As many full datagrams as fit in one message.
const MAX_SEGMENTS: usize = 44;

/// Room to send is not among these, or the system would wake us each time that a datagram has left.
const INPUT: Interest = Interest::READABLE.add(Interest::ERROR);

/// A datagram, and when the kernel took it in, since 1970, if the socket says.
pub(crate) type Arrived = (Datagram, Option<Duration>);

type Read = fn(
    &UdpSocketState,
    &net::UdpSocket,
    &mut [IoSliceMut<'_>],
    &mut [RecvMeta],
) -> io::Result<usize>;

/// How much one socket is asked to carry.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Capacity {
    /// Messages taken by one system call.
    batch: usize,
    /// The kernel's buffer each way. The system's own limit may cut it down.
    kernel_buffer: usize,
}

impl Capacity {
    pub(crate) const CLIENT: Self = Self { batch: 8, kernel_buffer: 2 << 20 };
    pub(crate) const SERVER: Self = Self { batch: BATCH_SIZE, kernel_buffer: 7 << 20 };
}

#[derive(Debug)]
pub(crate) struct Socket {
    io: Arc<net::UdpSocket>,
    /// `None` while datagrams are not to wake the thread.
    listener: Option<AsyncFd<Arc<net::UdpSocket>>>,
    /// `None` if the system refused the socket options. It then runs as plain UDP, without ECN.
    options: Option<UdpSocketState>,
    read: Read,
    max_segments: usize,
    /// Room for one batch. Pages that no datagram reaches are never touched.
    space: Vec<u8>,
}

impl Socket {
    pub(crate) fn new(socket: net::UdpSocket, capacity: Capacity) -> io::Result<Self> {
        let options = UdpSocketState::new((&socket).into()).ok();
        // quinn-udp asks for timestamps, and its own way of reading has no room for them.
        #[cfg(any(target_os = "linux", target_os = "android"))]
        {
            use nix::sys::socket::{setsockopt, sockopt::ReceiveTimestampns};
            let _ = setsockopt(&socket, ReceiveTimestampns, &false);
        }
        Self::with_options(socket, options, capacity)
    }

    fn with_options(
        socket: net::UdpSocket,
        options: Option<UdpSocketState>,
        capacity: Capacity,
    ) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        // Smaller buffers only cost speed.
        let _ = SockRef::from(&socket).set_recv_buffer_size(capacity.kernel_buffer);
        let _ = SockRef::from(&socket).set_send_buffer_size(capacity.kernel_buffer);
        let io = Arc::new(socket);
        Ok(Self {
            listener: Some(register(&io)?),
            io,
            max_segments: options.as_ref().map_or(1, |o| o.max_gso_segments().min(MAX_SEGMENTS)),
            options,
            read: |options, io, buffers, metas| options.recv(io.into(), buffers, metas),
            space: vec![0; capacity.batch.min(BATCH_SIZE) * MESSAGE_SIZE],
        })
    }

    /// A socket that can reach `remote`. It stays unconnected, so that the system picks a new
    /// source address by itself when the route changes.
    pub(crate) fn towards(remote: SocketAddr, by: Option<&dyn Interface>) -> io::Result<Self> {
        let socket = socket2::Socket::new(Domain::for_address(remote), Type::DGRAM, None)?;
        by.map_or(Ok(()), |interface| interface.bind(socket.as_fd(), remote))?;
        let socket = Self::client(socket)?;
        if let Some(options) = &socket.options {
            // Without ICMP errors, a closed port only takes longer to give up on.
            let _ = options.enable_transport_errors((&socket.io).into());
        }
        Ok(socket)
    }

    /// Gives `socket` a port, unless binding it to an address has.
    pub(crate) fn client(socket: socket2::Socket) -> io::Result<Self> {
        let local = socket.local_addr()?;
        if local.as_socket().is_some_and(|local| local.port() == 0) {
            socket.bind(&local)?;
        }
        Self::new(socket.into(), Capacity::CLIENT)
    }

    /// Has the kernel date what arrives, and says whether it will.
    pub(crate) fn date_arrivals(&mut self) -> bool {
        #[cfg(target_os = "linux")]
        {
            use nix::sys::socket::{setsockopt, sockopt::ReceiveTimestampns};
            if self.options.is_some() && setsockopt(&self.io, ReceiveTimestampns, &true).is_ok() {
                self.read = crate::stamps::read;
                return true;
            }
        }
        false
    }

    pub(crate) fn max_segments(&self) -> usize {
        self.max_segments
    }

    /// Says whether [`Self::ready`] is to answer.
    pub(crate) fn listen(&mut self, on: bool) -> io::Result<()> {
        if on != self.listener.is_some() {
            self.listener = on.then(|| register(&self.io)).transpose()?;
        }
        Ok(())
    }

    pub(crate) fn is_listening(&self) -> bool {
        self.listener.is_some()
    }

    /// Waits for a datagram or an error.
    pub(crate) async fn ready(&self) -> io::Result<Ready> {
        let Some(listener) = &self.listener else { return std::future::pending().await };
        Ok(listener.ready(INPUT).await?.ready())
    }

    pub(crate) fn poll_readable(&self, cx: &mut Context<'_>) -> Poll<()> {
        self.listener.as_ref().map_or(Poll::Pending, |it| it.poll_read_ready(cx).map(drop))
    }

    /// Appends one batch to `datagrams`. Fails with `WouldBlock` once the socket is drained.
    pub(crate) fn receive(&mut self, datagrams: &mut Vec<Arrived>) -> io::Result<()> {
        let mut metas = [RecvMeta::default(); BATCH_SIZE];
        let batch = self.space.len() / MESSAGE_SIZE;
        let mut slots = self.space.chunks_mut(MESSAGE_SIZE);
        let mut buffers: [_; BATCH_SIZE] =
            std::array::from_fn(|_| IoSliceMut::new(slots.next().unwrap_or_default()));
        let mut count = 0;
        let mut read = |io: &Arc<net::UdpSocket>| match &self.options {
            Some(options) => {
                count = (self.read)(options, io, &mut buffers[..batch], &mut metas)?;
                // A short batch emptied the socket, which saves the call that would say so.
                if count < batch { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(()) }
            }
            None => {
                let (length, remote) = io.recv_from(&mut buffers[0])?;
                (metas[0].len, metas[0].stride, metas[0].addr, count) = (length, length, remote, 1);
                Ok(())
            }
        };
        let result = match &self.listener {
            Some(listener) => listener.try_io(Interest::READABLE, read),
            None => read(&self.io),
        };
        // Nothing can be sent to port 0, and the error would be taken for a broken offload.
        for (meta, buffer) in metas[..count].iter().zip(&buffers).filter(|m| m.0.addr.port() != 0) {
            // One allocation of its own for each message: stream data goes on pointing into it,
            // and must not keep other peers' datagrams alive.
            let mut message = BytesMut::from(&buffer[..meta.len]);
            while !message.is_empty() {
                let payload = match meta.stride {
                    stride if (1..message.len()).contains(&stride) => message.split_to(stride),
                    _ => std::mem::take(&mut message),
                };
                let ecn = meta.ecn.and_then(|ecn| Ecn::from_bits(ecn as u8));
                let datagram = Datagram { remote: meta.addr, local_ip: meta.dst_ip, ecn, payload };
                datagrams.push((datagram, meta.timestamp));
            }
        }
        result
    }

    /// Clears the socket's ICMP errors, and gives the last that says the peer can't be reached.
    pub(crate) fn take_errors(&self) -> Option<io::Error> {
        let mut unreachable = None;
        let _ = self.listener.as_ref()?.try_io(Interest::ERROR, |io| {
            let next = || self.options.as_ref()?.recv_transport_error(io.into()).ok()?;
            let errors =
                std::iter::from_fn(next).map(|e| io::Error::from_raw_os_error(e.raw_errno));
            unreachable = errors.filter(is_unreachable).last();
            Err::<(), _>(io::ErrorKind::WouldBlock.into())
        });
        unreachable
    }

    pub(crate) fn send(&mut self, transmit: &Transmit, contents: &[u8]) -> io::Result<()> {
        let send = |contents: &[u8]| match &self.options {
            Some(options) => {
                let message = quinn_udp::Transmit {
                    destination: transmit.remote,
                    ecn: transmit.ecn.and_then(|ecn| EcnCodepoint::from_bits(ecn as u8)),
                    contents,
                    segment_size: Some(transmit.segment_size),
                    src_ip: transmit.local_ip,
                };
                options.try_send((&self.io).into(), &message)
            }
            None => SockRef::from(&self.io).send_to(contents, &transmit.remote.into()).map(drop),
        };
        send_segments(&mut self.max_segments, contents, transmit.segment_size, send)
    }

    #[cfg(test)]
    pub(crate) fn io(&self) -> &net::UdpSocket {
        &self.io
    }
}

#[allow(unsafe_code)]
fn register(socket: &Arc<net::UdpSocket>) -> io::Result<AsyncFd<Arc<net::UdpSocket>>> {
    // SAFETY: a socket keeps its one descriptor open for as long as the `Arc` keeps it alive.
    Ok(unsafe { AsyncFd::register_with_interest(socket.clone(), INPUT) }?)
}

/// Sends datagrams in one call. Some drivers refuse that only when it is tried, with EIO or EINVAL:
/// then they go singly, and if that works, offload stays off.
fn send_segments(
    max_segments: &mut usize,
    contents: &[u8],
    size: usize,
    mut send: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<()> {
    match send(contents) {
        Err(error)
            if contents.len() > size
                && matches!(error.raw_os_error(), Some(libc::EIO | libc::EINVAL)) =>
        {
            contents.chunks(size.max(1)).try_for_each(send)?;
            *max_segments = 1;
            Ok(())
        }
        result => result,
    }
}

pub(crate) fn is_unreachable(error: &io::Error) -> bool {
    use io::ErrorKind::*;
    matches!(error.kind(), ConnectionRefused | HostUnreachable) || is_offline(error.kind())
}

/// Whether the device has no route, or a firewall or the system bars the app from the network.
pub(crate) fn is_offline(kind: io::ErrorKind) -> bool {
    use io::ErrorKind::*;
    matches!(kind, NetworkUnreachable | AddrNotAvailable | NetworkDown | PermissionDenied)
}

/// Whether the system has taken the socket away, as phones do to a suspended app.
pub(crate) fn is_defunct(error: &io::Error) -> bool {
    use io::ErrorKind::*;
    matches!(error.kind(), BrokenPipe | NotConnected | ConnectionAborted)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bind(address: &str) -> net::UdpSocket {
        net::UdpSocket::bind(address).unwrap()
    }

    fn transmit(remote: SocketAddr) -> Transmit {
        Transmit { remote, local_ip: None, ecn: Some(Ecn::Ect0), segment_size: 4 }
    }

    async fn receive(socket: &mut Socket, count: usize) -> Vec<Datagram> {
        let mut datagrams = Vec::new();
        while datagrams.len() < count {
            socket.ready().await.unwrap();
            let _ = socket.receive(&mut datagrams);
        }
        datagrams.into_iter().map(|(datagram, _)| datagram).collect()
    }

    #[test]
    fn a_refused_segmented_send_goes_singly_and_turns_offload_off() {
        for errno in [libc::EIO, libc::EINVAL] {
            let (mut max_segments, mut sent) = (44, Vec::new());
            let driver = |contents: &[u8]| match contents.len() {
                ..=4 => {
                    sent.push(contents.to_vec());
                    Ok(())
                }
                _ => Err(io::Error::from_raw_os_error(errno)),
            };
            send_segments(&mut max_segments, b"aaaabbbbcc", 4, driver).unwrap();
            assert_eq!(sent, [&b"aaaa"[..], b"bbbb", b"cc"]);
            assert_eq!(max_segments, 1);
        }
    }

    #[test]
    fn an_address_that_fails_either_way_leaves_offload_on() {
        let mut max_segments = 44;
        let refuse = |_: &[u8]| Err(io::Error::from_raw_os_error(libc::EINVAL));
        assert!(send_segments(&mut max_segments, b"aaaabbbb", 4, refuse).is_err());
        assert_eq!(max_segments, 44);
    }

    #[tokio::test]
    async fn a_socket_whose_options_were_refused_runs_without_ecn() {
        let mut plain = Socket::with_options(bind("127.0.0.1:0"), None, Capacity::CLIENT).unwrap();
        let mut full = Socket::new(bind("127.0.0.1:0"), Capacity::SERVER).unwrap();
        assert_eq!(plain.max_segments(), 1);
        plain.send(&transmit(full.io().local_addr().unwrap()), b"ping").unwrap();
        let ping = receive(&mut full, 1).await.remove(0);
        assert_eq!((&ping.payload[..], ping.ecn), (&b"ping"[..], None));
        full.send(&transmit(ping.remote), b"pong").unwrap();
        assert_eq!(&receive(&mut plain, 1).await[0].payload[..], b"pong");
    }

    #[cfg(target_os = "linux")]
    #[tokio::test]
    async fn segments_arrive_apart_marked_and_with_the_address_written_to() {
        let mut server = Socket::new(bind("0.0.0.0:0"), Capacity::SERVER).unwrap();
        let address = SocketAddr::from(([127, 0, 0, 9], server.io().local_addr().unwrap().port()));
        let mut client = Socket::towards(address, None).unwrap();
        client.send(&transmit(address), b"aaaabbbbcc").unwrap();
        let datagrams = receive(&mut server, 3).await;
        let payloads: Vec<_> = datagrams.iter().map(|datagram| &datagram.payload[..]).collect();
        assert_eq!(payloads, [&b"aaaa"[..], b"bbbb", b"cc"]);
        assert!(datagrams.iter().all(|datagram| datagram.ecn == Some(Ecn::Ect0)));

        let Datagram { remote, local_ip, .. } = datagrams[0];
        server.send(&Transmit { local_ip, ..transmit(remote) }, b"pong").unwrap();
        assert_eq!(receive(&mut client, 1).await[0].remote, address);
    }

    #[cfg(target_os = "linux")]
    #[tokio::test]
    async fn a_dated_datagram_keeps_its_segments_mark_and_addresses() {
        let date = || std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap();
        for (any, to) in [("0.0.0.0:0", "127.0.0.9"), ("[::]:0", "127.0.0.9"), ("[::]:0", "::1")] {
            // A machine may have no IPv6.
            if any != "0.0.0.0:0" && net::UdpSocket::bind("[::1]:0").is_err() {
                continue;
            }
            let mut server = Socket::new(bind(any), Capacity::SERVER).unwrap();
            assert!(server.date_arrivals());
            let to = SocketAddr::new(to.parse().unwrap(), server.io().local_addr().unwrap().port());
            let (mut client, before, mut arrived) =
                (Socket::towards(to, None).unwrap(), date(), Vec::new());
            client.send(&transmit(to), b"aaaabbbbcc").unwrap();
            while arrived.len() < 3 {
                server.ready().await.unwrap();
                let _ = server.receive(&mut arrived);
            }
            for ((datagram, dated), payload) in arrived.iter().zip([&b"aaaa"[..], b"bbbb", b"cc"]) {
                assert_eq!((&datagram.payload[..], datagram.ecn), (payload, Some(Ecn::Ect0)));
                assert_eq!(datagram.local_ip.map(|ip| ip.to_canonical()), Some(to.ip()));
                assert_eq!(datagram.remote.port(), client.io().local_addr().unwrap().port());
                assert!(datagram.remote.ip().to_canonical().is_loopback());
                assert!((before..=date()).contains(&dated.unwrap()));
            }
        }
    }
}

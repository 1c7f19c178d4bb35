//! Relays ports from the far end of a link to the machine's loopback.
//!
//! TCP ends at the relay, so the link is crossed by the namespace's TCP, with its controller.

use std::{
    collections::HashMap,
    io,
    net::{self, Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use nix::{
    libc,
    sys::socket::{setsockopt, sockopt},
};
use tokio::{
    net::{TcpListener, TcpStream, UdpSocket},
    task::{JoinHandle, JoinSet},
    time::timeout,
};

use super::{doing, host::Host};
use crate::path::server_address;

/// A UDP client that hears nothing for this long is forgotten, as a NAT would.
const UDP_IDLE: Duration = Duration::from_secs(120);
/// Room for a server's bursts while the relay waits for the CPU.
const UDP_BUFFER: usize = 8 << 20;

/// One port's sockets at the far end.
#[derive(Debug)]
pub(super) struct Forward {
    tcp: net::TcpListener,
    udp: net::UdpSocket,
    target: SocketAddr,
}

impl Forward {
    pub(super) fn bind(far_end: &Host, port: u16) -> io::Result<Self> {
        let address = (server_address(0), port);
        let (tcp, udp) = far_end
            .inside(|| Ok((net::TcpListener::bind(address)?, net::UdpSocket::bind(address)?)))
            .map_err(doing(&format!("forward port {port}")))?;
        tcp.set_nonblocking(true)?;
        Ok(Self { tcp, udp, target: (Ipv4Addr::LOCALHOST, port).into() })
    }

    /// Relays on the current runtime, until the result is dropped.
    pub(super) fn spawn(self) -> io::Result<JoinSet<()>> {
        let mut tasks = JoinSet::new();
        tasks.spawn(relay_tcp(TcpListener::from_std(self.tcp)?, self.target));
        tasks.spawn(relay_udp(Arc::new(roomy(self.udp)?), self.target));
        Ok(tasks)
    }
}

async fn relay_tcp(listener: TcpListener, target: SocketAddr) {
    loop {
        let Ok((mut client, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(10)).await;
            continue;
        };
        tokio::spawn(async move {
            let Ok(mut server) = TcpStream::connect(target).await else { return reset(&client) };
            let _ = (client.set_nodelay(true), server.set_nodelay(true));
            if tokio::io::copy_bidirectional(&mut client, &mut server).await.is_err() {
                reset(&client);
                reset(&server);
            }
        });
    }
}

/// Makes the close a reset, so that a failure doesn't pass for the end of the data.
fn reset(stream: &TcpStream) {
    let _ = setsockopt(stream, sockopt::Linger, &libc::linger { l_onoff: 1, l_linger: 0 });
}

/// Each client address gets a socket of its own, so the server sees a rebinding as one.
async fn relay_udp(outside: Arc<UdpSocket>, target: SocketAddr) {
    let mut clients: HashMap<SocketAddr, (Arc<UdpSocket>, JoinHandle<()>)> = HashMap::new();
    let mut datagram = vec![0; usize::from(u16::MAX)];
    while let Ok((len, client)) = outside.recv_from(&mut datagram).await {
        if clients.get(&client).is_none_or(|(_, replies)| replies.is_finished()) {
            clients.retain(|_, (_, replies)| !replies.is_finished());
            let Ok(inside) = connect_udp(target).map(Arc::new) else { continue };
            let replies = tokio::spawn(relay_replies(inside.clone(), outside.clone(), client));
            clients.insert(client, (inside, replies));
        }
        let _ = clients[&client].0.send(&datagram[..len]).await;
    }
}

async fn relay_replies(inside: Arc<UdpSocket>, outside: Arc<UdpSocket>, client: SocketAddr) {
    // Loopback carries datagrams of any size. Those that a real path would not are dropped here,
    // rather than fragmented, or the server would discover an MTU that isn't there.
    let mut datagram = [0; fulmar_link::FULL_PACKET - 28 + 1];
    while let Ok(received) = timeout(UDP_IDLE, inside.recv(&mut datagram)).await {
        if let Ok(len) = received
            && len < datagram.len()
        {
            let _ = outside.send_to(&datagram[..len], client).await;
        }
    }
}

fn connect_udp(target: SocketAddr) -> io::Result<UdpSocket> {
    let socket = net::UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
    socket.connect(target)?;
    roomy(socket)
}

fn roomy(socket: net::UdpSocket) -> io::Result<UdpSocket> {
    setsockopt(&socket, sockopt::RcvBuf, &UDP_BUFFER)?;
    socket.set_nonblocking(true)?;
    UdpSocket::from_std(socket)
}

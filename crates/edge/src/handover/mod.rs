//! Passes a running edge's ports to a new process, with no request lost.
//!
//! The two meet on a Unix socket that is named for the old one's first address. The new one gets
//! the very sockets, so nothing that waits in them is dropped, and opens the rest of what it needs.
//! Only then does the old one stop reading and give up its tickets. It goes on sending on the UDP
//! sockets, and the new one [relays](relay) to it what arrives for its connections.

pub(crate) mod relay;
mod wire;

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use socket2::Socket;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use self::relay::Elders;
use self::wire::{Wire, has_left};
use crate::error::Error;
use crate::listen::{ACCEPT_PAUSE, Sockets};
use crate::sessions::{Secrets, Sessions};
use crate::state::{Phase, State};

/// Of these messages, and of the relay's. Each end skips fields that it doesn't know.
const VERSION: u32 = 1;

/// A new edge may arrive just ahead of the old one's SIGTERM.
const SIGNAL_WAIT: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
struct Hello {
    version: u32,
    /// It wants the ports even if the old edge hasn't been told to stop.
    replace: bool,
}

/// It is followed by the sockets: TCP, UDP, and then a link to each process.
#[derive(Serialize, Deserialize)]
struct Offer {
    tcp: usize,
    udp: usize,
    /// The old edge's number, then those of its own predecessors that still run.
    processes: Vec<u8>,
    secrets: Secrets,
}

/// The new edge can't fail any more. The answer is the tickets.
#[derive(Serialize, Deserialize)]
struct Take {
    /// Where it will read UDP.
    addresses: Vec<SocketAddr>,
}

/// A running edge that has agreed to be replaced. Dropping this leaves it as it was.
pub(crate) struct Predecessor(Wire);

impl Predecessor {
    /// Looks for one on `addresses`, and adds its sockets and secrets to ours.
    pub(crate) fn find(
        addresses: &[SocketAddr],
        replace: bool,
        sockets: &mut Sockets,
        sessions: &mut Sessions,
    ) -> Result<Option<(Self, Elders)>, Error> {
        let Some(mut wire) = addresses.iter().find_map(|&address| Wire::connect(address).ok())
        else {
            return Ok(None);
        };
        let mut ask = || {
            wire.send(&Hello { version: VERSION, replace })?;
            let offer = wire.receive::<Result<Offer, String>>()?.map_err(io::Error::other)?;
            let mut take =
                |count| (0..count).map(|_| wire.receive_socket()).collect::<io::Result<Vec<_>>>();
            let (tcp, udp, links) =
                (take(offer.tcp)?, take(offer.udp)?, take(offer.processes.len())?);
            // If systemd has passed these too, they are the same sockets.
            *sockets = Sockets {
                tcp: tcp.into_iter().map(Into::into).chain(sockets.tcp.drain(..)).collect(),
                udp: if udp.is_empty() {
                    std::mem::take(&mut sockets.udp)
                } else {
                    udp.into_iter().map(Into::into).collect()
                },
            };
            sessions.inherit(offer.secrets);
            Ok::<_, io::Error>(Elders::new(offer.processes.into_iter().zip(links)))
        };
        match ask() {
            Ok(elders) => Ok(Some((Self(wire), elders))),
            // It has just exited, and its ports are free.
            Err(error) if has_left(&error) => Ok(None),
            Err(error) => Err(Error::system(format_args!("listen on UDP {}", addresses[0]), error)),
        }
    }

    /// Once this returns, the sockets are ours alone to read.
    pub(crate) fn relieve(mut self, addresses: Vec<SocketAddr>, sessions: &Sessions) {
        // If it has exited meanwhile, only its tickets are lost.
        if let Ok(tickets) = self.0.send(&Take { addresses }).and_then(|()| self.0.receive_bytes())
        {
            sessions.tickets.adopt(&tickets);
        }
    }
}

/// What a running edge has to leave.
pub(crate) struct Estate {
    pub(crate) state: Arc<State>,
    pub(crate) address: SocketAddr,
    /// Copies of its sockets.
    pub(crate) sockets: Sockets,
    /// The one among them that is served all through a drain.
    pub(crate) admin: Option<SocketAddr>,
    pub(crate) sessions: Sessions,
    pub(crate) elders: Arc<Elders>,
    pub(crate) ears: Arc<dyn relay::Ears>,
}

impl Estate {
    /// Starts to wait for a successor. If that dies first, this edge reads its sockets again and
    /// waits for another.
    pub(crate) fn offer(mut self) -> impl Future<Output = ()> {
        let mut door = wire::listen(self.address);
        async move {
            loop {
                let link = match door {
                    Ok(door) => self.wait_at(door).await,
                    Err(error) if error.kind() == ErrorKind::Unsupported => return,
                    Err(error) => {
                        return (self.state.report)(&format!(
                            "no new edge can take over from this one: {error}"
                        ));
                    }
                };
                relay::receive(link, &*self.ears).await;
                (self.state.report)("the new edge has gone; still draining");
                self.ears.read_all_but(&[]);
                self.state.outlive_successor();
                // An exiting process closes its sockets in no set order.
                sleep(ACCEPT_PAUSE).await;
                door = wire::listen(self.address);
            }
        }
    }

    /// Gives our end of the successor's relay.
    async fn wait_at(&mut self, door: tokio::net::UnixListener) -> Socket {
        let admin = self.admin;
        let closes = move |listener: &TcpListener| listener.local_addr().ok() != admin;
        let (wire, take, link) = loop {
            let visitor = tokio::select! {
                visitor = door.accept() => visitor.and_then(|(stream, _)| stream.into_std()),
                // Or the kernel would go on accepting connections that nobody serves.
                () = self.state.reached(Phase::Draining), if self.sockets.tcp.iter().any(closes) => {
                    self.sockets.tcp.retain(|listener| !closes(listener));
                    continue;
                }
            };
            match self.negotiate(visitor).await {
                Ok(agreed) => break agreed,
                Err(_) => sleep(ACCEPT_PAUSE).await,
            }
        };
        drop(door);
        self.sockets.tcp.clear();
        self.ears.read_all_but(&take.addresses);
        self.state.enter(Phase::Replaced);
        let tickets = self.sessions.tickets.clone();
        // The process must not end before they are sent.
        let _in_flight = self.state.begin();
        let _ = blocking(wire, move |wire| wire.send_bytes(&tickets.surrender())).await;
        link
    }

    async fn negotiate(&self, visitor: io::Result<UnixStream>) -> io::Result<(Wire, Take, Socket)> {
        let (wire, hello) = blocking(Wire::new(visitor?)?, Wire::receive::<Hello>).await?;
        let refusal = if hello.version != VERSION {
            Some(format!("another edge is there, whose handover has version {VERSION}"))
        } else if !hello.replace
            && timeout(SIGNAL_WAIT, self.state.reached(Phase::Leaving)).await.is_err()
        {
            Some("another edge is serving there; send it SIGTERM first, or use --replace".into())
        } else {
            None
        };
        if let Some(refusal) = refusal {
            blocking(wire, |wire| wire.send(&Err::<Offer, _>(refusal))).await?;
            return Err(ErrorKind::ConnectionRefused.into());
        }

        let (ours, theirs) = relay::link()?;
        let (Sockets { tcp, udp }, elders) = (&self.sockets, self.elders.running());
        let processes = elders.iter().map(|elder| elder.0);
        let processes = std::iter::once(self.elders.own_number()).chain(processes).collect();
        let offer =
            Offer { tcp: tcp.len(), udp: udp.len(), processes, secrets: self.sessions.secrets() };
        let sockets = tcp.iter().map(AsFd::as_fd).chain(udp.iter().map(AsFd::as_fd));
        let sockets =
            sockets.chain([theirs.as_fd()]).chain(elders.iter().map(|elder| elder.1.as_fd()));
        let sockets =
            sockets.map(|it| it.try_clone_to_owned()).collect::<io::Result<Vec<OwnedFd>>>()?;
        // Nor may it end between the offer and its taking.
        let _in_flight = self.state.begin();
        let (wire, take) = blocking(wire, move |wire| {
            wire.send(&Ok::<_, String>(offer))?;
            sockets.into_iter().try_for_each(|socket| wire.send_socket(socket.as_fd()))?;
            wire.receive::<Take>()
        })
        .await?;
        Ok((wire, take, ours))
    }
}

/// Talks on another thread, since this one accepts connections.
async fn blocking<T: Send + 'static>(
    mut wire: Wire,
    talk: impl FnOnce(&mut Wire) -> io::Result<T> + Send + 'static,
) -> io::Result<(Wire, T)> {
    spawn_blocking(move || talk(&mut wire).map(|said| (wire, said))).await?
}

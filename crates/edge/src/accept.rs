//! Takes TCP connections, and sees each through its limits and its handshake.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fulmar_transport::hellos::{Hellos, Unfinished};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use crate::config::Limits;
use crate::gate::Place;
use crate::generation::Live;
use crate::listen::ACCEPT_PAUSE;
use crate::lock::Lock;
use crate::metrics::Limit;
use crate::peer::Source;
use crate::state::Phase;
use crate::{proxy_protocol, tcp};

/// One listening socket.
pub(crate) struct Door {
    live: Arc<Live>,
    workers: Vec<Handle>,
    /// The port of HTTPS, even where this one is `plain`.
    port: u16,
    plain: bool,
    taken: AtomicU64,
    /// Unfinished handshakes. Dropping one's sender ends it.
    hellos: Mutex<(Hellos, HashMap<u64, oneshot::Sender<()>>)>,
    /// Whether a balancer's missing header has been reported.
    warned: AtomicBool,
}

impl Door {
    pub(crate) fn new(live: &Arc<Live>, workers: &[Handle], port: u16, plain: bool) -> Arc<Self> {
        let (live, workers, (taken, hellos, warned)) =
            (live.clone(), workers.into(), Default::default());
        Arc::new(Self { live, workers, port, plain, taken, hellos, warned })
    }

    /// Deals connections out to the workers in turn, until the drain. A listener that is `kept` open
    /// after this process holds the later ones for the next edge.
    pub(crate) async fn accept(self: Arc<Self>, listener: TcpListener, kept: bool) {
        let state = &self.live.state;
        let mut draining = pin!(state.reached(Phase::Draining));
        let mut failing = false;
        loop {
            let accepted = tokio::select! {
                biased;
                () = &mut draining => break,
                accepted = listener.accept() => accepted,
            };
            match accepted.and_then(|(stream, remote)| Ok((stream.into_std()?, remote))) {
                Ok((stream, remote)) => {
                    failing = false;
                    self.deal(stream, remote);
                }
                Err(error) => {
                    if !std::mem::replace(&mut failing, true) {
                        (state.report)(&format!("can't accept on TCP: {error}"));
                    }
                    sleep(ACCEPT_PAUSE).await;
                }
            }
        }
        // Those that the kernel has already accepted believe that they are connected.
        if let (Phase::Draining, false, Ok(listener)) = (state.phase(), kept, listener.into_std()) {
            while let Ok((stream, remote)) = listener.accept() {
                self.deal(stream, remote);
            }
        }
    }

    fn deal(self: &Arc<Self>, stream: std::net::TcpStream, remote: SocketAddr) {
        let address = remote.ip().to_canonical();
        let Some(place) = self.enter(address) else { return };
        let number = self.taken.fetch_add(1, Relaxed);
        let worker = number as usize % self.workers.len();
        let from = Source { address, port: self.port, worker, plain: self.plain };
        self.workers[worker].spawn(self.clone().serve(stream, place, from, number));
    }

    fn enter(&self, address: IpAddr) -> Option<Place> {
        let state = &self.live.state;
        state
            .gate
            .enter(&self.live.config(), address)
            .map_err(|limit| state.metrics.limited(limit))
            .ok()
    }

    async fn serve(
        self: Arc<Self>,
        stream: std::net::TcpStream,
        mut place: Place,
        mut from: Source,
        number: u64,
    ) -> Option<()> {
        let (tls, config) = {
            let site = &self.live.current().site;
            (site.tcp_tls.clone(), site.config.clone())
        };
        let mut stream = prepare(stream, &config.limits).ok()?;
        if config.is_balancer(from.address) {
            let header = proxy_protocol::read(&mut stream);
            match self.greet(number, from.address, &config.limits, header).await? {
                Ok(Some(client)) => {
                    drop(place);
                    from.address = client.to_canonical();
                    place = self.enter(from.address)?;
                }
                Ok(None) => {}
                Err(error) => {
                    if error.kind() == ErrorKind::Other && !self.warned.swap(true, Relaxed) {
                        let balancer = from.address;
                        (self.live.state.report)(&format!(
                            "no PROXY header from {balancer}: {error}"
                        ));
                    }
                    return None;
                }
            }
        }
        if self.plain {
            Box::pin(tcp::serve_plain(&self.live, stream, place, from)).await;
            return None;
        }
        let handshake = TlsAcceptor::from(tls).accept(stream);
        let stream =
            Box::pin(self.greet(number, from.address, &config.limits, handshake)).await?.ok()?;
        tcp::serve(&self.live, stream, place, from).await;
        None
    }

    /// Runs a step that comes before any request, unless it takes too long or newer ones crowd it out.
    async fn greet<T>(
        &self,
        number: u64,
        address: IpAddr,
        limits: &Limits,
        step: impl Future<Output = T>,
    ) -> Option<T> {
        let (state, (keeper, displaced)) = (&self.live.state, oneshot::channel());
        {
            let (hellos, keepers) = &mut *self.hellos.locked();
            keepers.insert(number, keeper);
            let limit = limits.most_hellos().saturating_mul(self.workers.len());
            if let Some(oldest) = hellos.begin(number, address, limit) {
                keepers.remove(&oldest);
                state.metrics.limited(Limit::Hellos);
            }
        }
        let result = tokio::select! {
            biased;
            result = timeout(limits.idle_timeout.0, step) => result.ok(),
            _ = displaced => None,
            () = state.hurried(tcp::GOODBYE) => None,
        };
        let (hellos, keepers) = &mut *self.hellos.locked();
        hellos.end(number);
        keepers.remove(&number);
        result
    }
}

fn prepare(stream: std::net::TcpStream, limits: &Limits) -> std::io::Result<TcpStream> {
    stream.set_nonblocking(true)?;
    stream.set_nodelay(true)?;
    // These find a peer that has vanished, or stopped reading, in the middle of a response.
    let probe =
        (limits.idle_timeout.0 / 3).clamp(Duration::from_secs(1), Duration::from_secs(3600));
    let _ = SockRef::from(&stream)
        .set_tcp_keepalive(&TcpKeepalive::new().with_time(probe).with_interval(probe));
    #[cfg(target_os = "linux")]
    let _ = SockRef::from(&stream).set_tcp_user_timeout(Some(limits.longest_pause()));
    TcpStream::from_std(stream)
}

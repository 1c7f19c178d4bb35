//! HTTP/3, on `fulmar-net`.

use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use bytes::Bytes;
use fulmar_h3 as h3;
use fulmar_net::{self as net, Closed, Links, PriorityHandle};
use fulmar_route::{Failure, FailureKind, PathReport};
use fulmar_transport::{CloseReason, Config, Stats};
use http::{Request, response};
use http_body::{Body as _, Frame};
use tokio::runtime::Handle;

use super::evidence::{self, failure};
use crate::body::Upload;
use crate::task::Task;
use crate::tls::Tls;
use crate::{Origin, Peer, Priority, lock, tls};

#[derive(Clone)]
pub(crate) struct Conn(Arc<Inner>);

struct Inner {
    net: net::Connection,
    origin: Origin,
    address: SocketAddr,
    peer: OnceLock<Peer>,
    /// The bytes on each link that records have had.
    recorded: Mutex<[u64; 2]>,
}

impl Conn {
    pub(crate) async fn connect(
        links: Links,
        origin: Origin,
        address: SocketAddr,
        tls: &Tls,
        config: &Config,
    ) -> Result<Self, Failure> {
        let (tls, visit) = tls.visit(origin.host()).await?;
        let check: net::Check = Box::new(|chain| {
            let chain = chain.iter().map(|der| der.to_vec()).collect();
            Box::pin(async move { visit.approve(chain).await })
        });
        let net =
            net::Connection::connect_by(links, address, origin.host(), tls, config, Some(check));
        let net = net.await.map_err(|error| match error {
            net::ConnectError::Socket(_) => {
                Failure { kind: FailureKind::Offline, ..unreachable(&origin, &error) }
            }
            _ => unreachable(&origin, &error),
        })?;
        let (peer, recorded) = Default::default();
        Ok(Self(Arc::new(Inner { net, origin, address, peer, recorded })))
    }

    pub(crate) fn has_early_data(&self) -> bool {
        self.0.net.has_early_data()
    }

    pub(crate) async fn handshake(&self) -> Result<(), Failure> {
        let origin = &self.0.origin;
        self.0.net.handshake().await.map_err(|cause| match cause {
            Closed::Http3(h3::Closed::Transport(CloseReason::Tls(error))) => {
                tls::failure(origin.host(), &error)
            }
            Closed::Http3(h3::Closed::Transport(CloseReason::TimedOut)) => Failure::new(
                FailureKind::ConnectTimeout,
                format!("no answer from {origin} over HTTP/3"),
            ),
            cause if cause.is_offline() => {
                Failure { kind: FailureKind::Offline, ..unreachable(origin, &cause) }
            }
            cause => unreachable(origin, &cause),
        })
    }

    /// Waits for the server's SETTINGS, which show whether it is a Fulmar edge.
    pub(crate) async fn is_edge(&self) -> Result<bool, Failure> {
        let mut status = self.0.net.status();
        loop {
            match (status.offers_repair, &status.closed) {
                (Some(offers), _) => return Ok(offers),
                (None, Some(cause)) => return Err(unreachable(&self.0.origin, cause)),
                (None, None) => status = self.0.net.changed(&status).await,
            }
        }
    }

    pub(crate) fn is_going_away(&self) -> bool {
        let status = self.0.net.status();
        status.going_away || status.closed.is_some()
    }

    /// Sends a head, and leaves both directions to the caller.
    pub(crate) fn open_stream(
        &self,
        head: &Request<()>,
    ) -> Result<(net::Sender, net::Receiver), net::Error> {
        self.0.net.request(head, false)
    }

    /// Waits until its status is `wanted`. False if it has closed.
    async fn until(&self, wanted: fn(&net::Status) -> bool) -> bool {
        let mut status = self.0.net.status();
        while !wanted(&status) && status.closed.is_none() {
            status = self.0.net.changed(&status).await;
        }
        status.closed.is_none()
    }

    /// Waits until the connection takes no more requests.
    pub(crate) async fn going_away(&self) {
        self.until(|status| status.going_away).await;
    }

    pub(crate) fn is_exiled(&self) -> bool {
        self.0.net.status().exiled
    }

    /// Waits until only the metered link carries it. False if it has closed.
    pub(crate) async fn exile(&self) -> bool {
        self.until(|status| status.exiled).await
    }

    /// The bytes on the preferred link and on the metered one since the last call.
    pub(crate) fn take_link_bytes(&self) -> [u64; 2] {
        let (totals, mut recorded) = (self.0.net.link_bytes(), lock(&self.0.recorded));
        [0, 1].map(|link| {
            let new = totals[link].saturating_sub(recorded[link]);
            recorded[link] += new;
            new
        })
    }

    /// Waits for the end. After [`Self::close`], that is when the server has been told.
    pub(crate) async fn closed(&self) -> Failure {
        failure(&net::Error::Closed(self.0.net.closed().await))
    }

    pub(crate) fn close(&self) {
        self.0.net.close();
    }

    pub(crate) fn ping(&self) {
        self.0.net.ping();
    }

    pub(crate) fn recall(&self) {
        self.0.net.recall();
    }

    pub(crate) fn migrate(&self) {
        self.0.net.network_changed();
    }

    /// Whether a request waits for the server to allow it a stream.
    pub(crate) fn is_full(&self) -> bool {
        self.0.net.waiting_requests() > 0
    }

    pub(crate) fn origin(&self) -> &Origin {
        &self.0.origin
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.0.address
    }

    pub(crate) fn stats(&self) -> Stats {
        self.0.net.stats()
    }

    pub(crate) fn report(&self) -> PathReport {
        let refused = self.0.net.refused();
        self.0.net.inspect(|quic| evidence::report(quic, refused, Instant::now()))
    }

    /// Not to be called before a response has come.
    pub(super) fn peer(&self) -> Peer {
        let describe = || {
            let (chain, suite) =
                self.0.net.inspect(|quic| (quic.peer_certificates(), quic.cipher_suite()));
            let certificates = chain.iter().map(|der| der.to_vec()).collect();
            Peer { address: self.0.address, certificates, cipher_suite: suite.map(u16::from) }
        };
        self.0.peer.get_or_init(describe).clone()
    }

    pub(super) fn send(
        &self,
        request: &Request<()>,
        upload: Upload,
        priority: Option<(h3::Priority, Priority)>,
        runtime: &Handle,
    ) -> Result<Stream, Failure> {
        let empty = upload.is_end_stream();
        let (mut sender, receiver) =
            self.0.net.request(request, empty).map_err(|error| evidence::refusal(&error))?;
        let mut uploading = None;
        if !empty {
            // The receiver and the upload's progress both learn of a failure, so it is not needed here.
            let mut pump = Box::pin(async move { drop(sender.send_body(upload).await) });
            // Polled at once, a small body shares a packet with its head.
            let inside = runtime.enter();
            let pending = pump.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending();
            drop(inside);
            uploading = pending.then(|| Task::spawn(runtime, pump));
        }
        let priority = priority.map(|(sent, priority)| {
            let handle = Arc::new(receiver.priority_handle());
            priority.follow(&handle, sent);
            (priority, handle)
        });
        Ok(Stream { receiver, _uploading: uploading, priority, demoted: false })
    }
}

pub(crate) struct Stream {
    receiver: net::Receiver,
    _uploading: Option<Task>,
    /// The caller's priority, and the handle through which its changes reach the server.
    priority: Option<(Priority, Arc<PriorityHandle>)>,
    demoted: bool,
}

impl Stream {
    pub(super) fn demote(&mut self) {
        self.demoted = true;
        self.receiver.priority_handle().set(h3::Priority::new(7, true));
    }

    pub(super) fn is_delivered(&self) -> bool {
        self.receiver.is_delivered()
    }

    pub(super) fn last_uptake(&self) -> Option<Instant> {
        self.receiver.last_uptake()
    }

    pub(super) fn went_early(&self) -> bool {
        self.receiver.is_early()
    }

    pub(super) fn poll_head(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<response::Parts, Failure>> {
        let head = self.receiver.poll_response(cx).map_ok(|head| head.into_parts().0);
        head.map_err(|error| evidence::headless(&error, self.receiver.is_delivered()))
    }

    pub(super) fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<Frame<Bytes>>, Failure>> {
        if std::mem::take(&mut self.demoted) {
            let own = self.priority.as_ref().map(|(priority, _)| priority.get());
            self.receiver.priority_handle().set(own.unwrap_or(h3::Priority::UNSTATED));
        }
        Pin::new(&mut self.receiver)
            .poll_frame(cx)
            .map(|frame| frame.transpose().map_err(|error| failure(&error)))
    }
}

fn unreachable(origin: &Origin, cause: &dyn std::fmt::Display) -> Failure {
    Failure::new(FailureKind::Connect, format!("cannot connect to {origin} over HTTP/3: {cause}"))
}

//! HTTP/2 and HTTP/1.1, on hyper.

mod http1;

use std::error::Error as _;
use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use fulmar_net::Links;
use fulmar_net::wire::Wire;
use fulmar_route::{Failure, FailureKind, STREAM_WINDOW};
use fulmar_transport::Link;
use http::{Request, Response, header, response};
use http_body::{Body as _, Frame};
use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpSocket;
use tokio::sync::Mutex;

use super::counted::Counted;
use super::io::Io;
use super::limits::CONNECTION_WINDOW;
use super::quic;
use crate::body::Upload;
use crate::task::Boxed;
use crate::tls::Tls;
use crate::{Origin, Peer, Protocol, tls};

const MAX_HEADER_BYTES: u32 = 256 * 1024;

#[derive(Clone)]
pub(crate) struct Conn {
    sender: Sender,
    pub(super) peer: Peer,
    pub(super) carrier: Option<quic::Conn>,
    pub(super) metered: Arc<AtomicU64>,
}

#[derive(Clone)]
enum Sender {
    Http1(Arc<Mutex<http1::Sender>>),
    Http2(http2::SendRequest<Upload>),
}

/// What a connection runs on.
pub(crate) struct Socket {
    pub(crate) stream: Box<dyn Io>,
    pub(crate) address: SocketAddr,
    /// The relay's connection, if the stream is a tunnel.
    pub(crate) carrier: Option<quic::Conn>,
    /// What has crossed the metered link, and is in no record yet.
    pub(crate) metered: Arc<AtomicU64>,
    /// Finds the stream's own failure to connect, if it shows only once it is read.
    pub(crate) cause: fn(&io::Error) -> Option<Failure>,
}

impl Socket {
    pub(crate) async fn open(
        links: &Links,
        origin: &Origin,
        address: SocketAddr,
        congestion: Option<String>,
    ) -> Result<Self, Failure> {
        let metered = Arc::<AtomicU64>::default();
        let stream = open(links, address, congestion, metered.clone()).await;
        let stream = stream.map_err(|error| unreachable(origin, &error))?;
        Ok(Self { stream, address, carrier: None, metered, cause: |_| None })
    }
}

/// Starts TLS and HTTP. The future that comes with the connection runs it, and ends when it takes
/// no more requests.
pub(crate) async fn start(
    origin: &Origin,
    Socket { stream, address, carrier, metered, cause }: Socket,
    tls: &Tls,
) -> Result<(Conn, Boxed<()>), Failure> {
    let mut peer = Peer { address, certificates: Arc::default(), cipher_suite: None };
    let started = if origin.is_secure() {
        let (tls, visit) = tls.visit(origin.host()).await?;
        let connecting = tokio_rustls::TlsConnector::from(tls).connect(visit.name(), stream);
        let stream = connecting.await.map_err(|error| {
            match error.get_ref().and_then(|e| e.downcast_ref()) {
                Some(error) => tls::failure(origin.host(), error),
                None => cause(&error).unwrap_or_else(|| {
                    Failure::new(FailureKind::Tls, format!("TLS with {origin} failed: {error}"))
                }),
            }
        })?;
        let (_, session) = stream.get_ref();
        peer.certificates =
            session.peer_certificates().into_iter().flatten().map(|der| der.to_vec()).collect();
        peer.cipher_suite = session.negotiated_cipher_suite().map(|suite| suite.suite().into());
        let http2 = session.alpn_protocol() == Some(b"h2");
        let verdict = visit.approve(peer.certificates.clone()).await;
        verdict.map_err(|error| tls::failure(origin.host(), &error))?;
        start_http(Box::new(stream), http2).await
    } else {
        start_http(stream, false).await
    };
    let (sender, life) = started.map_err(|error| unreachable(origin, &error))?;
    Ok((Conn { sender, peer, carrier, metered }, life))
}

fn unreachable(origin: &Origin, error: &dyn std::fmt::Display) -> Failure {
    Failure::new(FailureKind::Connect, format!("cannot connect to {origin}: {error}"))
}

async fn open(
    links: &Links,
    address: SocketAddr,
    congestion: Option<String>,
    metered: Arc<AtomicU64>,
) -> io::Result<Box<dyn Io>> {
    let (socket, hold) = match links.metered.as_ref().filter(|_| links.first == Link::Metered) {
        Some((purse, _)) => {
            let (socket, hold) = purse.clone().open(socket2::Type::STREAM, address).await?;
            socket.set_nonblocking(true)?;
            (TcpSocket::from_std_stream(socket.into()), Some(hold))
        }
        None => {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            links.preferred.as_ref().map_or(Ok(()), |it| it.bind(socket.as_fd(), address))?;
            (socket, None)
        }
    };
    socket.set_nodelay(true)?;
    match congestion {
        #[cfg(target_os = "linux")]
        Some(name) => socket2::SockRef::from(&socket).set_tcp_congestion(name.as_bytes())?,
        #[cfg(not(target_os = "linux"))]
        Some(_) => return Err(io::Error::other("only Linux can choose TCP's controller")),
        None => {}
    }
    let stream = socket.connect(address).await?;
    Ok(match hold {
        Some(hold) => Box::new(Counted(stream, hold, metered)),
        None => Box::new(stream),
    })
}

/// A connection's own error is dropped, since each of its requests reports one.
async fn start_http(io: Box<dyn Io>, http2: bool) -> hyper::Result<(Sender, Boxed<()>)> {
    let wire = Wire::new(io);
    if !http2 {
        let (sender, life) = http1::Sender::open(wire).await?;
        return Ok((Sender::Http1(Arc::new(Mutex::new(sender))), life));
    }
    let (sender, life) = http2::Builder::new(TokioExecutor::new())
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_header_list_size(MAX_HEADER_BYTES)
        .handshake(TokioIo::new(wire))
        .await?;
    Ok((Sender::Http2(sender), Box::pin(async { drop(life.await) })))
}

impl Conn {
    pub(crate) fn protocol(&self) -> Protocol {
        match self.sender {
            Sender::Http1(_) => Protocol::Http1,
            Sender::Http2(_) => Protocol::Http2,
        }
    }

    pub(super) fn send(&self, request: Request<Upload>) -> Stream {
        let may_end_in_reset =
            self.protocol() == Protocol::Http1 && !request.body().is_end_stream();
        let head: Boxed<_> = match self.sender.clone() {
            Sender::Http2(mut sender) => {
                let response = sender.try_send_request(request);
                Box::pin(async { response.await.map_err(send_failure) })
            }
            Sender::Http1(sender) => Box::pin(async move {
                let mut sender = sender.lock().await;
                if !sender.ready().await {
                    return Err(Failure::new(FailureKind::Unsent, "the connection closed"));
                }
                sender.send(request).await.map_err(send_failure)
            }),
        };
        Stream { head, body: None, may_end_in_reset }
    }
}

pub(crate) struct Stream {
    head: Boxed<Result<Response<Incoming>, Failure>>,
    body: Option<Incoming>,
    /// The server refused an upload, and its response ends at the close. Closing a socket with
    /// unread bytes resets it, so that is no sign of a cut.
    may_end_in_reset: bool,
}

impl Stream {
    pub(super) fn poll_head(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<response::Parts, Failure>> {
        let (head, body) = ready!(self.head.as_mut().poll(cx))?.into_parts();
        if !http1::is_plain(&head.headers) {
            let cause = "the response has a transfer coding other than chunked";
            return Poll::Ready(Err(Failure::new(FailureKind::Protocol, cause)));
        }
        self.may_end_in_reset &= head.status.as_u16() >= 400
            && body.size_hint().exact().is_none()
            && !head.headers.contains_key(header::TRANSFER_ENCODING);
        self.body = Some(body);
        Poll::Ready(Ok(head))
    }

    pub(super) fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<Frame<Bytes>>, Failure>> {
        let Some(body) = &mut self.body else { return Poll::Ready(Ok(None)) };
        Poll::Ready(match ready!(Pin::new(&mut *body).poll_frame(cx)).transpose() {
            Err(_) if self.may_end_in_reset => Ok(None),
            // Its length shows that it is whole, though its stream has no end.
            Err(error) if body.size_hint().exact() == Some(0) && is_orderly(&error) => Ok(None),
            frame => frame.map_err(|error| failure(&error)),
        })
    }
}

fn send_failure(mut error: TrySendError<Request<Upload>>) -> Failure {
    match error.take_message() {
        Some(_) => Failure::new(FailureKind::Unsent, describe(&error.into_error())),
        None => failure(&error.into_error()),
    }
}

fn is_orderly(error: &hyper::Error) -> bool {
    let h2 = error.source().and_then(|source| source.downcast_ref::<h2::Error>());
    h2.and_then(h2::Error::reason) == Some(h2::Reason::NO_ERROR)
}

fn failure(error: &hyper::Error) -> Failure {
    let kind = match error.source().and_then(|source| source.downcast_ref::<h2::Error>()) {
        // RFC 9113 §8.7. h2 gives an orderly GOAWAY only to the streams beyond its last ID.
        Some(h2)
            if h2.is_remote() && h2.is_go_away() && h2.reason() == Some(h2::Reason::NO_ERROR) =>
        {
            FailureKind::Unprocessed
        }
        Some(h2) if h2.is_remote() && h2.reason() == Some(h2::Reason::REFUSED_STREAM) => {
            FailureKind::Unprocessed
        }
        Some(h2) if h2.is_remote() && h2.is_reset() => FailureKind::Reset,
        Some(h2) if h2.is_library() => FailureKind::Protocol,
        _ if error.is_parse() => FailureKind::Protocol,
        _ if error.is_user() => FailureKind::Invalid,
        _ => FailureKind::Lost,
    };
    Failure::new(kind, describe(error))
}

fn describe(error: &hyper::Error) -> String {
    let is_cut = |cause: &io::Error| cause.kind() == io::ErrorKind::UnexpectedEof;
    if error.is_incomplete_message()
        || error.source().and_then(|cause| cause.downcast_ref()).is_some_and(is_cut)
    {
        return "the connection closed before the response was whole".into();
    }
    match std::iter::successors(error.source(), |&cause| cause.source()).last() {
        Some(cause) => format!("{error}: {cause}"),
        None => error.to_string(),
    }
}

//! One port with HTTP/3 and TCP, and switches that break them.

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard};

use fulmar::{Builder, Client, Mode, Protocol};
use fulmar_net::Accepted;
use fulmar_transport::{Admission, Config, Listener};
use http::Request;
use http_body_util::BodyExt;
use hyper::server::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustls::ServerConfig;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::{TcpListener, UdpSocket};
use tokio::sync::Notify;

use crate::pages::{self, Seen};

pub(crate) const HOST: &str = "site.test";
/// Fewer than the client counts on.
pub(crate) const STREAMS: u32 = 30;
/// Every way that a request can be carried.
pub(crate) const PROTOCOLS: [Protocol; 3] = [Protocol::Http3, Protocol::Http2, Protocol::Http1];

#[derive(Default)]
pub(crate) struct Script {
    /// How many more bytes UDP may bring the client. `None` is no limit.
    pub(crate) udp_left: Option<usize>,
    /// How many of the first UDP flows the server ignores, as it would after a restart.
    pub(crate) forgotten: usize,
    /// UDP brings the client a datagram each millisecond or so, and loses every tenth.
    pub(crate) weak: bool,
    /// Nothing passes to or from 127.0.0.1, by UDP and by TCP.
    pub(crate) first_link_dead: [bool; 2],
    pub(crate) version: u8,
    pub(crate) ignores_range: bool,
    pub(crate) http1: bool,
    pub(crate) seen: Vec<Seen>,
    /// By QUIC, and by TCP.
    pub(crate) connections: [usize; 2],
    /// For each QUIC handshake, whether it came with a valid address token.
    pub(crate) tokens: Vec<bool>,
    /// Responses that the client stopped reading.
    pub(crate) abandoned: usize,
}

#[derive(Clone)]
pub(crate) struct Server {
    pub(crate) port: u16,
    pub(crate) root: String,
    script: Arc<Mutex<Script>>,
    kill: Arc<Notify>,
    go_away: Arc<Notify>,
}

pub(crate) struct Identity {
    pub(crate) root: String,
    pub(crate) certificate: CertificateDer<'static>,
    pub(crate) key: KeyPair,
}

/// A certificate for [`HOST`] from a new authority, as `adjust` leaves it.
pub(crate) fn identity(adjust: impl FnOnce(&mut CertificateParams)) -> Identity {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(rcgen::DnType::CommonName, "test authority");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let mut params = CertificateParams::new([HOST.into(), "other.test".into()]).unwrap();
    adjust(&mut params);
    let key = KeyPair::generate().unwrap();
    let certificate = params.signed_by(&key, &authority).unwrap().der().clone();
    Identity { root: authority.pem(), certificate, key }
}

impl Server {
    pub(crate) async fn start() -> Self {
        Self::with(identity(|_| {})).await
    }

    /// A server, and a client that reaches it by `protocol` alone.
    pub(crate) async fn speaking(protocol: Protocol) -> (Self, Client) {
        let server = Self::start().await;
        server.script().http1 = protocol == Protocol::Http1;
        let client = server.client(if protocol == Protocol::Http3 {
            Mode::Http3Only
        } else {
            Mode::TcpOnly
        });
        (server, client)
    }

    pub(crate) async fn with(identity: Identity) -> Self {
        Self::configured(identity, Config::default()).await
    }

    pub(crate) async fn configured(identity: Identity, config: Config) -> Self {
        let tls = |alpn: &[u8]| {
            #[allow(deprecated, reason = "ring has no post-quantum key exchange")]
            let provider = rustls::crypto::ring::default_provider();
            let key = PrivateKeyDer::Pkcs8(identity.key.serialize_der().into());
            let builder = ServerConfig::builder_with_provider(provider.into())
                .with_safe_default_protocol_versions();
            let builder = builder.unwrap().with_no_client_auth();
            let mut tls =
                builder.with_single_cert(vec![identity.certificate.clone()], key).unwrap();
            tls.alpn_protocols = vec![alpn.to_vec()];
            tls.max_early_data_size = if alpn == b"h3" { u32::MAX } else { 0 };
            Arc::new(tls)
        };
        let (tcp, udp) = loop {
            let tcp = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
            if let Ok(udp) = UdpSocket::bind(tcp.local_addr().unwrap()).await {
                break (tcp, udp);
            }
        };
        let (script, kill, go_away) = Default::default();
        let port = tcp.local_addr().unwrap().port();
        let server = Self { port, root: identity.root.clone(), script, kill, go_away };

        let inner = std::net::UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        tokio::spawn(server.clone().relay(udp.into(), inner.local_addr().unwrap()));
        let listener = Listener::new(tls(b"h3"), config.max_streams(STREAMS)).unwrap();
        let this = server.clone();
        let listener = listener.admit(move |arrival| {
            this.script().tokens.push(arrival.validated);
            Admission::Accept
        });
        let quic = fulmar_net::Server::new(listener, Default::default()).unwrap();
        quic.serve(inner, Some).unwrap();
        let this = server.clone();
        tokio::spawn(async move {
            loop {
                tokio::spawn(this.clone().serve_quic(quic.accept().await));
            }
        });
        tokio::spawn(server.clone().serve_tcp(tcp, [tls(b"h2"), tls(b"http/1.1")]));
        server
    }

    pub(crate) fn script(&self) -> MutexGuard<'_, Script> {
        self.script.lock().unwrap()
    }

    pub(crate) fn url(&self, path: &str) -> String {
        format!("https://{HOST}:{}{path}", self.port)
    }

    pub(crate) fn builder(&self, mode: Mode) -> Builder {
        let builder = Client::builder().mode(mode).root_certificates(self.root.as_bytes());
        let here = Ipv4Addr::LOCALHOST.into();
        builder.resolve(HOST, self.port, here).resolve("other.test", self.port, here)
    }

    pub(crate) fn client(&self, mode: Mode) -> Client {
        self.builder(mode).build().unwrap()
    }

    /// Ends every connection at once.
    pub(crate) fn kill(&self) {
        self.kill.notify_waiters();
    }

    /// Sends GOAWAY on every HTTP/3 and HTTP/2 connection.
    pub(crate) fn go_away(&self) {
        self.go_away.notify_waiters();
    }

    /// Waits until the script shows something.
    pub(crate) async fn until(&self, shows: impl Fn(&Script) -> bool) {
        for _ in 0..4000 {
            if shows(&self.script()) {
                return;
            }
            tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        }
        panic!("the server never saw it");
    }

    /// Like a NAT: each client address has an inner socket of its own.
    async fn relay(self, outer: Arc<UdpSocket>, server: SocketAddr) {
        let (mut buffer, mut flows) = (vec![0; 2048], std::collections::HashMap::new());
        while let Ok((length, client)) = outer.recv_from(&mut buffer).await {
            let count = flows.len();
            if let std::collections::hash_map::Entry::Vacant(flow) = flows.entry(client) {
                let inner = Arc::new(UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap());
                flow.insert((count, inner.clone()));
                let (this, outer) = (self.clone(), outer.clone());
                tokio::spawn(async move {
                    let mut buffer = vec![0; 2048];
                    let mut lost = (0..10).map(|nth| nth == 9).cycle();
                    while let Ok(length) = inner.recv(&mut buffer).await {
                        if this.script().weak {
                            tokio::time::sleep(std::time::Duration::from_millis(1)).await;
                            if lost.next() == Some(true) {
                                continue;
                            }
                        }
                        if count >= this.script().forgotten
                            && !this.is_cut(client, 0)
                            && this.spend_udp(length)
                        {
                            // A datagram that can't be sent is lost.
                            drop(outer.send_to(&buffer[..length], client).await);
                        }
                    }
                });
            }
            let (nth, inner) = &flows[&client];
            if *nth >= self.script().forgotten && !self.is_cut(client, 0) && self.spend_udp(0) {
                drop(inner.send_to(&buffer[..length], server).await);
            }
        }
    }

    fn is_cut(&self, client: SocketAddr, protocol: usize) -> bool {
        self.script().first_link_dead[protocol] && client.ip() == Ipv4Addr::LOCALHOST
    }

    fn spend_udp(&self, bytes: usize) -> bool {
        self.script().udp_left.as_mut().is_none_or(|left| {
            *left = left.saturating_sub(bytes);
            *left > 0
        })
    }

    async fn serve_quic(self, mut connection: Accepted) {
        self.script().connections[0] += 1;
        let mut killed = std::pin::pin!(self.kill.notified());
        loop {
            let next = tokio::select! {
                next = connection.next_request() => next,
                () = &mut killed => return connection.close(),
                () = self.go_away.notified() => { connection.go_away(); continue }
            };
            let Some((request, mut sender)) = next else { return };
            let (this, early) = (self.clone(), request.body().is_early());
            tokio::spawn(async move {
                let (head, body) = this.answer(request, early).await.into_parts();
                if sender.send_response(&http::Response::from_parts(head, ())).is_ok() {
                    drop(sender.send_body(body).await);
                }
            });
        }
    }

    async fn serve_tcp(self, listener: TcpListener, tls: [Arc<ServerConfig>; 2]) {
        while let Ok((stream, client)) = listener.accept().await {
            stream.set_nodelay(true).unwrap();
            let (this, http1) = (self.clone(), self.script().http1);
            let acceptor = tokio_rustls::TlsAcceptor::from(tls[usize::from(http1)].clone());
            let life = async move {
                if this.is_cut(client, 1) {
                    return std::future::pending().await;
                }
                let Ok(stream) = acceptor.accept(stream).await else { return };
                this.script().connections[1] += 1;
                let io = TokioIo::new(stream);
                let service = hyper::service::service_fn(|request| {
                    let this = this.clone();
                    async move { Ok::<_, Infallible>(this.answer(request, false).await) }
                });
                if http1 {
                    return drop(http1::Builder::new().serve_connection(io, service).await);
                }
                let mut life = std::pin::pin!(
                    http2::Builder::new(TokioExecutor::new()).serve_connection(io, service)
                );
                tokio::select! {
                    _ = &mut life => return,
                    () = this.go_away.notified() => life.as_mut().graceful_shutdown(),
                }
                drop(life.await);
            };
            let kill = self.kill.clone();
            tokio::spawn(async move {
                tokio::select! { () = life => {}, () = kill.notified() => {} }
            });
        }
    }

    async fn answer<B: http_body::Body>(&self, request: Request<B>, early: bool) -> pages::Page {
        let (head, body) = request.into_parts();
        let body = body.collect().await.ok().map(|body| body.to_bytes());
        let seen = Seen { head, body, early };
        self.script().seen.push(seen.clone());
        pages::answer(self, &seen).await
    }
}

//! One client interface over HTTP/3, HTTP/2 and HTTP/1.1, with no retries or fallback to hide a fault.

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use fulmar_net::Connection;
use http::{HeaderMap, Request, Response, request};
use http_body::{Body as _, Frame};
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Channel, Full};
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::crypto::{CryptoProvider, SupportedKxGroup};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::harness::{PATIENCE, Site};

pub(crate) type Error = Box<dyn std::error::Error + Send + Sync>;
pub(crate) type Body = BoxBody<Bytes, Error>;

pub(crate) const PROTOCOLS: [&str; 3] = ["h3", "h2", "http/1.1"];

pub(crate) fn full(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(Into::into).boxed()
}

/// A body that the test feeds.
pub(crate) fn fed() -> (http_body_util::channel::Sender<Bytes, Error>, Body) {
    let (sender, body) = Channel::new(4);
    (sender, body.boxed())
}

pub(crate) fn tls(site: &Site, protocol: &str) -> Arc<rustls::ClientConfig> {
    tls_with(site, protocol, fulmar_tls::provider().kx_groups)
}

pub(crate) fn tls_with(
    site: &Site,
    protocol: &str,
    kx_groups: Vec<&'static dyn SupportedKxGroup>,
) -> Arc<rustls::ClientConfig> {
    let provider = CryptoProvider { kx_groups, ..fulmar_tls::provider() };
    let mut roots = rustls::RootCertStore::empty();
    roots.add(site.certificate.clone()).unwrap();
    let builder = rustls::ClientConfig::builder_with_provider(provider.into());
    let builder = builder.with_safe_default_protocol_versions().unwrap();
    let mut tls = builder.with_root_certificates(roots).with_no_client_auth();
    tls.alpn_protocols = vec![protocol.into()];
    tls.enable_early_data = protocol == "h3";
    tls.into()
}

pub(crate) fn quic(tls: &Arc<rustls::ClientConfig>, address: SocketAddr) -> Connection {
    Connection::connect(address, "localhost", tls.clone(), &Default::default()).unwrap()
}

pub(crate) async fn tcp(
    site: &Site,
    address: SocketAddr,
    protocol: &str,
    name: &'static str,
) -> Result<TlsStream<TcpStream>, Error> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    Ok(TlsConnector::from(tls(site, protocol)).connect(name.try_into()?, stream).await?)
}

/// Writes bytes of HTTP/1.1 as they are, and reads until the edge closes.
pub(crate) async fn raw(site: &Site, address: SocketAddr, request: &str) -> String {
    let mut stream = tcp(site, address, "http/1.1", "localhost").await.unwrap();
    stream.write_all(request.as_bytes()).await.unwrap();
    let mut response = Vec::new();
    let _ = tokio::time::timeout(PATIENCE, stream.read_to_end(&mut response)).await.unwrap();
    String::from_utf8_lossy(&response).into_owned()
}

/// `"GET /path"`, to localhost.
pub(crate) fn ask(line: &str) -> request::Builder {
    let (method, path) = line.split_once(' ').unwrap();
    Request::builder().method(method).uri(format!("https://localhost{path}"))
}

#[derive(Debug)]
pub(crate) struct Reply {
    pub(crate) status: u16,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Bytes,
}

impl Reply {
    pub(crate) fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }
}

pub(crate) enum Client {
    Http3(Connection),
    Http2(http2::SendRequest<Body>),
    Http1(http1::SendRequest<Body>),
}

impl Client {
    pub(crate) async fn try_new(
        site: &Site,
        address: SocketAddr,
        protocol: &str,
    ) -> Result<Self, Error> {
        if protocol == "h3" {
            let connection = quic(&tls(site, protocol), address);
            connection.handshake().await?;
            return Ok(Self::Http3(connection));
        }
        let io = TokioIo::new(tcp(site, address, protocol, "localhost").await?);
        if protocol == "h2" {
            let (sender, connection) = http2::handshake(TokioExecutor::new(), io).await?;
            tokio::spawn(connection);
            return Ok(Self::Http2(sender));
        }
        let (sender, connection) = http1::handshake(io).await?;
        tokio::spawn(connection);
        Ok(Self::Http1(sender))
    }

    pub(crate) async fn new(site: &Site, address: SocketAddr, protocol: &str) -> Self {
        Self::try_new(site, address, protocol).await.unwrap()
    }

    /// Another handle on a multiplexed connection.
    pub(crate) fn share(&self) -> Self {
        match self {
            Self::Http3(connection) => Self::Http3(connection.clone()),
            Self::Http2(sender) => Self::Http2(sender.clone()),
            Self::Http1(_) => panic!("HTTP/1.1 carries one request at a time"),
        }
    }

    /// Gives the response as soon as its head has come.
    pub(crate) async fn send(
        &mut self,
        head: request::Builder,
        body: Body,
    ) -> Result<Response<Body>, Error> {
        tokio::time::timeout(PATIENCE, self.exchange(head.body(body)?)).await.expect("no response")
    }

    async fn exchange(&mut self, mut request: Request<Body>) -> Result<Response<Body>, Error> {
        let response = match self {
            Self::Http3(connection) => {
                let (head, body) = request.into_parts();
                let empty = body.is_end_stream();
                let (mut sender, mut receiver) =
                    connection.request(&Request::from_parts(head, ()), empty)?;
                if !empty {
                    tokio::spawn(async move { sender.send_body(body).await });
                }
                return Ok(receiver
                    .response()
                    .await?
                    .map(|()| receiver.map_err(Into::into).boxed()));
            }
            Self::Http2(sender) => sender.send_request(request).await?,
            Self::Http1(sender) => {
                let uri = request.uri().clone();
                request.headers_mut().insert("host", uri.authority().unwrap().as_str().parse()?);
                *request.uri_mut() = uri.path_and_query().unwrap().clone().into();
                sender.ready().await?;
                sender.send_request(request).await?
            }
        };
        Ok(response.map(|body| body.map_err(Into::into).boxed()))
    }

    pub(crate) async fn try_fetch(
        &mut self,
        head: request::Builder,
        body: Body,
    ) -> Result<Reply, Error> {
        let (head, body) = self.send(head, body).await?.into_parts();
        let body =
            tokio::time::timeout(PATIENCE, body.collect()).await.expect("no end")?.to_bytes();
        Ok(Reply { status: head.status.as_u16(), headers: head.headers, body })
    }

    pub(crate) async fn fetch(&mut self, head: request::Builder) -> Reply {
        self.try_fetch(head, full("")).await.unwrap()
    }

    pub(crate) async fn get(&mut self, path: &str) -> Reply {
        self.fetch(ask(&format!("GET {path}"))).await
    }
}

pub(crate) async fn next_frame(body: &mut Body) -> Frame<Bytes> {
    tokio::time::timeout(PATIENCE, body.frame()).await.expect("no frame").unwrap().unwrap()
}

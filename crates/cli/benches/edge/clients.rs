//! Clients that offer what browsers and `fulmar get` do: AES-128 first, and the hybrid key exchange.

use std::net::SocketAddr;
use std::sync::Arc;

use http_body_util::BodyExt;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::CipherSuite::TLS13_AES_128_GCM_SHA256;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::edge::client::{self, Client, ask, full};
use crate::edge::harness::Site;

/// It has no tickets, so its first handshake is a full one.
pub(crate) fn tls(site: &Site, protocol: &str) -> Arc<rustls::ClientConfig> {
    let mut provider = fulmar_tls::provider();
    provider.cipher_suites.sort_by_key(|suite| suite.suite() != TLS13_AES_128_GCM_SHA256);
    let mut roots = rustls::RootCertStore::empty();
    roots.add(site.certificate.clone()).unwrap();
    let builder = rustls::ClientConfig::builder_with_provider(provider.into());
    let builder = builder.with_safe_default_protocol_versions().unwrap();
    let mut tls = builder.with_root_certificates(roots).with_no_client_auth();
    tls.alpn_protocols = vec![protocol.into()];
    tls.into()
}

/// `protocol` is `h3` or `h2`.
pub(crate) async fn connect(site: &Site, address: SocketAddr, protocol: &str) -> Client {
    let tls = tls(site, protocol);
    if protocol == "h3" {
        let connection = client::quic(&tls, address);
        connection.handshake().await.unwrap();
        return Client::Http3(connection);
    }
    let stream = TcpStream::connect(address).await.unwrap();
    stream.set_nodelay(true).unwrap();
    let stream = TlsConnector::from(tls).connect("localhost".try_into().unwrap(), stream).await;
    let io = TokioIo::new(stream.unwrap());
    let (sender, connection) =
        hyper::client::conn::http2::handshake(TokioExecutor::new(), io).await.unwrap();
    tokio::spawn(connection);
    Client::Http2(sender)
}

/// Reads a whole response, and gives its length.
pub(crate) async fn download(client: &mut Client, path: &str) -> usize {
    let response = client.send(ask(&format!("GET {path}")), full("")).await.unwrap();
    assert_eq!(response.status(), 200);
    let (mut body, mut length) = (response.into_body(), 0);
    while let Some(frame) = body.frame().await {
        length += frame.unwrap().data_ref().map_or(0, bytes::Bytes::len);
    }
    length
}

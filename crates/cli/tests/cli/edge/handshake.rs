//! Key exchange, compressed certificates, and how many round trips a handshake takes.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use fulmar_tls::X25519MLKEM768;
use rustls::CertificateCompressionAlgorithm::{self, Brotli, Zlib};
use rustls::HandshakeKind::{self, Full, FullWithHelloRetryRequest as Retried};
use rustls::compress::{CertDecompressor, DecompressionFailed};
use rustls::crypto::ring::kx_group::{SECP256R1, SECP384R1, X25519};
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, NamedGroup};
use tokio_rustls::TlsConnector;

use super::client;
use super::harness::{Site, free_port, output, pattern, tool};
use super::relay::Relay;
use super::wire;

/// With the lab's 4.1 KB of RSA certificates, for `lab.test`.
fn site_with_long_chain() -> Site {
    let mut site = Site::new();
    site.write("cert.pem", include_str!("../../../../lab/chain/chain.pem"));
    site.write("key.pem", include_str!("../../../../lab/chain/key.pem"));
    site.write("root.pem", include_str!("../../../../lab/chain/root.pem"));
    site.write("www/small", pattern(2000));
    site.certificate = PemObject::from_pem_file(site.path("root.pem")).unwrap();
    site
}

async fn shake(
    tls: Arc<ClientConfig>,
    address: SocketAddr,
    name: &'static str,
) -> std::io::Result<(NamedGroup, HandshakeKind)> {
    let stream = tokio::net::TcpStream::connect(address).await?;
    let stream = TlsConnector::from(tls).connect(name.try_into().unwrap(), stream).await?;
    let session = stream.get_ref().1;
    Ok((session.negotiated_key_exchange_group().unwrap().name(), session.handshake_kind().unwrap()))
}

#[tokio::test]
async fn the_edge_takes_the_hybrid_or_the_first_choice_unless_p384_is_preferred() {
    let site = Site::new();
    let edges = [false, true].map(|prefer| {
        site.configured_edge(&format!("[transport]\nprefer_p384 = {prefer}"), "root = 'www'")
    });
    let (hybrid, p384) = (X25519MLKEM768, SECP384R1);
    for (groups, outcomes) in [
        (vec![hybrid, p384, X25519], [(hybrid, Full), (p384, Full)]),
        (vec![hybrid, X25519, SECP256R1, p384], [(hybrid, Full), (p384, Retried)]),
        (vec![hybrid, X25519], [(hybrid, Full), (hybrid, Full)]),
        (vec![X25519, p384], [(X25519, Full), (p384, Retried)]),
        (vec![p384, X25519, SECP256R1], [(p384, Full), (p384, Full)]),
    ] {
        for (edge, (group, kind)) in edges.iter().zip(outcomes) {
            let tls = client::tls_with(&site, "h2", groups.clone());
            let outcome = shake(tls, edge.address, "localhost").await.unwrap();
            assert_eq!(outcome, (group.name(), kind), "{groups:?}");
        }
    }
}

/// Notes the sizes of the certificates, compressed and whole, and ends the handshake.
#[derive(Debug)]
struct Scales(CertificateCompressionAlgorithm, Mutex<(usize, usize)>);

impl CertDecompressor for Scales {
    fn decompress(&self, input: &[u8], output: &mut [u8]) -> Result<(), DecompressionFailed> {
        *self.1.lock().unwrap() = (input.len(), output.len());
        Err(DecompressionFailed)
    }

    fn algorithm(&self) -> CertificateCompressionAlgorithm {
        self.0
    }
}

#[tokio::test]
async fn certificates_are_compressed_in_whichever_way_a_client_takes() {
    static SCALES: [Scales; 2] =
        [Scales(Zlib, Mutex::new((0, 0))), Scales(Brotli, Mutex::new((0, 0)))];
    let site = site_with_long_chain();
    let edge = site.edge("--root www");
    for scales in &SCALES {
        let mut tls = ClientConfig::clone(&client::tls(&site, "h2"));
        tls.cert_decompressors = vec![scales];
        shake(tls.into(), edge.address, "lab.test").await.unwrap_err();
        let (compressed, whole) = *scales.1.lock().unwrap();
        assert!(whole > 4000 && compressed < whole * 4 / 5, "{scales:?}");
    }
}

/// The server hears only the two datagrams of the hello until the client has finished. So asking
/// it to try again, or running out of what an unproven address may be sent, fails the fetch.
async fn assert_one_round_trip_suffices(site: &Site, server: SocketAddr) {
    let relay = Relay::start(server, 0.0).await;
    let (mut hello, mut finished) = (Vec::new(), false);
    relay.pass_to_server(move |datagram| {
        finished |= wire::has_one_rtt(datagram);
        let new = hello.len() < 2 && !hello.contains(&datagram.to_vec());
        hello.extend(new.then(|| datagram.to_vec()));
        new || finished
    });
    let origin = format!("lab.test:{}", relay.address.port());
    let flags = format!("--http3-only --cacert root.pem --resolve {origin}:127.0.0.1");
    assert!(
        output(&mut site.fulmar(&format!("get {flags} https://{origin}/small"))) == pattern(2000)
    );
    assert!(relay.saw_hybrid());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cold_handshake_with_the_edge_takes_one_round_trip() {
    let site = site_with_long_chain();
    assert_one_round_trip_suffices(&site, site.edge("--root www").address).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cold_handshake_with_caddy_takes_one_round_trip() {
    let Some(caddy) = tool("caddy") else { return };
    let (site, port) = (site_with_long_chain(), free_port());
    let _caddy = site.caddy(&caddy, port, "");
    assert_one_round_trip_suffices(&site, ([127, 0, 0, 1], port).into()).await;
}

//! Clients against a server, over loopback.

#![allow(deprecated, reason = "rustls deprecates ring for its lack of post-quantum key exchange")]

use std::future::poll_fn;
use std::net::{Shutdown, UdpSocket};

use bytes::Bytes;
use fulmar_h3::{ALPN, Code, Limits};
use fulmar_transport::Listener;
use http::{HeaderMap, HeaderValue, Response};
use http_body_util::{BodyExt, Full};
use rustls::pki_types::PrivateKeyDer;

use super::*;
use crate::{Accepted, Server};

struct Pair {
    server: Server,
    address: SocketAddr,
    tls: Arc<rustls::ClientConfig>,
}

impl Pair {
    fn new() -> Self {
        let (pair, socket) = (Self::unserved(), UdpSocket::bind("127.0.0.1:0").unwrap());
        let address = socket.local_addr().unwrap();
        pair.server.serve(socket, Some).unwrap();
        Self { address, ..pair }
    }

    fn unserved() -> Self {
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
        let mut server = rustls::ServerConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()
            .and_then(|tls| {
                tls.with_no_client_auth().with_single_cert(vec![identity.cert.der().clone()], key)
            })
            .unwrap();
        server.alpn_protocols = vec![ALPN.to_vec()];
        server.max_early_data_size = u32::MAX;

        let mut roots = rustls::RootCertStore::empty();
        roots.add(identity.cert.der().clone()).unwrap();
        let mut client = rustls::ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        client.alpn_protocols = vec![ALPN.to_vec()];
        client.enable_early_data = true;

        let listener = Listener::new(server.into(), config()).unwrap();
        let server = Server::new(listener, Limits::default()).unwrap();
        Self { server, address: ([127, 0, 0, 1], 0).into(), tls: client.into() }
    }

    fn connect(&self) -> Connection {
        Connection::connect(self.address, "localhost", self.tls.clone(), &config()).unwrap()
    }

    /// Answers each request of the next connection with its own body.
    async fn echo(&self) {
        let mut accepted = self.server.accept().await;
        tokio::spawn(async move {
            while let Some((request, mut sender)) = accepted.next_request().await {
                sender.send_response(&Response::new(())).unwrap();
                tokio::spawn(async move { sender.send_body(request.into_body()).await });
            }
        });
    }

    async fn open(&self) -> (Connection, Accepted) {
        (self.connect(), self.server.accept().await)
    }
}

/// Small windows, so that a few megabytes meet back-pressure.
fn config() -> Config {
    Config::default().stream_window(256 << 10).send_buffer(256 << 10)
}

fn head(method: &str) -> Request<()> {
    Request::builder().method(method).uri("https://localhost/").body(()).unwrap()
}

fn pattern(length: usize) -> Bytes {
    (0..length).map(|i| (i % 251) as u8).collect()
}

async fn get(connection: &Connection) -> Result<Receiver, Error> {
    let (_, mut receiver) = connection.request(&head("GET"), true)?;
    receiver.response().await.map(|_| receiver)
}

fn upload(connection: &Connection, body: &Bytes) -> Receiver {
    let (mut sender, receiver) = connection.request(&head("PUT"), false).unwrap();
    let trailers = HeaderMap::from_iter([("sum".parse().unwrap(), HeaderValue::from(1))]);
    let body = Full::new(body.clone()).with_trailers(async { Some(Ok(trailers)) });
    tokio::spawn(async move { sender.send_body(body).await });
    receiver
}

#[tokio::test]
async fn bodies_and_trailers_stream_both_ways_at_once() {
    let pair = Pair::new();
    let connection = pair.connect();
    let body = pattern(2 << 20);
    let receivers = [(); 4].map(|()| upload(&connection, &body));
    pair.echo().await;
    for echoed in receivers.map(|receiver| tokio::spawn(receiver.collect())) {
        let echoed = echoed.await.unwrap().unwrap();
        assert_eq!(echoed.trailers().unwrap()["sum"], "1");
        assert!(echoed.to_bytes() == body);
    }
}

#[tokio::test]
async fn a_resumed_connection_asks_in_its_first_flight() {
    let pair = Pair::new();
    for resumed in [false, true] {
        let connection = pair.connect();
        assert_eq!(connection.has_early_data(), resumed);
        let (receiver, ()) = tokio::join!(get(&connection), pair.echo());
        assert_eq!(receiver.unwrap().is_early(), resumed);
        get(&connection).await.unwrap();
    }
}

#[tokio::test]
async fn dropping_a_half_cancels_at_the_other_end() {
    let pair = Pair::new();
    let (connection, mut accepted) = pair.open().await;
    let halves = connection.request(&head("GET"), true).unwrap();
    let (_request, mut sender) = accepted.next_request().await.unwrap();
    drop(halves);
    let stopped = poll_fn(|cx| sender.poll_stopped(cx)).await;
    assert_eq!(stopped, Error::Request(h3::Error::Stopped(Code::H3_REQUEST_CANCELLED)));

    let (_, receiver) = connection.request(&head("GET"), true).unwrap();
    let (_request, mut sender) = accepted.next_request().await.unwrap();
    sender.send_response(&Response::new(())).unwrap();
    drop(sender);
    let cut = receiver.collect().await.unwrap_err();
    assert_eq!(cut, Error::Request(h3::Error::Reset(Code::H3_REQUEST_CANCELLED)));
}

#[tokio::test]
async fn what_arrived_can_be_read_after_the_connection_closes() {
    let pair = Pair::new();
    let (connection, mut accepted) = pair.open().await;
    let (_, answered) = connection.request(&head("GET"), true).unwrap();
    let (_, mut sender) = accepted.next_request().await.unwrap();
    sender.send_response(&Response::new(())).unwrap();
    sender.send_body(Full::new(pattern(100_000))).await.unwrap();
    drop(sender);
    while accepted.active_requests() > 0 {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    let (_, unanswered) = connection.request(&head("POST"), true).unwrap();
    let _held = accepted.next_request().await;
    accepted.go_away();
    assert!(connection.changed(&connection.status()).await.going_away);
    accepted.close();

    let cause = connection.closed().await;
    assert!(answered.collect().await.unwrap().to_bytes() == pattern(100_000));
    assert_eq!(unanswered.collect().await.unwrap_err(), Error::Closed(cause));
    assert!(get(&connection).await.unwrap_err().is_unprocessed());
}

#[tokio::test]
async fn a_transfer_goes_on_from_a_new_socket() {
    let pair = Pair::new();
    let connection = pair.connect();
    let body = pattern(2 << 20);
    let mut receiver = upload(&connection, &body);
    let mut accepted = pair.server.accept().await;
    let (request, mut sender) = accepted.next_request().await.unwrap();
    sender.send_response(&Response::new(())).unwrap();
    tokio::spawn(async move { sender.send_body(request.into_body()).await });
    let first = receiver.frame().await.unwrap().unwrap().into_data().unwrap();
    let before = accepted.inspect(transport::Connection::remote);
    connection.network_changed();
    assert!(receiver.collect().await.unwrap().to_bytes() == body[first.len()..]);
    assert_ne!(accepted.inspect(transport::Connection::remote), before);
}

#[tokio::test]
async fn a_socket_that_the_system_took_away_is_replaced() {
    for how in [Shutdown::Write, Shutdown::Both] {
        let pair = Pair::new();
        let socket = Socket::towards(pair.address, None).unwrap();
        let same = socket2::SockRef::from(socket.io()).try_clone().unwrap();
        let tls = pair.tls.clone();
        let connection = Connection::connect_from(
            socket,
            Role::client(pair.address, None, None, None),
            pair.address,
            "localhost",
            tls,
            &config(),
        )
        .unwrap();
        tokio::join!(get(&connection), pair.echo()).0.unwrap();
        same.connect(&pair.address.into()).unwrap();
        same.shutdown(how).unwrap();
        assert_eq!(same.send(b"x").unwrap_err().kind(), std::io::ErrorKind::BrokenPipe);
        get(&connection).await.unwrap();
    }
}

#[tokio::test]
async fn after_a_long_sleep_a_request_is_turned_away_at_once() {
    let pair = Pair::new();
    let connection = pair.connect();
    tokio::join!(get(&connection), pair.echo()).0.unwrap();
    connection.clocks.lock().unwrap().1 -= Duration::from_secs(600);
    assert!(connection.request(&head("POST"), true).unwrap_err().is_unprocessed());
    assert!(connection.status().going_away);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_closed_port_fails_the_handshake_at_once() {
    // A socket connected elsewhere holds the port, and refuses everyone else.
    let holder = UdpSocket::bind("127.0.0.1:0").unwrap();
    holder.connect(holder.local_addr().unwrap()).unwrap();
    let pair = Pair { address: holder.local_addr().unwrap(), ..Pair::new() };
    let connection = pair.connect();
    let (_, mut receiver) = connection.request(&head("POST"), true).unwrap();
    let refused = Closed::Unreachable(std::io::ErrorKind::ConnectionRefused);
    assert_eq!(connection.handshake().await, Err(refused));
    assert!(receiver.response().await.unwrap_err().is_unprocessed());
}

#[tokio::test]
async fn tasks_end_when_the_handles_are_dropped() {
    let pair = Pair::new();
    let connection = pair.connect();
    tokio::join!(get(&connection), pair.echo()).0.unwrap();
    drop((connection, pair));
    while tokio::runtime::Handle::current().metrics().num_alive_tasks() > 0 {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

#[tokio::test]
async fn a_server_on_the_beat_stops_reading_when_told_to() {
    let (Pair { server, .. }, socket) = (Pair::unserved(), UdpSocket::bind("127.0.0.1:0").unwrap());
    let (successor, address) = (socket.try_clone().unwrap(), socket.local_addr().unwrap());
    let heard = Arc::new(Mutex::new(Vec::new()));
    let hearing = heard.clone();
    let note = move |datagram: transport::Datagram| {
        hearing.lock().unwrap().push(datagram.payload[0]);
        None
    };
    server.serve(socket, note).unwrap();
    let crowd = [(); 4].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
    let send = async |byte: u8, times| {
        for _ in 0..times {
            crowd.iter().for_each(|client| _ = client.send_to(&[byte], address).unwrap());
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    };
    send(1, 150).await;
    server.set_reading(false);
    send(2, 20).await;
    assert!(heard.lock().unwrap().contains(&1) && !heard.lock().unwrap().contains(&2));
    assert!(successor.recv(&mut [0]).is_ok());
    server.set_reading(true);
    while !heard.lock().unwrap().contains(&2) {
        tokio::task::yield_now().await;
    }
}

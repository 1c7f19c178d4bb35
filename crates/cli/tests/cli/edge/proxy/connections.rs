//! Connections that are turned away, retired, half closed or never answered.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

use http_body_util::BodyExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpSocket;

use crate::edge::client::{self, Client, PROTOCOLS, ask, fed, full};
use crate::edge::harness::{Process, Site, eventually, free_port, pattern, skip, tool};
use crate::edge::origin::Origin;

const OK: &[u8] = b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok";

/// An origin that gives each connection, with its number, to `serve`.
fn scripted<F>(serve: F) -> String
where
    F: Fn(usize, &mut BufReader<TcpStream>) -> io::Result<()> + Send + Sync + 'static,
{
    let (listener, serve) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(serve));
    let url = format!("http://{}", listener.local_addr().unwrap());
    spawn(move || {
        for (number, stream) in listener.incoming().flatten().enumerate() {
            let serve = serve.clone();
            stream.set_nodelay(true).unwrap();
            spawn(move || serve(number, &mut BufReader::new(stream)));
        }
    });
    url
}

fn read_head(from: &mut impl BufRead) -> io::Result<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if from.read_line(&mut head)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(head)
}

// The frames of RFC 9113 §6.
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_be_bytes();
    [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

/// An HTTP/2 origin. On every other connection it reads `patience` bytes of a body, or all of a
/// shorter one, and then sends `parting`. On the rest it answers 200 if the body is the pattern.
fn fickle(patience: usize, parting: Vec<u8>) -> String {
    scripted(move |number, stream| {
        stream.read_exact(&mut [0; 24])?;
        let window = (1_u32 << 30).to_be_bytes();
        let settings = frame(SETTINGS, 0, 0, &[&[0, 4], &window[..]].concat());
        stream.get_mut().write_all(&[settings, frame(WINDOW_UPDATE, 0, 0, &window)].concat())?;
        let mut body = Vec::<u8>::new();
        let last = loop {
            let mut head = [0; 9];
            stream.read_exact(&mut head)?;
            let mut payload = vec![0; u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize];
            stream.read_exact(&mut payload)?;
            body.extend(payload.iter().filter(|_| head[3] == DATA));
            let ended = head[3] <= HEADERS && head[4] & 1 == 1;
            if number % 2 == 0 && (ended || body.len() >= patience) {
                break parting.clone();
            } else if ended {
                // In HPACK's static table these are 200 and 400.
                let status = if body == pattern(body.len()) { 0x88 } else { 0x8c };
                let length = frame(DATA, 1, 1, body.len().to_string().as_bytes());
                let goodbye = frame(GOAWAY, 0, 0, &[0, 0, 0, 1, 0, 0, 0, 0]);
                break [goodbye, frame(HEADERS, 4, 1, &[status]), length].concat();
            }
        };
        stream.get_mut().write_all(&last)?;
        stream.get_mut().shutdown(std::net::Shutdown::Write)?;
        io::copy(stream, &mut io::sink()).map(drop)
    })
}

#[tokio::test(flavor = "multi_thread")]
async fn a_post_that_the_origin_did_not_process_is_sent_again_and_no_other() {
    let goaway = |last| frame(GOAWAY, 0, 0, &[0, 0, 0, last, 0, 0, 0, 0]);
    let reset = |code| frame(RST_STREAM, 0, 1, &[0, 0, 0, code]);
    // What the origin reads and then says, the body's length, and whether it is sent again.
    let table = [
        (50_000, goaway(0), 0, true),
        (50_000, goaway(0), 100, true),
        (50_000, goaway(0), 150_000, true),
        (200_000, goaway(0), 150_000, true),
        (50_000, reset(7), 100, true),
        (50_000, reset(7), 150_000, true),
        (50_000, goaway(1), 100, false),
        (50_000, reset(2), 150_000, false),
        (300_000, goaway(0), 400_000, false),
    ];
    let (site, mut upstreams, mut routes) = (Site::new(), String::new(), String::new());
    for (n, (patience, parting, ..)) in table.iter().cycle().take(3 * table.len()).enumerate() {
        let url = fickle(*patience, parting.clone());
        upstreams += &format!("[upstream.u{n}]\norigins = '{url}'\nprotocol = 'http2'\n");
        routes += &format!("[[host.route]]\npath = '/{n}'\nupstream = 'u{n}'\n");
    }
    let settings = format!("[limits]\nupload_window = '256KiB'\n{upstreams}");
    let edge = site.configured_edge(&settings, &format!("root = 'www'\n{routes}"));
    for (n, &(_, _, length, again)) in table.iter().cycle().take(3 * table.len()).enumerate() {
        let protocol = PROTOCOLS[n / table.len()];
        let mut client = Client::new(&site, edge.address, protocol).await;
        let reply = client.try_fetch(ask(&format!("POST /{n}")), full(pattern(length))).await;
        let reply = reply.unwrap();
        assert_eq!(reply.status, if again { 200 } else { 502 }, "{protocol} {n}");
        assert!(!again || reply.text() == length.to_string(), "{protocol} {n}");
    }
    eventually("all memory is given back", || edge.metric("buffer_bytes") == 0.0);
}

/// Takes a second request on a connection as one that has just timed out would. Its first
/// response takes `pause`.
fn one_shot(keep_alive: &'static str, pause: Duration) -> String {
    scripted(move |number, stream| {
        read_head(stream)?;
        write!(stream.get_mut(), "HTTP/1.1 200 OK\r\nKeep-Alive: {keep_alive}\r\n")?;
        stream.get_mut().write_all(b"content-length: 2\r\n\r\no")?;
        sleep(if number == 0 { pause } else { Duration::ZERO });
        stream.get_mut().write_all(b"k")?;
        read_head(stream).map(drop)
    })
}

#[tokio::test(flavor = "multi_thread")]
async fn a_connection_is_retired_before_the_origin_says_that_it_closes_it() {
    let site = Site::new();
    for (keep_alive, second) in [("timeout=2, max=9", 200), ("timeout=600", 502)] {
        let edge = site.edge(&format!("--upstream {}", one_shot(keep_alive, Duration::ZERO)));
        let mut client = Client::new(&site, edge.address, "h2").await;
        assert_eq!(client.fetch(ask("POST /")).await.status, 200);
        sleep(Duration::from_millis(if second == 200 { 1100 } else { 50 }));
        assert_eq!(client.fetch(ask("POST /")).await.status, second);
    }
}

#[test]
fn get_retires_a_connection_before_the_server_says_that_it_closes_it() {
    let url = one_shot("timeout=1", Duration::from_millis(1500));
    let output = Site::new().fulmar(&format!("get -X POST {url} {url}")).output().unwrap();
    assert_eq!(output.stdout, b"okok", "{output:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_origin_that_hangs_is_out_until_it_answers_a_probe() {
    let (hung, probes) = (Arc::new(AtomicBool::new(true)), Arc::new(AtomicUsize::new(0)));
    let (is_hung, probed) = (hung.clone(), probes.clone());
    let sick = scripted(move |_, stream| {
        probed.fetch_add(read_head(stream)?.starts_with("HEAD / ").into(), Relaxed);
        match is_hung.load(Relaxed) {
            true => io::copy(stream, &mut io::sink()).map(drop),
            false => stream.get_mut().write_all(b"HTTP/1.0 404 Mended\r\n\r\n"),
        }
    });
    let (site, well) = (Site::new(), Origin::start(false).await);
    let times = "response_timeout = '1s'\nhealth_interval = '20ms'";
    let upstream = format!("[upstream.app]\norigins = ['{sick}', '{}']\n{times}", well.url());
    let edge = site.configured_edge(&upstream, "upstream = 'app'");
    let mut client = Client::new(&site, edge.address, "h2").await;
    assert_eq!(client.get("/").await.status, 504);
    edge.hear(&format!("origin {sick} is down: it has stopped answering"));
    edge.signal("HUP", "reloaded");
    let before = probes.load(Relaxed);
    while probes.load(Relaxed) < before + 2 {
        assert_eq!(client.get("/").await.status, 200);
        sleep(Duration::from_millis(50));
    }
    assert_eq!(edge.metric("origin_up"), 1.0);
    hung.store(false, Relaxed);
    edge.hear(&format!("origin {sick} is up"));
    assert_eq!(client.get("/").await.status + client.get("/").await.status, 200 + 404);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_name_with_a_dead_ipv6_address_is_reached_over_ipv4_within_300_ms() {
    let Some(unshare) = tool("unshare") else { return };
    let (site, origin, port) = (Site::new(), Origin::start(false).await, free_port());
    if !site.command(&unshare, "-Urm true").status().unwrap().success() {
        return skip("user namespaces are not allowed");
    }
    // A listener whose queue is full drops every SYN.
    let dead = SocketAddr::from((Ipv6Addr::LOCALHOST, origin.address.port()));
    let Ok(socket) = TcpSocket::new_v6().and_then(|it| it.bind(dead).map(|()| it)) else {
        return skip("loopback has no IPv6");
    };
    let _listener = socket.listen(1).unwrap();
    let queue =
        std::iter::from_fn(|| TcpStream::connect_timeout(&dead, Duration::from_millis(200)).ok());
    let _queued: Vec<_> = queue.take(16).collect();

    site.write("hosts", "::1 two.test\n127.0.0.1 two.test\n");
    let route = |n| {
        format!("[[host.route]]\npath = '/{n}'\nupstream = 'http://two.test:{}/{n}'\n", dead.port())
    };
    site.configure("", &format!("root = 'www'\n{}", String::from_iter((0..20).map(route))));
    let script = format!(
        "mount --bind hosts /etc/hosts && exec \"$0\" edge --config edge.toml --listen 127.0.0.1:{port}"
    );
    let mut command = site.command(&unshare, "-Urm sh -c");
    command.args([&script, env!("CARGO_BIN_EXE_fulmar")]).stderr(Stdio::null());
    let _edge = Process::serving(&mut command, port);
    let mut client = Client::new(&site, ([127, 0, 0, 1], port).into(), "h2").await;
    // Each route has yet to learn of the dead address, and a busy machine only adds time.
    for n in 0..20 {
        let began = Instant::now();
        assert_eq!(client.get(&format!("/{n}")).await.status, 200);
        if began.elapsed() < Duration::from_millis(300) {
            return;
        }
    }
    panic!("every connection took longer");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_origin_may_answer_before_it_is_asked() {
    let url = scripted(|_, stream| {
        stream.get_mut().write_all(b"HTTP/1.0 503 Busy\r\n\r\n")?;
        read_head(stream).map(drop)
    });
    let site = Site::new();
    let edge = site.edge(&format!("--upstream {url}"));
    let mut client = Client::new(&site, edge.address, "h2").await;
    for _ in 0..20 {
        assert_eq!(client.fetch(ask("POST /")).await.status, 503);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_upload_that_was_accepted_early_goes_on() {
    let received = Arc::new(AtomicBool::new(false));
    let noted = received.clone();
    let url = scripted(move |_, stream| {
        read_head(stream)?;
        stream.get_mut().write_all(OK)?;
        stream.read_exact(&mut [0; 40_000])?;
        noted.store(true, Relaxed);
        Ok(())
    });
    let site = Site::new();
    let edge = site.edge(&format!("--upstream {url}"));
    for protocol in PROTOCOLS {
        let (mut client, (mut upload, body)) =
            (Client::new(&site, edge.address, protocol).await, fed());
        upload.send_data(pattern(20_000).into()).await.unwrap();
        let response = client.send(ask("POST /").header("content-length", 40_000), body).await;
        assert_eq!(response.unwrap().into_body().collect().await.unwrap().to_bytes(), "ok");
        upload.send_data(pattern(20_000).into()).await.unwrap();
        drop(upload);
        eventually(protocol, || received.swap(false, Relaxed));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_that_half_closes_is_answered() {
    let (site, body) = (Site::new(), "0".repeat(5 << 20));
    site.write("www/big.bin", &body);
    let edge = site.edge("--root www");
    let mut stream = client::tcp(&site, edge.address, "http/1.1", "localhost").await.unwrap();
    stream.write_all(b"GET /big.bin HTTP/1.1\r\nhost: a\r\n\r\n").await.unwrap();
    stream.shutdown().await.unwrap();
    let mut response = Vec::new();
    let _ = stream.read_to_end(&mut response).await;
    assert!(response.starts_with(b"HTTP/1.1 200") && response.ends_with(body.as_bytes()));
}

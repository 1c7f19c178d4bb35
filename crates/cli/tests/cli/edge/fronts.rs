//! Plain HTTP, balancers and proxies in front of the edge, and what its log says of a request's way.

use std::net::SocketAddr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio_rustls::TlsConnector;

use super::client::{self, Client, Error, ask};
use super::harness::{Site, eventually, free_port};
use super::origin::Origin;

#[tokio::test]
async fn plain_http_is_sent_on_to_https_and_served_nothing() {
    let (site, port) = (Site::new(), free_port());
    let host = "[[host]]\nnames = 'a.test'\ncert = 'cert.pem'\nkey = 'key.pem'\nroute = [{ root = 'www' }]";
    site.write("edge.toml", format!("listen = '127.0.0.1:0'\n{host}"));
    let edge = site.start(&format!("--config edge.toml --listen-http 127.0.0.1:{port}"));
    let location = |target| format!("location: https://a.test:{}{target}\r\n", edge.address.port());
    for (request, host, status, expected) in [
        ("GET /a.bin?x=%0d", "a.test:80", 301, location("/a.bin?x=%0d")),
        ("POST //other.test/", "a.test", 308, location("//other.test/")),
        (
            "GET /.well-known/acme-challenge/x",
            "a.test",
            301,
            location("/.well-known/acme-challenge/x"),
        ),
        ("GET /", "other.test", 421, "no such host".into()),
    ] {
        let (mut stream, mut reply) =
            (TcpStream::connect(("127.0.0.1", port)).await.unwrap(), String::new());
        stream
            .write_all(format!("{request} HTTP/1.0\r\nhost: {host}\r\n\r\n").as_bytes())
            .await
            .unwrap();
        stream.read_to_string(&mut reply).await.unwrap();
        assert!(reply.contains(&format!(" {status} ")) && reply.contains(&expected), "{reply}");
        assert!(!reply.contains("alt-svc"));
    }
}

/// What the origin is told of a client that comes `from` an address and starts with `header`.
async fn through(
    site: &Site,
    edge: SocketAddr,
    from: &str,
    header: &[u8],
) -> Result<String, Error> {
    let socket = TcpSocket::new_v4()?;
    socket.bind(format!("{from}:0").parse()?)?;
    let mut stream = socket.connect(edge).await?;
    stream.set_nodelay(true)?;
    for piece in header.chunks(7) {
        stream.write_all(piece).await?;
    }
    let tls = TlsConnector::from(client::tls(site, "http/1.1"));
    let (mut stream, mut reply) =
        (tls.connect("localhost".try_into()?, stream).await?, String::new());
    stream
        .write_all(b"GET / HTTP/1.0\r\nhost: localhost\r\nx-forwarded-for: 203.0.113.9\r\n\r\n")
        .await?;
    stream.read_to_string(&mut reply).await?;
    Ok(reply
        .lines()
        .find_map(|line| line.strip_prefix("x-forwarded-for: "))
        .ok_or("no address")?
        .into())
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn only_a_listed_balancer_may_name_its_client_and_it_must() {
    let (site, origin) = (Site::new(), Origin::start(false).await);
    let edge = site.configured_edge("proxy_protocol = '127.0.0.2'", &origin.route());
    let binary = |rest: &[u8]| [b"\r\n\r\n\0\r\nQUIT\n", rest].concat();
    let line = b"PROXY TCP4 192.0.2.1 192.0.2.2 1000 443\r\n".to_vec();
    let with_extension =
        binary(&[0x21, 0x11, 0, 16, 192, 0, 2, 3, 192, 0, 2, 2, 3, 232, 1, 187, 4, 0, 1, 0]);
    for (from, header, expected) in [
        ("127.0.0.2", line.clone(), Some("192.0.2.1")),
        ("127.0.0.2", b"PROXY TCP6 2001:db8::1 ::1 1000 443\r\n".into(), Some("2001:db8::1")),
        ("127.0.0.2", with_extension, Some("192.0.2.3")),
        ("127.0.0.2", b"PROXY UNKNOWN\r\n".into(), Some("127.0.0.2")),
        ("127.0.0.2", binary(&[0x20, 0, 0, 0]), Some("127.0.0.2")),
        ("127.0.0.2", Vec::new(), None),
        ("127.0.0.2", b"PROXY TCP4 192.0.2.1 nonsense\r\n".into(), None),
        ("127.0.0.3", Vec::new(), Some("127.0.0.3")),
        ("127.0.0.3", line, None),
    ] {
        assert_eq!(through(&site, edge.address, from, &header).await.ok().as_deref(), expected);
    }
    edge.hear("no PROXY header from 127.0.0.2");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_log_has_the_client_the_origin_and_the_id_that_the_origin_got() {
    let (site, origin) = (Site::new(), Origin::start(false).await);
    let settings = "access_log = 'access.log'\ntrusted_proxies = ['127.0.0.1', '10.0.0.0/8']";
    let routes = format!(
        "{}\n[[host.route]]\npath = '/f\"'\nupstream = 'http://127.0.0.1:{}'",
        origin.route(),
        free_port()
    );
    let edge = site.configured_edge(settings, &routes);
    let mut client = Client::new(&site, edge.address, "h2").await;
    let seen = client
        .fetch(ask("GET /").header("x-forwarded-for", "203.0.113.9, 192.0.2.7, 10.1.1.1"))
        .await;
    let line = &site.log(1)[0];
    assert_eq!(
        [&line["client"], &line["proxy"], &line["origin"]],
        ["192.0.2.7", "127.0.0.1", &origin.url()]
    );
    assert!(
        seen.text().contains(&format!("x-request-id: {}\n", line["request_id"].as_str().unwrap()))
    );
    assert!(line["origin_ms"].as_f64().unwrap() <= line["duration_ms"].as_f64().unwrap());

    client
        .fetch(ask("GET /f%22").header("x-request-id", "mine").header("x-forwarded-for", "junk"))
        .await;
    let line = &site.log(2)[1];
    assert_eq!([&line["client"], &line["request_id"]], ["127.0.0.1", "mine"]);
    assert!(line["status"] == 502 && line["origin"].is_string() && line["proxy"].is_null());
    for (route, class) in [("/", "2xx"), ("/f\\\"", "5xx")] {
        let series =
            format!("route_requests_total{{host=\"*\",route=\"{route}\",status=\"{class}\"}}");
        eventually("it is counted", || edge.metric(&series) == 1.0);
    }

    std::fs::rename(site.path("access.log"), site.path("old.log")).unwrap();
    edge.signal("USR1", "reopened");
    client.get("/after").await;
    assert_eq!(site.log(1)[0]["path"], "/after");
}

use std::net::{TcpListener, UdpSocket};

use super::{assert_complaint, get};
use crate::edge::harness::{Site, free_port};

const FLAGS: [&str; 4] = ["", "--http3", "--http3-only", "--http2"];

#[test]
fn a_wrong_call_or_file_exits_with_2_before_anything_is_sent() {
    let site = Site::new();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}/", listener.local_addr().unwrap());
    for (words, complaint) in [
        ("localhost", "must start with https://"),
        ("ftp://localhost/", "must start with https://"),
        ("https://localhost:99999/", "not a port"),
        ("https://me:pw@localhost/", "user name or password"),
        ("https://bücher.invalid/", "ASCII form"),
        ("--http3-only http://localhost/", "needs an https:// URL"),
        ("--http2 --http3", "cannot be used with"),
        ("--paralel 2", "--parallel"),
        ("--parallel 0", "1..=1000"),
        ("--max-time -1", "number of seconds"),
        ("--resolve a:443", "HOST:PORT:ADDRESS"),
        ("--resolve a:443:b", "not an IP address"),
        ("-H nothing", "'Name: value'"),
        ("-X G(T", "one word"),
        ("--cacert missing", "--cacert missing: No such file"),
        ("--cacert key.pem", "--cacert key.pem: it holds no certificate"),
        ("--policy cert.pem", "--policy cert.pem: bad policy"),
        ("--data-binary @missing", "cannot read missing"),
        ("--data-binary @- https://localhost/", "only once"),
        ("--output-dir cert.pem", "not a folder"),
    ] {
        assert_complaint(
            &site.fulmar(&format!("get {url} {words}")).output().unwrap(),
            2,
            complaint,
        );
    }
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());
}

#[test]
fn a_refusing_or_silent_server_exits_with_1() {
    let site = Site::new();
    let (refusing, silent) = (free_port(), free_port());
    let _held = (
        TcpListener::bind(("127.0.0.1", silent)).unwrap(),
        UdpSocket::bind(("127.0.0.1", silent)).unwrap(),
    );
    for flag in FLAGS {
        let run = |words| site.fulmar(&format!("get {flag} {words}")).output().unwrap();
        assert_complaint(&run(format!("https://127.0.0.1:{refusing}/")), 1, "refused");
        assert_complaint(
            &run(format!("--connect-timeout 0.3 https://127.0.0.1:{silent}/")),
            1,
            "no answer from",
        );
    }
}

#[test]
fn an_untrusted_or_misnamed_certificate_exits_with_1() {
    let (site, stranger) = (Site::new(), Site::new());
    let edge = site.edge("--root www");
    let port = edge.address.port();
    for flag in FLAGS {
        assert_complaint(
            &get(&stranger, &edge, &format!("{flag} {{}}/")),
            1,
            "a trusted authority",
        );
        let misnamed = format!("{flag} --resolve c.test:{port}:127.0.0.1 https://c.test:{port}/");
        assert_complaint(&get(&site, &edge, &misnamed), 1, "not valid for the name c.test");
    }
}

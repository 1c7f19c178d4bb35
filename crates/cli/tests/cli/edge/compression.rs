//! Text that the origin left plain is compressed.

use std::io::{Read, Write};

use super::client::{Client, PROTOCOLS, Reply, ask, fed, next_frame};
use super::harness::Site;
use super::origin::Origin;

fn text() -> String {
    (0..30_000).map(|n| format!("line {n}\n")).collect()
}

fn coding(reply: &Reply) -> &str {
    reply.headers.get("content-encoding").map_or("", |it| it.to_str().unwrap())
}

fn decoded(reply: &Reply) -> String {
    let mut reader: Box<dyn Read> = match coding(reply) {
        "gzip" => Box::new(flate2::read::GzDecoder::new(&reply.body[..])),
        "br" => Box::new(brotli::Decompressor::new(&reply.body[..], 4096)),
        _ => Box::new(&reply.body[..]),
    };
    std::io::read_to_string(&mut reader).unwrap()
}

#[tokio::test]
async fn a_client_gets_the_coding_that_it_prefers_and_can_still_use_conditions_and_ranges() {
    let site = Site::new();
    site.write("www/a.txt", text());
    let off = "[[host.route]]\npath = '/off'\nstrip_prefix = true\nroot = 'www'\ncompress = false";
    let edge = site.configured_edge("", &format!("root = 'www'\n{off}"));
    for protocol in PROTOCOLS {
        let mut client = Client::new(&site, edge.address, protocol).await;
        for (accepted, expected) in [
            ("gzip, deflate, br", "br"),
            ("GZip", "gzip"),
            ("br;q=0.1, gzip; q=0.5", "gzip"),
            ("gzip;q=0", ""),
            ("zstd", ""),
            ("gzip;q=0.1, identity", ""),
        ] {
            let reply = client.fetch(ask("GET /a.txt").header("accept-encoding", accepted)).await;
            assert_eq!(
                (coding(&reply), reply.headers["vary"].to_str().unwrap()),
                (expected, "accept-encoding")
            );
            assert!(
                decoded(&reply) == text()
                    && (expected.is_empty() || reply.body.len() < text().len() / 3)
            );
        }
        let gzip = |line| ask(line).header("accept-encoding", "gzip");
        let head = client.fetch(gzip("HEAD /a.txt")).await;
        let tag = &head.headers["etag"];
        assert!(coding(&head) == "gzip" && !head.headers.contains_key("content-length"));
        assert!(tag.as_bytes().starts_with(b"W/") && !head.headers.contains_key("accept-ranges"));
        for (request, status, expected) in [
            (gzip("GET /a.txt").header("if-none-match", tag), 304, ""),
            (gzip("GET /a.txt").header("if-match", tag), 200, "gzip"),
            (gzip("GET /a.txt").header("range", "bytes=5-"), 206, ""),
            (gzip("GET /a.txt").header("range", "bytes=5-").header("if-range", tag), 200, "gzip"),
            (
                gzip("GET /a.txt").header("sec-fetch-site", "cross-site").header("cookie", "a"),
                200,
                "",
            ),
            (gzip("GET /a.txt").header("range", "bytes=5-").header("if-match", tag), 412, ""),
            (gzip("GET /off/a.txt"), 200, ""),
            (gzip("GET /a.bin"), 200, ""),
            (gzip("GET /index.html"), 200, ""),
        ] {
            let reply = client.fetch(request).await;
            assert_eq!((reply.status, coding(&reply)), (status, expected));
            assert!(status != 304 || reply.headers["etag"] == tag);
        }
    }
}

#[tokio::test]
async fn a_stream_is_never_held_back_and_what_the_origin_protects_is_left_alone() {
    let (site, origin) = (Site::new(), Origin::start(false).await);
    let edge = site.configured_edge("", &origin.route());
    let echo = |kind| {
        ask("POST /echo").header("accept-encoding", "gzip").header("x-set-content-type", kind)
    };
    for protocol in PROTOCOLS {
        let mut client = Client::new(&site, edge.address, protocol).await;
        let (mut upload, body) = fed();
        let mut response = client.send(echo("application/x-ndjson"), body).await.unwrap();
        let (mut decoder, mut sent) = (flate2::write::GzDecoder::new(Vec::new()), String::new());
        for line in ["{}\n", "[]\n"] {
            upload.send_data(line.into()).await.unwrap();
            sent += line;
            while decoder.get_ref() != sent.as_bytes() {
                decoder
                    .write_all(next_frame(response.body_mut()).await.data_ref().unwrap())
                    .unwrap();
                decoder.flush().unwrap();
            }
        }
        let asking = ask("GET /").header("if-none-match", r#"W/"x", W/"a,b-fulmar""#);
        let seen = Client::new(&site, edge.address, protocol).await.fetch(asking).await.text();
        assert!(seen.contains(r#"if-none-match: W/"x", "a,b""#), "{seen}");
        for (name, value, expected) in [
            ("cache-control", "private", "gzip"),
            ("cache-control", "private, No-Transform", ""),
            ("content-digest", "sha-256=::", ""),
            ("content-encoding", "theirs", "theirs"),
        ] {
            let request =
                echo("Application/JSON; charset=utf-8").header(format!("x-set-{name}"), value);
            let mut client = Client::new(&site, edge.address, protocol).await;
            let reply = client.try_fetch(request, super::client::full(text())).await.unwrap();
            assert!(coding(&reply) == expected && decoded(&reply) == text(), "{name}: {value}");
        }
    }
}

//! `--root`.

use std::os::unix::fs::symlink;

use http_body_util::BodyExt;

use super::client::{Client, PROTOCOLS, ask, full, raw};
use super::harness::{Site, output, pattern};

#[tokio::test]
async fn files_have_types_validators_and_ranges_in_every_protocol() {
    let site = Site::new();
    site.write("www/a folder/é.JPG", "image");
    site.write("www/empty.css", "");
    let edge = site.edge("--root www");
    for protocol in PROTOCOLS {
        let mut client = Client::new(&site, edge.address, protocol).await;
        let whole = client.get("/a.bin").await;
        assert!(whole.status == 200 && whole.body == pattern(300_000));
        assert_eq!(whole.headers["alt-svc"], format!("h3=\":{}\"; ma=86400", edge.address.port()));
        assert!(whole.headers.contains_key("date"));
        let tag = &whole.headers["etag"];

        let rest = |tag| ask("GET /a.bin").header("range", "bytes=100000-").header("if-range", tag);
        let part = client.fetch(rest(tag.clone())).await;
        assert!(part.status == 206 && part.body == pattern(300_000)[100_000..]);
        assert_eq!(part.headers["content-range"], "bytes 100000-299999/300000");
        assert_eq!(client.fetch(rest("\"old\"".parse().unwrap())).await.body.len(), 300_000);
        assert_eq!(client.fetch(ask("GET /a.bin").header("if-none-match", tag)).await.status, 304);
        let head = client.fetch(ask("HEAD /a.bin")).await;
        assert!(head.headers["content-length"] == "300000" && head.body.is_empty());

        assert_eq!(
            client.get("/a%20folder/%C3%A9.JPG").await.headers["content-type"],
            "image/jpeg"
        );
        assert_eq!(
            client.get("/empty.css").await.headers["content-type"],
            "text/css; charset=utf-8"
        );
        assert_eq!(client.get("/?x").await.body, "home");
        assert_eq!(client.get("//a%20folder?x").await.headers["location"], "./a%20folder/?x");
        assert_eq!(client.get("/a%20folder/").await.status, 404);
        assert_eq!(client.fetch(ask("DELETE /a.bin")).await.status, 405);
    }
}

#[tokio::test]
async fn no_path_leaves_the_root() {
    let site = Site::new();
    site.write("www/.env", "hidden");
    site.write("www/.well-known/x", "known");
    symlink("../key.pem", site.path("www/out")).unwrap();
    symlink(site.dir.path(), site.path("www/up")).unwrap();
    symlink("loop", site.path("www/loop")).unwrap();
    symlink(site.path("www/index.html"), site.path("www/in")).unwrap();
    output(&mut site.command("mkfifo", "www/pipe"));
    symlink("www", site.path("current")).unwrap();
    let absolute = format!("/{}", site.path("key.pem").to_str().unwrap().replace('/', "%2f"));
    let long = format!("/{}", "x".repeat(5000));
    for root in ["www", "current"] {
        let edge = site.edge(&format!("--root {root}"));
        let mut client = Client::new(&site, edge.address, "h3").await;
        for path in ["/../key.pem", "/%2e%2e/key.pem", "/..%2fkey.pem", "/x/..%5c..", "/a.bin%00"] {
            assert_eq!(client.get(path).await.status, 400, "{path}");
        }
        for path in ["/out", "/up/key.pem", "/loop", "/pipe", "/.env", "/a.bin/", &absolute, &long]
        {
            assert_eq!(client.get(path).await.status, 404, "{path}");
        }
        assert_eq!(client.get("/in").await.body, "home");
        assert_eq!(client.get("/.well-known/x").await.body, "known");
        let relative = "GET ../key.pem HTTP/1.1\r\nhost: a\r\nconnection: close\r\n\r\n";
        assert!(raw(&site, edge.address, relative).await.starts_with("HTTP/1.1 400"));
    }
}

#[tokio::test]
async fn a_file_that_changes_under_a_download_is_an_error() {
    let site = Site::new();
    let edge = site.edge("--root www");
    for (protocol, length) in PROTOCOLS.into_iter().zip([1, 70 << 20, 1]) {
        let file = std::fs::File::create(site.path("www/big")).unwrap();
        file.set_len(64 << 20).unwrap();
        let mut client = Client::new(&site, edge.address, protocol).await;
        let response = client.send(ask("GET /big"), full("")).await.unwrap();
        file.set_len(length).unwrap();
        assert!(response.into_body().collect().await.is_err(), "{protocol}");
    }
}

//! The edge beside what operators already run: nginx and Prometheus.

use std::io::Read;
use std::path::Path;
use std::process::Stdio;

use super::client::{Client, PROTOCOLS, ask, full};
use super::harness::{Process, Site, eventually, free_port, output, pattern, plain_get, tool};

/// Where Debian keeps it. Other builds have it built in.
const STREAM_MODULE: &str = "/usr/lib/nginx/modules/ngx_stream_module.so";

/// One process, with all of its files in the site's folder.
fn nginx(program: &Path, site: &Site, port: u16, servers: &str, streams: &str) -> Process {
    let module = !streams.is_empty() && Path::new(STREAM_MODULE).exists();
    let module = if module { format!("load_module {STREAM_MODULE};") } else { String::new() };
    let kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
    let temporary = kinds.map(|kind| format!("{kind}_temp_path tmp-{kind};")).concat();
    let basics = "daemon off; master_process off; pid nginx.pid; events {}";
    site.write(
        "nginx.conf",
        format!("{module} {basics} http {{ access_log off; {temporary} {servers} }} {streams}"),
    );
    let mut command = site.command(program, "-e nginx.log -c nginx.conf -p");
    Process::serving(command.arg(site.dir.path()), port)
}

#[tokio::test]
async fn nginx_is_the_origin() {
    let Some(program) = tool("nginx") else { return };
    let (site, port) = (Site::new(), free_port());
    let server = format!(
        "server {{ listen 127.0.0.1:{port}; root www; dav_methods PUT; client_max_body_size 1m;
         location /who {{ return 200 '$http_x_forwarded_for $host $http_cookie'; }} }}"
    );
    let _nginx = nginx(&program, &site, port, &server, "");
    let edge = site.edge(&format!("--upstream http://127.0.0.1:{port}"));
    for protocol in PROTOCOLS {
        let mut client = Client::new(&site, edge.address, protocol).await;
        let who =
            client.fetch(ask("GET /who").header("cookie", "a=1").header("cookie", "b=2")).await;
        assert_eq!(who.body, "127.0.0.1 localhost a=1; b=2");
        assert!(
            client.try_fetch(ask("PUT /new"), full(pattern(500_000))).await.unwrap().status < 300
        );
        let part = client.fetch(ask("GET /new").header("range", "bytes=5-")).await;
        assert!(part.status == 206 && part.body == pattern(500_000)[5..]);
        let head = client.fetch(ask("HEAD /new")).await;
        assert_eq!(head.headers["content-length"], "500000");
        assert_eq!(
            client
                .fetch(ask("GET /new").header("if-none-match", &head.headers["etag"]))
                .await
                .status,
            304
        );

        // nginx answers this one before it has read the body.
        let (mut upload, body) = super::client::fed();
        upload.send_data(pattern(100_000).into()).await.unwrap();
        let early = client.send(ask("PUT /new").header("content-length", 2_000_000), body).await;
        assert_eq!(early.unwrap().status(), 413);
    }
}

#[test]
fn nginx_keeps_tcp_and_the_edge_takes_udp_on_the_same_port() {
    let Some(program) = tool("nginx") else { return };
    let (site, port, plain) = (Site::new(), free_port(), free_port());
    let server = format!(
        "server {{ listen 127.0.0.1:{plain}; listen 127.0.0.1:{port} ssl http2; root www;
         ssl_certificate cert.pem; ssl_certificate_key key.pem; ssl_protocols TLSv1.3;
         add_header Alt-Svc 'h3=\":{port}\"; ma=86400'; }}"
    );
    let _nginx = nginx(&program, &site, port, &server, "");
    let _edge = site
        .edge(&format!("--listen 127.0.0.1:{port} --no-tcp --upstream http://127.0.0.1:{plain}"));
    let protocol = || {
        let get = format!(
            "get --json --state-dir state --cacert cert.pem https://127.0.0.1:{port}/a.bin"
        );
        let line: serde_json::Value =
            serde_json::from_slice(&output(&mut site.fulmar(&get))).unwrap();
        assert_eq!(line["bytes"], 300_000);
        line["protocol"].clone()
    };
    assert_eq!(protocol(), "h2");
    eventually("nginx's Alt-Svc leads to the edge", || protocol() == "h3");
}

#[test]
fn downloads_survive_the_death_of_one_of_two_edges() {
    let Some(program) = tool("nginx") else { return };
    let (site, port, body) = (Site::new(), free_port(), pattern(16 << 20));
    site.write("www/big", &body);
    let mut edges =
        Vec::from(["01", "02"].map(|id| {
            site.configured_edge(&format!("[cluster]\nserver_id = '{id}'"), "root = 'www'")
        }));
    let streams = format!(
        "stream {{ upstream tcp {{ server {0}; server {1}; }} upstream udp {{ server {0}; server {1}; }}
         server {{ listen 127.0.0.1:{port}; proxy_pass tcp; }}
         server {{ listen 127.0.0.1:{port} udp; proxy_pass udp; }} }}",
        edges[0].address, edges[1].address
    );
    let _nginx = nginx(&program, &site, port, "", &streams);

    // Each download stands still, in mid-body, for as long as its output is not read.
    let mut downloads = Vec::new();
    while downloads.len() < 3 || edges[0].metric("open_connections{protocol=\"h3\"}") == 0.0 {
        let mut get =
            site.fulmar(&format!("get --http3 --cacert cert.pem https://127.0.0.1:{port}/big"));
        let mut process = Process(get.stdout(Stdio::piped()).spawn().unwrap());
        let mut first = vec![0; 1000];
        process.0.stdout.as_mut().unwrap().read_exact(&mut first).unwrap();
        downloads.push((process, first));
        assert!(downloads.len() < 12);
    }
    drop(edges.remove(0));
    for (mut process, mut received) in downloads {
        process.0.stdout.take().unwrap().read_to_end(&mut received).unwrap();
        assert!(process.exit().success() && received == body);
    }
}

#[tokio::test]
async fn prometheus_scrapes_the_edge() {
    let Some(program) = tool("prometheus") else { return };
    let (site, port) = (Site::new(), free_port());
    let edge = site.edge("--root www");
    let job = format!(
        "{{ job_name: edge, scrape_interval: 1s, static_configs: [{{ targets: ['{}'] }}] }}",
        edge.admin
    );
    site.write("prometheus.yml", format!("scrape_configs: [{job}]"));
    let flags = format!(
        "--config.file prometheus.yml --storage.tsdb.path data --web.listen-address 127.0.0.1:{port}"
    );
    let _prometheus = Process::serving(site.command(program, &flags).stderr(Stdio::null()), port);
    let mut client = Client::new(&site, edge.address, "h3").await;
    for _ in 0..3 {
        client.get("/").await;
    }
    for (query, value) in [
        ("fulmar_requests_total%7Bprotocol=%22h3%22,status=%222xx%22%7D", "3"),
        ("sgn(fulmar_quic_rtt_seconds_count)", "1"),
    ] {
        let (address, path) =
            (([127, 0, 0, 1], port).into(), format!("/api/v1/query?query={query}"));
        eventually(query, || plain_get(address, &path).contains(&format!(",\"{value}\"]")));
    }
}

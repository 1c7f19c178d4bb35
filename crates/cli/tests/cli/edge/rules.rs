//! Rules for header fields.

use super::client::{Client, PROTOCOLS, ask};
use super::harness::Site;
use super::origin::Origin;

const RULES: &str = r#"
alt_svc_host = "h3.a.test"
alt_svc_port = 443

[[headers]]
response.set.Strict-Transport-Security = "max-age=63072000"
response.remove = "X-Powered-By"

[[headers]]
hosts = "*.b.test"
response.remove = "strict-transport-security"

[[headers]]
extensions = [".BIN", "js"]
response.set.cache-control = "max-age=600"

[[headers]]
path = "/a.bin"
origins = ["https://one.test", "https://Two.test:443/"]
response.set.access-control-allow-origin = "{origin}"

[[headers]]
path = "/api"
request.set = { x-key = "ours", x-real-ip = "{client}" }
request.remove = ["cookie"]
"#;

#[tokio::test]
async fn rules_apply_in_order_to_the_hosts_paths_and_origins_that_they_name() {
    let (site, origin) = (Site::new(), Origin::start(false).await);
    let edge = site.configured_edge(
        RULES,
        &format!("root = 'www'\n[[host.route]]\npath = '/api'\n{}", origin.route()),
    );
    let names =
        ["strict-transport-security", "cache-control", "access-control-allow-origin", "vary"];
    let (strict, lasts) = ("max-age=63072000", "max-age=600");
    for protocol in PROTOCOLS {
        let mut client = Client::new(&site, edge.address, protocol).await;
        for (request, status, expected) in [
            (ask("GET /"), 200, [strict, "", "", ""]),
            (ask("GET /").uri("https://x.b.test/"), 200, [""; 4]),
            (
                ask("GET /api/a.js").header("x-set-cache-control", "Private"),
                200,
                [strict, "Private", "", ""],
            ),
            (ask("GET /none.js"), 404, [strict, "", "", ""]),
            (
                ask("GET /%61.bin").header("origin", "https://three.test"),
                200,
                [strict, lasts, "", "origin"],
            ),
            (
                ask("OPTIONS /a.bin").header("origin", "https://two.test"),
                204,
                [strict, lasts, "https://two.test", "origin"],
            ),
        ] {
            let reply = client.fetch(request).await;
            let found =
                names.map(|name| reply.headers.get(name).map_or("", |it| it.to_str().unwrap()));
            assert_eq!((reply.status, found), (status, expected));
            assert_eq!(reply.headers["alt-svc"], "h3=\"h3.a.test:443\"; ma=86400");
        }

        let forged = [
            ("x-key", "theirs"),
            ("x_key", "theirs"),
            ("cookie", "theirs"),
            ("x-set-x-powered-by", "it"),
        ];
        let mut request =
            forged.iter().fold(ask("GET /api"), |r, (name, value)| r.header(*name, *value));
        if protocol == "http/1.1" {
            request = request.header("connection", "x-key");
        }
        let reply = client.fetch(request).await;
        let seen = reply.text();
        assert!(
            seen.contains("x-key: ours\n") && seen.contains("x-real-ip: 127.0.0.1\n"),
            "{seen}"
        );
        assert!(!seen.contains("theirs") && !reply.headers.contains_key("x-powered-by"), "{seen}");
    }
}

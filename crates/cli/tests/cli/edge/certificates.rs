//! Certificates that expire, and those that come from Pebble, Let's Encrypt's server for tests.

use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::client::{self, Client};
use super::harness::{Process, Site, free_port, output, tool};
use super::load::Load;
use super::origin::Origin;

#[test]
fn an_expired_certificate_is_named_with_its_date_and_stops_only_the_check() {
    let (site, key) = (Site::new(), rcgen::KeyPair::generate().unwrap());
    let mut expired = rcgen::CertificateParams::new(["localhost".into()]).unwrap();
    expired.not_after = rcgen::date_time_ymd(2020, 2, 3);
    site.write("cert.pem", expired.self_signed(&key).unwrap().pem());
    site.write("key.pem", key.serialize_pem());
    let edge = site.configured_edge("", "root = 'www'");
    let complaint = "certificate cert.pem expired on 2020-02-03";
    edge.signal("HUP", complaint);
    assert!(edge.metric("certificate_days_left{host=\"*\"}") < -2000.0);
    let checked = site.fulmar("edge --config edge.toml --check").output().unwrap();
    assert!(
        checked.status.code() == Some(2)
            && String::from_utf8_lossy(&checked.stderr).contains(complaint)
    );
}

#[tokio::test]
async fn a_chain_that_was_joined_from_files_is_sent_whole() {
    let site = Site::new();
    let [leaf, other] =
        [&site, &Site::new()].map(|it| std::fs::read_to_string(it.path("cert.pem")).unwrap());
    site.write("cert.pem", format!("\u{feff}{leaf}\u{feff}{}{other}", other.trim_end()));
    let edge = site.edge("--root www");
    let stream = client::tcp(&site, edge.address, "h2", "localhost").await.unwrap();
    assert_eq!(stream.get_ref().1.peer_certificates().unwrap().len(), 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_certificate_is_ordered_renewed_under_load_and_kept_for_the_next_start() {
    let (Some(pebble), Some(curl)) = (tool("pebble"), tool("curl")) else { return };
    let (mut site, origin) = (Site::new(), Origin::start(false).await);
    let [api, management, http, wrong] = [(); 4].map(|()| free_port());
    let settings = serde_json::json!({ "pebble": {
        "listenAddress": format!("127.0.0.1:{api}"),
        "managementListenAddress": format!("127.0.0.1:{management}"),
        "certificate": "cert.pem", "privateKey": "key.pem",
        "httpPort": http, "tlsPort": wrong, "certificateValidityPeriod": 15,
    }});
    site.write("pebble.json", settings.to_string());
    let mut command = site.command(pebble, "-config pebble.json");
    command.env("PEBBLE_VA_NOSLEEP", "1").stdout(Stdio::null()).stderr(Stdio::null());
    let authority = Process::serving(&mut command, management);
    let root = format!("-qsS --cacert cert.pem https://127.0.0.1:{management}/roots/0");
    site.certificate =
        CertificateDer::from_pem_slice(&output(&mut site.command(curl, &root))).unwrap();
    let site = Arc::new(site);
    let start = |http: u16| {
        let acme =
            format!("directory = 'https://127.0.0.1:{api}/dir'\nca = 'cert.pem'\nstorage = 'acme'");
        let host = format!("[[host]]\nnames = 'localhost'\n[[host.route]]\n{}", origin.route());
        let listen = format!("listen = '127.0.0.1:0'\nlisten_http = '127.0.0.1:{http}'");
        site.write(
            "edge.toml",
            format!("{listen}\n[acme]\n{acme}\nemail = 'a@localhost.test'\n{host}"),
        );
        site.start("--config edge.toml")
    };
    let refusal = start(wrong).hear("can't get a certificate for localhost");
    assert!(
        refusal.contains("/.well-known/acme-challenge/") && refusal.contains("next try"),
        "{refusal}"
    );

    site.write("acme/127.0.0.1/localhost.pem", "");
    let edge = start(http);
    edge.signal("HUP", "reloaded");
    let served = async |address| {
        let stream = client::tcp(&site, address, "h2", "localhost").await.unwrap();
        stream.get_ref().1.peer_certificates().unwrap()[0].clone()
    };
    edge.hear("got a certificate for localhost");
    let (first, load) = (served(edge.address).await, Load::start(&site, edge.address).await);
    edge.hear("got a certificate for localhost");
    let second = served(edge.address).await;
    assert_ne!(first, second);
    load.finish(&origin).await;

    drop((edge, authority));
    let edge = start(http);
    assert_ne!(served(edge.address).await, first);
    assert_eq!(Client::new(&site, edge.address, "h3").await.get("/").await.status, 200);
    for file in ["account.json", "localhost.pem"] {
        let mode =
            site.path(&format!("acme/127.0.0.1/{file}")).metadata().unwrap().permissions().mode();
        assert_eq!(mode & 0o777, 0o600);
    }
}

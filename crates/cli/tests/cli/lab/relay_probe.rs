//! `fulmar probe --relay`, against edges on loopback.

use serde_json::{Value, json};

use super::Ended;
use crate::edge::harness::{Site, free_port};

#[test]
fn each_step_through_a_relay_is_told_in_words() {
    let (site, stranger, closed) = (Site::new(), Site::new(), format!("127.0.0.1:{}", free_port()));
    let (origin, untrusted) = (site.edge("--root www"), stranger.edge("--root www"));
    let (good, plain, bad) =
        (origin.address.to_string(), origin.admin.to_string(), untrusted.address.to_string());
    site.write("tokens", "\u{feff}# Ours.\r\nsesame\r\n");
    site.write("wrong", "hunter2");
    let targets = [&good, &plain, &bad, &closed, "localhost:1"];
    let edge = site.configured_edge(
        &format!("[relay]\ntargets = {targets:?}\ntoken_file = 'tokens'"),
        "root = 'www'",
    );
    let open = site.edge(&format!("--relay {good}"));
    let (relay, open) = (edge.address.to_string(), open.address.to_string());
    let probe = |relay: &str, target: &str, flags: &str| -> Ended {
        let words =
            format!("probe --cacert cert.pem --relay https://{relay} https://{target} {flags}");
        site.fulmar(&words).output().unwrap().into()
    };

    let token = "--relay-token @tokens";
    let found: Value =
        serde_json::from_str(&probe(&relay, &good, &format!("{token} --json")).out).unwrap();
    assert_eq!(json!([found["token"], found["status"]]), json!(["taken", 200]), "{found}");
    let figure = |path| found.pointer(path).and_then(Value::as_f64).unwrap();
    let detour = figure("/http3/rtt_ms") + figure("/connect_ms") - figure("/direct/connect_ms");
    assert!((figure("/detour_ms") - detour).abs() < 0.002 && figure("/tls_ms") > 0.0, "{found}");

    for (relay, target, flags, code, words) in [
        (&relay, &*good, token, 0, "it works from here"),
        (&open, &good, token, 0, "anyone may use the relay"),
        (&relay, &good, "", 1, "needed; give --relay-token"),
        (&relay, &good, "--relay-token @wrong", 1, "not taken"),
        (&open, &closed, "", 1, "it doesn't list that host and port"),
        (&relay, &closed, token, 1, "the target refused its connection"),
        (&relay, "localhost:1", token, 1, "the name leads to a private address"),
        (&relay, &bad, token, 1, "TLS inside      bad certificate from 127.0.0.1: it"),
        (
            &relay,
            &plain,
            token,
            1,
            "TLS inside      127.0.0.1 answered with something that is not TLS",
        ),
        (&good, &good, "", 1, "it is no relay"),
        (&closed, &good, "", 1, "nothing listens on that UDP port"),
        (&bad, &good, "", 1, "HTTP/3          bad certificate from"),
    ] {
        let Ended { code: got, out, err } = probe(relay, target, flags);
        assert!(got == Some(code) && out.contains(words), "{words}: {out}{err}");
        assert!(!out.contains("sesame") && !out.contains("hunter2"));
    }
}

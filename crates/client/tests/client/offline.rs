//! A system that refuses to send, in a network namespace of the test's own.

use std::env;
use std::process::Command;
use std::time::Duration;

use fulmar::{ErrorKind, Mode, Protocol};

use crate::fallback::doom;
use crate::pages::{request, send};
use crate::server::Server;

const INSIDE: &str = "FULMAR_TEST_IN_NAMESPACE";

/// Runs the calling test again in a new namespace, unless it is in one. Says whether it is.
fn in_namespace() -> bool {
    if env::var_os(INSIDE).is_some() {
        ip("link set lo up");
        return true;
    }
    let name = std::thread::current().name().unwrap().to_owned();
    let possible = Command::new("unshare").args(["-rn", "ip", "link"]).output();
    if !possible.is_ok_and(|output| output.status.success()) {
        let message = format!("skipped {name}: it needs unshare, ip and user namespaces");
        assert!(env::var_os("CI").is_none(), "{message}");
        println!("{message}");
        return false;
    }
    let mut again = Command::new("unshare");
    again.arg("-rn").arg(env::current_exe().unwrap()).args(["--exact", &name]).env(INSIDE, "1");
    let output = again.output().unwrap();
    let said = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && said.contains("1 passed"), "{said}");
    false
}

fn ip(command: &str) {
    assert!(Command::new("ip").args(command.split(' ')).status().unwrap().success(), "{command}");
}

#[tokio::test]
async fn calls_fail_while_the_system_refuses_to_send_and_the_first_after_that_works() {
    if !in_namespace() {
        return;
    }
    // Rules can then come before the one for local addresses.
    ip("rule add pref 10 table local");
    ip("rule del pref 0");
    for refusal in ["unreachable", "prohibit"] {
        for (mode, first) in [(Mode::Http3, "GET"), (Mode::Http3, "POST"), (Mode::Http3Only, "GET")]
        {
            let server = Server::start().await;
            let client = server.builder(mode).connect_timeout(Duration::from_secs(600));
            let client = client.build().unwrap();
            let call = |method| send(&client, request(method, &server.url("/echo"), "x"));
            doom(&server, &client, usize::MAX).await;

            ip(&format!("rule add pref 1 {refusal}"));
            for method in [first, "GET", "POST"] {
                // Waiting would end in the transport's timeout, or in the request's.
                let error = call(method).await.unwrap_err();
                let kinds = [ErrorKind::Connect, ErrorKind::ConnectionLost];
                assert!(kinds.contains(&error.kind()), "{error}");
                assert!(!error.to_string().contains("timed out"), "{error}");
            }
            ip("rule del pref 1");
            assert_eq!(call("POST").await.unwrap().0, "x");
            doom(&server, &client, usize::MAX).await;
            assert_eq!(call("GET").await.unwrap().1.protocol, Some(Protocol::Http3));
        }
    }
}

//! The live link, as outside tools see it.

use std::{
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, UdpSocket},
    os::unix::{
        fs::{MetadataExt, PermissionsExt},
        process::CommandExt,
    },
    process::{Command, Stdio},
    thread,
};

use super::{Desk, Ended, FULMAR, lacks, lacks_live_link, signal};

fn behind(link: &str, script: &str) -> Ended {
    Desk::new().command(&format!("lab run {link} -- sh -c")).arg(script).output().unwrap().into()
}

/// The number that follows `mark`.
fn figure(text: &str, mark: &str) -> f64 {
    let rest = text.split_once(mark).unwrap_or_else(|| panic!("no {mark:?} in {text:?}")).1;
    rest.split(|c: char| c != '.' && !c.is_ascii_digit()).next().unwrap().parse().unwrap()
}

/// Answers one request on a new port with `len` bytes.
fn serve_once(len: usize) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        BufReader::new(&stream)
            .lines()
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty())
            .for_each(drop);
        write!(stream, "HTTP/1.1 200 OK\r\ncontent-length: {len}\r\n\r\n{}", "x".repeat(len))
            .unwrap();
    });
    port
}

fn curl(port: u16) -> String {
    format!(
        "curl -sS --noproxy '*' -m 60 -o /dev/null -w 'bytes=%{{size_download}} time=%{{time_total}}' http://$FULMAR_LAB_HOST:{port}/"
    )
}

#[test]
fn ping_sees_the_rtt_and_the_loss() {
    if lacks("ping") || lacks_live_link() {
        return;
    }
    let out =
        behind("--rtt 40ms --loss 10% --seed 1", "ping -q -c 300 -i 0.01 -W 1 $FULMAR_LAB_HOST")
            .out;
    // A busy machine can delay some of 300 packets, but hardly the quickest.
    assert!((40.0..42.0).contains(&figure(&out, " = ")), "{out}");
    // 81% should return, with a standard deviation of 7 packets.
    assert!((222.0..264.0).contains(&figure(&out, "transmitted, ")), "{out}");
}

#[test]
fn curl_gets_a_whole_body_and_no_sooner_than_the_rate_allows() {
    if lacks("curl") || lacks_live_link() {
        return;
    }
    let port = serve_once(500_000);
    let link =
        format!("--down 8mbit --loss 1% --corrupt 2% --mtu 1200 --udp-blocked --forward {port}");
    let out = behind(&link, &curl(port)).out;
    assert!(figure(&out, "bytes=") == 500_000.0 && figure(&out, "time=") > 0.5, "{out}");
}

#[test]
fn a_plain_user_gets_a_link_and_stays_themselves() {
    if lacks("curl") || lacks_live_link() {
        return;
    }
    let desk = Desk::new();
    let own = desk.path().metadata().unwrap().uid();
    let user = if own == 0 { 65534 } else { own };
    fs::set_permissions(desk.path(), fs::Permissions::from_mode(0o755)).unwrap();
    // Another thread's child could inherit a descriptor of ours, and make the copy busy.
    assert!(Command::new("cp").arg(FULMAR).arg(desk.path()).status().unwrap().success());
    let port = serve_once(100_000);
    let mut command = Command::new(desk.path().join("fulmar"));
    command.args([
        "lab",
        "run",
        "--tcp-controller",
        "reno",
        "--forward",
        &port.to_string(),
        "--",
        "sh",
        "-c",
    ]);
    command
        .arg(format!("echo user=$(id -u); {}", curl(port)))
        .current_dir(desk.path())
        .env("HOME", desk.path());
    if own == 0 {
        command.uid(user).gid(user);
    }
    let Ended { out, err, .. } = command.output().unwrap().into();
    if err.contains("no live link here") && super::skip(err.trim()) {
        return;
    }
    assert_eq!((figure(&out, "user="), figure(&out, "bytes=")), (user.into(), 100_000.0), "{err}");
}

#[test]
fn a_server_sees_a_rebinding_as_a_new_port() {
    if lacks("bash") || lacks_live_link() {
        return;
    }
    let server = UdpSocket::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port();
    thread::spawn(move || {
        while let Ok((_, from)) = server.recv_from(&mut [0; 16]) {
            server.send_to(format!("{}\n", from.port()).as_bytes(), from).unwrap();
        }
    });
    let ask = "echo >&3; timeout 20 head -n 1 <&3";
    let script =
        format!("bash -c 'exec 3<>/dev/udp/$FULMAR_LAB_HOST/{port}; {ask}; sleep 2; {ask}; {ask}'");
    let out = behind(&format!("--rebind 2s --forward {port}"), &script).out;
    let ports: Vec<_> = out.lines().collect();
    assert!(matches!(ports[..], [old, new, same] if old != new && new == same), "{out}");
}

#[test]
fn the_command_keeps_its_output_its_status_and_its_signals() {
    if lacks_live_link() {
        return;
    }
    assert_eq!(Desk::new().run("lab run -- /no/such/program").code, Some(127));
    let script = "trap 'echo caught; exit 7' TERM; echo ready; while :; do sleep 0.05; done";
    let mut lab = Desk::new()
        .command("lab run -- sh -c")
        .current_dir("/")
        .arg(script)
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let (mut out, mut text) = (BufReader::new(lab.stdout.take().unwrap()), String::new());
    out.read_line(&mut text).unwrap();
    assert!(!fs::read_to_string("/proc/net/dev").unwrap().contains("lab0"));
    signal(&lab, "TERM");
    out.read_to_string(&mut text).unwrap();
    assert_eq!((&*text, lab.wait().unwrap().code()), ("ready\ncaught\n", Some(7)));
}

#[test]
fn a_run_ends_with_its_link_and_its_figures() {
    if lacks("curl") || lacks_live_link() {
        return;
    }
    let (port, closed) = (serve_once(100_000), crate::edge::harness::free_port());
    let script = format!("{}; {}", curl(80), curl(closed));
    let Ended { out, err, .. } =
        behind(&format!("--forward 80={port} --forward {closed}"), &script);
    assert!(
        !out.contains("down")
            && err.contains(&format!("nothing listens for TCP at 127.0.0.1:{closed}")),
        "{err}"
    );
    assert!(
        (102.0..110.0).contains(&figure(&err, "\ndown  ")) && figure(&err, "\nup    ") < 10.0,
        "{err}"
    );
}

#[test]
fn a_link_is_what_was_asked_for_and_what_it_lacks_is_said() {
    if lacks_live_link() {
        return;
    }
    let desk = Desk::new();
    desk.write("t", "1\n2\n");
    for (flags, warnings, words) in [
        ("--network india", 0, "RTT 188 ms, a queue of 63 packets, 8% loss each way"),
        ("--network radio-lte --down-trace t --up-trace t", 0, "12 Mbit/s up, RTT 60 ms"),
        ("--down-trace t", 2, "the round trip is 0 ms"),
        ("--down-trace t --rtt 0", 1, "the way up is unlimited"),
        ("--loss 5%", 1, "the round trip is 0 ms"),
        ("--rtt 1s --cross-traffic 1mbit", 1, "no queue forms"),
    ] {
        let err = desk.run(&format!("lab run {flags} -- true")).err;
        assert!(err.lines().count() == 3 + warnings && err.contains(words), "{flags}: {err}");
    }
}

#[test]
fn a_wrong_link_is_refused_before_anything_runs() {
    let desk = Desk::new();
    desk.write("back.trace", "5\r\n9\r\n7\r\n");
    assert!(desk.refuse("lab run --loss 5 -- true").contains("needs a unit"));
    assert!(desk.refuse("lab run --network 6g -- true").contains("true-4g"));
    assert!(
        desk.refuse("lab run --down-trace back.trace -- true")
            .contains("back.trace: line 3: the trace runs backwards")
    );
}

//! `fulmar lab gateway`, with this machine's loopback addresses for the phone's network.

use std::{
    collections::BTreeSet,
    io::{BufRead, BufReader, ErrorKind, Read, Write},
    net::{TcpListener, TcpStream, UdpSocket},
    process::{Command, Stdio},
    sync::mpsc,
    thread,
};

use super::{Desk, lacks_live_link, signal};
use crate::edge::harness::{PATIENCE, Process, Site, free_port, output};

struct Gateway {
    process: Process,
    said: mpsc::Receiver<String>,
}

impl Gateway {
    fn start(mut command: Command) -> (Self, Vec<String>) {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let (mut process, (lines, said)) = (Process(command.spawn().unwrap()), mpsc::channel());
        let stderr = BufReader::new(process.0.stderr.take().unwrap());
        thread::spawn(move || {
            stderr.lines().map_while(Result::ok).try_for_each(|it| lines.send(it))
        });
        let gateway = Self { process, said };
        let lines = std::iter::repeat_with(|| gateway.next_line());
        let greeting = lines.take_while(|line| !line.contains("the link: ")).collect();
        (gateway, greeting)
    }

    fn next_line(&self) -> String {
        self.said.recv_timeout(PATIENCE).unwrap()
    }

    fn tell(&mut self, line: &str) -> String {
        write!(self.process.0.stdin.as_ref().unwrap(), "{line}\r\n").unwrap();
        self.next_line()
    }

    /// Its standard output, after a Ctrl-C.
    fn end(mut self) -> String {
        signal(&self.process.0, "INT");
        let mut out = String::new();
        self.process.0.stdout.take().unwrap().read_to_string(&mut out).unwrap();
        assert!(self.process.exit().success(), "{out}");
        out
    }
}

#[test]
fn each_protocol_pays_its_handshakes_and_the_link_changes_while_it_runs() {
    if lacks_live_link() {
        return;
    }
    let site = Site::new();
    let edge = site.edge(&format!("--root www --listen 127.0.0.1:{}", free_port()));
    let port = edge.address.port();
    let (mut gateway, greeting) = Gateway::start(
        site.fulmar(&format!("lab gateway --listen 127.0.0.2 --forward {port} --rtt 200ms")),
    );
    assert_eq!(greeting.len(), 1, "{greeting:?}");
    let get = |protocol: &str| {
        let flags = format!("--json --cacert cert.pem --resolve localhost:{port}:127.0.0.2");
        let line =
            output(&mut site.fulmar(&format!("get {protocol} {flags} https://localhost:{port}/")));
        let line: serde_json::Value = serde_json::from_slice(&line).unwrap();
        (line["protocol"].as_str().unwrap().to_owned(), line["end_ms"].as_f64().unwrap())
    };
    assert!(get("--http2").1 >= 600.0 && get("--http3-only").1 >= 400.0);

    assert!(
        gateway
            .tell("\u{feff}--udp-blocked --down '8 mbit'")
            .ends_with("RTT 200 ms, a queue of 134 packets, UDP blocked")
    );
    assert_eq!(get("--http3").0, "h2");
    let long = "x".repeat(200_000);
    for (line, cause) in [
        ("--loss 5", "needs a unit"),
        ("--mtu 1280", "start again"),
        ("--help", "--help"),
        (&long, "may have"),
    ] {
        let said = gateway.tell(line);
        assert!(said.contains("unchanged") && said.contains(cause), "{said}");
    }
    assert!(gateway.tell("--network india").contains("RTT 188 ms, a queue of 63 packets, 8% loss"));
    assert!(gateway.tell("# As it began.\n\nReset").ends_with("unlimited up, RTT 200 ms"));
    drop(gateway.process.0.stdin.take());
    assert_eq!(get("--http3-only").0, "h3");

    let out = gateway.end();
    let lines = Vec::from_iter(out.lines());
    let [each_second @ .., down, up] = &lines[..] else { panic!("{out}") };
    assert!(each_second[0].contains(" s  down ") && each_second[0].contains(" | up "), "{out}");
    assert!(down.starts_with("down ") && up.contains("by the firewall"), "{out}");
}

#[test]
fn a_target_that_is_down_is_named_once_and_an_end_is_never_faked() {
    if lacks_live_link() {
        return;
    }
    let (desk, own, target) = (Desk::new(), free_port(), free_port());
    let (gateway, greeting) =
        Gateway::start(desk.command(&format!("lab gateway --forward {own}={target}")));
    assert!(greeting[1].contains("Alt-Svc"), "{greeting:?}");
    assert!(TcpStream::connect(("127.0.0.2", own)).is_err());
    let connect = || TcpStream::connect(("127.0.0.1", own));
    let end = |mut stream: TcpStream| stream.read(&mut [0]);
    for _ in 0..3 {
        assert_eq!(connect().and_then(end).unwrap_err().kind(), ErrorKind::ConnectionReset);
    }
    assert!(
        gateway.next_line().contains(&format!("nothing listens for TCP at 127.0.0.1:{target}"))
    );
    UdpSocket::bind("127.0.0.1:0").unwrap().send_to(b"?", ("127.0.0.1", own)).unwrap();
    assert!(gateway.next_line().contains("nothing listens for UDP"));

    let server = TcpListener::bind(("127.0.0.1", target)).unwrap();
    let whole = connect().unwrap();
    drop(server.accept());
    assert_eq!(end(whole).unwrap(), 0);
    assert!(gateway.next_line().contains("answers over TCP now"));
    let (cut, _kept) = (connect().unwrap(), server.accept());
    gateway.end();
    assert_eq!(end(cut).unwrap_err().kind(), ErrorKind::ConnectionReset);
}

#[test]
fn each_udp_client_keeps_its_own_flow_and_no_datagram_outgrows_the_link() {
    if lacks_live_link() {
        return;
    }
    let (server, own) = (UdpSocket::bind("127.0.0.1:0").unwrap(), free_port());
    let flags = format!("lab gateway --forward {own}={}", server.local_addr().unwrap());
    let desk = Desk::new();
    let _gateway = Gateway::start(desk.command(&flags));
    let clients = Vec::from_iter((0..200).map(|_| UdpSocket::bind("127.0.0.1:0").unwrap()));
    server.set_read_timeout(Some(PATIENCE)).unwrap();
    let exchange = |client: &UdpSocket| {
        let mut buffer = [0; 2000];
        client.set_read_timeout(Some(PATIENCE)).unwrap();
        for len in [1473, 1472] {
            client.send_to(&buffer[..len], ("127.0.0.1", own)).unwrap();
        }
        let (len, from) = server.recv_from(&mut buffer).unwrap();
        for len in [1473, 1472] {
            server.send_to(&buffer[..len], from).unwrap();
        }
        assert_eq!((len, client.recv(&mut buffer).unwrap()), (1472, 1472));
        from
    };
    let seen = Vec::from_iter(clients.iter().map(exchange));
    assert_eq!(BTreeSet::from_iter(&seen).len(), clients.len());
    assert!(clients.iter().map(exchange).eq(seen));
}

#[test]
fn a_gateway_that_cannot_work_is_refused_with_advice() {
    let desk = Desk::new();
    for flags in [
        "--forward 4433",
        "--forward 1=2 --forward 2=3",
        "--listen 0.0.0.0 --forward localhost:4433",
    ] {
        assert!(desk.refuse(&format!("lab gateway {flags}")).contains("its own target"), "{flags}");
    }
    assert!(desk.refuse("lab gateway").contains("--forward"));
    assert!(
        desk.refuse("lab gateway --forward 1=2 --listen 127.0.0.1:80").contains("address alone")
    );
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let ended =
        desk.run(&format!("lab gateway --forward {}=1", taken.local_addr().unwrap().port()));
    assert!(ended.code == Some(1) && ended.err.contains("if the server has it"), "{}", ended.err);
}

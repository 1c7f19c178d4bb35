//! Chromium as a trial's client, driven through its DevTools protocol.
//!
//! A browser takes seconds of CPU to start, so a run has one, in a namespace with no way out. Each
//! host of a trial is an origin that it has never met, and so has a cold connection. The origin is
//! a port of the browser's loopback, whose datagrams are relayed to and from the trial's link.

use std::{
    collections::HashMap,
    io::{self, BufRead, BufReader, PipeWriter, Write},
    iter, mem,
    net::{Ipv4Addr, SocketAddr, SocketAddrV4, UdpSocket},
    os::fd::AsFd,
    process::{Command, Stdio},
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
        mpsc::{self, Receiver, Sender, TryRecvError},
    },
    thread,
    time::{Duration, Instant, SystemTime},
};

use nix::{
    poll::{PollFd, PollFlags, poll},
    sys::socket::{setsockopt, sockopt::RcvBuf},
};
use serde_json::{Value, json};

use super::{child::Child, host::Host, servers::Site};
use crate::{
    client::{Errand, Report, Servers, timed_out},
    path::client_address,
    tls::{CHAIN_KEY_HASH, NAME},
    workload::{Body, Exchange, NOISE, Plan},
};

pub(super) const PROGRAM: &str = "chromium";
/// The sandbox refuses to start as root, and the browser meets nothing but the lab's own bytes.
const FLAGS: &str = "--headless --no-sandbox --disable-gpu --no-first-run --no-proxy-server \
    --disable-background-networking --disable-component-update --disable-breakpad \
    --disable-background-timer-throttling --disable-renderer-backgrounding \
    --disable-web-security --remote-debugging-pipe --origin-to-force-quic-on=*";
/// Above the ports that browsers refuse, and below those that the kernel hands out.
const PORTS: std::ops::Range<u64> = 11_000..32_000;
const PATIENCE: Duration = Duration::from_secs(60);
/// The browser has finished starting once it idles for nine tenths of this.
const LULL: Duration = Duration::from_millis(400);
/// A trial costs about this many times the CPU of one with the lab's own client.
pub(super) const WEIGHT: u64 = 3;

/// Who waits for the answer to each call. There is no list once the browser has gone.
type Callers = Mutex<Option<HashMap<u64, Sender<Value>>>>;

pub(super) struct Browser {
    process: Child,
    host: Host,
    calls: Mutex<PipeWriter>,
    callers: Arc<Callers>,
    count: AtomicU64,
    /// The session with the page that runs every trial.
    page: Option<Value>,
}

impl Browser {
    /// Starts the browser. It needs no tether: it ends when its pipe closes.
    pub(super) fn start(site: &Site) -> io::Result<Self> {
        let host = Host::new(client_address(0, false), fulmar_link::FULL_PACKET, None)?;
        let ((input, calls), (answers, output)) = (io::pipe()?, io::pipe()?);
        let mut command = Command::new("sh");
        // The protocol's pipes are descriptors 3 and 4.
        command.args(["-c", r#"exec "$0" "$@" 3<&0 4>&1 </dev/null >/dev/null"#, PROGRAM]);
        command.args(FLAGS.split(' ')).args([
            format!("--user-data-dir={}", site.path("profile").display()),
            format!("--ignore-certificate-errors-spki-list={CHAIN_KEY_HASH}"),
            format!("--host-resolver-rules=MAP {NAME} 127.0.0.1, MAP * ~NOTFOUND"),
        ]);
        site.house(&mut command);
        command.stdin(input).stdout(output).stderr(Stdio::null());
        let process = host.inside(move || Child::spawn(&mut command))?;
        let callers = Arc::new(Mutex::new(Some(HashMap::new())));
        let listed = callers.clone();
        thread::Builder::new().spawn(move || hand_out(BufReader::new(answers), &listed))?;

        let (calls, count) = (Mutex::new(calls), AtomicU64::new(0));
        let mut browser = Self { process, host, calls, callers, count, page: None };
        let wait = |answer: Receiver<Value>| {
            answer.recv_timeout(PATIENCE).map_err(|_| io::Error::other("it never answered"))
        };
        let target = wait(browser.call("Target.createTarget", json!({ "url": "about:blank" }))?)?;
        let attach = json!({ "targetId": target["targetId"], "flatten": true });
        let mut session = wait(browser.call("Target.attachToTarget", attach)?)?;
        // Its start goes on for seconds after it first answers, and would slow the first trials.
        let (deadline, mut spent) = (Instant::now() + PATIENCE, 0.0);
        while Instant::now() < deadline {
            thread::sleep(LULL);
            let processes = wait(browser.call("SystemInfo.getProcessInfo", json!({}))?)?;
            let processes = processes["processInfo"].as_array().into_iter().flatten();
            let total: f64 = processes.filter_map(|process| process["cpuTime"].as_f64()).sum();
            if total - mem::replace(&mut spent, total) < LULL.as_secs_f64() / 10.0 {
                break;
            }
        }
        browser.page = session.get_mut("sessionId").map(Value::take);
        let script = include_str!("chromium.js");
        wait(browser.evaluate(format!("const noise = new Uint8Array({:?});\n{script}", *NOISE))?)?;
        Ok(browser)
    }

    fn call(&self, method: &str, params: Value) -> io::Result<Receiver<Value>> {
        let (id, (caller, answer)) = (self.count.fetch_add(1, Relaxed), mpsc::channel());
        if let Some(callers) = &mut *self.callers.lock().unwrap_or_else(PoisonError::into_inner) {
            callers.insert(id, caller);
        }
        let mut call = json!({ "id": id, "method": method, "params": params });
        if let Some(page) = &self.page {
            call["sessionId"] = page.clone();
        }
        let mut calls = self.calls.lock().unwrap_or_else(PoisonError::into_inner);
        calls.write_all(format!("{call}\0").as_bytes()).map(|()| answer)
    }

    fn evaluate(&self, expression: String) -> io::Result<Receiver<Value>> {
        let params =
            json!({ "expression": expression, "awaitPromise": true, "returnByValue": true });
        self.call("Runtime.evaluate", params)
    }

    /// Runs the errand from this thread's namespace.
    pub(super) fn run(
        &self,
        errand: &Errand,
        servers: Servers,
        give_up: impl Fn() -> bool,
    ) -> io::Result<Result<Report, String>> {
        let Plan::Requests { requests, parallel, .. } = &errand.plan else {
            return Ok(Err("Chromium takes only a list of requests".to_owned()));
        };
        let mut relays = Vec::new();
        for host in errand.plan.hosts() {
            let port = PORTS.start + self.count.fetch_add(1, Relaxed) % (PORTS.end - PORTS.start);
            let door = self.host.inside(|| UdpSocket::bind((Ipv4Addr::LOCALHOST, port as u16)))?;
            relays.push(Relay { door: roomy(door)?, server: servers.of(host), ports: Vec::new() });
        }
        let stretch = |body: Body| [body.start(), body.len];
        let mut list = Vec::new();
        for (index, request) in requests.iter().enumerate() {
            let fetch = errand.plan.fetch(index);
            let port = relays[fetch.host.number].door.local_addr()?.port();
            let head = fetch.request(&format!("{NAME}:{port}")).map_err(io::Error::other)?;
            list.push(json!({
                "url": head.uri().to_string(),
                "response": stretch(fetch.response),
                "upload": fetch.upload.map(stretch),
                "after": request.after,
                "delay": request.delay.as_secs_f64() * 1e3,
            }));
        }
        let timeout = errand.timeout.as_secs_f64() * 1e3;
        let plan = json!({ "requests": list, "parallel": parallel, "timeout": timeout });

        thread::sleep(errand.delay);
        let (started, answer) = (SystemTime::now(), self.evaluate(format!("follow({plan})"))?);
        let answer = loop {
            match answer.try_recv() {
                Ok(answer) => break answer,
                Err(TryRecvError::Empty) if !give_up() => carry(&mut relays)?,
                Err(_) => return Err(io::Error::other("Chromium never answered")),
            }
        };
        let times: Vec<[f64; 3]> = match answer.pointer("/result/value") {
            Some(Value::Null) => return Ok(Err(timed_out(errand.timeout))),
            Some(Value::String(error)) => return Ok(Err(error.clone())),
            Some(times) => serde_json::from_value(times.clone())?,
            None => return Err(io::Error::other("Chromium's page crashed")),
        };
        let exchanges = times.iter().zip(requests).enumerate().map(|(index, (times, request))| {
            let [start, first_byte, end] = times.map(|ms| Duration::from_secs_f64(ms / 1e3));
            Exchange {
                index,
                start,
                first_byte,
                end,
                down: request.down,
                up: request.up,
                http3: true,
            }
        });
        let mut exchanges: Vec<_> = exchanges.collect();
        exchanges.sort_by_key(|exchange| exchange.end);
        Ok(Ok(Report::new(started, exchanges)))
    }
}

/// Killed, it would leave helpers that still write to the folder that is about to be removed.
impl Drop for Browser {
    fn drop(&mut self) {
        self.page = None;
        let deadline = Instant::now() + PATIENCE;
        if self.call("Browser.close", json!({})).is_ok() {
            while !self.process.has_ended() && Instant::now() < deadline {
                thread::sleep(Duration::from_millis(10));
            }
        }
    }
}

/// Gives each answer to its caller, until the browser ends.
fn hand_out(answers: impl BufRead, callers: &Callers) {
    let callers = || callers.lock().unwrap_or_else(PoisonError::into_inner);
    for message in answers.split(0).map_while(Result::ok) {
        let answer: Value = serde_json::from_slice(&message).unwrap_or_default();
        if let Some(caller) = answer["id"].as_u64().and_then(|id| callers().as_mut()?.remove(&id)) {
            let _ = caller.send(answer["result"].clone());
        }
    }
    *callers() = None;
}

/// Stands for the server on the browser's loopback, and for the browser on the link.
struct Relay {
    door: UdpSocket,
    server: SocketAddrV4,
    /// Each of the browser's ports has one on the link, since it probes from new ones.
    ports: Vec<(SocketAddr, UdpSocket)>,
}

/// Waits briefly for datagrams, and passes them on.
fn carry(relays: &mut [Relay]) -> io::Result<()> {
    let sockets = relays.iter().flat_map(Relay::sockets);
    let mut polled: Vec<_> =
        sockets.map(|socket| PollFd::new(socket.as_fd(), PollFlags::POLLIN)).collect();
    let _ = poll(&mut polled, 100u8);
    relays.iter_mut().try_for_each(Relay::pass_on)
}

impl Relay {
    fn sockets(&self) -> impl Iterator<Item = &UdpSocket> {
        iter::once(&self.door).chain(self.ports.iter().map(|port| &port.1))
    }

    /// As on any hop, a datagram that fails is lost.
    fn pass_on(&mut self) -> io::Result<()> {
        let mut datagram = [0; 2048];
        while let Ok((len, from)) = self.door.recv_from(&mut datagram) {
            let place = self.ports.iter().position(|port| port.0 == from);
            let place = place.unwrap_or(self.ports.len());
            if place == self.ports.len() {
                self.ports.push((from, roomy(UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?)?));
            }
            let _ = self.ports[place].1.send_to(&datagram[..len], self.server);
        }
        for (browser, socket) in &self.ports {
            while let Ok(len) = socket.recv(&mut datagram) {
                let _ = self.door.send_to(&datagram[..len], browser);
            }
        }
        Ok(())
    }
}

fn roomy(socket: UdpSocket) -> io::Result<UdpSocket> {
    setsockopt(&socket, RcvBuf, &(4 << 20))?;
    socket.set_nonblocking(true).map(|()| socket)
}

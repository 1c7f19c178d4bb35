//! A folder with a certificate and files, and the processes that serve it.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use rcgen::PublicKeyData;
use rustls::pki_types::CertificateDer;

/// Only a failing test waits this long, however busy the machine.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) fn pattern(length: usize) -> Vec<u8> {
    (0..length).map(|i| (i % 251) as u8).collect()
}

pub(crate) struct Site {
    pub(crate) dir: tempfile::TempDir,
    pub(crate) certificate: CertificateDer<'static>,
    pub(crate) public_key: Vec<u8>,
    /// The most heap, in KiB, that the system gives an edge.
    pub(crate) memory_cap: Option<u32>,
}

impl Site {
    /// With `cert.pem`, `key.pem`, `www/index.html` and 300,000 bytes in `www/a.bin`.
    pub(crate) fn new() -> Self {
        let names = ["localhost", "127.0.0.1", "a.test", "*.b.test"].map(String::from);
        let made = rcgen::generate_simple_self_signed(names).unwrap();
        let public_key = made.signing_key.subject_public_key_info();
        let site = Self {
            dir: tempfile::tempdir().unwrap(),
            certificate: made.cert.der().clone(),
            public_key,
            memory_cap: None,
        };
        site.write("cert.pem", made.cert.pem());
        site.write("key.pem", made.signing_key.serialize_pem());
        site.write("www/index.html", "home");
        site.write("www/a.bin", pattern(300_000));
        site
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// The access log's lines, once it has `count`.
    pub(crate) fn log(&self, count: usize) -> Vec<serde_json::Value> {
        let read = || std::fs::read_to_string(self.path("access.log")).unwrap();
        eventually("the lines are logged", || read().matches('\n').count() >= count);
        read().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), contents).unwrap();
    }

    /// `program` with these words, run in the folder, with no proxy and the folder for its home.
    pub(crate) fn command(&self, program: impl AsRef<std::ffi::OsStr>, words: &str) -> Command {
        let mut command = Command::new(program);
        command.args(words.split_whitespace()).current_dir(self.dir.path()).stdin(Stdio::null());
        command
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("HOME", self.dir.path());
        command
    }

    pub(crate) fn fulmar(&self, words: &str) -> Command {
        self.command(env!("CARGO_BIN_EXE_fulmar"), words)
    }

    /// An edge with this folder's certificate and these flags.
    pub(crate) fn edge(&self, flags: &str) -> Edge {
        let listen = if flags.contains("--listen") { "" } else { "--listen 127.0.0.1:0" };
        self.start(&format!("{listen} --cert cert.pem --key key.pem {flags}"))
    }

    /// Writes `edge.toml`: `settings`, then one host whose first route is `route`.
    pub(crate) fn configure(&self, settings: &str, route: &str) {
        let host = "[[host]]\ncert = 'cert.pem'\nkey = 'key.pem'\n[[host.route]]";
        self.write("edge.toml", format!("listen = '127.0.0.1:0'\n{settings}\n{host}\n{route}\n"));
    }

    pub(crate) fn configured_edge(&self, settings: &str, route: &str) -> Edge {
        self.configure(settings, route);
        self.start("--config edge.toml")
    }

    /// Caddy, serving `www` on loopback and talking to nobody else.
    pub(crate) fn caddy(&self, program: &std::path::Path, port: u16, directives: &str) -> Process {
        let options = "admin off\nauto_https off\nskip_install_trust\nocsp_stapling off";
        let server =
            format!("bind 127.0.0.1\ntls cert.pem key.pem\nroot * www\nfile_server\n{directives}");
        self.write("Caddyfile", format!("{{\n{options}\n}}\nhttps://:{port} {{\n{server}\n}}\n"));
        Process::serving(self.command(program, "run").stderr(Stdio::null()), port)
    }

    pub(crate) fn start(&self, flags: &str) -> Edge {
        let cap = self.memory_cap.map(|cap| format!("ulimit -d {cap};")).unwrap_or_default();
        let mut command = self.command("sh", "-c");
        let admin = if flags.contains("--admin") { "" } else { "--admin 127.0.0.1:0" };
        command.arg(format!("{cap} exec \"$0\" edge {admin} {flags}"));
        command.arg(env!("CARGO_BIN_EXE_fulmar"));
        Edge::spawn(&mut command)
    }
}

fn hear(said: &mpsc::Receiver<String>, text: &str) -> String {
    let mut others = Vec::new();
    loop {
        match said.recv_timeout(PATIENCE) {
            Ok(line) if line.contains(text) => return line,
            Ok(line) => others.push(line),
            Err(_) => panic!("the edge never said {text:?}, only {others:?}"),
        }
    }
}

/// A child that ends with the test.
pub(crate) struct Process(pub(crate) Child);

impl Process {
    /// Starts a server, and waits for its TCP port.
    pub(crate) fn serving(command: &mut Command, port: u16) -> Self {
        let process = Self(command.spawn().unwrap());
        eventually("the server listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        process
    }

    pub(crate) fn exit(&mut self) -> ExitStatus {
        eventually("the process exits", || self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub(crate) struct Edge {
    pub(crate) address: SocketAddr,
    pub(crate) admin: SocketAddr,
    pub(crate) process: Process,
    said: mpsc::Receiver<String>,
}

impl Edge {
    /// Runs a command that starts one with `--admin`, and waits until it listens.
    pub(crate) fn spawn(command: &mut Command) -> Self {
        let mut process = Process(command.stderr(Stdio::piped()).spawn().unwrap());
        let (lines, said) = mpsc::channel();
        let stderr = BufReader::new(process.0.stderr.take().unwrap());
        std::thread::spawn(move || {
            stderr.lines().map_while(Result::ok).try_for_each(|l| lines.send(l))
        });
        let address = |text| hear(&said, text).split(' ').nth(4).unwrap().parse().unwrap();
        Self { admin: address("admin on"), address: address("listening on"), process, said }
    }

    /// Sends a signal, and gives the edge's next line with `reply` in it.
    pub(crate) fn signal(&self, name: &str, reply: &str) -> String {
        signal(self.process.0.id(), name);
        self.hear(reply)
    }

    pub(crate) fn hear(&self, text: &str) -> String {
        hear(&self.said, text)
    }

    /// The sum of the series that start with `fulmar_` and `name`.
    pub(crate) fn metric(&self, name: &str) -> f64 {
        let page = plain_get(self.admin, "/metrics");
        let series =
            page.lines().filter_map(|line| line.strip_prefix("fulmar_")?.strip_prefix(name));
        let values: Vec<f64> =
            series.map(|s| s.rsplit(' ').next().unwrap().parse().unwrap()).collect();
        assert!(!values.is_empty(), "no metric {name}");
        values.iter().sum()
    }

    pub(crate) fn limited(&self, limit: &str) -> f64 {
        self.metric(&format!("limited_total{{limit=\"{limit}\"}}"))
    }
}

pub(crate) fn signal(pid: u32, name: &str) {
    output(Command::new("sh").args(["-c", &format!("kill -{name} {pid}")]));
}

/// A whole HTTP/1.0 response, head included.
pub(crate) fn plain_get(address: SocketAddr, path: &str) -> String {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    response
}

/// Blocks, so an async test that calls it needs a runtime with a worker thread.
#[track_caller]
pub(crate) fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "it never came true that {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// A port for a program that can't pick one. It lies below those that systems hand out.
pub(crate) fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let first = 20_000 + (std::process::id() % 100) as u16 * 100;
    // Binding to find out would leave the port with any child that another test forks meanwhile.
    let free = |&port: &u16| TcpStream::connect(("127.0.0.1", port)).is_err();
    std::iter::repeat_with(|| first + NEXT.fetch_add(1, Relaxed)).find(free).unwrap()
}

/// Skips the running test by name. In CI nothing may be skipped.
pub(crate) fn skip(why: &str) {
    assert!(std::env::var_os("CI").is_none(), "{why}");
    println!("skipped {}: {why}", std::thread::current().name().unwrap_or("a test"));
}

pub(crate) fn tool(name: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let found = std::env::split_paths(&path).map(|dir| dir.join(name)).find(|file| file.is_file());
    if found.is_none() {
        skip(&format!("{name} is not on PATH"));
    }
    found
}

/// Runs a program to a successful end, and gives its standard output.
pub(crate) fn output(command: &mut Command) -> Vec<u8> {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

//! The servers under measurement, and what they have used.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::process::Stdio;

use crate::edge::harness::{Process, Site, free_port, tool};

pub(crate) struct Server {
    pub(crate) name: String,
    pub(crate) address: SocketAddr,
    process: Process,
}

impl Server {
    /// This build's edge, on loopback.
    pub(crate) fn edge(site: &Site, settings: &str, route: &str) -> Self {
        let edge = site.configured_edge(settings, route);
        Self { name: "fulmar".into(), address: edge.address, process: edge.process }
    }

    /// The same, at `address`.
    #[cfg(target_os = "linux")]
    pub(crate) fn edge_at(site: &Site, address: SocketAddr, flags: &str) -> Self {
        let process = site.edge(&format!("--listen {address} {flags}")).process;
        Self { name: "fulmar".into(), address, process }
    }

    /// Those that `FULMAR_SERVERS` lists, or else this build's edge and Caddy. They serve `www` at
    /// loopback and at `also`. `settings` are an edge's.
    pub(crate) fn all(site: &Site, settings: &str, also: Option<&str>) -> Vec<Self> {
        let listed = std::env::var_os("FULMAR_SERVERS");
        let listed = listed.unwrap_or_else(|| OsString::from("fulmar:caddy"));
        let start = |program: std::path::PathBuf| {
            let (name, port) = (program.file_name()?.to_string_lossy().into_owned(), free_port());
            let process = if program.as_os_str() == "caddy" {
                let bind = also.map(|address| format!("bind {address}")).unwrap_or_default();
                site.caddy(&tool("caddy")?, port, &bind)
            } else {
                let listen = also.into_iter().chain(["127.0.0.1"]).map(|it| format!("{it}:{port}"));
                let host = "[[host]]\ncert = 'cert.pem'\nkey = 'key.pem'\n[[host.route]]";
                let listen = Vec::from_iter(listen);
                site.write(
                    "e.toml",
                    format!("listen = {listen:?}\n{settings}\n{host}\nroot = 'www'"),
                );
                let mut command = match program.as_os_str() == "fulmar" {
                    true => site.fulmar("edge --config e.toml"),
                    false => site.command(&program, "edge --config e.toml"),
                };
                Process::serving(command.stderr(Stdio::null()), port)
            };
            Some(Self { name, address: ([127, 0, 0, 1], port).into(), process })
        };
        std::env::split_paths(&listed).filter_map(start).collect()
    }

    /// Resident memory, in MB.
    pub(crate) fn memory(&self) -> f64 {
        field(format!("/proc/{}/status", self.process.0.id()), "VmRSS:") * 1024.0 / 1e6
    }

    /// How often its threads have slept and been woken.
    #[cfg(target_os = "linux")]
    pub(crate) fn wake_ups(&self) -> f64 {
        let threads = std::fs::read_dir(format!("/proc/{}/task", self.process.0.id())).unwrap();
        let status = threads.flatten().map(|thread| thread.path().join("status"));
        status.map(|status| field(status, "voluntary_ctxt_switches:")).sum()
    }

    /// User and system time, in seconds, by the process's own clock.
    #[cfg(target_os = "linux")]
    pub(crate) fn cpu(&self) -> f64 {
        let pid = nix::unistd::Pid::from_raw(self.process.0.id() as i32);
        let time = nix::time::clock_getcpuclockid(pid).unwrap().now().unwrap();
        std::time::Duration::from(time).as_secs_f64()
    }

    #[cfg(not(target_os = "linux"))]
    pub(crate) fn cpu(&self) -> f64 {
        panic!("this benchmark needs Linux")
    }
}

/// The number after `name` in a file of /proc. A thread that has just ended gives zero.
fn field(file: impl AsRef<std::path::Path>, name: &str) -> f64 {
    let text = std::fs::read_to_string(file).unwrap_or_default();
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next());
    value.map_or(0.0, |value| value.parse().unwrap())
}

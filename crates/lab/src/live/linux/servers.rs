//! The servers of live trials, and the files that they serve.

use std::{
    collections::BTreeSet,
    env,
    fs::{self, File},
    io::{self, Write},
    net::{SocketAddrV4, TcpStream},
    path::PathBuf,
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use serde_json::json;
use tempfile::TempDir;

use super::{
    child::{Child, tethered},
    doing,
    names::use_hosts_file,
};
use crate::{
    experiment::{Contender, Experiment, Server, Target},
    tls::{CHAIN, CHAIN_KEY, CHAIN_ROOT},
};

const START_WITHIN: Duration = Duration::from_secs(30);

/// What a server listens on.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Sockets {
    Tcp,
    Udp,
    Both,
}

/// A temporary folder with the certificate and every body.
#[derive(Debug)]
pub(super) struct Site {
    folder: TempDir,
}

impl Site {
    pub(super) fn new(experiment: &Experiment) -> io::Result<Self> {
        let site = Self { folder: tempfile::Builder::new().prefix("fulmar-lab-").tempdir()? };
        for (name, pem) in [("cert.pem", CHAIN), ("key.pem", CHAIN_KEY), ("root.pem", CHAIN_ROOT)] {
            fs::write(site.path(name), pem)?;
        }
        fs::create_dir(site.path("www"))?;
        if experiment.target == Target::MadeUp {
            let plans = experiment
                .cells
                .iter()
                .map(|cell| &cell.workload.plan)
                .filter(|plan| !plan.needs_origin());
            for body in plans.flat_map(|plan| plan.bodies()).collect::<BTreeSet<_>>() {
                let mut file = File::create(site.path(&format!("www{}", body.path())))?;
                body.chunks().try_for_each(|chunk| file.write_all(&chunk))?;
                // Servers give a file that has only just changed no strong validator.
                file.set_modified(std::time::SystemTime::now() - Duration::from_secs(3600))?;
            }
        }
        Ok(site)
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Keeps what someone else's program stores within the folder.
    pub(super) fn house(&self, command: &mut Command) {
        let names = ["HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"];
        command.envs(names.map(|name| (name, self.folder.path())));
    }

    /// Starts the contender's server in this thread's namespace, and waits until it listens. It
    /// serves the files, or else passes requests on to `upstream`.
    pub(super) fn serve(
        &self,
        contender: &Contender,
        listen: SocketAddrV4,
        upstream: Option<&str>,
    ) -> io::Result<Child> {
        let (command, sockets) = match contender.server {
            Server::Edge | Server::Stock => {
                let mut edge = self.edge(contender, listen)?;
                match upstream {
                    Some(url) => edge.arg(format!("--upstream={url}")),
                    None => edge.arg("--root").arg(self.path("www")),
                };
                (edge, Sockets::Both)
            }
            Server::Caddy => {
                let sockets = if contender.relay { Sockets::Tcp } else { Sockets::Both };
                (self.caddy(listen, sockets, upstream)?, sockets)
            }
            Server::Tquic => (self.tquic(listen)?, Sockets::Udp),
        };
        self.start(command, listen, sockets)
    }

    /// Starts an edge in this thread's namespace that only relays, to these names and addresses.
    pub(super) fn relay(
        &self,
        contender: &Contender,
        listen: SocketAddrV4,
        origins: &[(String, SocketAddrV4)],
    ) -> io::Result<Child> {
        let mut hosts = tempfile::NamedTempFile::new_in(&self.folder)?;
        let mut targets = BTreeSet::new();
        for (name, address) in origins {
            writeln!(hosts, "{} {name}", address.ip())?;
            // The address is a private one, which a name leads to only if it is written out.
            targets.extend([format!("{name}:{}", address.port()), address.to_string()]);
        }
        use_hosts_file(&hosts.keep()?.1).map_err(doing("give the relay its names"))?;
        let mut edge = self.edge(contender, listen)?;
        edge.args(targets.iter().map(|target| format!("--relay={target}")));
        self.start(edge, listen, Sockets::Both)
    }

    fn start(
        &self,
        mut command: Command,
        listen: SocketAddrV4,
        sockets: Sockets,
    ) -> io::Result<Child> {
        let mut log = tempfile::tempfile_in(&self.folder)?;
        let mut server = Child::spawn(command.stdout(Stdio::null()).stderr(log.try_clone()?))?;
        let deadline = Instant::now() + START_WITHIN;
        while !is_listening(listen, sockets)? {
            if server.has_ended() || Instant::now() > deadline {
                io::Seek::rewind(&mut log)?;
                let log = io::read_to_string(log)?;
                return Err(io::Error::other(format!(
                    "the server didn't start: {}",
                    log.lines().last().unwrap_or("it said nothing")
                )));
            }
            thread::sleep(Duration::from_millis(5));
        }
        Ok(server)
    }

    fn edge(&self, contender: &Contender, listen: SocketAddrV4) -> io::Result<Command> {
        let mut command = tethered(env::current_exe()?)?;
        command.args([
            "edge",
            "--listen",
            &listen.to_string(),
            "--controller",
            &contender.controller,
        ]);
        command.arg("--cert").arg(self.path("cert.pem")).arg("--key").arg(self.path("key.pem"));
        command
            .args((!contender.repair).then_some("--no-repair"))
            .args((!contender.copies).then_some("--no-copies"));
        Ok(command)
    }

    fn tquic(&self, listen: SocketAddrV4) -> io::Result<Command> {
        let mut command = tethered("tquic_server")?;
        command.args([
            "-l",
            &listen.to_string(),
            "--congestion-control-algor",
            "BBR",
            "--log-level",
            "OFF",
        ]);
        for (flag, name) in [("-c", "cert.pem"), ("-k", "key.pem"), ("-r", "www")] {
            command.arg(flag).arg(self.path(name));
        }
        Ok(command)
    }

    fn caddy(
        &self,
        listen: SocketAddrV4,
        sockets: Sockets,
        upstream: Option<&str>,
    ) -> io::Result<Command> {
        let handler = match upstream {
            Some(url) => {
                let plain = url.strip_prefix("http://").map(|rest| rest.trim_end_matches('/'));
                let dial = plain.filter(|rest| !rest.contains('/')).ok_or_else(|| {
                    io::Error::other("Caddy takes only an upstream of the form http://HOST:PORT")
                })?;
                json!({ "handler": "reverse_proxy", "upstreams": [{ "dial": dial }] })
            }
            None => json!({ "handler": "file_server", "root": self.path("www") }),
        };
        let protocols =
            if sockets == Sockets::Tcp { &["h1", "h2"][..] } else { &["h1", "h2", "h3"] };
        let config = json!({
            "admin": { "disabled": true, "config": { "persist": false } },
            "apps": {
                "tls": { "certificates": { "load_files": [{ "certificate": self.path("cert.pem"), "key": self.path("key.pem") }] } },
                "http": { "servers": { "lab": {
                    "listen": [listen],
                    "protocols": protocols,
                    "automatic_https": { "disable": true },
                    "tls_connection_policies": [{}],
                    "routes": [{ "handle": [handler] }],
                } } },
            },
        });
        let mut file = tempfile::tempfile_in(&self.folder)?;
        file.write_all(config.to_string().as_bytes())?;
        io::Seek::rewind(&mut file)?;
        let mut command = tethered("caddy")?;
        command.args(["run", "--config", "-"]).stdin(file);
        self.house(&mut command);
        Ok(command)
    }
}

pub(super) fn is_installed(program: &str) -> bool {
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .any(|folder| folder.join(program).is_file())
}

/// Whether UDP is bound and TCP accepts. Neither check crosses the link.
fn is_listening(address: SocketAddrV4, sockets: Sockets) -> io::Result<bool> {
    let bound =
        format!(" {:08X}:{:04X} ", u32::from_ne_bytes(address.ip().octets()), address.port());
    Ok((sockets == Sockets::Udp || TcpStream::connect(address).is_ok())
        && (sockets == Sockets::Tcp
            || fs::read_to_string("/proc/thread-self/net/udp")?.contains(&bound)))
}

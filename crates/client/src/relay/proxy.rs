//! An HTTP proxy on loopback, for stacks that can be given a proxy and nothing else.

use std::collections::VecDeque;
use std::net::Ipv4Addr;
use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{fmt, io};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use subtle::ConstantTimeEq;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;
use tokio::time::timeout;

use super::pipe::{self, CONNECT_LIMIT};
use super::seat::Target;
use crate::call::Caller;
use crate::task::{Boxed, Task};
use crate::{Error, ErrorKind, Origin};

const MAX_HEAD: usize = 16 * 1024;
const HEAD_LIMIT: Duration = Duration::from_secs(10);
/// Other apps can connect too. Past this many strangers the oldest goes, so they keep nobody out.
const MAX_STRANGERS: usize = 128;
const MAX_PIPES: usize = 1024;
/// With a number after it, the user name for a connection of `TcpStack::connect_relayed`.
const TUNNEL_USER: &str = "tunnel-";
const CONNECTED: &[u8] = b"HTTP/1.1 200 OK\r\n\r\n";

/// An HTTP proxy on 127.0.0.1 that takes `CONNECT`. It leads through the client's relay where that
/// serves, and directly elsewhere. It listens until it is dropped, and open connections go on.
pub struct LocalProxy {
    port: u16,
    shared: Arc<Shared>,
    _listening: Task,
}

struct Shared {
    caller: Caller,
    secret: String,
    /// Each open connection holds a clone.
    open: Arc<()>,
}

impl LocalProxy {
    pub(crate) fn listen(caller: Caller) -> Result<Self, Error> {
        if caller.core.relay.is_none() {
            return Err(Error::invalid("the client has no relay"));
        }
        let _inside = caller.core.runtime.enter();
        let (listener, port) = bind(0).map_err(|error| {
            Error::new(ErrorKind::Connect, format!("cannot listen on loopback: {error}"))
        })?;
        let (secret, open) = (crate::secret::random_hex()?, Arc::default());
        let shared = Arc::new(Shared { caller: caller.clone(), secret, open });
        let accepting = accept(listener, port, Arc::downgrade(&shared));
        Ok(Self { port, shared, _listening: Task::spawn(&caller.core.runtime, accepting) })
    }

    /// Its TCP port.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// What it asks for, since other apps can reach loopback: as the password of `Basic`, with any
    /// user name, or as a `Bearer` token.
    pub fn secret(&self) -> &str {
        &self.shared.secret
    }
}

impl fmt::Debug for LocalProxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LocalProxy").field("port", &self.port).finish_non_exhaustive()
    }
}

fn bind(port: u16) -> io::Result<(TcpListener, u16)> {
    let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
    listener.set_nonblocking(true)?;
    let port = listener.local_addr()?.port();
    Ok((TcpListener::from_std(listener)?, port))
}

async fn accept(mut listener: TcpListener, port: u16, shared: Weak<Shared>) {
    let mut strangers = VecDeque::new();
    loop {
        let Ok((client, _)) = listener.accept().await else {
            // iOS takes a suspended app's sockets away. The port is free only if that was the cause.
            listener = bind(port).map_or(listener, |(new, _)| new);
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        strangers.retain(|task: &Task| !task.is_finished());
        if strangers.len() == MAX_STRANGERS {
            strangers.pop_front();
        }
        strangers.push_back(Task::spawn(&Handle::current(), admit(client, shared.clone())));
        tokio::task::yield_now().await;
    }
}

/// A status, and further header lines.
type Refusal = (&'static str, &'static str);

async fn admit(mut client: TcpStream, shared: Weak<Shared>) {
    let Ok(Some((head, early))) = timeout(HEAD_LIMIT, read_head(&mut client)).await else { return };
    let refusal = {
        let Some(shared) = shared.upgrade() else { return };
        match parse(&head, &shared.secret) {
            Ok((origin, tunnel)) if Arc::strong_count(&shared.open) <= MAX_PIPES => {
                return shared.carry(
                    Guest { stream: client, is_done: false },
                    early,
                    origin,
                    tunnel,
                );
            }
            Ok(_) => ("503 Service Unavailable", ""),
            Err(refusal) => refusal,
        }
    };
    let _ = refuse(&mut client, refusal).await;
}

impl Shared {
    /// A `tunnel` is the router's, and ends when the router closes it. Any other connection lasts
    /// as long as its ends like, and keeps the client alive.
    fn carry(&self, guest: Guest, early: Vec<u8>, origin: Origin, tunnel: Option<u64>) {
        let Caller { core, dialer } = &self.caller;
        let target = Target { core: Arc::downgrade(core), dialer: dialer.clone(), origin };
        let kept = (self.open.clone(), tunnel.is_none().then(|| core.clone()));
        let life: Boxed<()> = Box::pin(async move {
            serve(target, guest, early, tunnel.is_some()).await;
            drop(kept);
        });
        let Some(tunnel) = tunnel else { return drop(core.runtime.spawn(life)) };
        let pipe = Task::spawn(&core.runtime, life);
        core.with(|state, _| {
            if let Some((_, conn)) = state.conns.iter_mut().find(|(id, _)| id.number() == tunnel) {
                conn.pipes.retain(|pipe| !pipe.is_finished());
                conn.pipes.push(pipe);
            }
        });
    }
}

/// A client that has shown the secret.
struct Guest {
    stream: TcpStream,
    is_done: bool,
}

impl Drop for Guest {
    /// A failure must not look like the origin's orderly end.
    fn drop(&mut self) {
        if !self.is_done {
            let _ = self.stream.set_zero_linger();
        }
    }
}

/// A request's head, and what came after it.
async fn read_head(client: &mut TcpStream) -> Option<(String, Vec<u8>)> {
    let (mut bytes, mut searched) = (Vec::new(), 0);
    while bytes.len() < MAX_HEAD {
        bytes.reserve(1024);
        client.read_buf(&mut bytes).await.ok().filter(|&len| len > 0)?;
        if let Some(end) = bytes[searched..].windows(4).position(|it| it == b"\r\n\r\n") {
            let early = bytes.split_off(searched + end + 4);
            return Some((String::from_utf8_lossy(&bytes).into_owned(), early));
        }
        searched = bytes.len().saturating_sub(3);
    }
    None
}

/// The target, and the tunnel that is meant, if any.
pub(super) fn parse(head: &str, secret: &str) -> Result<(Origin, Option<u64>), Refusal> {
    let fields = head.lines().skip(1).filter_map(|line| line.split_once(':'));
    let mut shown = fields.filter(|(name, _)| name.eq_ignore_ascii_case("proxy-authorization"));
    let user = shown.find_map(|(_, value)| user(value.trim(), secret)).ok_or((
        "407 Proxy Authentication Required",
        "Proxy-Authenticate: Basic realm=\"Fulmar\"\r\n",
    ))?;
    let rest =
        head.strip_prefix("CONNECT ").ok_or(("405 Method Not Allowed", "Allow: CONNECT\r\n"))?;
    let target = rest.split_once(' ').and_then(|(target, _)| target.rsplit_once(':'));
    let origin = target.and_then(|(host, port)| Origin::https(host, port.parse().ok()?).ok());
    let tunnel = user.strip_prefix(TUNNEL_USER).and_then(|number| number.parse().ok());
    Ok((origin.ok_or(("400 Bad Request", ""))?, tunnel))
}

/// The user name in `credentials`, if they hold the secret.
fn user(credentials: &str, secret: &str) -> Option<String> {
    let (scheme, value) = credentials.split_once(' ')?;
    let pair = match &*scheme.to_ascii_lowercase() {
        "basic" => String::from_utf8(STANDARD.decode(value.trim()).ok()?).ok()?,
        "bearer" => format!(":{}", value.trim()),
        _ => return None,
    };
    let (user, shown) = pair.split_once(':')?;
    bool::from(shown.as_bytes().ct_eq(secret.as_bytes())).then(|| user.to_owned())
}

async fn refuse(client: &mut TcpStream, (status, fields): Refusal) -> io::Result<()> {
    let head =
        format!("HTTP/1.1 {status}\r\n{fields}Content-Length: 0\r\nConnection: close\r\n\r\n");
    client.write_all(head.as_bytes()).await
}

async fn serve(target: Target, mut guest: Guest, early: Vec<u8>, relay_only: bool) {
    let client = &mut guest.stream;
    let mut head_start = None;
    crate::driver::report(&target.core, |state, now| {
        head_start = state.router.relay_head_start(now, &target.origin, target.dialer.scope);
    });
    let carrying = async {
        client.set_nodelay(true)?;
        if relay_only || head_start.is_some() {
            // The host then sends its hello, which can leave with the CONNECT.
            client.write_all(CONNECTED).await?;
            return pipe::relay(target, client, early, head_start.filter(|_| !relay_only)).await;
        }
        match timeout(CONNECT_LIMIT, target.dialer.open_tcp(&target.origin)).await {
            Ok(Ok(server)) => pipe::splice(client, Box::new(server), &early, CONNECTED).await,
            Ok(Err(_)) => refuse(client, ("502 Bad Gateway", "")).await,
            Err(_) => refuse(client, ("504 Gateway Timeout", "")).await,
        }
    };
    guest.is_done = carrying.await.is_ok();
}

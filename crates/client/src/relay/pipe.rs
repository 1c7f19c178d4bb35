//! A host's own connection, carried through the relay or directly, whichever answers its TLS hello.
//!
//! The router sees no requests here. So this holds its own race and calls its own witness, by the
//! router's notes, and adds to them.

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use fulmar_route::TunnelNews;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::hello::{self, Answer, greet_directly};
use super::seat::{Seat, Target};
use super::tunnel::{Tunnel, Unopened};
use crate::driver::report;
use crate::leg::{Io, quic};
use crate::task::{Boxed, Task};

/// A client that says nothing for this long is waiting for its server to begin, so is not TLS.
const HELLO_LIMIT: Duration = Duration::from_secs(2);
const MAX_HELLO: usize = 64 * 1024;
/// For a lookup, a connection and the hello's answer together.
pub(super) const CONNECT_LIMIT: Duration = Duration::from_secs(30);
/// How long a tunnel that lost the race has to show that the relay works.
const GRACE: Duration = Duration::from_secs(3);
/// A TLS record's worth, each way.
const BUFFER: usize = 16 * 1024;

/// An answer, and if it came through the relay the watch on that.
type Reached = io::Result<(Answer, Option<Watch>)>;

/// Carries `client`, which has sent `early` and been told that it is connected. With no
/// `head_start` only the relay is tried.
pub(super) async fn relay(
    target: Target,
    client: &mut TcpStream,
    mut early: Vec<u8>,
    head_start: Option<Duration>,
) -> io::Result<()> {
    let seat = Seat::ask(&target);
    let reading = async {
        while hello::is_whole(&early) == Some(false) && early.len() < MAX_HELLO {
            early.reserve(BUFFER);
            if client.read_buf(&mut early).await? == 0 {
                return Err(io::Error::from(io::ErrorKind::UnexpectedEof));
            }
        }
        Ok(())
    };
    let limit = if head_start.is_some() { HELLO_LIMIT } else { CONNECT_LIMIT };
    timeout(limit, reading).await.unwrap_or(Ok(()))?;
    // Anything else might not bear being sent twice, and would be open to the relay.
    if hello::is_whole(&early) != Some(true) {
        drop(seat);
        let stream = timeout(CONNECT_LIMIT, target.dialer.open_tcp(&target.origin)).await?;
        return splice(client, Box::new(stream.map_err(io::Error::other)?), &early, &[]).await;
    }
    let hello: Arc<[u8]> = early.into();
    let relayed: Boxed<Reached> = Box::pin(greet_relayed(seat, hello.clone()));
    let reaching: Boxed<Reached> = match head_start {
        Some(head_start) => Box::pin(race(target.clone(), relayed, hello, head_start)),
        None => relayed,
    };
    let (answer, watch) = timeout(CONNECT_LIMIT, reaching).await?.inspect_err(|error| {
        if head_start.is_none() && !Unopened::is_blameless(error) {
            target.tell(TunnelNews::Failed);
        }
    })?;
    // The router watches a tunnel of its own, by the requests in it.
    let watch = watch.filter(|_| head_start.is_some());
    let _watching = watch.map(|watch| Task::spawn(&Handle::current(), watch.run()));
    splice(client, answer.stream, &[], &answer.first).await
}

/// Sends `up` and `down`, and then copies both ways until both have ended.
pub(super) async fn splice(
    client: &mut dyn Io,
    mut server: Box<dyn Io>,
    up: &[u8],
    down: &[u8],
) -> io::Result<()> {
    server.write_all(up).await?;
    client.write_all(down).await?;
    tokio::io::copy_bidirectional_with_sizes(client, &mut *server, BUFFER, BUFFER).await.map(drop)
}

async fn greet_relayed(seat: Seat, hello: Arc<[u8]>) -> Reached {
    let target = seat.target.clone();
    let tunnel = Tunnel::open(seat).await.map_err(Unopened::error)?;
    let (carrier, activity) = (tunnel.carrier.clone(), tunnel.activity.clone());
    let answer = Answer::to(&hello, Box::new(tunnel)).await?;
    Ok((answer, Some(Watch::new(target, carrier, activity))))
}

async fn race(
    target: Target,
    mut relayed: Boxed<Reached>,
    hello: Arc<[u8]>,
    head_start: Duration,
) -> Reached {
    let mut by_relay = timeout(head_start, &mut relayed).await.ok();
    let (mut direct, mut directly) = (Box::pin(greet_directly(&target, &hello)), None);
    let reached = poll_fn(|cx| {
        if by_relay.is_none()
            && let Poll::Ready(reached) = relayed.as_mut().poll(cx)
        {
            by_relay = Some(reached);
        }
        if let Some(reached) = by_relay.take_if(|reached| reached.is_ok()) {
            return Poll::Ready(reached);
        }
        if directly.is_none()
            && let Poll::Ready(answer) = direct.as_mut().poll(cx)
        {
            directly = Some(answer.map(|answer| (answer, None)));
        }
        directly.take_if(|it| it.is_ok() || by_relay.is_some()).map_or(Poll::Pending, Poll::Ready)
    })
    .await?;
    drop(direct);
    if reached.1.is_none() {
        target.tell(TunnelNews::Beaten { pending: true });
        tokio::spawn(Box::pin(async move {
            let outcome = match by_relay {
                Some(failed) => Ok(failed),
                None => timeout(GRACE, relayed).await,
            };
            if !outcome.is_ok_and(|it| it.err().is_none_or(|error| Unopened::is_blameless(&error)))
            {
                target.tell(TunnelNews::Beaten { pending: false });
            }
        }) as Boxed<()>);
    }
    Ok(reached)
}

/// Looks at the relay's connection after bytes have passed, and otherwise lets the device sleep.
struct Watch {
    target: Target,
    carrier: quic::Conn,
    activity: Arc<Notify>,
}

impl Watch {
    fn new(target: Target, carrier: quic::Conn, activity: Arc<Notify>) -> Self {
        report(&target.core, |state, _| state.piped.push(target.origin.clone()));
        Self { target, carrier, activity }
    }

    /// Ends all tunnels if the relay stays silent on a network that carries TCP.
    async fn run(self) {
        let Target { dialer, origin, .. } = &self.target;
        let mut witnessed = None;
        loop {
            // Time for a PING to go unanswered, and after a witness for eight.
            let interval = (self.carrier.stats().rtt * 4).max(Duration::from_secs(1));
            sleep(interval).await;
            let path = self.carrier.report();
            if path.unanswered == 0 {
                witnessed = None;
                self.target.tell(TunnelNews::Path(path));
                self.activity.notified().await;
            } else if witnessed.is_some_and(|silence| path.silence >= silence + interval) {
                self.target.tell(TunnelNews::Silent);
                return self.carrier.close();
            } else {
                let witness = timeout(interval, dialer.open_tcp(origin)).await;
                let path = self.carrier.report();
                let counts = matches!(witness, Ok(Ok(_))) && path.unanswered > 0;
                witnessed = counts.then_some(path.silence);
            }
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        report(&self.target.core, |state, _| {
            let index = state.piped.iter().position(|origin| *origin == self.target.origin);
            index.map(|index| state.piped.swap_remove(index));
        });
    }
}

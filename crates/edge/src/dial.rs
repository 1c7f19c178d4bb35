//! Connects to whichever of a name's addresses answers first (RFC 8305).

use std::io;
use std::net::SocketAddr;
use std::sync::Mutex;
use std::time::Duration;

use tokio::net::{TcpStream, lookup_host};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::lock::Lock;

/// How long an address has before the next is tried beside it. Shorter would open two connections
/// to every distant origin.
const HEAD_START: Duration = Duration::from_millis(200);

/// Those of a name's addresses that are tried.
const MAX_ADDRESSES: usize = 16;

#[derive(Default)]
pub(crate) struct Dialer {
    /// The addresses that lost the last race to one that began after them. They go last, so that
    /// only one connection waits for them.
    slow: Mutex<Vec<SocketAddr>>,
}

impl Dialer {
    pub(crate) async fn connect(&self, host: &str, port: u16) -> io::Result<TcpStream> {
        let mut addresses = interleave(lookup_host((host, port)).await?.collect());
        let slow = self.slow.locked().clone();
        addresses.sort_by_key(|address| slow.contains(address));
        let (place, stream) = race(&addresses).await?;
        if place > 0 {
            *self.slow.locked() = addresses[..place].to_vec();
        }
        Ok(stream)
    }
}

/// Gives the winner's place too.
pub(crate) async fn race(addresses: &[SocketAddr]) -> io::Result<(usize, TcpStream)> {
    let (mut waiting, mut attempts) = (addresses.iter().copied().enumerate(), JoinSet::new());
    let mut failure = io::Error::other("the name has no address");
    loop {
        if let Some((place, address)) = waiting.next() {
            attempts.spawn(async move { Ok((place, TcpStream::connect(address).await?)) });
        }
        let outcome = tokio::select! {
            outcome = attempts.join_next() => outcome,
            () = sleep(HEAD_START), if waiting.len() > 0 => continue,
        };
        match outcome.transpose()? {
            Some(Ok((place, stream))) => {
                stream.set_nodelay(true)?;
                return Ok((place, stream));
            }
            Some(Err(error)) => failure = error,
            None => return Err(failure),
        }
    }
}

/// The two families in turn, beginning with the resolver's choice.
pub(crate) fn interleave(addresses: Vec<SocketAddr>) -> Vec<SocketAddr> {
    let first = addresses.first().map(SocketAddr::is_ipv6);
    let mut counts = [0, 0];
    let mut ranked = Vec::from_iter(addresses.into_iter().map(|address| {
        let family = usize::from(Some(address.is_ipv6()) != first);
        counts[family] += 1;
        (counts[family], family, address)
    }));
    ranked.sort_unstable();
    ranked.into_iter().take(MAX_ADDRESSES).map(|(.., address)| address).collect()
}

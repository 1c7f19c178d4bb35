//! A UDP relay on loopback that delays datagrams and drops some.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fulmar_link::Rng;
use tokio::net::UdpSocket;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::wire;

const ONE_WAY: Duration = Duration::from_millis(5);

/// It runs on the test's runtime, which needs a worker thread if the test blocks.
pub(crate) struct Relay {
    pub(crate) address: SocketAddr,
    pub(crate) dropped: Arc<AtomicU64>,
    /// The share of datagrams lost towards the server, and towards the client.
    pub(crate) loss: Arc<Mutex<[f64; 2]>>,
    watch: Arc<Mutex<Watch>>,
}

type Filter = Box<dyn FnMut(&[u8]) -> bool + Send>;

#[derive(Default)]
struct Watch {
    filter: Option<Filter>,
    /// The first datagram of the first client.
    hello: Option<Vec<u8>>,
    hybrid: bool,
}

impl Watch {
    fn passes(&mut self, datagram: &[u8], to_server: bool) -> bool {
        let hello = self.hello.get_or_insert_with(|| datagram.to_vec());
        self.hybrid = self.hybrid || !to_server && wire::takes_hybrid(hello, datagram);
        !to_server || self.filter.as_mut().is_none_or(|filter| filter(datagram))
    }
}

async fn bind() -> Arc<UdpSocket> {
    UdpSocket::bind("127.0.0.1:0").await.unwrap().into()
}

impl Relay {
    /// Drops what a client sends unless `filter` passes it.
    pub(crate) fn pass_to_server(&self, filter: impl FnMut(&[u8]) -> bool + Send + 'static) {
        self.watch.lock().unwrap().filter = Some(Box::new(filter));
    }

    /// Whether the first connection's key exchange was X25519MLKEM768.
    pub(crate) fn saw_hybrid(&self) -> bool {
        self.watch.lock().unwrap().hybrid
    }

    pub(crate) async fn start(server: SocketAddr, loss: f64) -> Self {
        let front = bind().await;
        let relay = Self {
            address: front.local_addr().unwrap(),
            dropped: Arc::default(),
            loss: Mutex::new([loss; 2]).into(),
            watch: Arc::default(),
        };
        let (pass, mut passing) =
            mpsc::unbounded_channel::<(Instant, Arc<UdpSocket>, Vec<u8>, SocketAddr)>();

        let (dropped, loss, watch) =
            (relay.dropped.clone(), relay.loss.clone(), relay.watch.clone());
        tokio::spawn(async move {
            let mut rng = Rng::new(1);
            while let Some((came, socket, datagram, to)) = passing.recv().await {
                if !watch.lock().unwrap().passes(&datagram, to == server)
                    || rng.chance(loss.lock().unwrap()[usize::from(to != server)])
                {
                    dropped.fetch_add(1, Relaxed);
                    continue;
                }
                tokio::time::sleep_until(came + ONE_WAY).await;
                let _ = socket.send_to(&datagram, to).await;
            }
        });
        tokio::spawn(async move {
            let (mut backs, mut buffer) = (HashMap::new(), [0; 2048]);
            while let Ok((length, client)) = front.recv_from(&mut buffer).await {
                if let std::collections::hash_map::Entry::Vacant(entry) = backs.entry(client) {
                    let (back, front, pass) =
                        (entry.insert(bind().await).clone(), front.clone(), pass.clone());
                    tokio::spawn(async move {
                        while let Ok(length) = back.recv(&mut buffer).await {
                            let _ = pass.send((
                                Instant::now(),
                                front.clone(),
                                buffer[..length].into(),
                                client,
                            ));
                        }
                    });
                }
                let _ = pass.send((
                    Instant::now(),
                    backs[&client].clone(),
                    buffer[..length].into(),
                    server,
                ));
            }
        });
        relay
    }
}

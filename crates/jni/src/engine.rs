//! One `Fulmar` instance, and the thread that all instances share.

use std::pin::Pin;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use fulmar::{Client, Network, NetworkKind};
use tokio::runtime::Handle;

use crate::fault::{Fault, Result};
use crate::lock::lock;
use crate::message::{Reader, Writer};
use crate::{java, trial};

/// The longest that `Fulmar.close` waits for the state to be written.
const CLOSE_LIMIT: Duration = Duration::from_secs(3);

/// Scopes and exchanges hold it too, so a request in flight outlives `Fulmar.close`.
pub(crate) struct Engine {
    pub(crate) client: Client,
    runtime: Handle,
}

impl Engine {
    pub(crate) fn new(client: Client, runtime: Handle) -> Self {
        Self { client, runtime }
    }

    /// The box gives it the type of the core's tasks, so that the runtime's code is there only once.
    pub(crate) fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.runtime.spawn(Box::pin(work) as Pin<Box<dyn Future<Output = ()> + Send>>);
    }

    /// If nothing is in flight, waits until the state is written and the servers are told.
    pub(crate) fn close(self: Arc<Self>) {
        if let Some(engine) = Arc::into_inner(self).filter(|it| !it.client.is_relaying()) {
            let (client, (done, wait)) = (engine.client.clone(), mpsc::channel::<()>());
            engine.spawn(async move {
                client.close().await;
                drop(done);
            });
            let _ = wait.recv_timeout(CLOSE_LIMIT);
        }
    }

    pub(crate) fn network_changed(&self, mut message: Reader) -> Result<()> {
        use NetworkKind::{Cellular, Ethernet, Vpn, Wifi};
        let name = message.text()?;
        let kind = [Wifi, Cellular, Ethernet, Vpn].into_iter().find(|kind| kind.as_str() == name);
        self.client.network_changed(Network::new(kind.unwrap_or_default(), &message.text()?));
        Ok(())
    }

    /// Microseconds, bytes a second and parts per million. Each is -1 until it is known.
    pub(crate) fn quality(&self) -> Writer {
        let quality = self.client.quality();
        Writer::default()
            .number(quality.rtt().map_or(-1, |rtt| rtt.as_micros() as i64))
            .number(quality.download_rate().map_or(-1, |rate| rate as i64))
            .number(quality.loss().map_or(-1, |loss| (loss * 1e6) as i64))
    }
}

/// The network thread. It lasts as long as the process, and sleeps with no timer while idle.
pub(crate) fn runtime() -> Result<Handle> {
    static RUNNING: Mutex<Option<Handle>> = Mutex::new(None);
    let mut running = lock(&RUNNING);
    if let Some(handle) = &*running {
        return Ok(handle.clone());
    }
    let refused = |error| Fault::invalid(format!("cannot start the network thread: {error}"));
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .on_thread_unpark(|| _ = trial::set_inside(true))
        .on_thread_park(|| _ = trial::set_inside(false))
        .build()
        .map_err(refused)?;
    let handle = runtime.handle().clone();
    let run = move || java::attached(|_| runtime.block_on(std::future::pending::<()>()));
    std::thread::Builder::new().name("Fulmar".into()).spawn(run).map_err(refused)?;
    Ok(running.insert(handle).clone())
}

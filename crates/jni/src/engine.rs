//! One `Fulmar` instance, and the thread that all instances share.

use std::pin::Pin;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use fulmar::{Builder, Client, Metered, Multipath, Network, NetworkKind, Relay};
use tokio::runtime::Handle;

use crate::fault::{Fault, Result};
use crate::java::{self, Host, Upcall};
use crate::message::{Reader, Writer};
use crate::scope::Callbacks;
use crate::{lock, record, trial};

/// The longest that `Fulmar.close` waits for the state to be written.
const CLOSE_LIMIT: Duration = Duration::from_secs(3);

/// As in the core by default.
const MAX_IDLE: usize = 16;

/// Scopes and exchanges hold it too, so a request in flight outlives `Fulmar.close`.
pub(crate) struct Engine {
    pub(crate) client: Client,
    runtime: Handle,
}

impl Engine {
    pub(crate) fn open(mut config: Reader, host: Host) -> Result<Self> {
        let (theirs, ours) = (config.text()?, env!("CARGO_PKG_VERSION"));
        if theirs != ours {
            return Err(Fault::invalid(format!("it is version {ours}, and {theirs} is needed")));
        }
        let (runtime, host) = (runtime()?, Arc::new(host));
        let told = host.clone();
        let warn =
            move |text: &str| drop(told.call(Upcall::Warning, 0, &Writer::default().bytes(text)));
        // Requests are made in scopes, which bring their own callbacks. These refuse everything.
        let callbacks = Arc::new(Callbacks { host: host.clone(), https_records: config.flag()? });
        let mut builder = Client::builder()
            .runtime(runtime.clone())
            .verifier(callbacks.clone())
            .resolver(callbacks.clone())
            .tcp_stack(callbacks.clone())
            .host_gives_back()
            .host_opens_tunnels()
            .on_warning(warn);
        if config.flag()? {
            builder = builder
                .on_record(move |it| drop(host.call(Upcall::Record, 0, &record::message(it))));
        }
        if let millis @ 1.. = config.number()? {
            builder = builder.idle_connections(Duration::from_millis(millis), MAX_IDLE);
        }
        let (state_dir, policy) = (config.text()?, config.bytes()?);
        if !state_dir.is_empty() {
            builder = builder.state_dir(state_dir);
        }
        if !policy.is_empty() {
            builder = builder.initial_policy(&policy);
        }
        builder = builder.edges_only(config.flag()?);
        for set in [Builder::qlog_dir, Builder::key_log] {
            let path = config.text()?;
            if !path.is_empty() {
                builder = set(builder, path);
            }
        }
        let (url, token) = (config.text()?, config.text()?);
        let mut relay = Relay::new(&url);
        for _ in 0..config.number::<usize>()? {
            relay = relay.host(&config.text()?);
        }
        if !url.is_empty() {
            builder = builder.relay(if token.is_empty() { relay } else { relay.token(&token) });
        }
        let modes = [Multipath::Handover, Multipath::Interactive, Multipath::Aggregate];
        let (mode, name) = (config.number::<i64>()?, config.text()?);
        if let Some(&mode) = usize::try_from(mode).ok().and_then(|mode| modes.get(mode)) {
            // The budget follows.
            builder = builder.multipath(match name.is_empty() {
                true => Metered::new(callbacks, mode, 0),
                false => Metered::named(&name, mode, 0),
            });
        }
        while !config.is_empty() {
            builder = builder.hint(&config.text()?, config.number()?);
        }
        Ok(Self { client: builder.build()?, runtime })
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
fn runtime() -> Result<Handle> {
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

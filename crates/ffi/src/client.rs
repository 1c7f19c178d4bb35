//! A client, and the thread that runs it.

use std::collections::HashMap;
use std::ffi::{CString, c_char};
use std::mem::MaybeUninit;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tokio::runtime::Runtime;
use tokio::sync::mpsc;

use crate::args::{self, given};
use crate::engine::{Engine, Registry, spawn};
use crate::error::{Code, Failure, contain, guard};
use crate::network::{NetworkKind, network};
use crate::options::Options;
use crate::text::c_string;
use crate::{lock, transfer};

/// How long freeing waits for a name lookup, which the system can't interrupt.
const LOOKUP_GRACE: Duration = Duration::from_millis(250);

/// Connections, what has been learnt about origins, and one thread. Make one for the whole app.
pub struct Client {
    engine: Engine,
    pub(crate) registry: Arc<Mutex<Registry>>,
    /// With its secret.
    proxy: Mutex<Option<(fulmar::LocalProxy, CString)>>,
    thread: JoinHandle<()>,
}

/// An HTTP proxy on 127.0.0.1 that takes CONNECT.
#[repr(C)]
pub struct LocalProxy {
    pub port: u16,
    /// What it asks for, since other apps can reach loopback: as the password of Basic, with any
    /// user name, or as a Bearer token. It lasts as long as the client.
    pub secret: *const c_char,
}

/// Why no request to a host may use HTTP/3, whatever its mode. Later versions may add reasons.
#[repr(C)]
#[derive(Clone, Copy)]
pub enum Off {
    /// It is not off.
    None,
    /// fulmar_client_set_enabled switched it off.
    Disabled,
    /// The policy says "kill".
    Killed,
    /// The policy puts this install in the "tcp" arm, for this host and network.
    TcpArm,
}

/// A runtime that may be dropped anywhere, even inside another client's callback.
struct Owned(Option<Runtime>);

impl Drop for Owned {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

impl Client {
    fn new(options: &Options) -> Result<Self, Failure> {
        let refused = |error| Failure::new(Code::System, format!("cannot start a client: {error}"));
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .thread_name("fulmar-blocking")
            .build()
            .map_err(refused)?;
        let (handle, runtime) = (runtime.handle().clone(), Owned(Some(runtime)));
        let builder = options.builder().runtime(handle.clone()).on_record(transfer::note_record);
        let (alive, gone) = mpsc::channel(1);
        let engine = Engine {
            client: builder.build()?,
            runtime: handle,
            #[cfg(feature = "cache")]
            cache: options.open_cache()?,
            _alive: alive,
        };
        let client = engine.client.clone();
        let thread = thread::Builder::new().name("fulmar".into());
        let thread = thread.spawn(move || run(runtime, client, gone)).map_err(refused)?;
        let registry = Registry { engine: Some(engine.clone()), running: HashMap::new() };
        let (registry, proxy) = (Arc::new(Mutex::new(registry)), Mutex::default());
        Ok(Self { engine, registry, proxy, thread })
    }

    fn cancel_all(&self) {
        lock(&self.registry).running.values().for_each(|control| control.cancel());
        self.engine.client.cancel_all();
    }

    fn close(self) {
        lock(&self.registry).engine = None;
        self.cancel_all();
        drop((self.engine, self.proxy));
        if self.thread.thread().id() != thread::current().id() {
            // A panic there has been printed, and there is no one else to tell.
            let _ = self.thread.join();
        }
    }
}

fn run(mut runtime: Owned, client: fulmar::Client, mut gone: mpsc::Receiver<()>) {
    block_sigpipe();
    let Some(runtime) = runtime.0.take() else { return };
    runtime.block_on(async move {
        gone.recv().await;
        client.close().await;
    });
    runtime.shutdown_timeout(LOOKUP_GRACE);
}

/// A C program dies of SIGPIPE by default, and `writev` to a closed socket raises it.
fn block_sigpipe() {
    let mut signals = MaybeUninit::uninit();
    // SAFETY: `sigemptyset` initialises the set, and only this thread's mask changes.
    unsafe {
        libc::sigemptyset(signals.as_mut_ptr());
        libc::sigaddset(signals.as_mut_ptr(), libc::SIGPIPE);
        libc::pthread_sigmask(libc::SIG_BLOCK, signals.as_ptr(), std::ptr::null_mut());
    }
}

fn with(client: Option<&Client>, body: impl FnOnce(&Client)) -> Code {
    guard(|| given(client, "client").map(body))
}

/// Makes a client and starts its thread. It reads the state and cache folders.
#[unsafe(no_mangle)]
pub extern "C" fn fulmar_client_new(
    options: Option<&Options>,
    out: Option<&mut MaybeUninit<*mut Client>>,
) -> Code {
    guard(|| {
        let out = args::out(out)?;
        *out = Box::into_raw(Box::new(Client::new(given(options, "options")?)?));
        Ok(())
    })
}

/// Cancels the client's requests, closes its connections, writes its state and frees it. NULL is
/// ignored. The requests' handles stay valid, and must still be freed.
///
/// It waits until the last callback has returned, so hold no lock that a callback takes. From one
/// of the client's own callbacks it returns at once, and the rest happens afterwards.
#[unsafe(no_mangle)]
pub extern "C" fn fulmar_client_free(client: Option<Box<Client>>) {
    contain(|| client.into_iter().for_each(|client| client.close()));
}

/// Cancels every request that has started.
#[unsafe(no_mangle)]
pub extern "C" fn fulmar_client_cancel_all(client: Option<&Client>) -> Code {
    with(client, Client::cancel_all)
}

/// Says that the device is on another network, or has a new address. Transfers move over to it.
/// `identity` is any text that tells this network from others of its kind, and may be empty. Only
/// a hash of it is kept.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fulmar_client_network_changed(
    client: Option<&Client>,
    kind: MaybeUninit<NetworkKind>,
    identity: *const c_char,
) -> Code {
    guard(|| {
        // SAFETY: the header's rules for text and enums.
        let network = unsafe { network(kind, identity) }?;
        given(client, "client")?.engine.client.network_changed(network);
        Ok(())
    })
}

/// While off, every later request goes over TCP, whatever the mode and the policy say.
#[unsafe(no_mangle)]
pub extern "C" fn fulmar_client_set_enabled(client: Option<&Client>, enabled: bool) -> Code {
    with(client, |client| client.engine.client.set_enabled(enabled))
}

/// While on, later requests spend no bytes on copies and repair.
#[unsafe(no_mangle)]
pub extern "C" fn fulmar_client_set_data_saver(client: Option<&Client>, on: bool) -> Code {
    with(client, |client| client.engine.client.set_data_saver(on))
}

/// Says that the system saves data on the metered link alone, which allows only handover.
#[unsafe(no_mangle)]
pub extern "C" fn fulmar_client_set_metered_data_saver(client: Option<&Client>, on: bool) -> Code {
    with(client, |client| client.engine.client.set_metered_data_saver(on))
}

/// Changes the most that fulmar_client_metered_bytes may come to.
#[unsafe(no_mangle)]
pub extern "C" fn fulmar_client_set_metered_budget(client: Option<&Client>, bytes: u64) -> Code {
    with(client, |client| client.engine.client.set_metered_budget(bytes))
}

/// Gives the bytes that have crossed the metered link, both ways and with headers.
#[unsafe(no_mangle)]
pub extern "C" fn fulmar_client_metered_bytes(
    client: Option<&Client>,
    out: Option<&mut MaybeUninit<u64>>,
) -> Code {
    guard(|| {
        given(out, "out")?.write(given(client, "client")?.engine.client.metered_bytes());
        Ok(())
    })
}

/// Replaces the policy from the next request on. A bad document is refused, and the old one stays.
/// With a state folder it blocks while the document is written.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fulmar_client_set_policy(
    client: Option<&Client>,
    json: *const c_char,
) -> Code {
    guard(|| {
        // SAFETY: the header's rule for text.
        let json = unsafe { args::text(json, "json") }?;
        Ok(given(client, "client")?.engine.client.set_policy(json.as_bytes())?)
    })
}

/// Says why HTTP/3 is off for `host`, if it is. A record's `why` has the reason for one request.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fulmar_client_why_off(
    client: Option<&Client>,
    host: *const c_char,
    out: Option<&mut MaybeUninit<Off>>,
) -> Code {
    guard(|| {
        // SAFETY: the header's rule for text.
        let host = unsafe { args::text(host, "host") }?;
        given(out, "out")?.write(match given(client, "client")?.engine.client.why_off(host) {
            None => Off::None,
            Some(fulmar::Off::Disabled) => Off::Disabled,
            Some(fulmar::Off::Killed) => Off::Killed,
            Some(_) => Off::TcpArm,
        });
        Ok(())
    })
}

/// Connects over HTTP/3 to the first four origins that the last launch used, and notes this
/// launch's for the next. Call it once, early, and after any switch has been set. It needs a state
/// folder, and blocks while it reads one small file.
#[unsafe(no_mangle)]
pub extern "C" fn fulmar_client_warm_start(client: Option<&Client>) -> Code {
    with(client, |client| client.engine.client.warm_start())
}

/// For a logout: closes each connection once its requests are over, and forgets session tickets,
/// address tokens and the warm start. The cache stays. It blocks while a file is deleted.
#[unsafe(no_mangle)]
pub extern "C" fn fulmar_client_evict_connections(client: Option<&Client>) -> Code {
    with(client, |client| client.engine.client.evict_connections())
}

/// Starts to open the connection that a request to `url` would use.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fulmar_client_preconnect(
    client: Option<&Client>,
    url: *const c_char,
) -> Code {
    guard(|| {
        // SAFETY: the header's rule for text.
        let url = args::url(unsafe { args::text(url, "url") }?)?.to_string();
        let Engine { client, runtime, .. } = &given(client, "client")?.engine;
        let client = client.clone();
        // If it fails, so will the request, which has someone to tell.
        spawn(runtime, async move { drop(client.preconnect(&url).await) });
        Ok(())
    })
}

/// Listens on loopback as an HTTP proxy, for stacks that take a proxy and nothing else. It leads
/// through the relay where that serves, and directly elsewhere. Each call gives the same proxy, which
/// ends with the client. It needs fulmar_options_set_relay.
#[unsafe(no_mangle)]
pub extern "C" fn fulmar_client_local_proxy(
    client: Option<&Client>,
    out: Option<&mut MaybeUninit<LocalProxy>>,
) -> Code {
    guard(|| {
        let (client, out) = (given(client, "client")?, given(out, "out")?);
        let (port, secret) = match &mut *lock(&client.proxy) {
            Some((proxy, secret)) => (proxy.port(), secret.as_ptr()),
            empty => {
                let proxy = client.engine.client.local_proxy()?;
                let secret = c_string(proxy.secret());
                let (proxy, secret) = empty.insert((proxy, secret));
                (proxy.port(), secret.as_ptr())
            }
        };
        out.write(LocalProxy { port, secret });
        Ok(())
    })
}

/// Empties the cache, if there is one. It blocks while the files are deleted.
#[unsafe(no_mangle)]
pub extern "C" fn fulmar_client_clear_cache(client: Option<&Client>) -> Code {
    with(client, |_client| {
        #[cfg(feature = "cache")]
        _client.engine.cache.iter().for_each(fulmar_cache::Cache::clear);
    })
}

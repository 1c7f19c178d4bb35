//! A client's settings.

use std::ffi::{CStr, c_char, c_void};
use std::mem::MaybeUninit;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fulmar::congestion::Congestion;
use fulmar::{Builder, Metered, Relay};

use crate::args::{self, given};
use crate::error::{Code, Failure, contain, guard};
use crate::handover::{HostStack, OnMeasure};
use crate::hook::{Release, UserData};
use crate::lock;
use crate::network::{NetworkKind, network};
use crate::text::c_string;

/// Settings from which any number of clients can be made.
#[derive(Default)]
pub struct Options {
    steps: Mutex<Vec<Step>>,
    /// Its folder and its capacity.
    #[cfg(feature = "cache")]
    cache: Mutex<Option<(Option<String>, u64)>>,
}

type Step = Box<dyn Fn(Builder) -> Builder + Send>;

/// Which protocols an origin is reached by.
#[repr(C)]
#[derive(Clone, Copy)]
#[allow(dead_code, reason = "C makes them")]
pub enum Mode {
    /// TCP until Alt-Svc or stored state says that HTTP/3 is there. The default.
    Discover,
    /// HTTP/3 at once, raced against TCP, with fallback.
    Http3,
    /// HTTP/3, with HTTP/2 and HTTP/1.1 off.
    Http3Only,
    /// HTTP/2 or HTTP/1.1, with HTTP/3 off.
    TcpOnly,
}

const MODES: [fulmar::Mode; 4] =
    [fulmar::Mode::Discover, fulmar::Mode::Http3, fulmar::Mode::Http3Only, fulmar::Mode::TcpOnly];

/// How a metered link, such as cellular, is used beside the preferred one.
#[repr(C)]
#[derive(Clone, Copy)]
#[allow(dead_code, reason = "C makes them")]
pub enum Multipath {
    /// Only while the preferred one has failed.
    Handover,
    /// Also for whatever is overdue on it.
    Interactive,
    /// Both at once, wherever that is quicker.
    Aggregate,
}

/// Some bytes.
#[repr(C)]
pub struct Span {
    pub data: *const u8,
    pub size: usize,
}

/// Judges a server's certificates (DER, its own first). It must check the name as well as the
/// trust. It returns NULL to accept them, or a reason, which is copied as soon as it has
/// returned. It must not call the library.
pub type OnVerify = Option<
    extern "C" fn(
        user_data: *mut c_void,
        host: *const c_char,
        chain: *const Span,
        count: usize,
    ) -> *const c_char,
>;

/// Takes one line of text, on any thread. It must not call the library.
pub type OnText = Option<extern "C" fn(user_data: *mut c_void, line: *const c_char)>;

struct Verifier {
    verify: extern "C" fn(*mut c_void, *const c_char, *const Span, usize) -> *const c_char,
    user: UserData,
    may_block: bool,
}

impl fulmar::Verifier for Verifier {
    fn may_block(&self) -> bool {
        self.may_block
    }

    fn verify(&self, host: &str, chain: &[&[u8]]) -> Result<(), String> {
        let chain: Vec<_> =
            chain.iter().map(|der| Span { data: der.as_ptr(), size: der.len() }).collect();
        let host = c_string(host);
        let reason = (self.verify)(self.user.get(), host.as_ptr(), chain.as_ptr(), chain.len());
        if reason.is_null() {
            return Ok(());
        }
        // SAFETY: the header asks for text that outlives the call.
        Err(unsafe { CStr::from_ptr(reason) }.to_string_lossy().into_owned())
    }
}

impl Options {
    pub(crate) fn builder(&self) -> Builder {
        lock(&self.steps).iter().fold(Builder::default(), |builder, step| step(builder))
    }

    #[cfg(feature = "cache")]
    pub(crate) fn open_cache(&self) -> Result<Option<fulmar_cache::Cache>, Failure> {
        use fulmar_cache::{Cache, Config};
        let Some((path, capacity)) = &*lock(&self.cache) else { return Ok(None) };
        let config = Config::private(*capacity);
        let Some(path) = path else { return Ok(Some(Cache::memory(config))) };
        Cache::disk(path, config).map(Some).map_err(|error| {
            Failure::new(Code::System, format!("cannot keep a cache in {path}: {error}"))
        })
    }
}

fn add(
    options: Option<&Options>,
    step: impl Fn(Builder) -> Builder + Send + 'static,
) -> Result<(), Failure> {
    lock(&given(options, "options")?.steps).push(Box::new(step));
    Ok(())
}

fn text_hook(listener: OnText, user: UserData) -> Result<impl Fn(&str) + Clone, Failure> {
    let (listener, user) = (given(listener, "listener")?, Arc::new(user));
    Ok(move |line: &str| listener(user.get(), c_string(line).as_ptr()))
}

/// Makes the default options. Roots, hosts and the policy are checked by fulmar_client_new.
#[unsafe(no_mangle)]
pub extern "C" fn fulmar_options_new() -> *mut Options {
    Box::into_raw(Box::default())
}

/// Frees options, which their clients don't need. NULL is ignored.
#[unsafe(no_mangle)]
pub extern "C" fn fulmar_options_free(options: Option<Box<Options>>) {
    contain(|| drop(options));
}

/// Sets the mode of origins that have none of their own.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fulmar_options_set_mode(
    options: Option<&Options>,
    mode: MaybeUninit<Mode>,
) -> Code {
    guard(|| {
        // SAFETY: C passes an initialised enum.
        let mode = unsafe { args::choice(mode, "mode", &MODES) }?;
        add(options, move |builder| builder.mode(mode))
    })
}

/// Sets the mode of https://host:port. FULMAR_MODE_HTTP3 is a hint that it speaks HTTP/3.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fulmar_options_set_origin_mode(
    options: Option<&Options>,
    host: *const c_char,
    port: u16,
    mode: MaybeUninit<Mode>,
) -> Code {
    guard(|| {
        // SAFETY: the header's rules for text and enums.
        let (host, mode) =
            unsafe { (args::text(host, "host")?.to_owned(), args::choice(mode, "mode", &MODES)?) };
        add(options, move |builder| builder.origin_mode(&host, port, mode))
    })
}

/// Keeps HTTP/3 for Fulmar edges, and leaves every other server to TCP unless its mode is
/// FULMAR_MODE_HTTP3_ONLY. Finding one out takes a handshake, which carries no request.
#[unsafe(no_mangle)]
pub extern "C" fn fulmar_options_set_edges_only(options: Option<&Options>, on: bool) -> Code {
    guard(|| add(options, move |builder| builder.edges_only(on)))
}

/// Reaches `count` hosts through the edge at `url`, which is https://HOST or https://HOST:PORT,
/// unless they are hinted or known to be Fulmar edges. Each is a name, "*." and a name for all below
/// that, or "*" for all. They are reached directly whenever the relay fails or proves slower.
/// `token` may be NULL. A host's own stack must send each handover whose `why` is "relay" through
/// fulmar_client_local_proxy.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fulmar_options_set_relay(
    options: Option<&Options>,
    url: *const c_char,
    hosts: *const *const c_char,
    count: usize,
    token: *const c_char,
) -> Code {
    // SAFETY: the header's rules for text and pointers.
    guard(|| unsafe {
        let mut relay = Relay::new(args::text(url, "url")?);
        for &host in args::slice(hosts, count, "hosts")? {
            relay = relay.host(args::text(host, "a host")?);
        }
        if !token.is_null() {
            relay = relay.token(args::text(token, "token")?);
        }
        add(options, move |builder| builder.relay(relay.clone()))
    })
}

/// Binds the library's own sockets to an interface's name, or to one of the device's addresses.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fulmar_options_set_interface(
    options: Option<&Options>,
    interface_name: *const c_char,
) -> Code {
    guard(|| {
        // SAFETY: the header's rule for text.
        let name = unsafe { args::text(interface_name, "interface_name") }?.to_owned();
        add(options, move |builder| builder.interface(&name))
    })
}

/// Gives each client a second link, by its interface's name or address, on which it may move `budget`
/// bytes. It is never used while the network is cellular or a VPN.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fulmar_options_set_multipath(
    options: Option<&Options>,
    mode: MaybeUninit<Multipath>,
    interface_name: *const c_char,
    budget: u64,
) -> Code {
    use fulmar::Multipath::*;
    // SAFETY: the header's rule for text, and C gives every argument a value.
    guard(|| unsafe {
        let mode = args::choice(mode, "mode", &[Handover, Interactive, Aggregate])?;
        let name = args::text(interface_name, "interface_name")?.to_owned();
        add(options, move |builder| builder.multipath(Metered::named(&name, mode, budget)))
    })
}

/// Uses the IP `address` for `host` at `port`, with no lookup. Repeat it for more addresses.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fulmar_options_add_address(
    options: Option<&Options>,
    host: *const c_char,
    port: u16,
    address: *const c_char,
) -> Code {
    guard(|| {
        // SAFETY: the header's rule for text.
        let (host, address) =
            unsafe { (args::text(host, "host")?.to_owned(), args::text(address, "address")?) };
        let address: IpAddr = (address.trim_matches(['[', ']']).parse())
            .map_err(|_| Failure::invalid(format!("{address:?} is not an IP address")))?;
        add(options, move |builder| builder.resolve(&host, port, address))
    })
}

/// Keeps what the client learns, its install ID and its policy in this folder. Without it nothing
/// is stored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fulmar_options_set_state_dir(
    options: Option<&Options>,
    path: *const c_char,
) -> Code {
    // SAFETY: the header's rule for text.
    unsafe { set_path(options, path, Builder::state_dir) }
}

/// For debugging: writes a qlog of each HTTP/3 connection into this folder, up to 256 MiB for each
/// client. fulmar_client_new makes the folder.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fulmar_options_set_qlog_dir(
    options: Option<&Options>,
    path: *const c_char,
) -> Code {
    // SAFETY: the header's rule for text.
    unsafe { set_path(options, path, Builder::qlog_dir) }
}

/// For debugging: appends each connection's TLS secrets to this file, until it has 16 MiB. Whoever
/// has them can read the traffic. fulmar_client_new opens it, and makes it private to its owner.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fulmar_options_set_key_log(
    options: Option<&Options>,
    path: *const c_char,
) -> Code {
    // SAFETY: the header's rule for text.
    unsafe { set_path(options, path, Builder::key_log) }
}

/// # Safety
/// `path` is null or text.
unsafe fn set_path(
    options: Option<&Options>,
    path: *const c_char,
    set: fn(Builder, String) -> Builder,
) -> Code {
    guard(|| {
        // SAFETY: the caller's promise.
        let path = folder(unsafe { args::text(path, "path") }?)?;
        add(options, move |builder| set(builder, path.clone()))
    })
}

fn folder(path: &str) -> Result<String, Failure> {
    if path.is_empty() { Err(Failure::invalid("path is empty")) } else { Ok(path.to_owned()) }
}

/// Trusts these roots, and no longer the system's: any number in PEM, or one in DER. A build
/// without FULMAR_FEATURE_TCP has no roots of its own, and needs this or a verifier.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fulmar_options_add_roots(
    options: Option<&Options>,
    data: *const c_void,
    size: usize,
) -> Code {
    guard(|| {
        // SAFETY: the header's rule for pointers.
        let file = unsafe { args::slice(data.cast::<u8>(), size, "data") }?.to_vec();
        add(options, move |builder| builder.root_certificates(&file))
    })
}

/// Lets the host judge certificates, in each handshake and before each resumption. Roots are then
/// not used. `verify` runs on the client's thread, so every transfer waits for it.
#[unsafe(no_mangle)]
pub extern "C" fn fulmar_options_set_verifier(
    options: Option<&Options>,
    verify: OnVerify,
    user_data: *mut c_void,
    release: Release,
) -> Code {
    set_verifier(options, verify, UserData::new(user_data, release), false)
}

/// The same for a `verify` that may be slow. It runs on other threads, several at once, and only
/// its own connection waits. One that is running may outlast fulmar_client_free.
#[unsafe(no_mangle)]
pub extern "C" fn fulmar_options_set_blocking_verifier(
    options: Option<&Options>,
    verify: OnVerify,
    user_data: *mut c_void,
    release: Release,
) -> Code {
    set_verifier(options, verify, UserData::new(user_data, release), true)
}

fn set_verifier(
    options: Option<&Options>,
    verify: OnVerify,
    user: UserData,
    may_block: bool,
) -> Code {
    guard(|| {
        let verifier = Arc::new(Verifier { verify: given(verify, "verify")?, user, may_block });
        add(options, move |builder| builder.verifier(verifier.clone()))
    })
}

/// Picks the congestion controller for uploads: "goodput" (the default), "cubic", "newreno" or
/// "bbr".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fulmar_options_set_controller(
    options: Option<&Options>,
    name: *const c_char,
) -> Code {
    guard(|| {
        // SAFETY: the header's rule for text.
        let controller = unsafe { args::text(name, "name") }?.parse::<Congestion>();
        let controller = controller.map_err(|error| Failure::invalid(error.to_string()))?;
        add(options, move |builder| builder.controller(controller.clone()))
    })
}

/// Sets the policy that holds until fulmar_client_set_policy sets one, now or in an earlier run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fulmar_options_set_policy(
    options: Option<&Options>,
    json: *const c_char,
) -> Code {
    guard(|| {
        // SAFETY: the header's rule for text.
        let json = unsafe { args::text(json, "json") }?.to_owned();
        add(options, move |builder| builder.initial_policy(json.as_bytes()))
    })
}

/// Names the network at the start, as fulmar_client_network_changed does later.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fulmar_options_set_network(
    options: Option<&Options>,
    kind: MaybeUninit<NetworkKind>,
    identity: *const c_char,
) -> Code {
    guard(|| {
        // SAFETY: the header's rules for text and enums.
        let network = unsafe { network(kind, identity) }?;
        add(options, move |builder| builder.network(network.clone()))
    })
}

/// Sets the time for a name lookup and a handshake together, which is 20 s by default.
#[unsafe(no_mangle)]
pub extern "C" fn fulmar_options_set_connect_timeout(
    options: Option<&Options>,
    milliseconds: u32,
) -> Code {
    guard(|| {
        let limit: Duration = args::limit(milliseconds)
            .ok_or_else(|| Failure::invalid("the connect timeout can't be 0"))?;
        add(options, move |builder| builder.connect_timeout(limit))
    })
}

/// Sets how long an unused connection is kept, and how many of them. The defaults are 35 s and 16.
/// HTTP/3 ends after 30 s at most.
#[unsafe(no_mangle)]
pub extern "C" fn fulmar_options_set_idle_connections(
    options: Option<&Options>,
    milliseconds: u32,
    count: usize,
) -> Code {
    guard(|| {
        let limit = args::limit(milliseconds)
            .ok_or_else(|| Failure::invalid("the idle timeout can't be 0"))?;
        add(options, move |builder| builder.idle_connections(limit, count))
    })
}

/// Turns on an HTTP cache of at most `capacity` bytes, in the folder `path`, or in memory if that
/// is NULL. One client at a time can use a folder. It needs FULMAR_FEATURE_CACHE.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fulmar_options_set_cache(
    options: Option<&Options>,
    path: *const c_char,
    capacity: u64,
) -> Code {
    guard(|| {
        let options = given(options, "options")?;
        // SAFETY: the header's rule for text.
        let path = (!path.is_null()).then(|| folder(unsafe { args::text(path, "path") }?));
        let path = path.transpose()?;
        #[cfg(feature = "cache")]
        {
            *lock(&options.cache) = Some((path, capacity));
            Ok(())
        }
        #[cfg(not(feature = "cache"))]
        {
            let _ = (options, path, capacity);
            Err(Failure::new(Code::Unsupported, "this build lacks the cache feature"))
        }
    })
}

/// Makes the host's own HTTP stack the TCP leg, as it always is without FULMAR_FEATURE_TCP.
/// `measure` may be NULL, and then a slow HTTP/3 is never given up for being slow.
#[unsafe(no_mangle)]
pub extern "C" fn fulmar_options_use_host_stack(
    options: Option<&Options>,
    measure: OnMeasure,
    user_data: *mut c_void,
    release: Release,
) -> Code {
    guard(|| {
        let stack = Arc::new(HostStack { measure, user: UserData::new(user_data, release) });
        add(options, move |builder| builder.tcp_stack(stack.clone()))
    })
}

/// Adds a listener for every record, as JSON: each redirect's and each handover's too.
#[unsafe(no_mangle)]
pub extern "C" fn fulmar_options_on_record(
    options: Option<&Options>,
    listener: OnText,
    user_data: *mut c_void,
    release: Release,
) -> Code {
    guard(|| {
        let hook = text_hook(listener, UserData::new(user_data, release))?;
        add(options, move |builder| {
            let hook = hook.clone();
            builder.on_record(move |record| hook(&record.to_json()))
        })
    })
}

/// Sets the listener for trouble with the state folder or the relay, which never fails a request.
#[unsafe(no_mangle)]
pub extern "C" fn fulmar_options_on_warning(
    options: Option<&Options>,
    listener: OnText,
    user_data: *mut c_void,
    release: Release,
) -> Code {
    guard(|| {
        let hook = text_hook(listener, UserData::new(user_data, release))?;
        add(options, move |builder| builder.on_warning(hook.clone()))
    })
}

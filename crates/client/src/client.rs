//! The client.

use std::sync::Arc;
use std::time::Duration;

use fulmar_route::Policy;
use http::{Request, Response};

use crate::call::{self, Caller, Started};
use crate::dialer::Dialer;
use crate::driver::Core;
use crate::{
    Arm, Body, Error, ErrorKind, LocalProxy, Network, Off, Options, Origin, Quality, Record,
    ResponseBody, lock, task,
};

/// How long [`Client::close`] waits for its goodbyes to leave.
const GOODBYE: Duration = Duration::from_millis(200);

/// Sends requests over HTTP/3 or TCP, whichever serves better. Clones share everything.
#[derive(Clone)]
pub struct Client {
    pub(crate) caller: Caller,
}

/// Requests.
impl Client {
    pub(crate) fn new(core: Arc<Core>, dialer: Dialer) -> Self {
        Self { caller: Caller::new(core, dialer) }
    }

    /// Sends a GET, and returns when the response's head has come. Any status is success.
    pub async fn get(&self, url: &str) -> Result<Response<ResponseBody>, Error> {
        let mut request = Request::new(());
        *request.uri_mut() = parse_url(url)?;
        self.send(request).await
    }

    /// Sends a request with the client's default options.
    pub async fn send(
        &self,
        request: Request<impl Into<Body>>,
    ) -> Result<Response<ResponseBody>, Error> {
        self.send_with(request, self.defaults()).await
    }

    /// Sends a request, and returns when the response's head has come. Any status is success.
    ///
    /// The response's extensions hold the final [`Uri`](http::Uri) and a [`Peer`](crate::Peer).
    pub async fn send_with(
        &self,
        request: Request<impl Into<Body>>,
        options: Options,
    ) -> Result<Response<ResponseBody>, Error> {
        match call::start(&self.caller, request.map(Into::into), options).await? {
            Started::Response(response) => Ok(response),
            Started::Tcp(handover) => Err(handover.decline()),
        }
    }

    /// The default options, to start a request's own from.
    pub fn defaults(&self) -> Options {
        self.caller.core.defaults.clone()
    }

    /// Opens the connection that a request to `url` would use, and waits until it is ready.
    pub async fn preconnect(&self, url: &str) -> Result<(), Error> {
        call::preconnect(&self.caller, parse_url(url)?).await
    }

    /// Connects over HTTP/3 to the first four origins that the last launch used, and notes this
    /// launch's for the next. Call it once, early, and after any switch has been set. It needs a
    /// state folder, and blocks while it reads one small file.
    pub fn warm_start(&self) {
        self.warm_start_where(&|_| true);
    }

    /// Like [`warm_start`](Self::warm_start), for a host that can't let the client reach every
    /// origin directly, as when it has a proxy. No packet goes to one that `allowed` refuses.
    pub fn warm_start_where(&self, allowed: &dyn Fn(&Origin) -> bool) {
        let (core, scope) = (&self.caller.core, self.caller.dialer.scope);
        let Some(store) = &core.store else { return };
        let mut origins = Vec::new();
        store.in_turn(|| {
            let file = store.load_launch();
            core.with(|state, _| {
                origins =
                    state.launch.begin(scope, &file, state.router.network(), &state.transport);
                if state.launch.is_unsaved() {
                    state.router.save_soon();
                }
            });
        });
        for (origin, guess) in origins.iter().filter(|(origin, _)| allowed(origin)) {
            core.with(|state, now| state.router.warm_up(now, origin, scope, *guess));
        }
    }

    /// A client with connections of its own. It shares all else with this one, session tickets too.
    pub fn unpooled(&self) -> Self {
        Self::new(self.caller.core.clone(), self.caller.dialer.twin())
    }

    /// Listens on loopback as an HTTP proxy that leads to the relay, for stacks that take a proxy
    /// and nothing else. It keeps the client alive until it is dropped.
    pub fn local_proxy(&self) -> Result<LocalProxy, Error> {
        LocalProxy::listen(self.caller.clone())
    }

    /// Whether a new connection to `origin` would be tried through the relay now.
    #[doc(hidden)]
    pub fn relays(&self, origin: &Origin) -> bool {
        let scope = self.caller.dialer.scope;
        self.caller
            .core
            .with(|state, now| state.router.relay_head_start(now, origin, scope).is_some())
    }

    /// Whether a connection that came to a [`LocalProxy`] runs through the relay, so that
    /// [`close`](Self::close) would cut it.
    #[doc(hidden)]
    pub fn is_relaying(&self) -> bool {
        !lock(&self.caller.core.state).piped.is_empty()
    }

    /// Fails every request in flight with [`ErrorKind::Cancelled`].
    pub fn cancel_all(&self) {
        let error = Error::new(ErrorKind::Cancelled, "the request was cancelled");
        self.caller.core.with(|state, now| state.fail_all(now, &error));
    }

    /// Closes each connection once its requests are over. Later requests open new ones, resumed
    /// where they can be.
    pub fn retire_connections(&self) {
        self.caller.core.with(|state, now| state.router.retire_connections(now));
    }

    /// For a logout: retires the connections, and forgets all by which a server could link later
    /// ones to them: session tickets, address tokens and the warm start. It holds for every scope.
    /// With a state folder this blocks while a file is deleted.
    pub fn evict_connections(&self) {
        let core = &self.caller.core;
        // The last reference to a host's objects must not die under the lock.
        let mut dialers = Vec::new();
        let mut evict = || {
            core.with(|state, now| {
                dialers.extend(state.dialers.iter().filter_map(|(_, dialer)| dialer.upgrade()));
                dialers.iter().for_each(|dialer| dialer.forget_tickets());
                state.transport.forget_tokens();
                state.launch.forget();
                state.router.evict_connections(now);
            })
        };
        match &core.store {
            Some(store) => store.in_turn(|| {
                evict();
                store.forget_launch();
            }),
            None => evict(),
        }
    }

    /// Fails what is in flight, closes the connections and writes the state. Later requests fail
    /// with [`ErrorKind::Closed`].
    ///
    /// Dropping the last clone and the last body does the same, but can't wait for the servers to
    /// be told.
    pub async fn close(&self) {
        let links = self.caller.core.with(|state, now| {
            state.fail_all(now, &Error::closed());
            state.shut_down()
        });
        let core = self.caller.core.clone();
        let finish = task::spawn(&self.caller.core.runtime, async move {
            let saved = core.store.is_some().then(|| task::blocking(move || core.save()));
            let told = async {
                for quic in links.iter().filter_map(|link| link.quic()) {
                    quic.closed().await;
                }
            };
            // A server that is not told finds out by its idle timeout.
            let _ = tokio::time::timeout(GOODBYE, told).await;
            if let Some(saved) = saved {
                let _ = saved.await;
            }
        });
        // If the runtime has stopped, dropping the client writes the state.
        let _ = finish.await;
    }
}

/// Control.
impl Client {
    /// Says that the device is now on `network`, or has a new address on it. HTTP/3 connections
    /// move over, and downloads on TCP go on over a new connection where they can.
    pub fn network_changed(&self, network: Network) {
        self.caller.core.with(|state, now| state.router.network_changed(now, network));
    }

    /// While off, every later request goes over TCP, whatever the mode and the policy say.
    pub fn set_enabled(&self, enabled: bool) {
        self.caller.core.with(|state, now| state.router.set_enabled(now, enabled));
    }

    /// While on, later requests use no copies and no repair, in either direction.
    pub fn set_data_saver(&self, on: bool) {
        self.caller.core.with(|state, now| state.router.set_data_saver(now, on));
    }

    /// Replaces the policy from the next request on. A bad document is refused, and the old one
    /// stays. With a state folder this blocks while the document is written.
    pub fn set_policy(&self, json: &[u8]) -> Result<(), Error> {
        let policy = Policy::parse(json).map_err(|error| Error::invalid(error.to_string()))?;
        let core = &self.caller.core;
        let apply = || {
            core.with(|state, now| {
                state.router.set_policy(now, policy);
                // A connection keeps the use of the metered link that it was granted.
                core.metered.iter().for_each(|_| state.router.retire_connections(now));
            })
        };
        match &core.store {
            Some(store) => store.in_turn(|| {
                apply();
                store.save_policy(json);
            }),
            None => apply(),
        }
        Ok(())
    }
}

/// Monitoring.
impl Client {
    /// The arm that a request to `host` would be in now.
    pub fn arm(&self, host: &str) -> Arm {
        lock(&self.caller.core.state).router.arm(&bare(host))
    }

    /// Why that arm is [`Arm::Tcp`], if it is. A record's `why` has the reason for one request.
    pub fn why_off(&self, host: &str) -> Option<Off> {
        lock(&self.caller.core.state).router.why_off(&bare(host))
    }

    /// The bytes that have crossed the [metered link](crate::Metered), both ways and with headers.
    pub fn metered_bytes(&self) -> u64 {
        self.caller.core.metered.as_ref().map_or(0, |metered| metered.purse.spent())
    }

    /// Says that the system saves data on the metered link, though not on the preferred one. Like
    /// [`set_data_saver`](Self::set_data_saver), that allows only handover.
    pub fn set_metered_data_saver(&self, on: bool) {
        self.caller.core.with(|state, _| state.saves_metered = on);
    }

    /// Changes the most that [`metered_bytes`](Self::metered_bytes) may come to.
    pub fn set_metered_budget(&self, bytes: u64) {
        self.caller.core.metered.iter().for_each(|metered| metered.purse.set_budget(bytes));
    }

    /// The random name of this install. It lasts as long as the state folder.
    pub fn install_id(&self) -> &str {
        &self.caller.core.install_id
    }

    /// How good the current network is.
    pub fn quality(&self) -> Quality {
        lock(&self.caller.core.state).router.quality()
    }

    /// The records of the last 128 requests, oldest first.
    pub fn recent_records(&self) -> Vec<Record> {
        self.caller.core.recorder.recent()
    }
}

impl std::fmt::Debug for Client {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Client").finish_non_exhaustive()
    }
}

fn bare(host: &str) -> String {
    host.trim_matches(['[', ']']).to_ascii_lowercase()
}

fn parse_url(url: &str) -> Result<http::Uri, Error> {
    // The URL is left out, since it may hold a secret.
    url.parse().map_err(|error| Error::invalid(format!("bad URL: {error}")))
}

//! The router: takes events, hands each to its origin's [`Site`], and queues the actions.

use std::net::IpAddr;
use std::time::Duration;

use http::{HeaderMap, StatusCode};

use crate::context::Context;
use crate::reader::{MAX_PAUSED_BYTES, PAUSED_CEILING};
use crate::serial_map::SerialMap;
use crate::site::Site;
use crate::{
    Action, Arm, Attempt, Config, ConnId, Failure, LookupId, Memory, Network, Origin, PathReport,
    Paths, Policy, Protocol, Quality, RequestId, RequestInfo, Resolution, Scope, Time, TunnelNews,
    Verdict,
};

/// Unused sites are kept for their measurements and lookups, up to this many.
const MAX_UNUSED_SITES: usize = 64;

/// Why no request to a host may use HTTP/3, whatever its mode.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Off {
    /// The app has switched it off.
    Disabled,
    /// The policy says `kill`.
    Killed,
    /// The policy puts this install in the `tcp` arm, for this host and network.
    TcpArm,
}

/// Chooses a connection for each request. After any call, drain [`Self::poll_action`] and set a
/// timer for [`Self::poll_timeout`].
#[derive(Debug)]
pub struct Router {
    cx: Context,
    sites: SerialMap<Site>,
}

/// Settings and state.
impl Router {
    /// A router that starts from what `memory` holds.
    pub fn new(config: Config, memory: Memory) -> Self {
        Self { cx: Context::new(config, memory), sites: SerialMap::new() }
    }

    /// Replaces the policy. Requests in flight finish where they are.
    pub fn set_policy(&mut self, now: Time, policy: Policy) {
        self.cx.policy = policy;
        self.each_site(now, Site::retire_misfits);
    }

    /// The app's own switch. While off, every request is in [`Arm::Tcp`].
    pub fn set_enabled(&mut self, now: Time, enabled: bool) {
        self.cx.enabled = enabled;
        self.each_site(now, Site::retire_misfits);
    }

    /// Turns the data saver on or off. Later requests get connections made under the new setting.
    pub fn set_data_saver(&mut self, now: Time, on: bool) {
        self.cx.data_saver = on;
        self.each_site(now, Site::retire_misfits);
    }

    /// The device has moved to `network`, or has a new address on it.
    pub fn network_changed(&mut self, now: Time, network: Network) {
        self.cx.network = network;
        self.each_site(now, Site::network_changed);
    }

    /// Uses no present connection for a later request.
    pub fn retire_connections(&mut self, now: Time) {
        self.each_site(now, |site, _| site.retire_all());
    }

    /// The same, and the handshakes in progress start again.
    pub fn evict_connections(&mut self, now: Time) {
        self.each_site(now, Site::evict_connections);
    }

    /// Why `host`, in lower case, is in [`Arm::Tcp`], if it is.
    pub fn why_off(&self, host: &str) -> Option<Off> {
        match self.cx.arm(host) {
            _ if !self.cx.enabled => Some(Off::Disabled),
            _ if self.cx.policy.kills() => Some(Off::Killed),
            arm => (arm == Arm::Tcp).then_some(Off::TcpArm),
        }
    }

    /// The arm that a request to `host`, in lower case, would be in.
    pub fn arm(&self, host: &str) -> Arm {
        self.cx.arm(host)
    }

    /// What the policy allows `host` of the metered link. The TCP arm is a control, and gets none.
    pub fn paths(&self, host: &str) -> Paths {
        let Context { policy, memory, network, .. } = &self.cx;
        match self.arm(host) {
            Arm::Tcp => Paths::Off,
            _ => policy.paths(memory.install_id(), host, network.kind()),
        }
    }

    /// Whether the data saver is on.
    pub fn data_saver(&self) -> bool {
        self.cx.data_saver
    }

    /// The current network.
    pub fn network(&self) -> &Network {
        &self.cx.network
    }

    /// How good the current network is.
    pub fn quality(&self) -> Quality {
        self.cx.network_notes().quality
    }

    /// The driver has urgent news of its own to store, so `Save` is raised as for the router's.
    pub fn save_soon(&mut self) {
        self.cx.save(true);
    }

    /// The memory, if it has changed since the last snapshot.
    pub fn snapshot(&mut self) -> Option<Memory> {
        self.cx.snapshot()
    }

    /// The next thing to do.
    pub fn poll_action(&mut self) -> Option<Action> {
        self.cx.actions.pop_front()
    }

    /// When to call [`Self::handle_timeout`]. `None` once the last connection has closed.
    pub fn poll_timeout(&self) -> Option<Time> {
        self.sites.values().filter_map(Site::wake).min()
    }

    /// Runs the timers that are due.
    pub fn handle_timeout(&mut self, now: Time) {
        self.cx.now = now;
        for site in self.sites.values_mut().filter(|site| site.wake().is_some_and(|at| at <= now)) {
            site.advance(&mut self.cx);
        }
        self.trim_paused();
    }
}

/// Events about requests.
impl Router {
    /// Takes a request. `Send` or `Fail` will follow.
    pub fn submit(&mut self, now: Time, info: &RequestInfo) -> RequestId {
        let site = self.site_for(&info.origin, info.scope, false);
        let id = RequestId { site, serial: self.cx.next_serial() };
        self.on(now, site, |site, _| site.submit(now, id.serial, Some(info)));
        id
    }

    /// Opens the connection that a request to `origin` would use. `Finish` or `Fail` will follow.
    pub fn preconnect(&mut self, now: Time, origin: &Origin, scope: Scope) -> RequestId {
        let (site, serial) = (self.site_for(origin, scope, false), self.cx.next_serial());
        self.on(now, site, |site, _| site.submit(now, serial, None));
        RequestId { site, serial }
    }

    /// Opens HTTP/3 to `origin` ahead of any request, if one would use it. The handshake starts at
    /// `guess` without waiting for the lookup, and carries nothing unless the lookup agrees.
    pub fn warm_up(&mut self, now: Time, origin: &Origin, scope: Scope, guess: Option<IpAddr>) {
        let site = self.site_for(origin, scope, false);
        self.on(now, site, |site, cx| site.warm_up(cx, guess));
    }

    /// The caller gave up. The driver stops the attempt itself.
    pub fn cancel(&mut self, now: Time, request: RequestId) {
        self.on(now, request.site, |site, _| site.cancel(now, request.serial));
        self.trim_idle();
    }

    /// The server allows no stream for this attempt yet. It waits, unless an `Abort` follows.
    pub fn out_of_streams(&mut self, now: Time, attempt: Attempt) {
        self.on(now, attempt.request.site, |site, cx| site.out_of_streams(cx, attempt));
    }

    /// A final response head arrived.
    pub fn response(
        &mut self,
        now: Time,
        attempt: Attempt,
        status: StatusCode,
        headers: &HeaderMap,
    ) -> Verdict {
        self.on(now, attempt.request.site, |site, cx| site.response(cx, attempt, status, headers))
            .unwrap_or(Verdict::Discard)
    }

    /// The caller wants body bytes, and there are none yet.
    pub fn waiting(&mut self, now: Time, attempt: Attempt) {
        self.cx.now = now;
        if let Some(site) = self.sites.get_mut(&attempt.request.site) {
            site.waiting(&mut self.cx, attempt);
        }
    }

    /// The caller wants body bytes, and the last attempt was aborted.
    pub fn wanted(&mut self, now: Time, request: RequestId) {
        self.on(now, request.site, |site, _| site.unshelve(now, request.serial));
    }

    /// Body bytes are about to go to the caller. If this returns false they must not.
    #[must_use]
    pub fn data(&mut self, now: Time, attempt: Attempt, bytes: u64) -> bool {
        self.cx.now = now;
        let site = self.sites.get_mut(&attempt.request.site);
        site.is_some_and(|site| site.data(&mut self.cx, attempt, bytes))
    }

    /// The body ended in order. Returns whether it is whole; if not, an action follows.
    #[must_use]
    pub fn finished(&mut self, now: Time, attempt: Attempt) -> bool {
        let whole = self.on(now, attempt.request.site, |site, cx| site.finished(cx, attempt));
        self.trim_idle();
        whole.unwrap_or(false)
    }

    /// The attempt failed. An action says what comes next.
    pub fn failed(&mut self, now: Time, attempt: Attempt, failure: Failure) {
        self.on(now, attempt.request.site, |site, cx| site.failed(cx, attempt, failure));
    }
}

/// Events about lookups and connections.
impl Router {
    /// The answer to `Resolve`.
    pub fn resolved(&mut self, now: Time, lookup: LookupId, answer: Result<Resolution, String>) {
        self.on(now, lookup.site, |site, cx| site.resolved(cx, lookup.serial, answer));
    }

    /// A QUIC connection can carry requests in 0-RTT.
    pub fn early_data_ready(&mut self, now: Time, conn: ConnId) {
        self.on(now, conn.site, |site, cx| site.early_data_ready(cx, conn.serial));
    }

    /// A QUIC connection's server has shown whether it is a Fulmar edge.
    pub fn identified(&mut self, now: Time, conn: ConnId, is_edge: bool) {
        self.on(now, conn.site, |site, cx| site.identified(cx, conn.serial, is_edge));
    }

    /// A handshake is over. The connection carries up to `streams` requests at once.
    pub fn connected(&mut self, now: Time, conn: ConnId, protocol: Protocol, streams: usize) {
        self.on(now, conn.site, |site, cx| site.connected(cx, conn.serial, protocol, streams));
        self.trim_idle();
    }

    /// The server wants no more requests on this connection.
    pub fn going_away(&mut self, now: Time, conn: ConnId) {
        self.on(now, conn.site, |site, _| site.retire(conn.serial));
    }

    /// Only the metered link carries this QUIC connection, though TCP works on the preferred one.
    pub fn udp_blocked(&mut self, now: Time, conn: ConnId) {
        self.on(now, conn.site, |site, cx| site.udp_blocked(cx, conn.serial));
    }

    /// A connection ended, or could not be made.
    ///
    /// Requests on one that was open report their own ends, since a whole response may still be
    /// waiting to be read.
    pub fn closed(&mut self, now: Time, conn: ConnId, failure: Failure) {
        self.on(now, conn.site, |site, cx| site.closed(cx, conn.serial, failure));
    }

    /// The answer to `Inspect`. It is welcome at other times too.
    pub fn path(&mut self, now: Time, conn: ConnId, report: &PathReport) {
        self.on(now, conn.site, |site, cx| site.path(cx, conn.serial, report));
    }
}

/// The relay.
impl Router {
    /// Asks for a seat on the relay's connection, for a tunnel to `origin`. `Send` or `Fail` will
    /// follow, and `cancel` gives the seat up. `None` if there is no relay.
    pub fn open_tunnel(&mut self, now: Time, origin: &Origin, scope: Scope) -> Option<RequestId> {
        let (relay, arm) =
            (self.cx.config.relay.as_ref()?.origin().clone(), self.arm(origin.host()));
        let (site, serial) = (self.site_for(&relay, scope, true), self.cx.next_serial());
        self.on(now, site, |site, cx| site.open_tunnel(cx, serial, arm));
        Some(RequestId { site, serial })
    }

    /// For a connection that the host makes by itself: how long the relay is to be tried alone, or
    /// `None` to go directly.
    pub fn relay_head_start(
        &mut self,
        now: Time,
        origin: &Origin,
        scope: Scope,
    ) -> Option<Duration> {
        self.cx.config.relay.as_ref().filter(|relay| relay.covers(origin))?;
        let site = self.site_for(origin, scope, false);
        self.on(now, site, Site::relay_head_start)?
    }

    /// A new tunnel has answered a TLS hello in the time `relayed`. Returns whether to time the
    /// direct way too.
    pub fn wants_echoes(
        &mut self,
        now: Time,
        origin: &Origin,
        scope: Scope,
        relayed: Duration,
    ) -> bool {
        let site = self.site_for(origin, scope, false);
        self.sites.get_mut(&site).is_some_and(|site| site.wants_echoes(now, relayed))
    }

    /// Takes news of the tunnels to `origin`.
    pub fn tunnel_news(&mut self, now: Time, origin: &Origin, scope: Scope, news: TunnelNews) {
        let site = self.site_for(origin, scope, false);
        self.on(now, site, |site, cx| site.tunnel_news(cx, news));
    }
}

impl Router {
    fn on<T>(
        &mut self,
        now: Time,
        site: u64,
        event: impl FnOnce(&mut Site, &mut Context) -> T,
    ) -> Option<T> {
        self.cx.now = now;
        let site = self.sites.get_mut(&site)?;
        let result = event(site, &mut self.cx);
        site.advance(&mut self.cx);
        self.trim_paused();
        Some(result)
    }

    fn each_site(&mut self, now: Time, event: fn(&mut Site, &mut Context)) {
        self.cx.now = now;
        for site in self.sites.values_mut() {
            event(site, &mut self.cx);
            site.advance(&mut self.cx);
        }
    }

    fn site_for(&mut self, origin: &Origin, scope: Scope, as_relay: bool) -> u64 {
        if let Some((&id, _)) =
            self.sites.iter().find(|(_, site)| site.serves(origin, scope, as_relay))
        {
            return id;
        }
        let unused = self.sites.values().filter(|site| site.is_unused()).count();
        let mut excess = unused.saturating_sub(MAX_UNUSED_SITES);
        self.sites.retain(|_, site| {
            let goes = excess > 0 && site.is_unused();
            excess -= usize::from(goes);
            !goes
        });
        let id = self.cx.next_serial();
        self.sites.insert(id, Site::new(id, origin.clone(), scope, as_relay));
        id
    }

    /// Evicts the bodies that have been paused longest: down to the limit those that may be shelved,
    /// and then down to the ceiling any large one.
    fn trim_paused(&mut self) {
        if !std::mem::take(&mut self.cx.newly_paused) {
            return;
        }
        let mut paused: Vec<_> = self.sites.values().flat_map(Site::paused).collect();
        let held: u64 = paused.iter().map(|body| body.bytes).sum();
        paused.retain(|body| body.large);
        let (shelvable, kept): (Vec<_>, Vec<_>) = paused.into_iter().partition(|it| it.may_shelve);
        let kept_bytes = kept.iter().map(|body| body.bytes).sum();
        for (mut bodies, mut held, limit) in
            [(shelvable, held, MAX_PAUSED_BYTES), (kept, kept_bytes, PAUSED_CEILING)]
        {
            while held > limit
                && let Some(oldest) = (0..bodies.len()).min_by_key(|&index| bodies[index].since)
            {
                let body = bodies.remove(oldest);
                held -= body.bytes;
                if let Some(site) = self.sites.get_mut(&body.id.site) {
                    site.evict(&mut self.cx, body.id.serial);
                    site.advance(&mut self.cx);
                }
            }
        }
    }

    /// Closes the connections that have been unused longest, down to the limit.
    fn trim_idle(&mut self) {
        loop {
            let idle = || self.sites.values().flat_map(Site::idle_connections);
            let over = idle().count() > self.cx.config.max_idle;
            let Some((_, conn)) = over.then(|| idle().min()).flatten() else { return };
            self.on(self.cx.now, conn.site, |site, _| site.retire(conn.serial));
        }
    }
}

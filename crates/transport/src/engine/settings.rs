//! Turns our settings into the engine's.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use noq_proto::crypto::rustls::QuicServerConfig;
use noq_proto::{MtuDiscoveryConfig, ServerConfig, TransportConfig};

use super::gate::Gates;
use super::tokens::{TokenClock, TokenKey};
use crate::config::Config;
use crate::datagram::{MAX_MTU, MIN_MTU};
use crate::error::SetupError;
use crate::handshake;
use crate::stream::Side;

/// One for each link, and one to open while another is being closed.
const MAX_PATHS: u32 = 3;

pub(super) const NO_INITIAL_SUITE: SetupError =
    SetupError::Tls("it lacks TLS13_AES_128_GCM_SHA256");

pub(super) fn transport(config: &Config, side: Side) -> Arc<TransportConfig> {
    let controller = config.stock_controller.clone().map(|stock| stock.0);
    // One probe, straight at the top: a search would spend five packets and five round trips,
    // and the sizes in between save under 1% of headers.
    let mut discovery = MtuDiscoveryConfig::default();
    discovery.upper_bound(MAX_MTU as u16).minimum_change(((MAX_MTU - MIN_MTU) * 3 / 4) as u16);
    // What the engine takes for a black hole is a burst of loss, since the sender falls back from a
    // real one first. So it probes again at once, and soon after loss has taken all three probes.
    discovery.black_hole_cooldown(Duration::ZERO).interval(Duration::from_secs(30));

    let mut transport = TransportConfig::default();
    transport
        .congestion_controller_factory(Arc::new(Gates(controller)))
        .mtu_discovery_config(Some(discovery))
        .initial_rtt(config.hint.first_rtt())
        .max_idle_timeout(config.idle_timeout.try_into().ok())
        .max_concurrent_bidi_streams(config.max_streams.into())
        // HTTP/3 needs three, and peers open a few more of reserved types.
        .max_concurrent_uni_streams(16u32.into())
        .stream_receive_window(config.stream_window.into())
        .receive_window(config.connection_window.into())
        .max_concurrent_multipath_paths(if config.offers_multipath(side) { MAX_PATHS } else { 0 })
        .datagram_receive_buffer_size(None);
    #[expect(deprecated, reason = "nothing else sets the default of streams that the peer opens")]
    transport.send_fairness(false);
    Arc::new(transport)
}

/// A server's certificates, and the key and clock of its address tokens.
#[derive(Clone)]
pub(crate) struct ServerKeys {
    pub(super) base: Arc<ServerConfig>,
    pub(super) clock: Arc<TokenClock>,
}

impl ServerKeys {
    pub(crate) fn new(tls: Arc<rustls::ServerConfig>) -> Result<Self, SetupError> {
        if !matches!(tls.max_early_data_size, 0 | u32::MAX) {
            return Err(SetupError::Tls("max_early_data_size must be 0 or u32::MAX"));
        }
        let crypto = QuicServerConfig::try_from(tls).map_err(|_| NO_INITIAL_SUITE)?;
        let clock = Arc::new(TokenClock::default());
        let mut base = ServerConfig::with_crypto(Arc::new(crypto));
        // A Retry's token outlasts any handshake, though it is dated in whole seconds.
        base.time_source(clock.clone())
            .retry_token_lifetime(handshake::LONGEST + Duration::from_secs(2));
        Ok(Self { base: Arc::new(base), clock })
    }

    pub(crate) fn share_tokens(&mut self, secret: &[u8; 32], now: Instant, date: SystemTime) {
        self.clock = Arc::new(TokenClock::at(now, date));
        let base = Arc::make_mut(&mut self.base);
        base.token_key(Arc::new(TokenKey::new(secret))).time_source(self.clock.clone());
    }
}

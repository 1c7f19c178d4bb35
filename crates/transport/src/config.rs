//! The settings of a connection.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::congestion::Congestion;
use crate::engine::{StockController, TokenCache};
use crate::rate::Rate;
use crate::stream::Side;

/// How a client uses its metered link beside its preferred one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Multipath {
    /// Only while the preferred one has failed.
    Handover,
    /// Also for whatever is overdue on it.
    Interactive,
    /// Both at once, wherever that is quicker.
    Aggregate,
}

impl Multipath {
    /// Its name in records and on the command line.
    pub fn as_str(self) -> &'static str {
        ["handover", "interactive", "aggregate"][self as usize]
    }
}

/// One of a client's two ways to the network.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Link {
    /// Such as Wi-Fi.
    #[default]
    Preferred,
    /// Such as cellular.
    Metered,
}

/// What an earlier connection measured on the same network.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct PathHint {
    /// The round trip, which times the handshake's copies and timeouts.
    pub rtt: Option<Duration>,
    /// The rate at which this end could send. It enlarges the first window.
    pub rate: Option<Rate>,
    /// The share of packets lost, from 0 to 1. The peer is told, so that it can repair its first
    /// response.
    pub loss: f64,
}

impl PathHint {
    /// The round trip assumed before the first sample.
    pub(crate) fn first_rtt(&self) -> Duration {
        let guess = self.rtt.unwrap_or(Duration::from_millis(100));
        guess.clamp(Duration::from_millis(10), Duration::from_secs(1))
    }
}

/// Opens the qlog of the connection with this ID, in hexadecimal. Each write is of whole records.
pub type QlogOpener =
    Arc<dyn Fn(&str) -> Option<Box<dyn std::io::Write + Send + Sync>> + Send + Sync>;

/// The settings of a connection. Clones share the address tokens that servers hand out.
#[derive(Clone)]
pub struct Config {
    pub(crate) congestion: Congestion,
    pub(crate) stock_controller: Option<StockController>,
    pub(crate) first_window: u32,
    pub(crate) copies: bool,
    pub(crate) repair: bool,
    pub(crate) data_saver: bool,
    pub(crate) hint: PathHint,
    pub(crate) idle_timeout: Duration,
    pub(crate) max_streams: u32,
    pub(crate) stream_window: u32,
    pub(crate) connection_window: u32,
    pub(crate) send_buffer: u32,
    pub(crate) multipath: Option<(Multipath, Link)>,
    accepts_multipath: bool,
    pub(crate) tokens: TokenCache,
    pub(crate) qlog: Option<QlogOpener>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            congestion: Congestion::Goodput,
            stock_controller: None,
            first_window: 48_000,
            copies: true,
            repair: true,
            data_saver: false,
            hint: PathHint::default(),
            idle_timeout: Duration::from_secs(30),
            max_streams: 128,
            stream_window: 4 << 20,
            connection_window: 12 << 20,
            send_buffer: 8 << 20,
            multipath: None,
            accepts_multipath: true,
            tokens: TokenCache::default(),
            qlog: None,
        }
    }
}

impl Config {
    /// QUIC as most libraries ship it: Cubic, with no copies and no repair.
    pub fn stock() -> Self {
        Self::default().controller(Congestion::Cubic).copies(false).repair(false)
    }

    /// The congestion controller. The default is [`Congestion::Goodput`].
    pub fn controller(mut self, congestion: Congestion) -> Self {
        self.stock_controller = StockController::of(&congestion);
        self.congestion = congestion;
        self
    }

    /// The bytes that [`Congestion::Goodput`] sends before it knows the path, from 2,400 to a
    /// million. The default, 48,000, is Chromium's 32 packets; RFC 9002 §7.2 has ten. More saves a
    /// round trip on larger replies, and overflows more small buffers.
    pub fn first_window(mut self, bytes: u32) -> Self {
        self.first_window = bytes.clamp(2_400, 1_000_000);
        self
    }

    /// Whether handshakes and small flights are sent again without waiting for a timeout. On by
    /// default: receivers drop duplicates, so it works with any peer.
    pub fn copies(mut self, on: bool) -> Self {
        self.copies = on;
        self
    }

    /// Whether repair is offered. On by default: it costs nothing until packets are lost.
    pub fn repair(mut self, on: bool) -> Self {
        self.repair = on;
        self
    }

    /// Sends no copies and no repair, and asks the peer to do the same. Off by default.
    pub fn data_saver(mut self, on: bool) -> Self {
        self.data_saver = on;
        self
    }

    /// What is already known of the path. Measurements soon replace it.
    pub fn path_hint(mut self, hint: PathHint) -> Self {
        self.hint = hint;
        self
    }

    /// How long a silent connection lives. The default, 30 s, is about what NATs give UDP. The
    /// shorter of the two ends' holds, and while a response is due both keep it from running out.
    pub fn idle_timeout(mut self, timeout: Duration) -> Self {
        self.idle_timeout = timeout;
        self
    }

    /// How many requests the peer may have open. RFC 9114 §6.1 asks for 100; the default is 128.
    pub fn max_streams(mut self, streams: u32) -> Self {
        self.max_streams = streams;
        self
    }

    /// Unread bytes that the peer may send on one stream. The default, 4 MiB, is also the most:
    /// under heavy loss a larger window can hold more gaps than the engine accepts.
    pub fn stream_window(mut self, bytes: u32) -> Self {
        self.stream_window = bytes.min(4 << 20);
        self
    }

    /// Unread bytes that the peer may send in all. The default, 12 MiB, keeps two unread streams
    /// from starving a third.
    pub fn connection_window(mut self, bytes: u32) -> Self {
        self.connection_window = bytes;
        self
    }

    /// The most bytes kept until they are acknowledged. The default is 8 MiB. Below it, the
    /// buffer is two congestion windows and 512 KiB, or at a client a quarter of a second's worth if
    /// that is less. HTTP/3 may add up to 16 KiB for each stream, so that
    /// short messages don't wait for room.
    pub fn send_buffer(mut self, bytes: u32) -> Self {
        self.send_buffer = bytes;
        self
    }

    /// Gives a client two links, and has it connect by `first`. Its driver must then follow
    /// [`Connection::wants_link`](crate::Connection::wants_link).
    pub fn multipath(mut self, mode: Multipath, first: Link) -> Self {
        self.multipath = Some((mode, first));
        self
    }

    /// Whether a server lets clients use several paths (RFC 10069). It does by default.
    pub fn accept_multipath(mut self, on: bool) -> Self {
        self.accepts_multipath = on;
        self
    }

    pub(crate) fn offers_multipath(&self, side: Side) -> bool {
        match side {
            Side::Client => self.multipath.is_some(),
            Side::Server => self.accepts_multipath,
        }
    }

    /// Takes out one of the address tokens that `server` has handed out, to be used later.
    pub fn take_token(&self, server: &str) -> Option<Vec<u8>> {
        self.tokens.take_one(server)
    }

    /// Puts one back, for the next connection to `server`.
    pub fn add_token(&self, server: &str, token: Vec<u8>) {
        self.tokens.add(server, token.into());
    }

    /// Starts again with no tokens, and shares none with earlier clones or their connections.
    pub fn forget_tokens(&mut self) {
        self.tokens = TokenCache::default();
    }

    /// Writes a qlog of each connection that a client opens to what `opener` returns.
    pub fn qlog(mut self, opener: QlogOpener) -> Self {
        self.qlog = Some(opener);
        self
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config")
            .field("congestion", &self.congestion)
            .field("copies", &self.copies)
            .field("repair", &self.repair)
            .field("data_saver", &self.data_saver)
            .finish_non_exhaustive()
    }
}

//! Feeds arbitrary input to the relay's private parsers. Nothing may panic.

use super::{hello, proxy, tunnel};

/// Takes `bytes` as what a client sends to the loopback proxy, and `answer` as a relay's fields.
pub fn fuzz_relay(bytes: &[u8], answer: &http::HeaderMap) {
    let _ = proxy::parse(&String::from_utf8_lossy(bytes), "secret");
    hello::is_whole(bytes);
    tunnel::connect_time(answer);
}

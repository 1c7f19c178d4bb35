//! A request's record, as C reads it.

use std::ffi::{CString, c_char};
use std::time::Duration;

use crate::text::c_string;

/// The main fields of a request's record. A figure is -1 where it is unknown. Later versions may
/// add fields at the end.
#[repr(C)]
pub struct Record {
    /// "tcp", "http3", "http3-no-repair" or "http3-no-relay".
    pub arm: *const c_char,
    /// Why it went by its protocol, such as "alt-svc" or "h3-broken". Empty if it was never sent.
    pub why: *const c_char,
    pub status: i32,
    /// How many times it, or a request for the rest of its body, was sent.
    pub attempts: u32,
    /// Body bytes, before decoding.
    pub bytes_sent: u64,
    pub bytes_received: u64,
    /// The lookup and the handshake, if it waited for a new connection.
    pub dns_us: i64,
    pub handshake_us: i64,
    /// From the start to the response's head, and to the end.
    pub first_byte_us: i64,
    pub last_byte_us: i64,
    /// The round trip at the end. Only for HTTP/3 and the relay.
    pub rtt_us: i64,
    /// Whether it went through the relay.
    pub relayed: bool,
    /// What its connection moved on the metered link since that connection's last record.
    pub metered_bytes: u64,
}

/// A [`Record`] with the text that it points to.
pub(crate) struct Described {
    pub(crate) fields: Record,
    pub(crate) json: CString,
    _text: [CString; 2],
}

impl Described {
    pub(crate) fn new(record: &fulmar::Record) -> Self {
        let text = [record.arm.as_str(), record.why.map_or("", |why| why.as_str())].map(c_string);
        let micros = |span: Option<Duration>| span.map_or(-1, |span| span.as_micros() as i64);
        let fields = Record {
            arm: text[0].as_ptr(),
            why: text[1].as_ptr(),
            status: record.status.map_or(-1, i32::from),
            attempts: record.attempts,
            bytes_sent: record.bytes_sent,
            bytes_received: record.bytes_received,
            dns_us: micros(record.dns),
            handshake_us: micros(record.handshake),
            first_byte_us: micros(record.first_byte),
            last_byte_us: micros(record.last_byte),
            rtt_us: micros(record.rtt),
            relayed: record.relayed,
            metered_bytes: record.metered_bytes,
        };
        Self { fields, json: c_string(record.to_json()), _text: text }
    }
}

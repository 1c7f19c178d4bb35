//! Records, as `Records.kt` and `RequestRecord.kt` read them.

use std::time::Duration;

use fulmar::Record;

use crate::message::Writer;

/// The tag by which Java finds a record's request again. The app never sees it.
const KEY: &str = "\0";

pub(crate) fn json(record: &Record) -> String {
    let mut record = record.clone();
    record.tags.remove(KEY);
    record.to_json()
}

pub(crate) fn message(record: &Record) -> Writer {
    let words = [
        record.tags.get(KEY).map(String::as_str),
        Some(record.arm.as_str()),
        record.protocol.map(|protocol| protocol.as_str()),
        record.why.map(|why| why.as_str()),
        record.error.map(|error| error.as_str()),
    ];
    let head = Writer::default()
        .bytes(json(record))
        .each(words.map(Option::unwrap_or_default))
        .number(record.status.map_or(-1, i64::from))
        .number(record.attempts)
        .number(record.relayed)
        .number(record.bytes_sent as i64)
        .number(record.bytes_received as i64)
        .number(record.metered_bytes as i64);
    let nanos = |span: Option<Duration>| span.map_or(-1, |span| span.as_nanos() as i64);
    let spans = [record.dns, record.handshake, record.first_byte, record.last_byte];
    spans.map(nanos).into_iter().fold(head, Writer::number)
}

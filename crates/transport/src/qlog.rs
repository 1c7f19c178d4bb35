//! A connection's qlog, as a JSON text sequence (draft-ietf-quic-qlog-quic-events).
//!
//! The engine can write one too, but it knows neither the real window nor of repair, and merely
//! compiling that in makes every connection format each of its packets. No text here
//! comes from the peer, so none needs escaping.

use std::fmt::{Arguments, Write as _};
use std::io::Write;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use crate::engine::{self, Plaintext};
use crate::frame::{self, Frame, Reader};
use crate::packet::Space;
use crate::sender::Sender;
use crate::stats::Stats;

/// The transport parameters that are integers (RFC 9000 §18.2).
const PARAMETERS: [(u64, &str); 11] = [
    (0x01, "max_idle_timeout"),
    (0x03, "max_udp_payload_size"),
    (0x04, "initial_max_data"),
    (0x05, "initial_max_stream_data_bidi_local"),
    (0x06, "initial_max_stream_data_bidi_remote"),
    (0x07, "initial_max_stream_data_uni"),
    (0x08, "initial_max_streams_bidi"),
    (0x09, "initial_max_streams_uni"),
    (0x0a, "ack_delay_exponent"),
    (0x0b, "max_ack_delay"),
    (0x0e, "active_connection_id_limit"),
];

pub(crate) struct Qlog {
    out: Box<dyn Write + Send + Sync>,
    start: Instant,
    /// What has yet to be written.
    text: Text,
    /// What was last written of the events that are written only when they change.
    recovery: [u64; 5],
    protection: [u64; 4],
    told_parameters: bool,
    told_close: bool,
}

impl Qlog {
    pub(crate) fn new(
        now: Instant,
        out: Box<dyn Write + Send + Sync>,
        id: &str,
        remote: SocketAddr,
    ) -> Self {
        let (mut text, recovery, protection, told_parameters, told_close) = Default::default();
        Text::put(
            &mut text,
            format_args!(
                "\x1e{{\"file_schema\":\"urn:ietf:params:qlog:file:sequential\",\
                 \"serialization_format\":\"application/qlog+json-seq\",\"trace\":{{\
                 \"common_fields\":{{\"group_id\":\"{id}\",\
                 \"reference_time\":{{\"clock_type\":\"monotonic\",\"epoch\":\"unknown\"}}}},\
                 \"event_schemas\":[\"urn:ietf:params:qlog:events:quic\"],\
                 \"vantage_point\":{{\"type\":\"client\"}}}}}}\n"
            ),
        );
        let (ip, port, v) = (remote.ip(), remote.port(), if remote.is_ipv4() { 4 } else { 6 });
        text.begin(Duration::ZERO, "quic:connection_started").put(format_args!(
            r#""local":{{}},"remote":{{"ip_v{v}":"{ip}","port_v{v}":{port},"connection_ids":["{id}"]}}"#
        ));
        text.end();
        Self { out, start: now, text, recovery, protection, told_parameters, told_close }
    }

    /// Writes what has happened since the last call.
    pub(crate) fn catch_up(
        &mut self,
        now: Instant,
        engine: &mut engine::Connection,
        sender: &mut Sender,
        it: &Stats,
    ) {
        let (text, time) = (&mut self.text, now - self.start);
        for Plaintext { sent, first_byte, number, len, payload } in engine.take_plaintexts() {
            let early = first_byte & 0xb0 == 0x90;
            let exponent = if sent { 3 } else { engine.ack_delay_exponent() };
            text.begin(time, if sent { "quic:packet_sent" } else { "quic:packet_received" })
                .header(if early { "0RTT" } else { packet_type(Space::of(first_byte)) }, number)
                .raw(len as u64)
                .put(format_args!(r#""frames":["#));
            frame::frames(&payload).for_each(|frame| describe(text, frame, exponent));
            text.close(']').end();
        }
        for (space, number) in std::mem::take(&mut sender.path.just_lost) {
            text.begin(time, "quic:packet_lost").header(packet_type(space), number).end();
        }

        if !self.told_parameters
            && let Some(encoded) = engine.peer_parameters()
        {
            self.told_parameters = true;
            text.begin(time, "quic:parameters_set").word("initiator", "remote");
            for (id, value) in frame::parameters(&encoded) {
                PARAMETERS.iter().find(|it| it.0 == id).map(|it| text.number(it.1, value));
            }
            text.end();
        }
        let (window, rate) = sender.window_and_rate(engine);
        let recovery = [
            sender.path.rtt.min().as_micros() as u64,
            sender.path.rtt.smoothed().as_micros() as u64,
            window,
            sender.path.log.in_flight(),
            rate.bytes_per_second().saturating_mul(8),
        ];
        if std::mem::replace(&mut self.recovery, recovery) != recovery {
            text.begin(time, "quic:recovery_metrics_updated")
                .millis("min_rtt", recovery[0])
                .millis("smoothed_rtt", recovery[1])
                .number("congestion_window", recovery[2])
                .number("bytes_in_flight", recovery[3])
                .number("pacing_rate", recovery[4])
                .end();
        }
        let protection = [it.copies_sent, it.repair_sent, it.repair_received, it.packets_recovered];
        if std::mem::replace(&mut self.protection, protection) != protection {
            text.begin(time, "fulmar:protection_updated")
                .number("copies_sent", it.copies_sent)
                .number("repair_sent", it.repair_sent)
                .number("repair_received", it.repair_received)
                .number("packets_recovered", it.packets_recovered)
                .end();
        }
        if engine.is_closed() && !std::mem::replace(&mut self.told_close, true) {
            text.begin(time, "quic:connection_closed").end();
        }
        // Unbuffered, since a phone's process is killed without notice. A full disk must not end
        // the connection.
        let _ = self.out.write_all(text.0.as_bytes());
        text.0.clear();
    }
}

/// JSON being written. Each value is followed by a comma, which [`Self::close`] takes back.
#[derive(Default)]
struct Text(String);

impl Text {
    fn put(&mut self, text: Arguments<'_>) -> &mut Self {
        // A string takes anything.
        let _ = self.0.write_fmt(text);
        self
    }

    fn close(&mut self, bracket: char) -> &mut Self {
        if self.0.ends_with(',') {
            self.0.pop();
        }
        self.put(format_args!("{bracket},"))
    }

    /// Opens an event and its data.
    fn begin(&mut self, time: Duration, name: &str) -> &mut Self {
        self.put(format_args!("\x1e{{")).millis("time", time.as_micros() as u64).word("name", name);
        self.put(format_args!(r#""data":{{"#))
    }

    fn end(&mut self) {
        self.close('}').close('}').0.pop();
        self.put(format_args!("\n"));
    }

    fn word(&mut self, key: &str, word: &str) -> &mut Self {
        self.put(format_args!(r#""{key}":"{word}","#))
    }

    fn number(&mut self, key: &str, number: u64) -> &mut Self {
        self.put(format_args!(r#""{key}":{number},"#))
    }

    fn millis(&mut self, key: &str, micros: u64) -> &mut Self {
        self.put(format_args!(r#""{key}":{}.{:03},"#, micros / 1000, micros % 1000))
    }

    fn raw(&mut self, length: u64) -> &mut Self {
        self.put(format_args!(r#""raw":{{"length":{length}}},"#))
    }

    fn header(&mut self, kind: &str, number: u64) -> &mut Self {
        self.put(format_args!(r#""header":{{"packet_type":"{kind}","packet_number":{number}}},"#))
    }

    fn frame(&mut self, kind: &str) -> &mut Self {
        self.put(format_args!("{{")).word("frame_type", kind)
    }
}

fn packet_type(space: Space) -> &'static str {
    ["initial", "handshake", "1RTT"][space as usize]
}

/// Tokens and connection IDs are left out: whoever has them can end or track the connection.
fn describe(text: &mut Text, frame: Frame<'_>, ack_delay_exponent: u64) {
    match frame {
        Frame::Padding(len) => text.frame("padding").raw(len as u64),
        Frame::Ack(_, ack) => {
            let delay = ack.delay.saturating_mul(1 << ack_delay_exponent);
            text.frame("ack").millis("ack_delay", delay).number("ce", ack.marks);
            text.put(format_args!(r#""acked_ranges":["#));
            for range in ack.ranges.iter().rev() {
                text.put(format_args!("[{},{}],", range.start(), range.end()));
            }
            text.close(']')
        }
        Frame::Crypto { offset, len } => text.frame("crypto").number("offset", offset).raw(len),
        Frame::Stream { id, offset, len, fin } => {
            text.frame("stream").number("stream_id", id).number("offset", offset).raw(len);
            text.put(format_args!(r#""fin":{fin}"#))
        }
        Frame::Other { kind, integers } => {
            let ((name, fields), mut reader) =
                (frame::layout(kind).unwrap_or_default(), Reader(integers));
            text.frame(name);
            for field in fields {
                reader.varint().map(|value| text.number(field, value));
            }
            match kind {
                0x04 | 0x05 => text.word("error", "unknown"),
                0x12 | 0x16 => text.word("stream_type", "bidirectional"),
                0x13 | 0x17 => text.word("stream_type", "unidirectional"),
                0x1c => text.word("error_space", "transport"),
                0x1d => text.word("error_space", "application"),
                _ => text,
            }
        }
        Frame::Unreadable => text.frame("unknown"),
    }
    .close('}');
}

//! A connection's qlog, as a JSON text sequence (draft-ietf-quic-qlog-quic-events).
//!
//! The engine can write one too, but it knows neither the real window nor of repair, and merely
//! compiling that in makes every connection format each of its packets.

use std::io::Write;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::connection::Connection;
use crate::engine::Plaintext;
use crate::frame::{self, Frame, Reader};
use crate::packet::Space;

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
    /// What was last written of each event that is written only when it changes.
    last: [Value; 3],
}

impl Qlog {
    pub(crate) fn new(
        now: Instant,
        out: Box<dyn Write + Send + Sync>,
        id: &str,
        remote: SocketAddr,
    ) -> Self {
        let mut qlog = Self { out, start: now, last: Default::default() };
        let clock = json!({ "clock_type": "monotonic", "epoch": "unknown" });
        qlog.write(&json!({
            "file_schema": "urn:ietf:params:qlog:file:sequential",
            "serialization_format": "application/qlog+json-seq",
            "trace": {
                "common_fields": { "group_id": id, "reference_time": clock },
                "event_schemas": ["urn:ietf:params:qlog:events:quic"],
                "vantage_point": { "type": "client" },
            },
        }));
        let (ip, port) = if remote.is_ipv4() { ("ip_v4", "port_v4") } else { ("ip_v6", "port_v6") };
        let remote = json!({ ip: remote.ip(), port: remote.port(), "connection_ids": [id] });
        qlog.event(now, "quic:connection_started", json!({ "local": {}, "remote": remote }));
        qlog
    }

    /// Writes what has happened since the last call.
    pub(crate) fn catch_up(&mut self, now: Instant, connection: &mut Connection) {
        let (engine, sender) = (&mut connection.engine, &mut connection.lanes.first_mut().sender);
        for packet in engine.take_plaintexts() {
            let Plaintext { sent, first_byte, number, len, payload } = packet;
            let mut header = header(Space::of(first_byte), number);
            if first_byte & 0xb0 == 0x90 {
                header["packet_type"] = "0RTT".into();
            }
            let exponent = if sent { 3 } else { engine.ack_delay_exponent() };
            let frames: Value = frame::frames(&payload).map(|f| describe(f, exponent)).collect();
            let name = if sent { "quic:packet_sent" } else { "quic:packet_received" };
            self.event(now, name, json!({ "header": header, "frames": frames, "raw": raw(len) }));
        }
        for (space, number) in std::mem::take(&mut sender.path.just_lost) {
            self.event(now, "quic:packet_lost", json!({ "header": header(space, number) }));
        }

        if self.last[0].is_null()
            && let Some(encoded) = engine.peer_parameters()
        {
            let named = |(id, value)| Some((PARAMETERS.iter().find(|p| p.0 == id)?.1, value));
            let mut parameters: Value = frame::parameters(&encoded).filter_map(named).collect();
            parameters["initiator"] = "remote".into();
            self.update(now, 0, "quic:parameters_set", parameters);
        }
        let (window, rate) = sender.window_and_rate(engine);
        let recovery = json!({
            "min_rtt": milliseconds(sender.path.rtt.min()),
            "smoothed_rtt": milliseconds(sender.path.rtt.smoothed()),
            "congestion_window": window,
            "bytes_in_flight": sender.path.log.in_flight(),
            "pacing_rate": rate.bytes_per_second().saturating_mul(8),
        });
        self.update(now, 1, "quic:recovery_metrics_updated", recovery);
        let stats = connection.stats();
        let protection = json!({
            "copies_sent": stats.copies_sent,
            "repair_sent": stats.repair_sent,
            "repair_received": stats.repair_received,
            "packets_recovered": stats.packets_recovered,
        });
        self.update(now, 2, "fulmar:protection_updated", protection);
        if connection.is_closed() {
            // The process may exit while the connection drains.
            let _ = self.out.flush();
        }
    }

    fn update(&mut self, now: Instant, slot: usize, name: &str, data: Value) {
        if self.last[slot] != data {
            self.last[slot] = data.clone();
            self.event(now, name, data);
        }
    }

    fn event(&mut self, now: Instant, name: &str, data: Value) {
        self.write(&json!({ "time": milliseconds(now - self.start), "name": name, "data": data }));
    }

    /// A full disk must not end the connection.
    fn write(&mut self, record: &Value) {
        let _ = writeln!(self.out, "\x1e{record}");
    }
}

fn milliseconds(time: Duration) -> f64 {
    time.as_micros() as f64 / 1e3
}

fn raw(length: impl Into<Value>) -> Value {
    json!({ "length": length.into() })
}

fn header(space: Space, number: u64) -> Value {
    let kind = ["initial", "handshake", "1RTT"][space as usize];
    json!({ "packet_type": kind, "packet_number": number })
}

/// Tokens and connection IDs are left out: whoever has them can end or track the connection.
fn describe(frame: Frame<'_>, ack_delay_exponent: u64) -> Value {
    match frame {
        Frame::Padding(len) => json!({ "frame_type": "padding", "raw": raw(len) }),
        Frame::Ack(_, ack) => {
            let delay = ack.delay.saturating_mul(1 << ack_delay_exponent) as f64 / 1e3;
            let ranges: Value =
                ack.ranges.iter().rev().map(|r| json!([r.start(), r.end()])).collect();
            json!({ "frame_type": "ack", "ack_delay": delay, "acked_ranges": ranges, "ce": ack.marks })
        }
        Frame::Crypto { offset, len } => {
            json!({ "frame_type": "crypto", "offset": offset, "raw": raw(len) })
        }
        Frame::Stream { id, offset, len, fin } => json!({
            "frame_type": "stream", "stream_id": id, "offset": offset, "fin": fin, "raw": raw(len),
        }),
        Frame::Other { kind, integers } => {
            let ((name, fields), mut reader) =
                (frame::layout(kind).unwrap_or_default(), Reader(integers));
            let mut frame: Value = fields.iter().map(|&field| (field, reader.varint())).collect();
            frame["frame_type"] = name.into();
            let (field, value) = match kind {
                0x04 | 0x05 => ("error", "unknown"),
                0x12 | 0x16 => ("stream_type", "bidirectional"),
                0x13 | 0x17 => ("stream_type", "unidirectional"),
                0x1c => ("error_space", "transport"),
                0x1d => ("error_space", "application"),
                _ => return frame,
            };
            frame[field] = value.into();
            frame
        }
        Frame::Unreadable => json!({ "frame_type": "unknown" }),
    }
}

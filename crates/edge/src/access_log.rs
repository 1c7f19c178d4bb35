//! The access log: one JSON line for each request, written by a thread of its own.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::net::IpAddr;
use std::path::Path;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use serde::Serialize;

use crate::error::Error;

/// Lines that may wait for the disk. Past it they are dropped and counted: no request waits.
const BACKLOG: usize = 16_384;

/// Client text in a line is cut at this many bytes.
const LONGEST_TEXT: usize = 2048;

#[derive(Debug, Serialize)]
pub(crate) struct Line<'a> {
    /// The version of this format.
    pub(crate) v: u32,
    /// When the request came, in seconds since 1970.
    pub(crate) time: f64,
    pub(crate) request_id: &'a str,
    pub(crate) client: IpAddr,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) proxy: Option<IpAddr>,
    pub(crate) protocol: &'static str,
    pub(crate) method: &'a str,
    pub(crate) host: &'a str,
    /// Without the query, which often holds secrets.
    pub(crate) path: &'a str,
    pub(crate) status: u16,
    pub(crate) bytes: u64,
    pub(crate) duration_ms: f64,
    pub(crate) zero_rtt: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) origin: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) origin_ms: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) user_agent: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) traceparent: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) cache: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) error: Option<&'a str>,
}

pub(crate) fn clip(text: &str) -> &str {
    &text[..text.floor_char_boundary(LONGEST_TEXT)]
}

enum Message {
    Line(Vec<u8>),
    Flush(SyncSender<()>),
    Reopen(Output),
}

pub(crate) struct AccessLog {
    messages: SyncSender<Message>,
    dropped: Counter,
}

type Output = Box<dyn Write + Send>;

fn output(path: &Path) -> Result<Output, Error> {
    if path == Path::new("-") {
        return Ok(Box::new(io::stdout()));
    }
    match OpenOptions::new().append(true).create(true).open(path) {
        Ok(file) => Ok(Box::new(file)),
        Err(error) => Err(Error::config(format_args!("access log {}: {error}", path.display()))),
    }
}

impl AccessLog {
    /// Appends to `path`, or writes to standard output for `-`.
    pub(crate) fn open(path: &Path, dropped: Counter) -> Result<Self, Error> {
        let (messages, queue) = mpsc::sync_channel(BACKLOG);
        let (out, failed) = (output(path)?, dropped.clone());
        std::thread::Builder::new()
            .name("access-log".into())
            .spawn(move || write_lines(&queue, out, &failed))
            .map_err(|error| Error::system("start a thread", error))?;
        Ok(Self { messages, dropped })
    }

    /// Goes on in the file that has this path now.
    pub(crate) fn reopen(&self, path: &Path) -> Result<(), Error> {
        let sent = self.messages.try_send(Message::Reopen(output(path)?));
        sent.map_err(|_| Error::system("reopen the access log", "writing has fallen behind"))
    }

    pub(crate) fn write(&self, line: &Line<'_>) {
        let mut text = serde_json::to_vec(line).unwrap_or_default();
        text.push(b'\n');
        if self.messages.try_send(Message::Line(text)).is_err() {
            self.dropped.inc();
        }
    }

    /// Waits a short while for the lines so far to be written.
    pub(crate) fn flush(&self) {
        let (done, written) = mpsc::sync_channel(1);
        if self.messages.try_send(Message::Flush(done)).is_ok() {
            let _ = written.recv_timeout(Duration::from_secs(2));
        }
    }
}

/// Writes whole lines only, so that two generations of the log can share a file.
fn write_lines(queue: &Receiver<Message>, mut out: Output, failed: &Counter) {
    while let Ok(first) = queue.recv() {
        let (mut batch, mut lines, mut flushes, mut next) = (Vec::new(), 0, Vec::new(), None);
        for message in std::iter::once(first).chain(queue.try_iter().take(1024)) {
            match message {
                Message::Line(line) => {
                    batch.extend_from_slice(&line);
                    lines += 1;
                }
                Message::Flush(done) => flushes.push(done),
                Message::Reopen(new) => {
                    next = Some(new);
                    break;
                }
            }
        }
        if out.write_all(&batch).and_then(|()| out.flush()).is_err() {
            failed.inc_by(lines);
        }
        out = next.unwrap_or(out);
        for done in flushes {
            let _ = done.send(());
        }
    }
}

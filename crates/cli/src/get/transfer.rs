//! Fetching one URL.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use fulmar::http::{HeaderMap, Method, Request, header};
use fulmar::{Client, Protocol, Record};
use indicatif::ProgressBar;
use serde::Serialize;
use tempfile::SpooledTempFile;

use super::args::Url;
use super::output::Sink;
use super::upload::Upload;

/// What every URL is fetched with.
pub(super) struct Job {
    pub(super) client: Client,
    pub(super) method: Method,
    pub(super) headers: HeaderMap,
    pub(super) upload: Upload,
    pub(super) output_dir: Option<PathBuf>,
    pub(super) fresh_connections: bool,
    pub(super) bar: ProgressBar,
    pub(super) epoch: Instant,
}

/// A `--json` line for a URL that was fetched.
#[derive(Debug, Serialize)]
pub(super) struct Fetched {
    status: u16,
    protocol: Option<&'static str>,
    bytes: u64,
    zero_rtt: bool,
    relayed: bool,
    metered_bytes: u64,
    start_ms: f64,
    end_ms: f64,
    why: Option<&'static str>,
    #[serde(skip)]
    pub(super) unprinted: Option<SpooledTempFile>,
}

impl Job {
    /// The body goes into `sink`, unless there is an output folder.
    pub(super) async fn fetch(&self, url: &Url, mut sink: Sink) -> Result<Fetched, String> {
        let mut request = Request::new(self.upload.body());
        (*request.method_mut(), *request.uri_mut()) = (self.method.clone(), url.uri.clone());
        *request.headers_mut() = self.headers.clone();
        let start = self.epoch.elapsed();
        let client = match self.fresh_connections {
            true => &self.client.unpooled(),
            false => &self.client,
        };
        let response = client.send(request).await.map_err(|error| error.to_string())?;

        let (head, mut body) = response.into_parts();
        let length =
            head.headers.get(header::CONTENT_LENGTH).filter(|_| self.method != Method::HEAD);
        let mut announced: u64 = length.and_then(|n| n.to_str().ok()?.parse().ok()).unwrap_or(0);
        self.bar.inc_length(announced);
        if let Some(dir) = &self.output_dir {
            sink = Sink::file(dir, &url.uri)?;
        }
        let mut bytes = 0;
        while let Some(chunk) = body.chunk().await.map_err(|error| error.to_string())? {
            bytes += chunk.len() as u64;
            self.bar.inc_length(bytes.saturating_sub(announced));
            announced = announced.max(bytes);
            self.bar.inc(chunk.len() as u64);
            sink.write(chunk).await?;
        }
        let end = self.epoch.elapsed();
        let &Record { protocol, zero_rtt, relayed, metered_bytes, why, .. } = body.record();
        Ok(Fetched {
            status: head.status.as_u16(),
            protocol: protocol.map(Protocol::as_str),
            bytes,
            zero_rtt,
            relayed,
            metered_bytes,
            start_ms: millis(start),
            end_ms: millis(end),
            why: why.map(|why| why.as_str()),
            unprinted: sink.commit()?,
        })
    }
}

fn millis(span: Duration) -> f64 {
    span.as_micros() as f64 / 1e3
}

//! The modelled origin, and the requests that are made of it.

use std::time::Duration;

use fulmar_route::{Failure, Retry, Why};
use http::header::{ALT_SVC, CONTENT_LENGTH, CONTENT_RANGE, ETAG, IF_RANGE, RANGE};
use http::{HeaderMap, Method, StatusCode};

#[derive(Debug, Clone)]
pub(crate) struct Server {
    pub(crate) alt_svc: Option<&'static str>,
    /// The version of every resource.
    pub(crate) version: u64,
    pub(crate) http1: bool,
    pub(crate) streams: usize,
    pub(crate) early_data: bool,
    /// Answers 425 to whatever comes in 0-RTT.
    pub(crate) too_early: bool,
    /// Answers 421 on HTTP/3.
    pub(crate) misdirected: bool,
    pub(crate) loss_tolerant: bool,
    /// Answers 403 to a request for a part, as to a second use of a single-use URL.
    pub(crate) refuses_ranges: bool,
}

impl Default for Server {
    fn default() -> Self {
        Self {
            alt_svc: Some(r#"h3=":443""#),
            version: 1,
            http1: false,
            streams: 100,
            early_data: false,
            too_early: false,
            misdirected: false,
            loss_tolerant: true,
            refuses_ranges: false,
        }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Spec {
    pub(crate) host: &'static str,
    pub(crate) method: Method,
    pub(crate) size: u64,
    pub(crate) etag: bool,
    pub(crate) ranges: bool,
    pub(crate) sized: bool,
    pub(crate) one_shot: bool,
    pub(crate) may_expire: bool,
    pub(crate) retry: Retry,
    pub(crate) think: Duration,
}

pub(crate) fn get(size: u64) -> Spec {
    let (host, method, think) = ("a.example", Method::GET, Duration::ZERO);
    let retry = Retry::default();
    Spec {
        host,
        method,
        size,
        retry,
        etag: true,
        ranges: true,
        sized: true,
        one_shot: false,
        may_expire: false,
        think,
    }
}

pub(crate) fn post() -> Spec {
    Spec { method: Method::POST, ..get(100) }
}

/// What became of a request.
#[derive(Debug)]
pub(crate) struct Call {
    pub(crate) spec: Spec,
    pub(crate) began: Duration,
    /// Each sending: whether on QUIC or in a tunnel, and why.
    pub(crate) sends: Vec<(bool, Why)>,
    /// How often the server ran it.
    pub(crate) runs: u32,
    pub(crate) status: Option<StatusCode>,
    pub(crate) version: u64,
    pub(crate) received: u64,
    pub(crate) end: Option<(Duration, Result<(), Failure>)>,
}

impl Call {
    /// In milliseconds. Panics unless it succeeded.
    pub(crate) fn took(&self) -> u128 {
        let (at, result) = self.end.as_ref().expect("it ended");
        assert_eq!(result, &Ok(()), "{self:?}");
        (*at - self.began).as_millis()
    }

    pub(crate) fn failure(&self) -> &Failure {
        self.end.as_ref().and_then(|(_, result)| result.as_ref().err()).expect("it failed")
    }
}

/// A response: its head, and which bytes of which version follow.
#[derive(Debug)]
pub(crate) struct Reply {
    pub(crate) status: StatusCode,
    pub(crate) headers: HeaderMap,
    pub(crate) version: u64,
    pub(crate) bytes: std::ops::Range<u64>,
}

impl Server {
    pub(crate) fn answer(
        &self,
        spec: &Spec,
        request: &HeaderMap,
        quic: bool,
        early: bool,
    ) -> Reply {
        let (version, headers) = (self.version, HeaderMap::new());
        let mut reply = Reply { status: StatusCode::OK, headers, version, bytes: 0..0 };
        if early && self.too_early {
            return Reply { status: StatusCode::TOO_EARLY, ..reply };
        }
        if quic && self.misdirected {
            return Reply { status: StatusCode::MISDIRECTED_REQUEST, ..reply };
        }
        if self.refuses_ranges && request.contains_key(RANGE) {
            return Reply { status: StatusCode::FORBIDDEN, ..reply };
        }
        let etag = format!("\"{version}\"");
        let fresh = spec.ranges && request.get(IF_RANGE).is_some_and(|asked| *asked == etag);
        reply.bytes = 0..spec.size;
        if let Some(range) = request.get(RANGE).filter(|_| fresh) {
            let (first, last) = range.to_str().unwrap()["bytes=".len()..].split_once('-').unwrap();
            reply.bytes = first.parse().unwrap()..last.parse().map_or(spec.size, |n: u64| n + 1);
            reply.status = match reply.bytes.is_empty() {
                true => StatusCode::RANGE_NOT_SATISFIABLE,
                false => StatusCode::PARTIAL_CONTENT,
            };
            let text = format!("bytes {}-{}/{}", reply.bytes.start, reply.bytes.end - 1, spec.size);
            reply.headers.insert(CONTENT_RANGE, text.parse().unwrap());
        }
        if spec.sized {
            reply.headers.insert(CONTENT_LENGTH, (reply.bytes.end - reply.bytes.start).into());
        }
        reply.headers.extend(spec.etag.then(|| (ETAG, etag.parse().unwrap())));
        reply.headers.extend(self.alt_svc.map(|value| (ALT_SVC, value.parse().unwrap())));
        reply
    }
}

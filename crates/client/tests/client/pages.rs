//! What the scripted server answers, and shorthands for asking.

use std::io::Read;

use bytes::Bytes;
use fulmar::{Body, Client, Error, Record};
use http::header::{
    ALT_SVC, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE, ETAG, IF_RANGE, LOCATION, RANGE,
};
use http::{HeaderMap, Request, Response};
use http_body_util::Channel;

use crate::server::Server;

pub(crate) type Page = Response<Channel<Bytes, &'static str>>;

/// A request as the server saw it.
#[derive(Debug, Clone)]
pub(crate) struct Seen {
    pub(crate) head: http::request::Parts,
    /// `None` if it was cut short.
    pub(crate) body: Option<Bytes>,

    pub(crate) early: bool,
}

/// No two nearby offsets and no two versions hold the same bytes.
pub(crate) fn content(version: u8, length: usize) -> Bytes {
    (0..length).map(|at| (at % 251 + at / 251) as u8 ^ version).collect()
}

pub(crate) async fn answer(server: &Server, seen: &Seen) -> Page {
    let (_, rest) = seen.head.uri.path().split_at(1);
    let (page, number) = rest.split_once('/').unwrap_or((rest, "0"));
    let (page, number): (String, usize) = (page.into(), number.parse().unwrap());
    let (version, ignores_range) = {
        let script = server.script();
        (script.version, script.ignores_range)
    };
    let mut head = Response::builder().header(ALT_SVC, format!("h3=\":{}\"", server.port));
    let mut body = content(version, number);
    match &*page {
        "once" if seen.head.headers.contains_key(RANGE) => head = head.status(403),
        "file" | "once" => {
            let etag = format!("\"{version}\"");
            let fresh = !ignores_range
                && seen.head.headers.get(IF_RANGE).is_none_or(|asked| *asked == etag);
            if let Some(range) = seen.head.headers.get(RANGE).filter(|_| fresh) {
                let (first, last) =
                    range.to_str().unwrap()["bytes=".len()..].split_once('-').unwrap();
                let (first, last) = (first.parse().unwrap(), last.parse().unwrap_or(number - 1));
                head = head
                    .status(206)
                    .header(CONTENT_RANGE, format!("bytes {first}-{last}/{number}"));
                body = body.slice(first..=last);
            }
            head = head.header(ETAG, etag).header(CONTENT_LENGTH, body.len());
        }
        "gzip" => {
            let mut coded = Vec::new();
            flate2::read::GzEncoder::new(&body[..], Default::default())
                .read_to_end(&mut coded)
                .unwrap();
            head = head.header(CONTENT_ENCODING, "gzip").header(CONTENT_LENGTH, coded.len());
            body = coded.into();
        }
        "redirect" => {
            head = head.status(number as u16).header(LOCATION, seen.head.uri.query().unwrap_or(""));
            body = Bytes::new();
        }
        "echo" => body = seen.body.clone().unwrap_or_default(),
        "early" if seen.early => head = head.status(425),
        "hang" => std::future::pending().await,
        _ => {}
    }
    let ((mut sender, channel), server) = (Channel::new(1), server.clone());
    let piece = if page == "lump" { usize::MAX } else { 16_384 };
    let is_head = seen.head.method == http::Method::HEAD;
    tokio::spawn(async move {
        while !body.is_empty() && !is_head {
            if sender.send_data(body.split_to(body.len().min(piece))).await.is_err() {
                return server.script().abandoned += 1;
            }
        }
        match &*page {
            "cut" => sender.abort("cut"),
            "stall" => std::future::pending().await,
            "trailers" => {
                let trailers =
                    HeaderMap::from_iter([("sum".parse().unwrap(), "7".parse().unwrap())]);
                drop(sender.send_trailers(trailers).await);
            }
            _ => {}
        }
    });
    head.body(channel).unwrap()
}

pub(crate) fn request(method: &str, url: &str, body: impl Into<Body>) -> Request<Body> {
    Request::builder().method(method).uri(url).body(body.into()).unwrap()
}

pub(crate) async fn send(
    client: &Client,
    request: Request<Body>,
) -> Result<(Bytes, Record), Error> {
    let mut body = client.send(request).await?.into_body();
    Ok((body.collect(usize::MAX).await?, body.record().clone()))
}

pub(crate) async fn get(client: &Client, url: &str) -> Result<(Bytes, Record), Error> {
    send(client, request("GET", url, ())).await
}

/// A body that can be read once, of a length that it doesn't tell.
pub(crate) fn streamed(bytes: Bytes, then_fails: bool) -> Body {
    let (mut sender, channel) = Channel::<Bytes, &str>::new(1);
    tokio::spawn(async move {
        if sender.send_data(bytes).await.is_ok() && then_fails {
            sender.abort("the disk failed");
        }
    });
    Body::stream(channel)
}

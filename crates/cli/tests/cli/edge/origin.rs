//! An origin whose paths each behave in one way, and which notes what it sees.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderName, Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpListener;

use super::client::{Body, Error, fed, full};
use super::harness::pattern;

#[derive(Default)]
pub(crate) struct Notes {
    /// `GET /path` for each request, and what became of some.
    seen: Mutex<Vec<String>>,
    pub(crate) sick: AtomicBool,
    /// While set, `/held` and `/object` wait.
    pub(crate) holding: AtomicBool,
    /// Bytes that `/endless` has produced.
    pub(crate) produced: AtomicU64,
}

impl Notes {
    fn note(&self, text: impl Into<String>) {
        self.seen.lock().unwrap().push(text.into());
    }

    pub(crate) fn count(&self, start: &str) -> usize {
        self.seen.lock().unwrap().iter().filter(|note| note.starts_with(start)).count()
    }
}

pub(crate) struct Origin {
    pub(crate) address: SocketAddr,
    pub(crate) notes: Arc<Notes>,
}

impl Origin {
    pub(crate) async fn start(multiplexed: bool) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let origin = Self { address: listener.local_addr().unwrap(), notes: Arc::default() };
        let notes = origin.notes.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                notes.note("connection");
                stream.set_nodelay(true).unwrap();
                let (io, notes) = (TokioIo::new(stream), notes.clone());
                let service = service_fn(move |request| answer(notes.clone(), request));
                match multiplexed {
                    true => tokio::spawn(
                        http2::Builder::new(TokioExecutor::new()).serve_connection(io, service),
                    ),
                    false => tokio::spawn(
                        http1::Builder::new().serve_connection(io, service).with_upgrades(),
                    ),
                };
            }
        });
        origin
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// The body of a route to this origin.
    pub(crate) fn route(&self) -> String {
        format!("upstream = '{}'", self.url())
    }
}

struct Abandoned(Arc<Notes>);

impl Drop for Abandoned {
    fn drop(&mut self) {
        self.0.note("abandoned");
    }
}

async fn answer(
    notes: Arc<Notes>,
    mut request: Request<Incoming>,
) -> Result<Response<Body>, Error> {
    notes.note(format!("{} {}", request.method(), request.uri().path()));
    // `x-set-NAME` in a request becomes NAME in its response.
    let mut response = Response::builder();
    for (name, value) in request.headers() {
        if let Some(name) = name.as_str().strip_prefix("x-set-") {
            response = response.header(name.parse::<HeaderName>()?, value);
        }
    }
    let behaviour = request.uri().path().split('/').nth(1).unwrap_or_default().to_owned();
    while matches!(&*behaviour, "held" | "object") && notes.holding.load(Relaxed) {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    let body = match &*behaviour {
        "echo" => request.into_body().map_err(Into::into).boxed(),
        "sink" => {
            let read = request.into_body().collect().await?.to_bytes();
            notes.note("whole upload");
            full(read.len().to_string())
        }
        "hang" => {
            let _abandoned = Abandoned(notes);
            std::future::pending().await
        }
        "die" => return Err("on purpose".into()),
        "health" if notes.sick.load(Relaxed) => return Ok(response.status(503).body(full(""))?),
        "early" => {
            tokio::spawn(request.into_body().collect());
            return Ok(response.status(403).body(full("no"))?);
        }
        "chunked" => {
            let (mut sender, body) = fed();
            sender.send_data("one, ".into()).await?;
            sender.send_data("two".into()).await?;
            body
        }
        "cut" => {
            let (mut sender, body) = fed();
            tokio::spawn(async move {
                let _ = sender.send_data("half".into()).await;
                tokio::time::sleep(Duration::from_millis(50)).await;
                sender.abort("on purpose".into());
            });
            body
        }
        "endless" => {
            let ((mut sender, body), chunk) = (fed(), Bytes::from(vec![0; 65_536]));
            tokio::spawn(async move {
                let abandoned = Abandoned(notes);
                // The head travels alone.
                tokio::time::sleep(Duration::from_millis(100)).await;
                while sender.send_data(chunk.clone()).await.is_ok() {
                    abandoned.0.produced.fetch_add(65_536, Relaxed);
                }
            });
            body
        }
        "object" if request.headers().get("if-none-match").is_some_and(|tag| tag == "\"v\"") => {
            notes.note("not modified");
            return Ok(response.status(304).header("etag", "\"v\"").body(full(""))?);
        }
        "object" => return Ok(response.header("etag", "\"v\"").body(full(pattern(200_000)))?),
        "socket" => {
            let upgrade = hyper::upgrade::on(&mut request);
            tokio::spawn(async move {
                let (mut from, mut to) = tokio::io::split(TokioIo::new(upgrade.await.unwrap()));
                tokio::io::copy(&mut from, &mut to).await
            });
            let response = response.header("connection", "upgrade").header("upgrade", "websocket");
            return Ok(response.status(101).body(full(""))?);
        }
        _ => {
            let fields =
                request.headers().iter().map(|(n, v)| format!("{n}: {}\n", v.to_str().unwrap()));
            full(format!(
                "{} {:?}\n{}",
                request.uri(),
                request.version(),
                fields.collect::<String>()
            ))
        }
    };
    Ok(response.body(body)?)
}

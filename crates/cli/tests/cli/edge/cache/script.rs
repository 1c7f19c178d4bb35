//! An edge before an origin whose every answer the test gives, when it chooses.

use std::io::{Read, Write};
use std::net::TcpStream;

use bytes::Bytes;
use http::{HeaderMap, Request, Response, request};
use http_body_util::BodyExt;
use http_body_util::channel::Sender;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::edge::client::{Body, Client, Error, ask, fed, full, next_frame};
use crate::edge::harness::{Edge, PATIENCE, Site};

pub(super) const FRESH: &str = "cache-control: max-age=600";

pub(super) type Feed = Sender<Bytes, Error>;
pub(super) type Call = JoinHandle<Response<Body>>;

pub(super) struct Script {
    pub(super) site: Site,
    pub(super) edge: Edge,
    client: Client,
    asked: mpsc::UnboundedReceiver<Asked>,
}

/// A request that has reached the origin. Dropping it closes its connection.
pub(super) struct Asked {
    path: String,
    pub(super) headers: HeaderMap,
    reply: oneshot::Sender<Response<Body>>,
}

impl Script {
    /// `/other` is a second cached route, to the same origin by another name.
    pub(super) async fn start(settings: &str, route: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (tell, asked) = mpsc::unbounded_channel();
        let service = service_fn(move |request: Request<Incoming>| {
            let (reply, answer) = oneshot::channel();
            let (path, headers) = (request.uri().to_string(), request.headers().clone());
            let _ = tell.send(Asked { path, headers, reply });
            answer
        });
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                stream.set_nodelay(true).unwrap();
                // So that the edge has no reused connection to excuse a second try.
                let mut http = http1::Builder::new();
                let io = TokioIo::new(stream);
                tokio::spawn(http.keep_alive(false).serve_connection(io, service.clone()));
            }
        });
        let other = format!("[[host.route]]\npath = '/other'\nupstream = '{url}/'\ncache = true");
        let site = Site::new();
        let routes = format!("upstream = '{url}'\ncache = true\n{route}\n{other}");
        let edge = site.configured_edge(settings, &routes);
        let client = Client::new(&site, edge.address, "h2").await;
        Self { site, edge, client, asked }
    }

    /// Ends with the response's head.
    pub(super) fn call(&self, request: request::Builder) -> Call {
        let mut client = self.client.share();
        tokio::spawn(async move { client.send(request, full("")).await.unwrap() })
    }

    pub(super) fn get(&self, path: &str) -> Call {
        self.call(ask(&format!("GET {path}")))
    }

    /// The origin's next request, which must be for `path`.
    pub(super) async fn asked(&mut self, path: &str) -> Asked {
        let asked = timeout(PATIENCE, self.asked.recv()).await.expect("never asked").unwrap();
        assert_eq!(asked.path, path);
        asked
    }

    /// A request that must reach the origin, and is answered in full.
    pub(super) async fn miss(&mut self, request: request::Builder, fields: &str, body: &str) {
        let path = request.uri_ref().unwrap().path_and_query().unwrap().to_string();
        let call = self.call(request);
        self.asked(&path).await.answer(200, fields, body);
        assert_eq!(text(call).await, body);
    }

    /// Fails if an earlier request has reached the origin unseen.
    pub(super) async fn assert_quiet(&mut self) {
        self.miss(ask("POST /quiet"), "", "").await;
    }

    pub(super) fn count(&self, result: &str) -> f64 {
        self.edge.metric(&format!("cache_requests_total{{result=\"{result}\"}}"))
    }

    /// The whole response of the admin port to a request line, with these header lines.
    pub(super) fn admin(&self, line: &str, fields: &str) -> String {
        let mut stream = TcpStream::connect(self.edge.admin).unwrap();
        stream.write_all(format!("{line} HTTP/1.0\r\n{fields}\r\n").as_bytes()).unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        response
    }

    pub(super) fn purge(&self, query: &str) -> u64 {
        let response = self.admin(&format!("DELETE /cache?{query}"), "");
        let body = response.split_once("\r\n\r\n").unwrap().1;
        serde_json::from_str::<serde_json::Value>(body).expect(body)["purged"].as_u64().unwrap()
    }
}

impl Asked {
    pub(super) fn answer(self, status: u16, fields: &str, body: &str) {
        self.reply(status, fields, full(body.to_owned()));
    }

    /// A 200 whose body the test goes on to send.
    pub(super) fn begin(self, fields: &str) -> Feed {
        let (feed, body) = fed();
        self.reply(200, fields, body);
        feed
    }

    fn reply(self, status: u16, fields: &str, body: Body) {
        let fields = fields.lines().map(|line| line.split_once(": ").unwrap());
        let head = fields.fold(Response::builder(), |head, (name, value)| head.header(name, value));
        assert!(self.reply.send(head.status(status).body(body).unwrap()).is_ok());
    }
}

pub(super) async fn body(call: Call) -> Body {
    call.await.unwrap().into_body()
}

pub(super) async fn rest(body: Body) -> Result<Bytes, Error> {
    Ok(timeout(PATIENCE, body.collect()).await.expect("no end")?.to_bytes())
}

pub(super) async fn text(call: Call) -> String {
    String::from_utf8(rest(body(call).await).await.unwrap().into()).unwrap()
}

/// Reads exactly `expected`.
pub(super) async fn expect(body: &mut Body, expected: &str) {
    let mut read = Vec::new();
    while read.len() < expected.len() {
        read.extend(next_frame(body).await.into_data().unwrap());
    }
    assert_eq!(String::from_utf8_lossy(&read), expected);
}

//! The app's server. A request's path is the number of its call.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;
use fulmar_h3::{ALPN, Endpoint, Event, Part, RequestId};
use fulmar_link::Rng;
use fulmar_transport::{Config, Handle, Listener};
use http::{Request, Response};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};

use crate::network::secret;
use crate::script::Script;

pub(crate) const HOST: &str = "app.test";

static NOISE: LazyLock<Bytes> = LazyLock::new(|| {
    let mut rng = Rng::new(0);
    (0..640_000).flat_map(|_| rng.next_u64().to_le_bytes()).collect()
});

/// Ed25519's signatures never vary in length, so a seed replays to the byte.
pub(crate) static IDENTITY: LazyLock<(CertificateDer<'static>, Vec<u8>)> = LazyLock::new(|| {
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap();
    let mut params = rcgen::CertificateParams::new([HOST.into()]).unwrap();
    params.serial_number = Some(1.into());
    (params.self_signed(&key).unwrap().into(), key.serialize_der())
});

/// The bytes of a call's upload or response, which differ from every other call's.
pub(crate) fn content(call: usize, size: usize) -> Bytes {
    NOISE.slice(call..call + size)
}

/// The parts of a response, and when each is ready.
pub(crate) type Reply = VecDeque<(Duration, Part)>;

pub(crate) struct Server<'a> {
    script: &'a Script,
    pub(crate) endpoint: Endpoint,
    connections: BTreeSet<Handle>,
    arriving: BTreeMap<(Handle, RequestId), (Request<()>, Vec<u8>)>,
    replies: BTreeMap<(Handle, RequestId), Reply>,
    /// How often each call was carried out.
    pub(crate) runs: Vec<u32>,
}

impl<'a> Server<'a> {
    pub(crate) fn new(script: &'a Script, rng: &mut Rng) -> Self {
        let (certificate, key) = IDENTITY.clone();
        let builder = rustls::ServerConfig::builder_with_provider(fulmar_tls::provider().into());
        let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let key = PrivatePkcs8KeyDer::from(key).into();
        let mut tls = builder.with_single_cert(vec![certificate], key).unwrap();
        (tls.alpn_protocols, tls.max_early_data_size) = (vec![ALPN.into()], u32::MAX);
        let config = if script.edge { Config::default() } else { Config::stock() };
        let mut listener = Listener::new(tls.into(), config).unwrap();
        if script.keeps_reset_key {
            listener = listener.reset_secret([1; 32]);
        }
        let (connections, arriving, replies) = Default::default();
        let (endpoint, runs) =
            (Endpoint::server(listener, secret(rng)), vec![0; script.calls.len()]);
        Self { script, endpoint, connections, arriving, replies, runs }
    }

    pub(crate) fn restart(&mut self, rng: &mut Rng) {
        *self = Self { runs: std::mem::take(&mut self.runs), ..Self::new(self.script, rng) };
    }

    pub(crate) fn go_away(&mut self) {
        for &handle in &self.connections {
            self.endpoint.connection(handle).unwrap().go_away();
        }
    }

    /// Carries out a request that has arrived whole, by either protocol.
    pub(crate) fn answer(&mut self, now: Duration, request: &Request<()>, body: &[u8]) -> Reply {
        let call: usize = request.uri().path()[1..].parse().unwrap();
        let spec = &self.script.calls[call];
        assert!(body == content(call, spec.upload), "call {call} sent wrong bytes");
        self.runs[call] += 1;
        // This server is an edge, so a client that hears of its HTTP/3 soon leaves the relay for good.
        let has_http3 = self.script.config.relay.is_none() || self.script.seed.is_multiple_of(4);
        let alt_svc = if has_http3 { r#"h3=":443""# } else { "clear" };
        let mut head = Response::builder().header("alt-svc", alt_svc);
        let (mut body, ready) = (content(call, spec.size), now + spec.think);
        if let Some(range) = request.headers().get("range") {
            let (first, last) = range.to_str().unwrap()["bytes=".len()..].split_once('-').unwrap();
            let (first, last) = (first.parse().unwrap(), last.parse().unwrap_or(spec.size - 1));
            let span = format!("bytes {first}-{last}/{}", spec.size);
            (head, body) =
                (head.status(206).header("content-range", span), body.slice(first..=last));
        }
        if spec.etag {
            head = head.header("etag", r#""v1""#);
        }
        let mut reply = Reply::new();
        if spec.gap.is_zero() {
            head = head.header("content-length", body.len());
            reply.push_back((ready, Part::Data(body)));
        } else {
            let event = |n| (ready + spec.gap * n as u32, Part::Data(body.slice(n..=n)));
            reply.extend((0..body.len()).map(event));
        }
        reply.push_front((ready, Part::Response(head.body(()).unwrap())));
        reply.push_back((reply[reply.len() - 1].0, Part::End));
        reply
    }

    /// Returns when the next part of a reply is ready.
    pub(crate) fn advance(&mut self, now: Duration) -> Option<Duration> {
        while let Some((handle, event)) = self.endpoint.poll_event() {
            match event {
                Event::Accepted => _ = self.connections.insert(handle),
                Event::Request(id, request) => {
                    if request.method() == http::Method::CONNECT {
                        let _ = self
                            .endpoint
                            .connection(handle)
                            .unwrap()
                            .send_response(id, &Response::new(()));
                    }
                    self.arriving.insert((handle, id), (*request, Vec::new()));
                    self.read(now, handle, id);
                }
                Event::Readable(id) => self.read(now, handle, id),
                Event::Closed(_) => {
                    self.connections.remove(&handle);
                    self.endpoint.release(handle);
                }
                _ => {}
            }
        }
        self.replies.retain(|&(handle, id), reply| {
            while let Some((_, part)) = reply.pop_front_if(|(ready, _)| *ready <= now) {
                let Some(mut h3) = self.endpoint.connection(handle) else { return false };
                // The client may have cancelled it.
                let _ = match part {
                    Part::Response(head) => h3.send_response(id, &head),
                    Part::Data(data) => h3.send_data(id, data),
                    _ => h3.finish(id),
                };
                if reply.is_empty() {
                    h3.release(id);
                }
            }
            !reply.is_empty()
        });
        self.replies.values().map(|reply| reply[0].0).min()
    }

    fn read(&mut self, now: Duration, handle: Handle, id: RequestId) {
        let Some((request, mut body)) = self.arriving.remove(&(handle, id)) else { return };
        let Some(mut h3) = self.endpoint.connection(handle) else { return };
        loop {
            match h3.read(id) {
                Ok(Some(Part::Data(data))) => body.extend_from_slice(&data),
                Ok(Some(_)) => break,
                Ok(None) => return drop(self.arriving.insert((handle, id), (request, body))),
                Err(_) => return h3.release(id),
            }
        }
        let reply = self.answer(now, &request, &body);
        self.replies.insert((handle, id), reply);
    }
}

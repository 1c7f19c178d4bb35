//! A TLS handshake with a target: through a relay's tunnel, and directly.

use std::{
    convert::Infallible,
    future::{pending, poll_fn},
    io,
    net::SocketAddr,
    pin::{Pin, pin},
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use fulmar::Origin;
use fulmar_net::{Connection, Receiver, Sender};
use http::{HeaderValue, Request, Response, header::PROXY_AUTHORIZATION};
use http_body::Body;
use rustls::{ClientConfig, pki_types::ServerName};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, duplex, split},
    net::TcpStream,
    time::timeout,
};
use tokio_rustls::TlsConnector;

use super::trust;

/// More than a TLS record.
const BUFFER: usize = 32 << 10;

pub(super) struct Target<'a> {
    pub(super) origin: &'a Origin,
    pub(super) tls: Arc<ClientConfig>,
    /// For each step.
    pub(super) limit: Duration,
}

/// How far a tunnel came.
pub(super) struct Attempt {
    pub(super) answer: Response<()>,
    /// From the CONNECT to the end of the handshake. Only a 2xx gives one.
    pub(super) handshake: Option<Result<Duration, String>>,
}

impl Target<'_> {
    /// Sends a CONNECT, and nothing in it.
    pub(super) async fn knock(&self, relay: &Connection) -> Result<Response<()>, String> {
        let (_sender, mut receiver) = self.ask(relay, None)?;
        self.answer(&mut receiver).await
    }

    /// Sends the hello together with the CONNECT, as the client does.
    pub(super) async fn through(
        &self,
        relay: &Connection,
        token: Option<&HeaderValue>,
    ) -> Result<Attempt, String> {
        let (start, (mut sender, mut receiver)) = (Instant::now(), self.ask(relay, token)?);
        let (near, far) = duplex(BUFFER);
        let (mut from_tls, mut to_tls) = split(far);
        let mut handshake = pin!(self.shake_hands(near));
        let mut upward = pin!(async {
            let mut buffer = vec![0; BUFFER];
            while let Ok(len @ 1..) = from_tls.read(&mut buffer).await {
                // A failure shows in the other direction.
                let _ = sender.send_data(Bytes::copy_from_slice(&buffer[..len]));
            }
            pending::<Infallible>().await
        });
        let answer = tokio::select! {
            answer = self.answer(&mut receiver) => answer?,
            Err(why) = &mut handshake => return Err(why),
            never = &mut upward => match never {},
        };
        if !answer.status().is_success() {
            return Ok(Attempt { answer, handshake: None });
        }
        let downward = async {
            let mut receiver = Pin::new(&mut receiver);
            while let Some(frame) = poll_fn(|cx| receiver.as_mut().poll_frame(cx)).await {
                let Ok(frame) = frame else { break };
                let _ = to_tls.write_all(&frame.into_data().unwrap_or_default()).await;
            }
            // TLS reads what has come, and then meets the end.
            let _ = to_tls.shutdown().await;
            pending::<Infallible>().await
        };
        let handshake = tokio::select! {
            done = self.in_time(handshake) => done.map(|()| start.elapsed()),
            never = downward => match never {},
            never = upward => match never {},
        };
        Ok(Attempt { answer, handshake: Some(handshake) })
    }

    /// How long TCP's handshake takes, and both handshakes together.
    pub(super) async fn directly(&self, address: SocketAddr) -> Result<[Duration; 2], String> {
        let start = Instant::now();
        let connecting = async { TcpStream::connect(address).await.map_err(|it| it.to_string()) };
        let (stream, connected) = (self.in_time(connecting).await?, start.elapsed());
        let _ = stream.set_nodelay(true);
        self.in_time(self.shake_hands(stream)).await?;
        Ok([connected, start.elapsed()])
    }

    fn ask(
        &self,
        relay: &Connection,
        token: Option<&HeaderValue>,
    ) -> Result<(Sender, Receiver), String> {
        let request = Request::connect(authority(self.origin));
        let request =
            token.into_iter().fold(request, |it, token| it.header(PROXY_AUTHORIZATION, token));
        let request = request.body(()).map_err(|error| error.to_string())?;
        relay.request(&request, false).map_err(|error| error.to_string())
    }

    async fn answer(&self, receiver: &mut Receiver) -> Result<Response<()>, String> {
        // The relay's own lookup and connection come first, and their failures say more.
        let answer = timeout(3 * self.limit, receiver.response()).await;
        let answer = answer.map_err(|_| "the relay never answered the CONNECT")?;
        answer.map_err(|error| format!("the CONNECT failed: {error}"))
    }

    async fn in_time<T>(&self, step: impl Future<Output = Result<T, String>>) -> Result<T, String> {
        timeout(self.limit, step).await.map_err(|_| "the handshake timed out")?
    }

    async fn shake_hands(&self, stream: impl AsyncRead + AsyncWrite + Unpin) -> Result<(), String> {
        let host = self.origin.host();
        let name = ServerName::try_from(host.to_owned()).map_err(|error| error.to_string())?;
        let done = TlsConnector::from(self.tls.clone()).connect(name, stream).await;
        done.map(drop).map_err(|error: io::Error| {
            match error.get_ref().and_then(|inner| inner.downcast_ref()) {
                Some(error) => trust::words(host, error),
                None => format!("{host} closed the connection during the handshake"),
            }
        })
    }
}

/// `HOST:PORT`, with the port even if it is 443.
pub(super) fn authority(origin: &Origin) -> String {
    match (origin.host(), origin.port()) {
        (host, port) if host.contains(':') => format!("[{host}]:{port}"),
        (host, port) => format!("{host}:{port}"),
    }
}

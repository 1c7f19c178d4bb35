//! Origins that play the case which a request names in `x-case`, and note what they got.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use h2::Reason;
use h2::server::SendResponse;
use http::{Request, Response};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio_rustls::TlsAcceptor;

use super::case::{Case, End};
use super::message::{Error, Message, from_map, read_http2, send_http2, to_map};
use crate::edge::harness::Site;

/// A response gets this long to leave before it is cut. One that needs longer is only cut sooner.
const BEFORE_A_CUT: Duration = Duration::from_millis(30);

pub(super) struct Script {
    pub(super) cases: Vec<Case>,
    /// By `x-case`, which is the case's place and then a word for the run.
    pub(super) seen: Mutex<HashMap<String, Message>>,
}

impl Script {
    fn find(&self, request: &Message) -> Result<(String, &Case), Error> {
        let run = request.field("x-case").ok_or("no case is named")?;
        let place: usize = run.split(' ').next().unwrap().parse()?;
        Ok((run, &self.cases[place]))
    }
}

/// `kind` is `h1`, or with TLS `h1s` or `h2`.
pub(super) async fn start(site: &Site, script: &Arc<Script>, kind: &'static str) -> SocketAddr {
    let key = PrivateKeyDer::from_pem_file(site.path("key.pem")).unwrap();
    let builder = rustls::ServerConfig::builder_with_provider(fulmar_tls::provider().into());
    let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let mut tls = builder.with_single_cert(vec![site.certificate.clone()], key).unwrap();
    tls.alpn_protocols = vec![if kind == "h2" { "h2" } else { "http/1.1" }.into()];
    let (tls, script) = (TlsAcceptor::from(Arc::new(tls)), script.clone());
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(serve(stream, tls.clone(), script.clone(), kind));
        }
    });
    address
}

async fn serve(
    mut stream: TcpStream,
    tls: TlsAcceptor,
    script: Arc<Script>,
    kind: &str,
) -> Result<(), Error> {
    stream.set_nodelay(true)?;
    let end = match kind {
        "h1" => serve_http1(&mut stream, &script).await?,
        "h1s" => serve_http1(tls.accept(&mut stream).await?, &script).await?,
        _ => {
            let mut connection = h2::server::handshake(tls.accept(stream).await?).await?;
            while let Some((request, sender)) = connection.accept().await.transpose()? {
                tokio::spawn(answer_http2(request, sender, script.clone()));
            }
            return Ok(());
        }
    };
    match end {
        End::Reset => {
            tokio::time::sleep(BEFORE_A_CUT).await;
            Ok(stream.set_zero_linger()?)
        }
        End::Stall => std::future::pending().await,
        _ => Ok(()),
    }
}

async fn serve_http1(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    script: &Script,
) -> Result<End, Error> {
    let mut stream = BufReader::new(stream);
    loop {
        let mut request = Message::read_head(&mut stream).await?;
        let (run, case) = script.find(&request)?;
        if !case.early {
            if request.field("expect").is_some() {
                stream.write_all(b"HTTP/1.1 100 Continue\r\n\r\n").await?;
            }
            request.read_body(&mut stream, false).await?;
            script.seen.lock().unwrap().insert(run, request);
        }
        let Message { start, interim, raw, .. } = &case.response;
        let interim =
            interim.iter().map(|status| format!("HTTP/1.1 {status} Soon\r\nlink: </a>\r\n\r\n"));
        let lines = format!("{}HTTP/1.1 {start} Status\r\n", interim.collect::<String>());
        let (head, mut body) = case.response.encode();
        if case.end == End::Reset {
            body.truncate(body.len() / 2);
        }
        stream.write_all(&raw.clone().unwrap_or([lines.into(), head, body].concat())).await?;
        stream.flush().await?;
        if case.end != End::Keep {
            return Ok(case.end);
        }
    }
}

/// Shows when h2 has let go of a body. Until then a reset would discard it.
struct Unwritten {
    body: Vec<u8>,
    _guard: oneshot::Sender<()>,
}

impl AsRef<[u8]> for Unwritten {
    fn as_ref(&self) -> &[u8] {
        &self.body
    }
}

async fn answer_http2(
    request: Request<h2::RecvStream>,
    mut sender: SendResponse<Bytes>,
    script: Arc<Script>,
) -> Result<(), Error> {
    let (head, mut body) = request.into_parts();
    let start = format!("{} {}", head.method, head.uri.path_and_query().ok_or("no path")?);
    let mut request = Message { start, fields: from_map(&head.headers), ..Message::default() };
    let (run, case) = script.find(&request)?;
    if !case.early {
        if request.field("expect").is_some() {
            sender.send_informational(Response::builder().status(100).body(())?)?;
        }
        read_http2(&mut request, &mut body).await?;
        script.seen.lock().unwrap().insert(run, request);
    }
    let response = &case.response;
    for &status in &response.interim {
        sender.send_informational(
            Response::builder().status(status).header("link", "</a>").body(())?,
        )?;
    }
    let mut head = Response::builder().status(&*response.start).body(())?;
    *head.headers_mut() = to_map(&response.head());
    let (empty, cut) =
        (response.body.is_empty() && !response.streamed, case.end != End::Keep && !case.early);
    let mut stream = sender.send_response(head, empty)?;
    let (guard, written) = oneshot::channel();
    if !empty {
        let body = Bytes::from_owner(Unwritten { body: response.body.clone(), _guard: guard });
        send_http2(response, body, &mut stream, !cut)?;
    }
    if cut {
        let _ = written.await;
        tokio::time::sleep(BEFORE_A_CUT).await;
        stream.send_reset(if case.end == End::Close {
            Reason::NO_ERROR
        } else {
            Reason::INTERNAL_ERROR
        });
    }
    Ok(())
}

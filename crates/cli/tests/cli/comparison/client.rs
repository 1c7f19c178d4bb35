//! Clients that send a case's request as it is, on a connection of their own.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::sync::Arc;

use http::Request;
use http_body_util::BodyExt;
use rustls::ClientConfig;
use tokio::io::{AsyncBufRead, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::case::{Case, Manner};
use super::message::{Error, Message, from_map, read_http2, send_http2, to_map};
use crate::edge::harness::Site;

pub(super) struct Client {
    /// `h1`, `h2` or `h3`.
    pub(super) name: &'static str,
    tls: Arc<ClientConfig>,
}

impl Client {
    pub(super) fn new(site: &Site, name: &'static str) -> Self {
        let mut roots = rustls::RootCertStore::empty();
        roots.add(site.certificate.clone()).unwrap();
        // Every run has a handshake, and with nginx the default is P-384, which doubles the time.
        let mut provider = fulmar_tls::provider();
        provider.kx_groups.retain(|group| group.name() == rustls::NamedGroup::X25519);
        let builder = ClientConfig::builder_with_provider(provider.into());
        let builder = builder.with_safe_default_protocol_versions().unwrap();
        let mut tls = builder.with_root_certificates(roots).with_no_client_auth();
        tls.alpn_protocols = vec![if name == "h1" { "http/1.1" } else { name }.into()];
        Self { name, tls: tls.into() }
    }

    pub(super) async fn send(
        &self,
        to: SocketAddr,
        case: &Case,
        run: &str,
    ) -> Result<Message, Error> {
        let mut request = case.request.clone();
        request.fields.push(("x-case".into(), run.into()));
        if case.manner == Manner::AwaitsContinue {
            request.fields.push(("expect".into(), "100-continue".into()));
        }
        match self.name {
            "h1" => http1(self.connect(to).await?, &request, case.manner, run).await,
            "h2" => http2(self.connect(to).await?, &request, case.manner).await,
            _ => {
                let config = Default::default();
                let connection =
                    fulmar_net::Connection::connect(to, "localhost", self.tls.clone(), &config)?;
                connection.handshake().await?;
                http3(&connection, &request, case.manner).await
            }
        }
    }

    async fn connect(&self, to: SocketAddr) -> Result<TlsStream<TcpStream>, Error> {
        let stream = TcpStream::connect(to).await?;
        stream.set_nodelay(true)?;
        Ok(TlsConnector::from(self.tls.clone()).connect("localhost".try_into()?, stream).await?)
    }
}

async fn http1(
    stream: TlsStream<TcpStream>,
    request: &Message,
    manner: Manner,
    run: &str,
) -> Result<Message, Error> {
    let (head, body) = match &request.raw {
        Some(raw) => {
            let (line, rest) =
                raw.split_at(raw.iter().position(|&byte| byte == b'\n').unwrap() + 1);
            ([line, format!("x-case: {run}\r\n").as_bytes(), rest].concat(), Vec::new())
        }
        None => {
            let (fields, body) = request.encode();
            (
                [format!("{} HTTP/1.1\r\nhost: localhost\r\n", request.start).into(), fields]
                    .concat(),
                body,
            )
        }
    };
    let (reader, mut writer) = tokio::io::split(stream);
    let mut reader = BufReader::new(reader);
    let rest = match manner {
        Manner::AwaitsContinue => {
            writer.write_all(&head).await?;
            Message::read_head(&mut reader)
                .await?
                .start
                .eq("100")
                .then_some(body)
                .ok_or("no 100")?
        }
        Manner::Pipelines => [head, body].concat().repeat(2),
        _ => [head, body].concat(),
    };
    let writing = tokio::spawn(async move {
        writer.write_all(&rest).await?;
        writer.flush().await
    });
    match manner {
        Manner::ReadsLast => writing.await??,
        Manner::Pipelines => drop(read_response(&mut reader, request).await?),
        _ => {}
    }
    read_response(&mut reader, request).await
}

async fn read_response(
    from: &mut (impl AsyncBufRead + Unpin),
    request: &Message,
) -> Result<Message, Error> {
    let mut interim = Vec::new();
    loop {
        let mut response = Message::read_head(from).await?;
        match response.start.parse()? {
            status @ (100 | 102..200) => interim.push(status),
            status => {
                if !matches!(status, 204 | 304) && !request.start.starts_with("HEAD") {
                    response.read_body(from, true).await?;
                }
                return Ok(Message { interim, ..response });
            }
        }
    }
}

/// The head for HTTP/2 or HTTP/3, and whether it ends the request.
fn head(request: &Message) -> Result<(Request<()>, bool), Error> {
    let (method, target) = request.start.split_once(' ').unwrap();
    let mut head =
        Request::builder().method(method).uri(format!("https://localhost{target}")).body(())?;
    *head.headers_mut() = to_map(&request.head());
    Ok((head, request.body.is_empty() && !request.streamed))
}

fn response(head: &http::Response<()>, interim: Vec<u16>) -> Message {
    let (start, fields) = (head.status().as_str().into(), from_map(head.headers()));
    Message { start, fields, interim, ..Message::default() }
}

async fn http2(
    stream: TlsStream<TcpStream>,
    request: &Message,
    manner: Manner,
) -> Result<Message, Error> {
    let (mut sender, connection) = h2::client::handshake(stream).await?;
    tokio::spawn(connection);
    let (head, empty) = head(request)?;
    let (mut answer, mut stream) = sender.send_request(head, empty)?;
    if manner == Manner::AwaitsContinue {
        poll_fn(|cx| answer.poll_informational(cx)).await.ok_or("no 100")??;
    }
    if !empty {
        // An early response may have closed the stream.
        let _ = send_http2(request, request.body.clone().into(), &mut stream, true);
    }
    let mut interim = Vec::new();
    while let Some(head) = poll_fn(|cx| answer.poll_informational(cx)).await {
        interim.push(head?.status().as_u16());
    }
    let (head, mut body) = answer.await?.into_parts();
    let mut got = response(&http::Response::from_parts(head, ()), interim);
    read_http2(&mut got, &mut body).await?;
    Ok(got)
}

async fn http3(
    connection: &fulmar_net::Connection,
    request: &Message,
    manner: Manner,
) -> Result<Message, Error> {
    let (head, empty) = head(request)?;
    let (mut sender, mut receiver) = connection.request(&head, empty)?;
    if manner == Manner::AwaitsContinue {
        let first = poll_fn(|cx| receiver.poll_head(cx)).await?;
        first.status().is_informational().then_some(()).ok_or("no 100")?;
    }
    if !empty {
        // An early response may have closed the stream.
        let _ = sender.send_data(request.body.clone().into());
        let _ = match request.trailers.is_empty() {
            true => sender.finish(),
            false => sender.send_trailers(&to_map(&request.trailers)),
        };
    }
    let mut interim = Vec::new();
    let mut got = loop {
        match poll_fn(|cx| receiver.poll_head(cx)).await? {
            head if head.status().is_informational() => interim.push(head.status().as_u16()),
            head => break response(&head, interim),
        }
    };
    let body = receiver.collect().await?;
    got.trailers = body.trailers().map(from_map).unwrap_or_default();
    got.body = body.to_bytes().into();
    Ok(got)
}

//! CONNECT over HTTP/1.1, made to look as it does elsewhere: a request's body and a response's.

use std::mem::MaybeUninit;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Frame, SizeHint};
use http_body_util::BodyExt;
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWriteExt, ReadBuf, ReadHalf};
use tokio::sync::oneshot;

use crate::body::{Body, BoxError};
use crate::peer::Peer;
use crate::visit::Outgoing;

type Reader = ReadHalf<TokioIo<Upgraded>>;

/// The connection, which hyper gives up once it has sent a 2xx.
pub(super) struct Switch(OnUpgrade, oneshot::Sender<Reader>);

impl Switch {
    /// With what the client sends after its head.
    pub(super) fn new(upgrade: OnUpgrade) -> (Self, Body) {
        let (give, take) = oneshot::channel();
        (Self(upgrade, give), Rest::Awaited(take).boxed_unsync())
    }

    /// Sends `body` behind hyper's back, which would drop it.
    pub(super) fn divert(self, body: Outgoing, peer: Arc<Peer>) -> Reply {
        tokio::spawn(self.send(body, peer));
        Reply(None)
    }

    /// A failure ends the connection with no `close_notify`.
    async fn send(self, mut body: Outgoing, peer: Arc<Peer>) {
        let copy = async {
            let (reader, mut writer) = tokio::io::split(TokioIo::new(self.0.await?));
            let _ = self.1.send(reader);
            while let Some(frame) = body.frame().await {
                writer.write_all(&frame?.into_data().unwrap_or_default()).await?;
                writer.flush().await?;
            }
            Ok::<_, BoxError>(writer.shutdown().await?)
        };
        tokio::select! {
            _ = copy => {}
            () = peer.expelled() => {}
        }
    }
}

/// What hyper is to send of a response's body. The compiler can't prove a connection `Send` with
/// the library's own `Either` here.
pub(super) struct Reply(pub(super) Option<Outgoing>);

impl http_body::Body for Reply {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        self.0.as_mut().map_or(Poll::Ready(None), |body| Pin::new(body).poll_frame(cx))
    }

    fn is_end_stream(&self) -> bool {
        self.0.as_ref().is_none_or(Outgoing::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.0.as_ref().map_or_else(SizeHint::new, Outgoing::size_hint)
    }
}

enum Rest {
    Awaited(oneshot::Receiver<Reader>),
    Reading(Reader),
}

impl http_body::Body for Rest {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        loop {
            match &mut *self {
                Self::Awaited(reader) => *self = Self::Reading(ready!(Pin::new(reader).poll(cx))?),
                Self::Reading(reader) => {
                    // One TLS record.
                    let mut space = [MaybeUninit::uninit(); 16 << 10];
                    let mut read = ReadBuf::uninit(&mut space);
                    ready!(Pin::new(reader).poll_read(cx, &mut read))?;
                    let data =
                        Some(Bytes::copy_from_slice(read.filled())).filter(|it| !it.is_empty());
                    return Poll::Ready(data.map(Frame::data).map(Ok));
                }
            }
        }
    }
}

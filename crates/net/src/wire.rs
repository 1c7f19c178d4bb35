//! A TCP connection to a server, the client's or the edge's, read to its end however rudely the
//! server behaves.
//!
//! - A server may answer before it has read the request, and close. A failed write then must not
//!   hide the response (RFC 9112 §9.5), so it is reported only once all has been read.
//! - Many close TLS with no `close_notify`. A length, chunks and frames show a cut by themselves.
//! - One that is overloaded may answer before it is asked, which hyper takes for noise.

use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use http::HeaderMap;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// How long before a server says that it closes a connection it is given up: time for a request to
/// get there, and for a coarse timer.
const CLOSE_MARGIN: Duration = Duration::from_secs(1);

/// How long after this response a request may safely follow, if the server says how long it keeps
/// an idle connection (RFC 2068 §19.7.1.1).
pub fn usable_for(response: &HeaderMap) -> Option<Duration> {
    let lines = response.get_all("keep-alive").into_iter().flat_map(|line| line.to_str());
    let stated = lines.flat_map(|line| line.split(',')).find_map(|member| {
        let (name, value) = member.split_once('=')?;
        let seconds = value.trim_matches([' ', '"']).parse().ok()?;
        name.trim().eq_ignore_ascii_case("timeout").then_some(Duration::from_secs(seconds))
    })?;
    Some(stated - CLOSE_MARGIN.min(stated / 2))
}

enum State {
    /// Nothing has been written, so nothing is read.
    Unasked(Option<Waker>),
    Open,
    Unwritable(ErrorKind),
    Ended,
}

/// A stream that mends those.
pub struct Wire<S> {
    stream: S,
    state: State,
}

impl<S: Unpin> Wire<S> {
    /// For a connection that may wait unused, and must then notice a close.
    pub fn new(stream: S) -> Self {
        Self { stream, state: State::Open }
    }

    /// For one that is about to be asked. Nothing is read until then.
    pub fn unasked(stream: S) -> Self {
        Self { stream, state: State::Unasked(None) }
    }

    /// `all` is what `write` gives when it succeeds in full.
    fn write<T>(
        &mut self,
        all: T,
        write: impl FnOnce(Pin<&mut S>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        if !matches!(self.state, State::Unwritable(_)) {
            match ready!(write(Pin::new(&mut self.stream))) {
                Err(error) if !matches!(self.state, State::Ended) => {
                    self.state = State::Unwritable(error.kind());
                }
                result => return Poll::Ready(result),
            }
        }
        Poll::Ready(Ok(all))
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Wire<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if let State::Unasked(reader) = &mut self.state {
            *reader = Some(cx.waker().clone());
            return Poll::Pending;
        }
        let before = buf.filled().len();
        let result = match ready!(Pin::new(&mut self.stream).poll_read(cx, buf)) {
            Ok(()) if buf.filled().len() > before => return Poll::Ready(Ok(())),
            Err(error) if error.kind() != ErrorKind::UnexpectedEof => Err(error),
            // The kernel reports a reset only once, and a write may have taken that.
            _ => match self.state {
                State::Unwritable(kind) if kind != ErrorKind::BrokenPipe => Err(kind.into()),
                _ => Ok(()),
            },
        };
        self.state = State::Ended;
        Poll::Ready(result)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Wire<S> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if let State::Unasked(reader) = &mut self.state {
            reader.take().into_iter().for_each(Waker::wake);
            self.state = State::Open;
        }
        self.write(bufs.iter().map(|buf| buf.len()).sum(), |it| it.poll_write_vectored(cx, bufs))
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.write((), |stream| stream.poll_flush(cx))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.write((), |stream| stream.poll_shutdown(cx))
    }
}

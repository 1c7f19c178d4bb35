//! A streamed request body: a short queue from the app's thread to the network's.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use http_body::Frame;

use crate::lock::lock;

/// A longer queue means fewer thread switches, and upload progress that runs further ahead.
const CAPACITY: usize = 32 * 1024;

#[derive(Debug, PartialEq)]
pub(crate) enum Room {
    Free,
    /// Also before HTTP/3 has taken the request, while TCP might still need the body untouched.
    Full,
    /// Nobody reads any more.
    Gone,
}

#[derive(Default)]
struct Queue {
    pieces: VecDeque<Bytes>,
    bytes: usize,
    taken: bool,
    finished: bool,
    abandoned: bool,
    reader: Option<Waker>,
    writer: Option<Waker>,
}

/// The app's end.
#[derive(Default, Clone)]
pub(crate) struct Upload(Arc<Mutex<Queue>>);

impl Upload {
    /// The network's end.
    pub(crate) fn source(&self) -> Source {
        Source(self.0.clone())
    }

    pub(crate) fn room(&self, waker: &Waker) -> Room {
        let mut queue = lock(&self.0);
        if queue.abandoned {
            return Room::Gone;
        }
        if queue.taken && queue.bytes < CAPACITY {
            return Room::Free;
        }
        queue.writer = Some(waker.clone());
        Room::Full
    }

    /// Adds a piece, or with `None` the end.
    pub(crate) fn push(&self, piece: Option<Bytes>) {
        let mut queue = lock(&self.0);
        queue.finished |= piece.is_none();
        queue.bytes += piece.as_ref().map_or(0, Bytes::len);
        queue.pieces.extend(piece.filter(|piece| !piece.is_empty()));
        let reader = queue.reader.take();
        drop(queue);
        reader.into_iter().for_each(Waker::wake);
    }
}

pub(crate) struct Source(Arc<Mutex<Queue>>);

impl http_body::Body for Source {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let mut queue = lock(&self.0);
        queue.taken = true;
        let polled = match queue.pieces.pop_front() {
            Some(piece) => {
                queue.bytes -= piece.len();
                Poll::Ready(Some(Ok(Frame::data(piece))))
            }
            None if queue.finished => Poll::Ready(None),
            None => {
                queue.reader = Some(cx.waker().clone());
                Poll::Pending
            }
        };
        let writer = if queue.bytes <= CAPACITY / 2 { queue.writer.take() } else { None };
        drop(queue);
        writer.into_iter().for_each(Waker::wake);
        polled
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        let mut queue = lock(&self.0);
        queue.abandoned = true;
        let writer = queue.writer.take();
        drop(queue);
        writer.into_iter().for_each(Waker::wake);
    }
}

#[cfg(test)]
mod tests {
    use http_body::Body;

    use super::*;

    #[test]
    fn there_is_room_only_while_the_network_keeps_up() {
        let (upload, waker) = (Upload::default(), Waker::noop());
        let mut source = upload.source();
        let mut take = || Pin::new(&mut source).poll_frame(&mut Context::from_waker(waker));
        assert_eq!(upload.room(waker), Room::Full);
        assert!(take().is_pending());
        assert_eq!(upload.room(waker), Room::Free);
        upload.push(Some(vec![0; CAPACITY].into()));
        assert_eq!(upload.room(waker), Room::Full);
        assert!(matches!(take(), Poll::Ready(Some(_))));
        assert_eq!(upload.room(waker), Room::Free);
        drop(source);
        assert_eq!(upload.room(waker), Room::Gone);
    }
}

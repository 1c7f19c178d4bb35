//! Made-up bodies, which can be served, sent and checked at any offset without being stored.

use std::{
    convert::Infallible,
    iter,
    pin::Pin,
    sync::LazyLock,
    task::{Context, Poll},
};

use bytes::Bytes;
use fulmar_link::Rng;
use http_body::{Frame, SizeHint};
use serde::{Deserialize, Serialize};

/// A prime, so that a piece misplaced by any round number of bytes doesn't match.
const PERIOD: usize = 262_139;
/// Bodies of one size come in this many kinds, which bounds the files that a server needs.
const KINDS: usize = 16;

/// Every body is a stretch of this, repeated.
pub(crate) static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut rng = Rng::new(0);
    iter::repeat_with(|| rng.next_u64().to_le_bytes()).flatten().take(PERIOD).collect()
});

/// Bytes that don't compress, like an image's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Body {
    pub(crate) len: u64,
    kind: usize,
}

impl Body {
    /// The body of the request numbered `index`. It differs from its neighbours'.
    pub(crate) fn new(len: u64, index: usize) -> Self {
        Self { len, kind: index % KINDS }
    }

    /// The path under which servers offer it.
    pub(crate) fn path(self) -> String {
        format!("/{}-{}.jpg", self.len, self.kind)
    }

    /// The body that has this path.
    pub(super) fn at(path: &str) -> Option<Self> {
        let (len, kind) = path.strip_prefix('/')?.strip_suffix(".jpg")?.split_once('-')?;
        Some(Self::new(len.parse().ok()?, kind.parse().ok()?))
    }

    /// Another body of the same request.
    pub(super) fn resized(self, len: u64) -> Self {
        Self { len, ..self }
    }

    /// Where in [`NOISE`] it starts.
    pub(crate) fn start(self) -> u64 {
        (self.len + self.kind as u64 * 7919) % PERIOD as u64
    }

    pub(crate) fn stream(self) -> Stream {
        Stream { body: self, offset: 0 }
    }

    /// All of it, in pieces that cost no copy.
    pub(crate) fn chunks(self) -> impl Iterator<Item = Bytes> + Send + Sync + use<> {
        self.from(0).map(Bytes::from_static)
    }

    fn from(self, mut offset: u64) -> impl Iterator<Item = &'static [u8]> + Send + Sync + use<> {
        iter::from_fn(move || {
            let left = self.len.checked_sub(offset).filter(|&left| left > 0)?;
            let start = ((offset + self.start()) % PERIOD as u64) as usize;
            let len = left.min((PERIOD - start) as u64);
            offset += len;
            Some(&NOISE[start..start + len as usize])
        })
    }
}

/// A body for an HTTP library to send.
#[derive(Debug)]
pub(crate) struct Stream {
    body: Body,
    offset: u64,
}

impl http_body::Body for Stream {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let chunk = self.body.from(self.offset).next();
        self.offset += chunk.map_or(0, <[u8]>::len) as u64;
        Poll::Ready(chunk.map(|chunk| Ok(Frame::data(Bytes::from_static(chunk)))))
    }

    fn is_end_stream(&self) -> bool {
        self.offset == self.body.len
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.body.len - self.offset)
    }
}

/// Checks a body as it arrives.
#[derive(Debug)]
pub(crate) struct Check {
    body: Body,
    offset: u64,
}

impl Check {
    pub(crate) fn new(body: Body) -> Self {
        Self { body, offset: 0 }
    }

    pub(crate) fn feed(&mut self, mut data: &[u8]) -> Result<(), String> {
        let mut expected = self.body.from(self.offset);
        while !data.is_empty() {
            let expected = expected.next().ok_or("a body was too long")?;
            let (head, rest) = data.split_at(data.len().min(expected.len()));
            if !expected.starts_with(head) {
                return Err(format!("a body was wrong after byte {}", self.offset));
            }
            self.offset += head.len() as u64;
            data = rest;
        }
        Ok(())
    }

    pub(crate) fn finish(&self) -> Result<(), String> {
        if self.offset == self.body.len {
            return Ok(());
        }
        Err(format!("a body ended at byte {} of {}", self.offset, self.body.len))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(body: Body, bytes: &[u8]) -> Result<(), String> {
        let mut check = Check::new(body);
        bytes.chunks(1201).try_for_each(|chunk| check.feed(chunk))?;
        check.finish()
    }

    #[test]
    fn only_the_very_body_passes() {
        let body = Body::new(600_000, 3);
        assert_eq!(Body::at(&body.path()), Some(body));
        let mut bytes: Vec<u8> = body.chunks().flatten().collect();
        assert_eq!(check(body, &bytes), Ok(()));
        assert!(check(Body::new(600_000, 4), &bytes).unwrap_err().contains("wrong"));
        assert!(check(body, &bytes[..599_999]).unwrap_err().contains("ended"));
        assert!(check(body, &[&bytes[..], &[0]].concat()).unwrap_err().contains("too long"));
        bytes[400_000] ^= 1;
        assert!(check(body, &bytes).unwrap_err().contains("wrong"));
    }
}

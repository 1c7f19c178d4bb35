//! Sending a host's TLS hello, and waiting for the first of the answer.

use std::io;
use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::seat::Target;
use crate::leg::Io;

/// A stream on which the origin has begun to answer.
pub(super) struct Answer {
    pub(super) stream: Box<dyn Io>,
    pub(super) first: Vec<u8>,
    /// From the hello to those bytes.
    pub(super) took: Duration,
}

impl Answer {
    pub(super) async fn to(hello: &[u8], mut stream: Box<dyn Io>) -> io::Result<Self> {
        let (sent, mut first) = (Instant::now(), Vec::with_capacity(16 * 1024));
        stream.write_all(hello).await?;
        match stream.read_buf(&mut first).await? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            _ => Ok(Self { stream, first, took: sent.elapsed() }),
        }
    }
}

/// Does so on a new connection that passes the relay by.
pub(super) async fn greet_directly(target: &Target, hello: &[u8]) -> io::Result<Answer> {
    let stream = target.dialer.open_tcp(&target.origin).await.map_err(io::Error::other)?;
    Answer::to(hello, Box::new(stream)).await
}

/// Whether `bytes` hold a whole ClientHello, in however many records (RFC 8446 §5.1), or `None` if
/// they are not TLS.
pub(super) fn is_whole(mut bytes: &[u8]) -> Option<bool> {
    const HANDSHAKE: u8 = 22;
    let mut message = Vec::new();
    loop {
        if let [_, a, b, c, body @ ..] = &message[..]
            && body.len() >= u32::from_be_bytes([0, *a, *b, *c]) as usize
        {
            return Some(true);
        }
        let record = match bytes {
            [HANDSHAKE, _, _, a, b, rest @ ..] => {
                rest.split_at_checked(u16::from_be_bytes([*a, *b]).into())
            }
            [] | [HANDSHAKE, ..] => None,
            _ => return None,
        };
        let Some((fragment, rest)) = record else { return Some(false) };
        message.extend_from_slice(fragment);
        bytes = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::is_whole;

    #[test]
    fn a_hello_is_whole_at_its_last_byte_however_it_is_cut_into_records() {
        let message = [&[1, 0, 1, 44][..], &[7; 300]].concat();
        for size in [1, 3, 100, 304] {
            let record =
                |part: &[u8]| [&[22, 3, 1][..], &(part.len() as u16).to_be_bytes(), part].concat();
            let bytes: Vec<_> = message.chunks(size).flat_map(record).collect();
            assert!((0..bytes.len()).all(|cut| is_whole(&bytes[..cut]) == Some(false)));
            assert_eq!(is_whole(&bytes), Some(true));
        }
        assert_eq!(is_whole(b"G"), None);
    }
}

//! Decoding gzip a piece at a time, so that a small body can't swell in memory.

use std::io::{self, BufRead, Read};

use bytes::{Buf, Bytes};
use flate2::bufread::MultiGzDecoder;
use http::HeaderMap;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH};

use crate::{Error, ErrorKind};

const PIECE: usize = 32 * 1024;

pub(super) struct Decoder {
    decoder: MultiGzDecoder<Input>,
    /// An empty body is no gzip file, but is what HEAD, 204 and 304 bring.
    started: bool,
}

#[derive(Default)]
struct Input {
    bytes: Bytes,
    ended: bool,
}

impl Decoder {
    /// A decoder if the body is gzip. The headers that describe the coded form are then removed.
    pub(super) fn for_response(headers: &mut HeaderMap) -> Option<Box<Self>> {
        let mut codings = headers.get_all(CONTENT_ENCODING).iter();
        let coding = codings.next().filter(|_| codings.next().is_none())?.as_bytes();
        if !coding.eq_ignore_ascii_case(b"gzip") && !coding.eq_ignore_ascii_case(b"x-gzip") {
            return None;
        }
        headers.remove(CONTENT_ENCODING);
        headers.remove(CONTENT_LENGTH);
        Some(Box::new(Self { decoder: MultiGzDecoder::new(Input::default()), started: false }))
    }

    /// Takes the next bytes, once [`Self::pull`] has run dry.
    pub(super) fn push(&mut self, bytes: Bytes) {
        self.started |= !bytes.is_empty();
        self.decoder.get_mut().bytes = bytes;
    }

    pub(super) fn end(&mut self) {
        self.decoder.get_mut().ended = true;
    }

    /// The next decoded piece, or `None` if the input so far holds no more.
    pub(super) fn pull(&mut self) -> Result<Option<Bytes>, Error> {
        if !self.started {
            return Ok(None);
        }
        let mut piece = vec![0; PIECE];
        match self.decoder.read(&mut piece) {
            Ok(0) => Ok(None),
            Ok(length) => {
                piece.truncate(length);
                Ok(Some(piece.into()))
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
            Err(error) => Err(Error::new(ErrorKind::Decode, format!("bad gzip body: {error}"))),
        }
    }
}

impl Read for Input {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let length = self.fill_buf()?.read(out)?;
        self.consume(length);
        Ok(length)
    }
}

impl BufRead for Input {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        match self.bytes.is_empty() && !self.ended {
            true => Err(io::ErrorKind::WouldBlock.into()),
            false => Ok(&self.bytes),
        }
    }

    fn consume(&mut self, length: usize) {
        self.bytes.advance(length);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode(coded: &[u8], step: usize) -> Result<Vec<u8>, Error> {
        let mut headers = HeaderMap::from_iter([(CONTENT_ENCODING, "GZip".parse().unwrap())]);
        let (mut decoder, mut plain) = (Decoder::for_response(&mut headers).unwrap(), Vec::new());
        for chunk in coded.chunks(step).map(Some).chain([None]) {
            match chunk {
                Some(chunk) => decoder.push(Bytes::copy_from_slice(chunk)),
                None => decoder.end(),
            }
            while let Some(piece) = decoder.pull()? {
                assert!(piece.len() <= PIECE);
                plain.extend(piece);
            }
        }
        Ok(plain)
    }

    #[test]
    fn any_split_decodes_and_any_cut_fails() {
        let plain = b"fulmar ".repeat(20_000);
        let mut coded = Vec::new();
        flate2::read::GzEncoder::new(&plain[..], Default::default())
            .read_to_end(&mut coded)
            .unwrap();
        for step in [1, 7, 4096] {
            assert_eq!(decode(&coded.repeat(2), step).unwrap(), plain.repeat(2));
        }
        for cut in 1..coded.len() {
            assert_eq!(decode(&coded[..cut], 64).unwrap_err().kind(), ErrorKind::Decode, "{cut}");
        }
        assert_eq!(decode(b"", 1).unwrap(), b"");
    }
}

//! Structured values as one byte array. `Message.kt` is the other end.
//!
//! A number is eight bytes, big-endian. A byte string is its length, then its bytes. Header fields
//! come last, as names and values in turn.

use bytes::{Buf, BufMut, Bytes};
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::fault::{Fault, Result};

#[derive(Default)]
pub(crate) struct Writer(pub(crate) Vec<u8>);

impl Writer {
    pub(crate) fn number(mut self, number: impl Into<i64>) -> Self {
        self.0.put_i64(number.into());
        self
    }

    pub(crate) fn bytes(self, bytes: impl AsRef<[u8]>) -> Self {
        let mut this = self.number(bytes.as_ref().len() as i64);
        this.0.extend_from_slice(bytes.as_ref());
        this
    }

    pub(crate) fn each(self, items: impl IntoIterator<Item: AsRef<[u8]>>) -> Self {
        items.into_iter().fold(self, Self::bytes)
    }

    pub(crate) fn headers(self, headers: &HeaderMap) -> Self {
        headers.iter().fold(self, |this, (name, value)| this.bytes(name).bytes(value))
    }
}

pub(crate) struct Reader(Bytes);

impl Reader {
    pub(crate) fn new(message: Vec<u8>) -> Self {
        Self(message.into())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn number<T: TryFrom<i64>>(&mut self) -> Result<T> {
        let number = self.0.try_get_i64().ok().and_then(|number| number.try_into().ok());
        number.ok_or_else(malformed)
    }

    pub(crate) fn flag(&mut self) -> Result<bool> {
        Ok(self.number::<u8>()? != 0)
    }

    pub(crate) fn bytes(&mut self) -> Result<Bytes> {
        let length = self.number()?;
        (length <= self.0.len()).then(|| self.0.split_to(length)).ok_or_else(malformed)
    }

    pub(crate) fn text(&mut self) -> Result<String> {
        String::from_utf8(self.bytes()?.into()).map_err(|_| malformed())
    }

    pub(crate) fn headers(mut self) -> Result<HeaderMap> {
        let mut headers = HeaderMap::new();
        while !self.is_empty() {
            let name = HeaderName::from_bytes(&self.bytes()?).map_err(Fault::invalid)?;
            let value = HeaderValue::from_maybe_shared(self.bytes()?);
            let value = value.map_err(|_| Fault::invalid(format!("bad value for {name}")))?;
            headers.try_append(name, value).map_err(Fault::invalid)?;
        }
        Ok(headers)
    }
}

fn malformed() -> Fault {
    Fault::invalid("malformed message")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(message: &[u8]) -> Result<(u16, String, HeaderMap)> {
        let mut reader = Reader::new(message.to_vec());
        Ok((reader.number()?, reader.text()?, reader.headers()?))
    }

    #[test]
    fn a_message_reads_back_and_a_cut_one_is_refused() {
        let start = Writer::default().number(443).bytes("é");
        let without_headers = start.0.len();
        let message = start.each(["X-A", "1"]).0;
        let (port, text, headers) = read(&message).unwrap();
        assert_eq!((port, &*text, headers["x-a"].as_bytes()), (443, "é", &b"1"[..]));
        for length in (0..message.len()).filter(|&length| length != without_headers) {
            assert!(read(&message[..length]).is_err(), "{length}");
        }
    }
}

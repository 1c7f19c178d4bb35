//! A request or a response, whichever protocol carries it, and its form in HTTP/1.1.

use std::collections::BTreeSet;
use std::io;

use http::{HeaderMap, HeaderName, HeaderValue};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

pub(super) type Error = Box<dyn std::error::Error + Send + Sync>;
pub(super) type Fields = Vec<(String, Vec<u8>)>;

#[derive(Debug, Clone, Default)]
pub(super) struct Message {
    /// `GET /path`, or `200`.
    pub(super) start: String,
    pub(super) fields: Fields,
    pub(super) body: Vec<u8>,
    pub(super) trailers: Fields,
    /// The statuses that come before a response.
    pub(super) interim: Vec<u16>,
    /// It is sent with no length.
    pub(super) streamed: bool,
    /// These bytes are sent in its place, so only HTTP/1.1 can carry it.
    pub(super) raw: Option<Vec<u8>>,
}

pub(super) fn to_map(fields: &Fields) -> HeaderMap {
    let field = |(name, value): &(String, Vec<u8>)| {
        (name.parse::<HeaderName>().unwrap(), HeaderValue::from_bytes(value).unwrap())
    };
    fields.iter().map(field).collect()
}

pub(super) fn from_map(map: &HeaderMap) -> Fields {
    map.iter().map(|(name, value)| (name.to_string(), value.as_bytes().to_vec())).collect()
}

fn lines(fields: &Fields) -> Vec<u8> {
    let line =
        |(name, value): &(String, Vec<u8>)| [name.as_bytes(), b": ", value, b"\r\n"].concat();
    fields.iter().flat_map(line).chain(*b"\r\n").collect()
}

/// A name with capitals must match exactly.
fn values<'a>(fields: &'a Fields, name: &str) -> Vec<&'a [u8]> {
    let exact = name.contains(char::is_uppercase);
    let named = fields.iter().filter(|(n, _)| n == name || !exact && n.eq_ignore_ascii_case(name));
    named.map(|(_, value)| value.trim_ascii()).collect()
}

fn unescaped(start: &str) -> Vec<u8> {
    let mut parts = start.split('%');
    let mut bytes = parts.next().unwrap().as_bytes().to_vec();
    for part in parts {
        // Escaping a delimiter changes a target's meaning, and escaping these does not.
        match part.get(..2).and_then(|hex| u8::from_str_radix(hex, 16).ok()) {
            Some(byte) if !byte.is_ascii() || b"\"<>`{}|^[]\\".contains(&byte) => {
                bytes.extend([&[byte], &part.as_bytes()[2..]].concat());
            }
            _ => bytes.extend(format!("%{part}").bytes()),
        }
    }
    bytes
}

impl Message {
    pub(super) fn field(&self, name: &str) -> Option<String> {
        values(&self.fields, name).first().map(|value| String::from_utf8_lossy(value).into())
    }

    /// Its fields, with the length if it is to state one.
    pub(super) fn head(&self) -> Fields {
        let sized = !self.streamed && !self.body.is_empty();
        let length = sized.then(|| ("content-length".into(), self.body.len().to_string().into()));
        self.fields.iter().cloned().chain(length).collect()
    }

    /// What follows the start line in HTTP/1.1: the fields, and the body.
    pub(super) fn encode(&self) -> (Vec<u8>, Vec<u8>) {
        let mut head = self.head();
        if !self.streamed {
            return (lines(&head), self.body.clone());
        }
        head.push(("transfer-encoding".into(), "chunked".into()));
        let chunk =
            |data: &[u8]| [format!("{:x}\r\n", data.len()).as_bytes(), data, b"\r\n"].concat();
        let chunks: Vec<_> = self.body.chunks(10_000).map(chunk).collect();
        (lines(&head), [chunks.concat(), b"0\r\n".to_vec(), lines(&self.trailers)].concat())
    }

    /// Says how `got` fails to be this message.
    pub(super) fn check(&self, got: &Self) -> Result<(), String> {
        if unescaped(&self.start) != unescaped(&got.start) {
            return Err(format!("{:.60} came as {:.60}", self.start, got.start));
        }
        for (sent, got) in [(&self.fields, &got.fields), (&self.trailers, &got.trailers)] {
            for name in BTreeSet::from_iter(sent.iter().map(|(name, _)| name)) {
                let separator: &[u8] = if name == "cookie" { b"; " } else { b"\n" };
                if values(sent, name).join(separator) != values(got, name).join(separator)
                    || values(got, name).is_empty()
                {
                    return Err(format!("the field {name} is lost or changed"));
                }
            }
        }
        if self.body != got.body {
            return Err(format!("{} bytes came as {} others", self.body.len(), got.body.len()));
        }
        match self.interim.iter().find(|status| !got.interim.contains(status)) {
            Some(status) => Err(format!("the {status} is lost")),
            None => Ok(()),
        }
    }

    /// Reads an HTTP/1.1 head. Bytes of a target that aren't ASCII are given escaped.
    pub(super) async fn read_head(from: &mut (impl AsyncBufRead + Unpin)) -> Result<Self, Error> {
        let line = read_line(from).await?;
        let escape =
            |&b: &u8| if b.is_ascii() { char::from(b).into() } else { format!("%{b:02X}") };
        let line: String = line.iter().map(escape).collect();
        let start = match line.strip_prefix("HTTP/1.") {
            Some(rest) => rest.get(2..5),
            None => line.rsplit_once(" HTTP/1.").map(|(start, _)| start),
        };
        let start = start.ok_or("no start line")?.to_owned();
        Ok(Self { start, fields: read_fields(from).await?, ..Self::default() })
    }

    /// Reads the body that this head announces.
    pub(super) async fn read_body(
        &mut self,
        from: &mut (impl AsyncBufRead + Unpin),
        until_close: bool,
    ) -> Result<(), Error> {
        match (self.field("transfer-encoding"), &values(&self.fields, "content-length")[..]) {
            (Some(_), []) => loop {
                let size = usize::from_str_radix(str::from_utf8(&read_line(from).await?)?, 16)?;
                if size == 0 {
                    self.trailers = read_fields(from).await?;
                    break;
                }
                let mut chunk = vec![0; size + 2];
                from.read_exact(&mut chunk).await?;
                self.body.extend_from_slice(&chunk[..size]);
            },
            (None, [length]) => {
                self.body = vec![0; str::from_utf8(length)?.parse()?];
                from.read_exact(&mut self.body).await?;
            }
            (None, []) if until_close => match from.read_to_end(&mut self.body).await {
                // As curl does, take a close with no close_notify for the end.
                Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => Err(error)?,
                _ => {}
            },
            (None, []) => {}
            _ => Err("the framing is ambiguous")?,
        }
        Ok(())
    }
}

async fn read_line(from: &mut (impl AsyncBufRead + Unpin)) -> Result<Vec<u8>, Error> {
    let mut line = Vec::new();
    from.read_until(b'\n', &mut line).await?;
    Ok(line.strip_suffix(b"\r\n").ok_or("a line has no end")?.to_vec())
}

async fn read_fields(from: &mut (impl AsyncBufRead + Unpin)) -> Result<Fields, Error> {
    let mut fields = Vec::new();
    loop {
        let line = read_line(from).await?;
        if line.is_empty() {
            return Ok(fields);
        }
        let colon = line.iter().position(|&byte| byte == b':').ok_or("a field has no colon")?;
        fields.push((str::from_utf8(&line[..colon])?.into(), line[colon + 1..].to_vec()));
    }
}

/// Sends what follows an HTTP/2 head. `ends` says whether the stream is then ended.
pub(super) fn send_http2(
    message: &Message,
    body: bytes::Bytes,
    stream: &mut h2::SendStream<bytes::Bytes>,
    ends: bool,
) -> Result<(), h2::Error> {
    stream.send_data(body, ends && message.trailers.is_empty())?;
    if message.trailers.is_empty() {
        Ok(())
    } else {
        stream.send_trailers(to_map(&message.trailers))
    }
}

pub(super) async fn read_http2(into: &mut Message, from: &mut h2::RecvStream) -> Result<(), Error> {
    while let Some(data) = from.data().await.transpose()? {
        from.flow_control().release_capacity(data.len())?;
        into.body.extend_from_slice(&data);
    }
    into.trailers = from_map(&from.trailers().await?.unwrap_or_default());
    Ok(())
}

//! The body that `--data-binary` names.

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;
use std::pin::Pin;
use std::task::{Context, Poll};

use fulmar::Body;
use fulmar::bytes::Bytes;
use http_body::{Frame, SizeHint};
use tokio::sync::mpsc;

use crate::failure::Failure;

/// A file up to this size is held in memory, so that a redirect or a retry can send it again.
const HELD: u64 = 16 << 20;
const PIECE: usize = 64 * 1024;

#[derive(Debug)]
pub(super) enum Upload {
    None,
    Held(Bytes),
    /// Read afresh for each URL.
    Large(PathBuf, u64),
    /// A pipe or a device, or with no path standard input.
    Once(Option<PathBuf>),
}

impl Upload {
    pub(super) fn new(flag: Option<&str>, urls: usize) -> Result<Self, Failure> {
        let Some(flag) = flag else { return Ok(Self::None) };
        let Some(name) = flag.strip_prefix('@') else {
            return Ok(Self::Held(flag.to_owned().into()));
        };
        let unreadable = |error| Failure::usage(format_args!("cannot read {name}: {error}"));
        let upload =
            match (name != "-").then(|| std::fs::metadata(name)).transpose().map_err(unreadable)? {
                None => Self::Once(None),
                Some(file) if file.is_dir() || (file.is_file() && file.len() <= HELD) => {
                    Self::Held(std::fs::read(name).map_err(unreadable)?.into())
                }
                Some(file) if file.is_file() => {
                    File::open(name).map_err(unreadable)?;
                    Self::Large(name.into(), file.len())
                }
                Some(_) => Self::Once(Some(name.into())),
            };
        if matches!(upload, Self::Once(_)) && urls > 1 {
            return Err(Failure::usage(format_args!(
                "{flag} can be read only once, so give one URL"
            )));
        }
        Ok(upload)
    }

    pub(super) fn body(&self) -> Body {
        match self {
            Self::None => Body::empty(),
            Self::Held(bytes) => bytes.clone().into(),
            Self::Large(path, length) => read_ahead(Some(path.clone()), Some(*length)),
            Self::Once(path) => read_ahead(path.clone(), None),
        }
    }
}

/// Reads on a thread, a few pieces ahead of the network.
fn read_ahead(path: Option<PathBuf>, length: Option<u64>) -> Body {
    let (sender, pieces) = mpsc::channel(4);
    std::thread::spawn(move || {
        let copy = || -> io::Result<()> {
            let mut source: Box<dyn Read> = match path {
                Some(path) => Box::new(File::open(path)?),
                None => Box::new(io::stdin()),
            };
            let mut buffer = vec![0; PIECE];
            loop {
                let piece = match source.read(&mut buffer) {
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                    read => Bytes::copy_from_slice(&buffer[..read?]),
                };
                if piece.is_empty() || sender.blocking_send(Ok(piece)).is_err() {
                    return Ok(());
                }
            }
        };
        if let Err(error) = copy() {
            // If nobody is listening, the request is over anyway.
            let _ = sender.blocking_send(Err(error));
        }
    });
    Body::stream(Pieces { pieces, length })
}

struct Pieces {
    pieces: mpsc::Receiver<io::Result<Bytes>>,
    length: Option<u64>,
}

impl http_body::Body for Pieces {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        self.pieces.poll_recv(cx).map_ok(Frame::data)
    }

    fn size_hint(&self) -> SizeHint {
        self.length.map(SizeHint::with_exact).unwrap_or_default()
    }
}

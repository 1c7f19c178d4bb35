//! Serves the files under a folder.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::SystemTime;

use bytes::Bytes;
use http::header::{ALLOW, CONTENT_TYPE, ETAG, LAST_MODIFIED, LOCATION};
use http::{HeaderValue, Method, Response, StatusCode, request};
use http_body::{Frame, SizeHint};
use http_body_util::BodyExt;
use rustix::fs::{Mode, OFlags};
use tokio::task::JoinHandle;

use crate::body::{Body, BoxError};
use crate::error::{Error, Refusal};
use crate::path::Path;
use crate::ranges;

/// Read at a time. Larger saves system calls; smaller saves memory behind a slow client.
const CHUNK: u64 = 64 << 10;

/// Without NONBLOCK, opening a FIFO would wait for a writer.
const OPEN: OFlags = OFlags::RDONLY.union(OFlags::CLOEXEC).union(OFlags::NONBLOCK);

const NOT_FOUND: Refusal = Refusal::new(StatusCode::NOT_FOUND, "no such file");

/// A folder. It may be a symbolic link, which is followed anew for each request.
pub(crate) struct Root(PathBuf);

impl Root {
    pub(crate) fn new(folder: &std::path::Path) -> Result<Self, Error> {
        let checked = folder.read_dir().and_then(|_| std::path::absolute(folder));
        checked
            .map(Self)
            .map_err(|error| Error::config(format_args!("root {}: {error}", folder.display())))
    }

    /// Answers with the file that `path` names after its first `skip` segments.
    pub(crate) fn serve(
        &self,
        request: &request::Parts,
        path: &Path<'_>,
        skip: usize,
    ) -> Result<Response<Body>, Refusal> {
        if request.method != Method::GET && request.method != Method::HEAD {
            let refusal = Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "files can only be read");
            let mut response = refusal.response();
            // A CORS preflight needs a success, to which rules can add their fields.
            if request.method == Method::OPTIONS {
                response = Response::default();
                *response.status_mut() = StatusCode::NO_CONTENT;
            }
            response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
            return Ok(response);
        }
        let mut name = self.0.clone();
        for segment in path.segments().skip(skip) {
            // Hidden files are repositories and secrets far more often than content.
            if segment.contains(&b'/') || (segment.starts_with(b".") && segment != b".well-known") {
                return Err(NOT_FOUND);
            }
            name.push(OsStr::from_bytes(segment));
        }
        let wants_index = request.uri.path().ends_with('/');
        if wants_index {
            name.push("index.html");
        }
        let (file, metadata) = self.open(&name).map_err(|error| refusal_for(&error))?;
        if metadata.is_dir() && !wants_index {
            return Ok(redirect_to_folder(request));
        }
        if !metadata.is_file() {
            return Err(NOT_FOUND);
        }

        let mut head = Response::new(());
        let headers = head.headers_mut();
        // No inode number, so that machines with copies of one tree agree.
        let (length, seconds, nanoseconds) = version(&metadata);
        ranges::insert(headers, ETAG, format!("\"{seconds:x}.{nanoseconds:x}-{length:x}\""));
        if let Ok(modified) = metadata.modified() {
            let modified = modified.clamp(SystemTime::UNIX_EPOCH, SystemTime::now());
            ranges::insert(headers, LAST_MODIFIED, httpdate::fmt_http_date(modified));
        }
        match mime_guess::from_path(&name).first_raw().unwrap_or("application/octet-stream") {
            text if text.starts_with("text/") => {
                ranges::insert(headers, CONTENT_TYPE, format!("{text}; charset=utf-8"));
            }
            other => drop(headers.insert(CONTENT_TYPE, HeaderValue::from_static(other))),
        }
        Ok(ranges::answer(request, head, length, |range| {
            let version = (range.end - range.start > CHUNK).then(|| version(&metadata));
            FileBody { file: file.into(), range, version, reading: None }.boxed_unsync()
        }))
    }

    /// Opens `name`, unless a symbolic link leads it out of the folder.
    fn open(&self, name: &std::path::Path) -> io::Result<(File, Metadata)> {
        let file = match open_without_links(name) {
            Some(opened) => opened?,
            None => {
                let real = name.canonicalize()?;
                if !real.starts_with(self.0.canonicalize()?) {
                    return Err(ErrorKind::NotFound.into());
                }
                let plainly =
                    || Ok(rustix::fs::open(&real, OPEN | OFlags::NOFOLLOW, Mode::empty())?.into());
                open_without_links(&real).unwrap_or_else(plainly)?
            }
        };
        let metadata = file.metadata()?;
        Ok((file, metadata))
    }
}

/// The common case in one system call. `None` if there is a link, or the system can't tell.
#[cfg(target_os = "linux")]
fn open_without_links(name: &std::path::Path) -> Option<io::Result<File>> {
    use rustix::fs::{CWD, ResolveFlags, openat2};
    use rustix::io::Errno;
    match openat2(CWD, name, OPEN, Mode::empty(), ResolveFlags::NO_SYMLINKS) {
        Err(Errno::LOOP | Errno::NOSYS | Errno::PERM) => None,
        opened => Some(opened.map(File::from).map_err(Into::into)),
    }
}

#[cfg(not(target_os = "linux"))]
fn open_without_links(_: &std::path::Path) -> Option<io::Result<File>> {
    None
}

fn version(metadata: &Metadata) -> (u64, i64, i64) {
    (metadata.len(), metadata.mtime(), metadata.mtime_nsec())
}

fn refusal_for(error: &io::Error) -> Refusal {
    use rustix::io::Errno;
    match error.kind() {
        ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::InvalidFilename => NOT_FOUND,
        _ if matches!(Errno::from_io_error(error), Some(Errno::LOOP | Errno::NXIO)) => NOT_FOUND,
        ErrorKind::PermissionDenied => {
            Refusal::new(StatusCode::FORBIDDEN, "the file can't be read")
        }
        _ => Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, "the file can't be opened")
            .because(error),
    }
}

/// A relative reference, which no path can turn into another host's address.
fn redirect_to_folder(request: &request::Parts) -> Response<Body> {
    let last = request.uri.path().rsplit('/').next().unwrap_or_default();
    let query = request.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    let mut response = Refusal::new(StatusCode::MOVED_PERMANENTLY, "that is a folder").response();
    ranges::insert(response.headers_mut(), LOCATION, format!("./{last}/{query}"));
    response
}

struct FileBody {
    file: Arc<File>,
    range: Range<u64>,
    /// What the file must still be after the last of several reads.
    version: Option<(u64, i64, i64)>,
    reading: Option<JoinHandle<io::Result<Vec<u8>>>>,
}

impl FileBody {
    /// Reads here what the page cache has, so that a head and its body leave together, and on
    /// another thread what needs the disk.
    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Vec<u8>>> {
        let offset = self.range.start;
        let reading = match &mut self.reading {
            Some(reading) => reading,
            None => {
                let mut chunk = vec![0; CHUNK.min(self.range.end - offset) as usize];
                if let Some(read) = read_cached(&self.file, &mut chunk, offset) {
                    chunk.truncate(read?);
                    return Poll::Ready(Ok(chunk));
                }
                let file = self.file.clone();
                self.reading.insert(tokio::task::spawn_blocking(move || {
                    file.read_exact_at(&mut chunk, offset).map(|()| chunk)
                }))
            }
        };
        let read = ready!(Pin::new(reading).poll(cx));
        self.reading = None;
        Poll::Ready(read?)
    }
}

/// `None` if the read would wait for the disk.
#[cfg(target_os = "linux")]
fn read_cached(file: &File, chunk: &mut [u8], offset: u64) -> Option<io::Result<usize>> {
    use rustix::io::{Errno, ReadWriteFlags, preadv2};
    match preadv2(file, &mut [io::IoSliceMut::new(chunk)], offset, ReadWriteFlags::NOWAIT) {
        Ok(0) | Err(Errno::AGAIN) => None,
        Ok(read) => Some(Ok(read)),
        // Such as tmpfs, which can't say, and never waits.
        Err(_) => Some(file.read_at(chunk, offset)),
    }
}

#[cfg(not(target_os = "linux"))]
fn read_cached(file: &File, chunk: &mut [u8], offset: u64) -> Option<io::Result<usize>> {
    Some(file.read_at(chunk, offset))
}

impl http_body::Body for FileBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if self.range.is_empty() {
            return Poll::Ready(None);
        }
        let chunk = ready!(self.poll_chunk(cx))?;
        self.range.start += chunk.len() as u64;
        let changed = match self.version.filter(|_| self.range.is_empty()) {
            Some(before) => version(&self.file.metadata()?) != before,
            None => chunk.is_empty(),
        };
        if changed {
            return Poll::Ready(Some(Err("the file changed while it was sent".into())));
        }
        Poll::Ready(Some(Ok(Frame::data(chunk.into()))))
    }

    fn is_end_stream(&self) -> bool {
        self.range.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.range.end - self.range.start)
    }
}

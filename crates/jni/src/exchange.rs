//! One request: its route is chosen, then it is sent and read, or OkHttp carries it and reports.

use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use fulmar::host::{Handover, Staged, Started};
use fulmar::{Body, ErrorKind, Options, Priority, Protocol, ResponseBody, Retry};
use http::{Request, StatusCode};

use crate::fault::{Fault, Result};
use crate::inbox::{self, Inbox, Last, Stage};
use crate::lock::lock;
use crate::message::{Reader, Writer};
use crate::scope::Scope;
use crate::upload::{Room, Upload};

/// What `read` and `write` return in place of a count. `Native.kt` has the same numbers.
const PENDING: i32 = -1;
const END: i32 = -2;
const TCP: i32 = -3;

/// How long the end of a stream is awaited once the app has had all that Content-Length promised.
const LINGER: Duration = Duration::from_secs(1);

pub(crate) struct Exchange {
    scope: Option<Arc<Scope>>,
    app: Waker,
    priority: Option<Priority>,
    /// The request, until it is sent.
    staged: Mutex<Option<Staged>>,
    upload: Upload,
    inbox: Arc<Mutex<Inbox>>,
}

/// Over HTTP/3.
impl Exchange {
    /// Starts to choose a route. The headers and the body come with [`send`](Self::send).
    pub(crate) fn stage(scope: Arc<Scope>, mut message: Reader, app: Waker) -> Result<Self> {
        // OkHttp follows redirects, and the timeouts are kept on its side.
        let mut options = Options::default().max_redirects(0).stall_timeout(None);
        let (urgency, incremental) = (message.number::<i8>()?, message.flag()?);
        let priority = urgency.try_into().ok().map(|urgency| Priority::new(urgency, incremental));
        if let Some(priority) = &priority {
            options = options.priority(priority.clone());
        }
        let retries = [Retry::IfIdempotent, Retry::IfUnacknowledged, Retry::Always];
        let retry = retries.get(message.number::<usize>()?).copied();
        options = options.retry(retry.unwrap_or_default());
        options = options.tcp_only(message.flag()?);
        let read_timeout = Duration::from_millis(message.number()?);
        options = options.host_timeout(Some(read_timeout).filter(|limit| !limit.is_zero()));
        let request = request(&mut message, &Upload::default())?;
        while !message.is_empty() {
            options = options.tag(message.text()?, message.text()?);
        }
        let staged = Mutex::new(Some(scope.client.stage(request, options)?));
        let (upload, inbox) = Default::default();
        Ok(Self { scope: Some(scope), app, priority, staged, upload, inbox })
    }

    /// `None` while it is open. Then the server's address and whether the connection is new, or
    /// nothing at all for TCP.
    pub(crate) fn route(&self) -> Result<Option<Writer>> {
        let cx = &mut Context::from_waker(&self.app);
        let mut staged = lock(&self.staged);
        let staged = staged.as_mut().ok_or_else(Fault::closed)?;
        let Poll::Ready(route) = staged.poll_route(cx)? else { return Ok(None) };
        let Some(route) = route else {
            let Poll::Ready(Started::Tcp(handover)) = staged.poll_start(cx)? else {
                return Err(Fault::invalid("the route changed"));
            };
            lock(&self.inbox).last = Some(Last::Tcp(handover));
            return Ok(Some(Writer::default()));
        };
        let address = match route.address.ip() {
            IpAddr::V4(address) => Writer::default().bytes(address.octets()),
            IpAddr::V6(address) => Writer::default().bytes(address.octets()),
        };
        Ok(Some(address.number(route.address.port()).number(route.fresh)))
    }

    pub(crate) fn send(&self, mut message: Reader) -> Result<()> {
        let mut request = request(&mut message, &self.upload)?;
        *request.headers_mut() = message.headers()?;
        let mut slot = lock(&self.staged);
        slot.as_mut().ok_or_else(Fault::closed)?.amend(request)?;
        let (staged, scope) = slot.take().zip(self.scope.as_ref()).ok_or_else(Fault::closed)?;
        self.pump(scope, Stage::Head(Box::new(staged)));
        Ok(())
    }

    fn pump(&self, scope: &Scope, stage: Stage) {
        scope.engine.spawn(inbox::pump(stage, self.inbox.clone(), self.app.clone()));
    }

    /// Queues `piece()` if there is room, or its `None` as the body's end.
    pub(crate) fn write(&self, piece: impl FnOnce() -> Option<Bytes>) -> Result<i32> {
        match &lock(&self.inbox).last {
            Some(Last::Failed(fault)) => return Err(fault.clone()),
            Some(Last::Tcp(_)) => return Ok(TCP),
            Some(Last::End(_)) => return Ok(END),
            None => {}
        }
        Ok(match self.upload.room(&self.app) {
            Room::Free => {
                self.upload.push(piece());
                0
            }
            Room::Full => PENDING,
            Room::Gone => END,
        })
    }

    /// `None` while it is awaited. Then the response's head, or nothing at all for TCP.
    pub(crate) fn head(&self) -> Result<Option<Writer>> {
        let mut inbox = lock(&self.inbox);
        inbox.wanted = inbox.head.is_none();
        match (inbox.head.take(), &inbox.last) {
            (Some(head), _) => Ok(Some(head)),
            (None, None) => Ok(None),
            (None, Some(Last::Tcp(_))) => Ok(Some(Writer::default())),
            (None, Some(Last::Failed(fault))) => Err(fault.clone()),
            (None, Some(Last::End(_))) => Err(Fault::closed()),
        }
    }

    /// While the head is awaited, how long ago the server last acknowledged some of the body.
    pub(crate) fn since_uptake(&self) -> Option<Duration> {
        let stage = lock(&self.inbox).stage.upgrade()?;
        let Stage::Head(staged) = &*lock(&stage) else { return None };
        Some(staged.last_uptake()?.elapsed())
    }

    /// Gives `copy` up to `room` bytes in pieces, each with its offset.
    pub(crate) fn read(&self, room: usize, copy: impl FnMut(usize, &[u8])) -> Result<i32> {
        let mut inbox = lock(&self.inbox);
        let count = inbox.drain(room, copy);
        inbox.wanted = count == 0;
        match &inbox.last {
            _ if count > 0 => Ok(count as i32),
            None => Ok(PENDING),
            Some(Last::End(_)) => Ok(END),
            Some(Last::Tcp(_)) => Ok(TCP),
            Some(Last::Failed(fault)) => Err(fault.clone()),
        }
    }

    pub(crate) fn trailers(&self) -> Writer {
        match &mut lock(&self.inbox).last {
            Some(Last::End(trailers)) => std::mem::take(trailers),
            _ => Writer::default(),
        }
    }

    pub(crate) fn prioritize(&self, urgency: u8, incremental: bool) {
        if let Some(priority) = &self.priority {
            priority.set(urgency, incremental);
        }
    }

    /// Ends it, wherever it is. `failure` goes into the record. With none, a body that came over
    /// TCP is checked for its length.
    pub(crate) fn end(&self, failure: Option<ErrorKind>) -> Result<()> {
        let kind = failure.unwrap_or(ErrorKind::Cancelled);
        let staged = lock(&self.staged).take();
        let last = lock(&self.inbox).last.replace(Last::Failed(Fault::closed()));
        match (last, staged, &self.scope) {
            (Some(Last::Tcp(handover)), ..) if failure.is_none() => handover.finish()?,
            (Some(Last::Tcp(handover)), ..) => handover.fail(kind),
            (_, Some(mut staged), _) => staged.abort(kind),
            (None, None, Some(scope)) if failure.is_none() => {
                let inbox = self.inbox.clone();
                scope.engine.spawn(async move {
                    tokio::time::sleep(LINGER).await;
                    lock(&inbox).abort(kind);
                });
            }
            _ => lock(&self.inbox).abort(kind),
        }
        Ok(())
    }
}

/// Over OkHttp's own connection.
impl Exchange {
    pub(crate) fn on_tcp(handover: Handover) -> Self {
        let (staged, upload, inbox) = <(_, _, Arc<Mutex<Inbox>>)>::default();
        lock(&inbox).last = Some(Last::Tcp(handover));
        Self { scope: None, app: Waker::noop().clone(), priority: None, staged, upload, inbox }
    }

    fn handover<T>(&self, work: impl FnOnce(&mut Handover) -> Result<T>) -> Result<T> {
        match &mut lock(&self.inbox).last {
            Some(Last::Tcp(handover)) => work(handover),
            _ => Err(Fault::closed()),
        }
    }

    pub(crate) fn tunnel(&self) -> Result<Option<u64>> {
        self.handover(|handover| Ok(handover.tunnel()))
    }

    /// The URL and the headers of a GET that resumes or measures.
    pub(crate) fn tcp_request(&self) -> Result<Writer> {
        self.handover(|handover| {
            let request = handover.request();
            Ok(Writer::default().bytes(request.uri().to_string()).headers(request.headers()))
        })
    }

    /// OkHttp could not fetch the rest. Returns whether it can be read over HTTP/3 after all.
    pub(crate) fn tcp_give_back(&self) -> bool {
        let mut inbox = lock(&self.inbox);
        let last = inbox.last.take_if(|last| matches!(last, Last::Tcp(_)) && self.scope.is_some());
        let (Some(Last::Tcp(handover)), Some(scope)) = (last, &self.scope) else { return false };
        match ResponseBody::take_back(handover) {
            Ok(body) => self.pump(scope, Stage::Body(body)),
            Err(handover) => inbox.last = Some(Last::Tcp(handover)),
        }
        inbox.last.is_none()
    }

    /// `Native.kt` says which is which.
    pub(crate) fn tcp_figure(&self, which: i32, figure: u64) -> Result<()> {
        self.handover(|handover| {
            match which {
                0 => handover.resolved(Duration::from_nanos(figure)),
                1 => handover.connected(Duration::from_nanos(figure)),
                _ => handover.sent(figure),
            }
            Ok(())
        })
    }

    /// Returns how many bytes to skip.
    pub(crate) fn tcp_response(&self, mut message: Reader) -> Result<u64> {
        let protocol = if message.flag()? { Protocol::Http2 } else { Protocol::Http1 };
        let status = StatusCode::from_u16(message.number()?).map_err(Fault::invalid)?;
        let headers = message.headers()?;
        self.handover(|handover| Ok(handover.response(protocol, status, &headers)?))
    }

    /// Counts bytes, or with `None` the start of a wait for them.
    pub(crate) fn tcp_progress(&self, bytes: Option<u64>) -> Result<()> {
        self.handover(|handover| {
            match bytes {
                Some(bytes) => handover.received(bytes)?,
                None => handover.waiting(),
            }
            Ok(())
        })
    }
}

/// The method, the URL, whether the body is streamed, and the body if it is not.
fn request(message: &mut Reader, upload: &Upload) -> Result<Request<Body>> {
    let head = Request::builder().method(&*message.bytes()?).uri(&*message.bytes()?);
    let body = match (message.flag()?, message.bytes()?) {
        (true, _) => Body::stream(upload.source()),
        (false, whole) => whole.into(),
    };
    head.body(body).map_err(Fault::invalid)
}

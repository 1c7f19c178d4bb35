//! Setting a request up, starting it and steering it.

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use fulmar::{Body, Priority};

use crate::args::{self, given};
use crate::client::Client;
use crate::control::{Control, Upload};
use crate::engine::spawn;
use crate::error::{Code, Failure, contain, guard};
use crate::events::Callbacks;
use crate::handle::{Draft, Request};
use crate::handover::Handover;
use crate::hook::UserData;
use crate::transfer::Transfer;
use crate::{lock, task};

/// When a request is sent again after its connection was lost, though the server may have
/// processed it. A streamed body never is.
#[repr(C)]
#[derive(Clone, Copy)]
#[allow(dead_code, reason = "C makes them")]
pub enum Retry {
    /// If its method is idempotent. The default.
    IfIdempotent,
    /// Also if nothing came from the server after it left over HTTP/3, as after a restart.
    IfUnacknowledged,
    /// Whatever its method.
    Always,
}

fn started() -> Failure {
    Failure::new(Code::State, "the request has started")
}

fn edit<T>(request: Option<&Request>, change: impl FnOnce(&mut Draft) -> T) -> Result<T, Failure> {
    lock(&given(request, "request")?.draft).as_mut().map(change).ok_or_else(started)
}

fn configure(
    request: Option<&Request>,
    change: impl FnOnce(fulmar::Options) -> fulmar::Options,
) -> Code {
    guard(|| edit(request, |draft| draft.configure(change)))
}

/// Makes a request for an absolute https or http `url`. Nothing is sent until it is started.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fulmar_request_new(
    client: Option<&Client>,
    method: *const c_char,
    url: *const c_char,
    out: Option<&mut MaybeUninit<*mut Request>>,
) -> Code {
    guard(|| {
        let (out, client) = (args::out(out)?, given(client, "client")?);
        // SAFETY: the header's rule for text.
        let (method, url) = unsafe { (args::text(method, "method")?, args::text(url, "url")?) };
        let mut head = http::Request::new(());
        *head.uri_mut() = args::url(url)?;
        *head.method_mut() =
            method.parse().map_err(|_| Failure::invalid(format!("{method:?} is not a method")))?;
        let request = Arc::new_cyclic(|this| Request {
            this: this.clone(),
            registry: client.registry.clone(),
            control: Arc::default(),
            draft: Mutex::new(Some(Draft { head, options: Default::default(), body: None })),
            priority: Mutex::default(),
            handover: Mutex::default(),
        });
        *out = Arc::into_raw(request).cast_mut();
        Ok(())
    })
}

/// Cancels the request if it is running, and gives up the handle. NULL is ignored. It never waits:
/// a started request still gets its last callback, whose `request` is valid for that call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fulmar_request_free(request: *mut Request) {
    if !request.is_null() {
        // SAFETY: it came from `Arc::into_raw`, and is freed once.
        contain(|| unsafe { Arc::from_raw(request) }.control.cancel());
    }
}

/// Adds a header line, up to 1,024 of them. A name may repeat.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fulmar_request_add_header(
    request: Option<&Request>,
    name: *const c_char,
    value: *const c_char,
) -> Code {
    guard(|| {
        // SAFETY: the header's rule for text.
        let (name, value) = unsafe { (args::text(name, "name")?, args::text(value, "value")?) };
        edit(request, |draft| args::add_header(draft.head.headers_mut(), name, value.as_bytes()))?
    })
}

/// Sets the whole body, which can be sent again after a redirect or a refusal.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fulmar_request_set_body(
    request: Option<&Request>,
    data: *const c_void,
    size: usize,
) -> Code {
    guard(|| {
        // SAFETY: the header's rule for pointers.
        let body = Bytes::copy_from_slice(unsafe { args::slice(data.cast(), size, "data") }?);
        edit(request, |draft| draft.body = Some((body.into(), false)))
    })
}

/// Streams a body of `length` bytes, or of unknown length if that is negative. Its pieces are
/// asked for by on_writable, and not before a connection is ready. It is sent at most once.
#[unsafe(no_mangle)]
pub extern "C" fn fulmar_request_set_body_stream(request: Option<&Request>, length: i64) -> Code {
    guard(|| {
        let control = given(request, "request")?.control.clone();
        let body = Body::stream(Upload { control, length: length.try_into().ok() });
        edit(request, |draft| draft.body = Some((body, true)))
    })
}

/// Limits the time from the start to the last byte. The default, 0, is no limit.
#[unsafe(no_mangle)]
pub extern "C" fn fulmar_request_set_timeout(request: Option<&Request>, milliseconds: u32) -> Code {
    configure(request, |options| options.timeout(args::limit(milliseconds)))
}

/// Limits a wait with nothing sent or received. The default is 60 s, and 0 is no limit.
#[unsafe(no_mangle)]
pub extern "C" fn fulmar_request_set_stall_timeout(
    request: Option<&Request>,
    milliseconds: u32,
) -> Code {
    configure(request, |options| options.stall_timeout(args::limit(milliseconds)))
}

/// Sets how many redirects to follow. The default is 20. With 0 a redirect is a response.
#[unsafe(no_mangle)]
pub extern "C" fn fulmar_request_set_max_redirects(request: Option<&Request>, limit: u32) -> Code {
    configure(request, |options| options.max_redirects(limit))
}

/// Sets when it may be sent again after a lost connection.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fulmar_request_set_retry(
    request: Option<&Request>,
    when: MaybeUninit<Retry>,
) -> Code {
    use fulmar::Retry::*;
    guard(|| {
        // SAFETY: C passes an initialised enum.
        let when =
            unsafe { args::choice(when, "retry", &[IfIdempotent, IfUnacknowledged, Always]) }?;
        edit(request, |draft| draft.configure(|options| options.retry(when)))
    })
}

/// Keeps the request and its redirects off HTTP/3, whatever the mode.
#[unsafe(no_mangle)]
pub extern "C" fn fulmar_request_set_tcp_only(request: Option<&Request>, on: bool) -> Code {
    configure(request, |options| options.tcp_only(on))
}

/// Adds a label of the app's own to the request's record.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fulmar_request_add_tag(
    request: Option<&Request>,
    name: *const c_char,
    value: *const c_char,
) -> Code {
    guard(|| {
        // SAFETY: the header's rule for text.
        let (name, value) = unsafe { (args::text(name, "name")?, args::text(value, "value")?) };
        edit(request, |draft| draft.configure(|options| options.tag(name, value)))
    })
}

/// Sets the priority (RFC 9218). `urgency` runs from 0, the most urgent, to 7; the default is 3.
/// If it was set before the start, it can be changed in flight.
#[unsafe(no_mangle)]
pub extern "C" fn fulmar_request_set_priority(
    request: Option<&Request>,
    urgency: u8,
    incremental: bool,
) -> Code {
    guard(|| {
        if urgency > 7 {
            return Err(Failure::invalid(format!("an urgency of {urgency} is not from 0 to 7")));
        }
        let mut held = lock(&given(request, "request")?.priority);
        if let Some(priority) = &*held {
            priority.set(urgency, incremental);
        } else {
            let priority = Priority::new(urgency, incremental);
            edit(request, |draft| draft.configure(|options| options.priority(priority.clone())))?;
            *held = Some(priority);
        }
        Ok(())
    })
}

/// Starts the request. On FULMAR_OK exactly one of on_done, on_failed and on_cancelled follows,
/// perhaps before this returns. On an error no callback does. `user_data` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fulmar_request_start(
    request: Option<&Request>,
    callbacks: *const Callbacks,
    user_data: *mut c_void,
) -> Code {
    guard(|| {
        // A callback may free the handle before this returns.
        let request = given(request.and_then(|request| request.this.upgrade()), "request")?;
        // SAFETY: every version of the struct begins with its size.
        let size = *given(unsafe { callbacks.cast::<usize>().as_ref() }, "callbacks")?;
        if size < size_of::<Callbacks>() {
            return Err(Failure::invalid("callbacks.size is not sizeof(fulmar_callbacks)"));
        }
        // SAFETY: it has just said that it is large enough.
        let callbacks = unsafe { *callbacks };
        let streamed = edit(Some(&request), |draft| matches!(draft.body, Some((_, true))))?;
        if streamed && callbacks.on_writable.is_none() {
            return Err(Failure::invalid("a streamed body needs callbacks.on_writable"));
        }

        let mut registry = lock(&request.registry);
        let engine = registry.engine.clone();
        let engine = engine.ok_or_else(|| Failure::new(Code::Closed, "the client was freed"))?;
        let draft = lock(&request.draft).take().ok_or_else(started)?;
        registry.running.insert(Arc::as_ptr(&request.control).addr(), request.control.clone());
        drop(registry);
        let runtime = engine.runtime.clone();
        let user = UserData::new(user_data, None);
        spawn(&runtime, task::run(Transfer { request, engine, callbacks, user }, draft));
        Ok(())
    })
}

/// Answers on_writable with the upload's next bytes; 16 to 256 KB at a time is a good size. `last`
/// ends the body, and may come with no bytes. To abandon an upload, cancel the request.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fulmar_request_write(
    request: Option<&Request>,
    data: *const c_void,
    size: usize,
    last: bool,
) -> Code {
    guard(|| {
        // SAFETY: the header's rule for pointers.
        let piece = Bytes::copy_from_slice(unsafe { args::slice(data.cast(), size, "data") }?);
        let written = control(request)?.write(piece, last);
        written
            .then_some(())
            .ok_or_else(|| Failure::new(Code::State, "write once for each on_writable"))
    })
}

/// Holds back on_response, on_data and on_done until fulmar_request_resume. The server is slowed by
/// flow control. A pause is no stall. A failure may be reported only after it.
#[unsafe(no_mangle)]
pub extern "C" fn fulmar_request_pause(request: Option<&Request>) -> Code {
    guard(|| control(request).map(|control| control.set_paused(true)))
}

/// Ends a pause. Pauses are not counted.
#[unsafe(no_mangle)]
pub extern "C" fn fulmar_request_resume(request: Option<&Request>) -> Code {
    guard(|| control(request).map(|control| control.set_paused(false)))
}

/// Cancels the request, unless it has ended. It never waits. Called from a callback, the request's
/// next one is on_cancelled. From another thread, one other may be under way.
#[unsafe(no_mangle)]
pub extern "C" fn fulmar_request_cancel(request: Option<&Request>) -> Code {
    guard(|| control(request).map(|control| control.cancel()))
}

/// A reference of our own, since what a signal sets off may free the handle before the call returns.
fn control(request: Option<&Request>) -> Result<Arc<Control>, Failure> {
    Ok(given(request, "request")?.control.clone())
}

/// In on_failed with FULMAR_ERROR_NEEDS_TCP, gives what the host is to send. Otherwise, and the
/// second time, it gives NULL. End it with fulmar_handover_end.
///
/// A host may instead just send the request itself, but then the client learns nothing from it:
/// it never sees an Alt-Svc header, and a body that broke off has to start again.
#[unsafe(no_mangle)]
pub extern "C" fn fulmar_request_take_handover(request: Option<&Request>) -> Option<Box<Handover>> {
    lock(&request?.handover).take()
}

//! The simulated server: it checks each upload, takes its time, and answers with the body asked for.

use std::{collections::BTreeMap, time::Duration};

use fulmar_h3::{Endpoint, Event, Part, RequestId};
use fulmar_transport::{Handle, Listener};
use http::{Response, header};

use super::clock::Clock;
use crate::{
    experiment::Contender,
    tls,
    workload::{Asked, Body, Check},
};

pub(super) struct Server {
    pub(super) endpoint: Endpoint,
    /// Requests that haven't ended, with the answer to each.
    arriving: BTreeMap<(Handle, RequestId), (Check, Asked)>,
    /// Answers, by when they are due.
    due: BTreeMap<(Duration, Handle, RequestId), Body>,
}

impl Server {
    pub(super) fn new(contender: &Contender, secret: [u8; 32]) -> Result<Self, String> {
        let listener =
            Listener::new(tls::server().map_err(|error| error.to_string())?, contender.transport())
                .map_err(|error| error.to_string())?;
        let endpoint = Endpoint::server(listener, secret);
        Ok(Self { endpoint, arriving: BTreeMap::new(), due: BTreeMap::new() })
    }

    pub(super) fn advance(&mut self, clock: Clock) -> Result<(), String> {
        self.endpoint.handle_timeout(clock.instant());
        while let Some((handle, event)) = self.endpoint.poll_event() {
            match event {
                Event::Request(id, request) => {
                    let asked = Asked::by(request.uri()).ok_or("a request was garbled")?;
                    self.arriving.insert((handle, id), (Check::new(asked.upload), asked));
                    self.read(handle, id, clock.now)?;
                }
                Event::Readable(id) => self.read(handle, id, clock.now)?,
                Event::Closed(_) => self.endpoint.release(handle),
                _ => {}
            }
        }
        while let Some(first) = self.due.first_entry().filter(|first| first.key().0 <= clock.now) {
            let ((_, handle, id), body) = first.remove_entry();
            self.answer(handle, id, body)?;
        }
        Ok(())
    }

    /// When to advance again, if no packet or transport timer comes first.
    pub(super) fn wake(&self) -> Duration {
        self.due.first_key_value().map_or(Duration::MAX, |(&(due, ..), _)| due)
    }

    /// Fails only for a wrong upload. Any other failure is the client's to notice.
    fn read(&mut self, handle: Handle, id: RequestId, now: Duration) -> Result<(), String> {
        let (Some((check, asked)), Some(mut h3)) =
            (self.arriving.get_mut(&(handle, id)), self.endpoint.connection(handle))
        else {
            return Ok(());
        };
        loop {
            match h3.read(id) {
                Ok(None) => return Ok(()),
                Ok(Some(Part::Data(data))) => check.feed(&data)?,
                Ok(Some(Part::End)) => break check.finish()?,
                Ok(Some(_)) => {}
                Err(_) => return Ok(()),
            }
        }
        let Asked { response, wait, .. } = *asked;
        self.arriving.remove(&(handle, id));
        if wait.is_zero() {
            return self.answer(handle, id, response);
        }
        self.due.insert((now + wait, handle, id), response);
        Ok(())
    }

    fn answer(&mut self, handle: Handle, id: RequestId, body: Body) -> Result<(), String> {
        let Some(mut h3) = self.endpoint.connection(handle) else { return Ok(()) };
        let head = Response::builder()
            .header(header::CONTENT_TYPE, "image/jpeg")
            .header(header::CONTENT_LENGTH, body.len);
        let _ = h3
            .send_response(id, &head.body(()).map_err(|error| error.to_string())?)
            .and_then(|()| body.chunks().try_for_each(|chunk| h3.send_data(id, chunk)))
            .and_then(|()| h3.finish(id));
        h3.release(id);
        Ok(())
    }
}

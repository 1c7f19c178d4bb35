//! The simulated server: it checks each upload, and answers with the body asked for.

use std::collections::BTreeMap;

use fulmar_h3::{Endpoint, Event, Part, RequestId};
use fulmar_transport::{Handle, Listener};
use http::{Response, header};

use super::{Clock, text};
use crate::{
    experiment::Contender,
    tls,
    workload::{Body, Check},
};

pub(super) struct Server {
    pub(super) endpoint: Endpoint,
    /// Requests that haven't ended, with the answer to each.
    arriving: BTreeMap<(Handle, RequestId), (Check, Body)>,
}

impl Server {
    pub(super) fn new(contender: &Contender, secret: [u8; 32]) -> Result<Self, String> {
        let listener =
            Listener::new(tls::server().map_err(text)?, contender.transport()).map_err(text)?;
        Ok(Self { endpoint: Endpoint::server(listener, secret), arriving: BTreeMap::new() })
    }

    pub(super) fn advance(&mut self, clock: Clock) -> Result<(), String> {
        self.endpoint.handle_timeout(clock.instant());
        while let Some((handle, event)) = self.endpoint.poll_event() {
            match event {
                Event::Request(id, request) => {
                    let (response, upload) =
                        Body::asked_by(request.uri()).ok_or("a request was garbled")?;
                    self.arriving.insert((handle, id), (Check::new(upload), response));
                    self.read(handle, id)?;
                }
                Event::Readable(id) => self.read(handle, id)?,
                Event::Closed(_) => self.endpoint.release(handle),
                _ => {}
            }
        }
        Ok(())
    }

    /// Fails only for a wrong upload. Any other failure is the client's to notice.
    fn read(&mut self, handle: Handle, id: RequestId) -> Result<(), String> {
        let (Some((check, body)), Some(mut h3)) =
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
        let head = Response::builder()
            .header(header::CONTENT_TYPE, "image/jpeg")
            .header(header::CONTENT_LENGTH, body.len);
        let _ = h3
            .send_response(id, &head.body(()).map_err(text)?)
            .and_then(|()| body.chunks().try_for_each(|chunk| h3.send_data(id, chunk)))
            .and_then(|()| h3.finish(id));
        h3.release(id);
        self.arriving.remove(&(handle, id));
        Ok(())
    }
}

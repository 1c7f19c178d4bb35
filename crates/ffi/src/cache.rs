//! A request, as the HTTP cache sees it.

use bytes::Bytes;
use fulmar::{Body, ResponseBody};
use fulmar_cache::{Cache, Exchange};
use http::response::Parts;
use http::{HeaderMap, Request};

use crate::error::{Code, Failure};
use crate::lock;
use crate::transfer::{Ending, Transfer};

struct Cached<'a> {
    transfer: &'a Transfer,
    head: &'a Request<()>,
    body: Option<Body>,
    options: fulmar::Options,
    validators: HeaderMap,
    response: Option<ResponseBody>,
}

pub(crate) async fn fetch(
    cache: &Cache,
    transfer: &Transfer,
    head: &Request<()>,
    body: Option<Body>,
    options: fulmar::Options,
) -> Ending {
    let (has_body, validators) = (body.is_some(), HeaderMap::new());
    let mut cached = Cached { transfer, head, body, options, validators, response: None };
    let fetched = cache.fetch(head, has_body, &mut cached).await;
    lock(&transfer.request.handover).iter_mut().for_each(|it| it.omit(&cached.validators));
    fetched?;
    transfer.end(cached.response.as_ref().and_then(ResponseBody::trailers)).await
}

impl Exchange for Cached<'_> {
    type Error = Failure;

    async fn send(&mut self, validators: &HeaderMap) -> Result<Parts, Failure> {
        (self.response, self.validators) = (None, validators.clone());
        let mut head = self.head.clone();
        head.headers_mut().extend(validators.clone());
        let (head, body) = self.transfer.send(head, self.body.take(), self.options.clone()).await?;
        self.response = Some(body);
        Ok(head)
    }

    async fn receive(&mut self) -> Result<Option<Bytes>, Failure> {
        let Some(body) = &mut self.response else { return Ok(None) };
        self.transfer.next(body).await
    }

    async fn show(&mut self, head: &Parts, stored: bool) {
        let protocol = self.response.as_ref().and_then(|body| body.record().protocol);
        self.transfer.show(head, protocol, stored).await;
    }

    async fn deliver(&mut self, bytes: &[u8]) {
        self.transfer.deliver(bytes).await;
    }

    async fn unblock<T: Send + 'static>(
        job: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Failure> {
        let done = tokio::task::spawn_blocking(job).await;
        done.map_err(|error| Failure::new(Code::Internal, format!("the cache failed: {error}")))
    }

    fn unreadable(cause: std::io::Error) -> Failure {
        Failure::new(Code::System, format!("cannot read from the cache: {cause}"))
    }
}

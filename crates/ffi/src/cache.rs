//! Puts the HTTP cache around a request.

use std::time::SystemTime;

use fulmar::host::Started;
use fulmar::{Body, Protocol};
use fulmar_cache::{Config, Lookup, Outcome, Pending};
use http::{HeaderMap, Request, Response, StatusCode, Uri};

use crate::error::{Code, Failure};
use crate::lock;
use crate::transfer::{Ending, Transfer};

/// How much of a stored body one `on_data` gets.
const PIECE: usize = 128 * 1024;

pub(crate) struct Settings {
    pub(crate) path: Option<String>,
    pub(crate) capacity: u64,
}

#[derive(Clone)]
pub(crate) struct Cache {
    inner: fulmar_cache::Cache,
    on_disk: bool,
}

impl Cache {
    pub(crate) fn open(Settings { path, capacity }: &Settings) -> Result<Self, Failure> {
        let config = Config::private(*capacity);
        let inner = match path {
            None => fulmar_cache::Cache::memory(config),
            Some(path) => fulmar_cache::Cache::disk(path, config).map_err(|error| {
                Failure::new(Code::System, format!("cannot keep a cache in {path}: {error}"))
            })?,
        };
        Ok(Self { inner, on_disk: path.is_some() })
    }

    pub(crate) fn clear(&self) {
        self.inner.clear();
    }

    pub(crate) async fn fetch(
        &self,
        transfer: &Transfer,
        head: Request<()>,
        body: Option<Body>,
        options: fulmar::Options,
    ) -> Ending {
        // A body may change the answer, and is no part of the key.
        if head.method().is_safe() && body.is_some() {
            return transfer.relay(transfer.send(head, body, options).await?).await;
        }
        let (cache, asked) = (self.inner.clone(), head.clone());
        let look =
            move || cache.lookup(asked.method(), asked.uri(), asked.headers(), SystemTime::now());
        let pending = match self.run(look).await? {
            Lookup::Hit(stored) => return self.serve(transfer, stored, head.uri(), None).await,
            Lookup::Miss(pending) => pending,
        };
        let validators = pending.validators().clone();
        let ending = self.ask(transfer, pending, head, body, options).await;
        lock(&transfer.request.handover).iter_mut().for_each(|handover| handover.omit(&validators));
        ending
    }

    async fn ask(
        &self,
        transfer: &Transfer,
        pending: Box<Pending>,
        head: Request<()>,
        body: Option<Body>,
        options: fulmar::Options,
    ) -> Ending {
        let mut conditional = head.clone();
        conditional.headers_mut().extend(pending.validators().clone());
        let started = transfer.send(conditional, body, options.clone()).await;
        let response = match started {
            Ok(Started::Response(response)) if response.extensions().get() == Some(head.uri()) => {
                response
            }
            // A redirect took the question to another resource, whose answer means nothing.
            Ok(Started::Response(response))
                if response.status() == StatusCode::NOT_MODIFIED
                    && !pending.validators().is_empty() =>
            {
                drop(response);
                return transfer.relay(transfer.send(head, None, options).await?).await;
            }
            other => {
                // The cache won't see this resource's answer, so it assumes a change.
                if !head.method().is_safe() {
                    self.tell(pending, StatusCode::OK, HeaderMap::new()).await?;
                }
                return transfer.relay(other?).await;
            }
        };
        // A stored redirect would be served unfollowed to a request that wants it followed.
        let keep = !response.status().is_redirection();
        let mut filling =
            match self.tell(pending, response.status(), response.headers().clone()).await? {
                Outcome::Pass => None,
                Outcome::Store(filling) => keep.then_some(filling),
                Outcome::Validated(stored) => {
                    let mut empty = response.into_body();
                    while transfer.next(&mut empty).await?.is_some() {}
                    return self.serve(transfer, stored, head.uri(), empty.record().protocol).await;
                }
            };
        let mut body = transfer.begin(Started::Response(response)).await?;
        while let Some(bytes) = transfer.next(&mut body).await? {
            transfer.deliver(&bytes).await;
            if let Some(mut open) = filling.take() {
                filling = self.run(move || open.push(&bytes).then_some(open)).await?;
            }
        }
        if let Some(filling) = filling {
            self.run(move || filling.finish()).await?;
        }
        transfer.end(body.trailers()).await
    }

    async fn tell(
        &self,
        pending: Box<Pending>,
        status: StatusCode,
        headers: HeaderMap,
    ) -> Result<Outcome, Failure> {
        self.run(move || pending.response(status, &headers, SystemTime::now())).await
    }

    async fn serve(
        &self,
        transfer: &Transfer,
        stored: Response<fulmar_cache::Body>,
        url: &Uri,
        protocol: Option<Protocol>,
    ) -> Ending {
        let (mut head, body) = stored.into_parts();
        head.extensions.insert(url.clone());
        transfer.show(&head, protocol, true).await;
        for offset in (0..body.len()).step_by(PIECE) {
            let body = body.clone();
            let piece = self.run(move || body.read_at(offset, PIECE)).await?.map_err(|error| {
                Failure::new(Code::System, format!("cannot read from the cache: {error}"))
            })?;
            transfer.deliver(&piece).await;
        }
        transfer.end(None).await
    }

    /// Keeps the file system off the client's thread.
    async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Failure> {
        if !self.on_disk {
            return Ok(job());
        }
        let done = tokio::task::spawn_blocking(job).await;
        done.map_err(|error| Failure::new(Code::Internal, format!("the cache failed: {error}")))
    }
}

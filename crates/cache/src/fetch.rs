//! Puts a private cache around one request of a client's.

use std::io;
use std::time::SystemTime;

use bytes::Bytes;
use http::response::Parts;
use http::{HeaderMap, Request, Response, StatusCode, Uri};

use crate::{Body, Cache, Filling, Lookup, Outcome};

/// How much of a stored body is read and delivered at a time.
const PIECE: usize = 128 * 1024;

/// One request, between the network and whoever asked for it. See [`Cache::fetch`].
pub trait Exchange {
    /// Why there is no whole response.
    type Error;

    /// Sends the request with `validators` added, in place of any earlier attempt. The head's
    /// extensions hold the [`Uri`] that answered, after any redirects.
    fn send(&mut self, validators: &HeaderMap) -> impl Future<Output = Result<Parts, Self::Error>>;

    /// The next bytes of that response's body.
    fn receive(&mut self) -> impl Future<Output = Result<Option<Bytes>, Self::Error>>;

    /// Gives the caller the head, whose extensions hold its [`Uri`].
    fn show(&mut self, head: &Parts, stored: bool) -> impl Future<Output = ()>;

    /// Gives the caller the body's next bytes.
    fn deliver(&mut self, bytes: &[u8]) -> impl Future<Output = ()>;

    /// Runs a job that uses the file system.
    fn unblock<T: Send + 'static>(
        job: impl FnOnce() -> T + Send + 'static,
    ) -> impl Future<Output = Result<T, Self::Error>>;

    /// The error for a stored body that can't be read.
    fn unreadable(cause: io::Error) -> Self::Error;
}

impl Cache {
    /// Answers `request` from the cache or through `exchange`, and stores what it may. Unlike the
    /// other calls, it reads the clock.
    pub async fn fetch<E: Exchange>(
        &self,
        request: &Request<()>,
        has_body: bool,
        exchange: &mut E,
    ) -> Result<(), E::Error> {
        // A body may change the answer, and is no part of the key.
        if request.method().is_safe() && has_body {
            return self.pass(exchange).await;
        }
        let (cache, asked, url) = (self.clone(), request.clone(), request.uri());
        let look =
            move || cache.lookup(asked.method(), asked.uri(), asked.headers(), SystemTime::now());
        let pending = match self.run::<E, _>(look).await? {
            Lookup::Hit(stored) => return self.serve(stored, url, exchange).await,
            Lookup::Miss(pending) => pending,
        };
        let (validating, sent) =
            (!pending.validators().is_empty(), exchange.send(pending.validators()).await);
        let tell = |status, headers: HeaderMap| {
            self.run::<E, _>(move || pending.response(status, &headers, SystemTime::now()))
        };
        let head = match sent {
            Ok(head) if head.extensions.get() == Some(url) => head,
            // A redirect took the question to another resource, whose answer means nothing.
            Ok(head) if head.status == StatusCode::NOT_MODIFIED && validating => {
                return self.pass(exchange).await;
            }
            other => {
                // The cache won't see this resource's answer, so it assumes a change.
                if !request.method().is_safe() {
                    tell(StatusCode::OK, HeaderMap::new()).await?;
                }
                return self.relay(&other?, None, exchange).await;
            }
        };
        let filling = match tell(head.status, head.headers.clone()).await? {
            Outcome::Pass => None,
            // A stored redirect would be served unfollowed to a request that wants it followed.
            Outcome::Store(filling) => (!head.status.is_redirection()).then_some(filling),
            Outcome::Validated(stored) => {
                while exchange.receive().await?.is_some() {}
                return self.serve(stored, url, exchange).await;
            }
        };
        self.relay(&head, filling, exchange).await
    }

    async fn pass<E: Exchange>(&self, exchange: &mut E) -> Result<(), E::Error> {
        let head = exchange.send(&HeaderMap::new()).await?;
        self.relay(&head, None, exchange).await
    }

    async fn relay<E: Exchange>(
        &self,
        head: &Parts,
        mut filling: Option<Box<Filling>>,
        exchange: &mut E,
    ) -> Result<(), E::Error> {
        exchange.show(head, false).await;
        while let Some(bytes) = exchange.receive().await? {
            exchange.deliver(&bytes).await;
            if let Some(mut open) = filling.take() {
                filling = self.run::<E, _>(move || open.push(&bytes).then_some(open)).await?;
            }
        }
        if let Some(filling) = filling {
            self.run::<E, _>(move || filling.finish()).await?;
        }
        Ok(())
    }

    async fn serve<E: Exchange>(
        &self,
        stored: Response<Body>,
        url: &Uri,
        exchange: &mut E,
    ) -> Result<(), E::Error> {
        let (mut head, body) = stored.into_parts();
        head.extensions.insert(url.clone());
        exchange.show(&head, true).await;
        for offset in (0..body.len()).step_by(PIECE) {
            let body = body.clone();
            let piece = self.run::<E, _>(move || body.read_at(offset, PIECE)).await?;
            exchange.deliver(&piece.map_err(E::unreadable)?).await;
        }
        Ok(())
    }

    async fn run<E: Exchange, T: Send + 'static>(
        &self,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, E::Error> {
        if self.store.is_on_disk() { E::unblock(job).await } else { Ok(job()) }
    }
}

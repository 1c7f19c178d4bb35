//! A caller's request from start to end: checks, redirects, and one exchange for each hop.

mod caller;
mod exchange;
#[cfg(feature = "gzip")]
mod gzip;
mod hosted;
mod outgoing;
mod patience;
mod redirect;
mod response;
mod staged;

use std::future::poll_fn;
use std::sync::{Arc, Weak};

use fulmar_route::RequestId;
use http::{Request, Response, Uri};

pub(crate) use self::caller::Caller;
pub use self::exchange::Route;
use self::exchange::{Exchange, Step};
use self::hosted::hand_over;
use self::outgoing::Outgoing;
use self::patience::Patience;
pub use self::response::{Next, ResponseBody, Started};
pub use self::staged::Staged;
use crate::dialer::Dialer;
use crate::driver::Core;
use crate::{Body, Error, ErrorKind, Options};

pub(crate) async fn start(
    caller: &Caller,
    request: Request<Body>,
    options: Options,
) -> Result<Started, Error> {
    let mut request = Outgoing::new(request)?;
    #[cfg(feature = "gzip")]
    let gzip = options.gzip && request.ask_for_gzip(caller);
    let patience = Patience::new(&options);
    let mut redirects = 0;
    loop {
        let mut exchange = Exchange::submit(caller, &request, &options, patience.for_next_hop())?;
        let mut head = match poll_fn(|cx| exchange.poll(cx)).await? {
            Step::Head(head) => head,
            Step::Tcp(dispatch) => return Ok(Started::Tcp(hand_over(exchange, &dispatch))),
            Step::Data(_) | Step::End => unreachable!("an exchange yields its head first"),
        };
        let redirected = match options.max_redirects {
            0 => Ok(false),
            limit => {
                redirect::follow(&mut request, head.status, &head.headers).and_then(|follows| {
                    let message = || format!("gave up after {limit} redirects");
                    match follows && redirects == limit {
                        true => Err(Error::new(ErrorKind::Redirect, message())),
                        false => Ok(follows),
                    }
                })
            }
        };
        if redirected.inspect_err(|error| exchange.end(Some(error.kind())))? {
            redirects += 1;
            exchange.leave().await;
            continue;
        }
        head.extensions.insert(request.uri);
        let body = ResponseBody::new(exchange);
        #[cfg(feature = "gzip")]
        let body =
            body.decoded_by(gzip.then(|| gzip::Decoder::for_response(&mut head.headers)).flatten());
        return Ok(Started::Response(Response::from_parts(head, body)));
    }
}

pub(crate) async fn preconnect(caller: &Caller, uri: Uri) -> Result<(), Error> {
    let mut request = Request::new(Body::empty());
    *request.uri_mut() = uri;
    let mut exchange = Exchange::preconnect(caller, &Outgoing::new(request)?.origin)?;
    poll_fn(|cx| exchange.poll(cx)).await.map(drop)
}

/// Runs a request that only measures TCP.
pub(crate) async fn shadow(
    core: Weak<Core>,
    id: RequestId,
    head: Arc<Request<()>>,
    dialer: Arc<Dialer>,
) {
    let Some(core) = core.upgrade() else { return };
    let stack = dialer.stack.clone();
    let mut exchange = Exchange::unrecorded(Caller { core, dialer }, id, head);
    loop {
        match (poll_fn(|cx| exchange.poll(cx)).await, &stack) {
            (Ok(Step::Head(_) | Step::Data(_)), _) => {}
            (Ok(Step::Tcp(dispatch)), Some(stack)) => {
                return stack.measure(hand_over(exchange, &dispatch));
            }
            _ => return,
        }
    }
}

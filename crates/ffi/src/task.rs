//! The task behind a started request.

use std::cell::Cell;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::task::Poll;

use crate::error::{Failure, contain};
use crate::handle::Draft;
use crate::transfer::{Ending, RECORD, Transfer};

pub(crate) async fn run(transfer: Transfer, draft: Draft) {
    let whole = async {
        let ending = steer(&transfer, fetch(&transfer, draft)).await;
        transfer.finish(ending, RECORD.with(Cell::take));
    };
    RECORD.scope(Cell::default(), whole).await;
}

/// Runs `work` until it ends, panics or is cancelled, and asks for the upload meanwhile.
async fn steer(transfer: &Transfer, work: impl Future<Output = Ending>) -> Ending {
    let (control, mut work) = (&transfer.request.control, Box::pin(work));
    let ending = poll_fn(|cx| {
        control.watch(Some(cx.waker()));
        transfer.ask_for_upload();
        if control.is_cancelled() {
            return Poll::Ready(Err(Failure::cancelled()));
        }
        catch_unwind(AssertUnwindSafe(|| work.as_mut().poll(cx)))
            .unwrap_or_else(|panic| Poll::Ready(Err(Failure::panicked(&*panic))))
    })
    .await;
    control.watch(None);
    contain(|| drop(work));
    if control.is_cancelled() { Err(Failure::cancelled()) } else { ending }
}

async fn fetch(transfer: &Transfer, Draft { head, options, body }: Draft) -> Ending {
    let body = body.map(|(body, _)| body);
    #[cfg(feature = "cache")]
    if let Some(cache) = &transfer.engine.cache {
        return crate::cache::fetch(cache, transfer, &head, body, options).await;
    }
    let (head, mut body) = transfer.send(head, body, options).await?;
    transfer.show(&head, body.record().protocol, false).await;
    while let Some(bytes) = transfer.next(&mut body).await? {
        transfer.deliver(&bytes).await;
    }
    transfer.end(body.trailers()).await
}

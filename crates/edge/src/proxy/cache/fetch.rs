//! One fetch of a whole object, for the store and for all who wait.

use std::sync::Arc;
use std::time::SystemTime;

use fulmar_cache::{Filling, Lookup, Outcome, Pending};
use http::{Response, StatusCode};
use tokio::task::JoinHandle;

use super::flights::Lead;
use super::question::{Question, whole};
use super::room::Claim;
use super::spool::{Gathered, Spool, Tap};
use crate::body::{Body, declared_length};
use crate::error::Refusal;
use crate::proxy::Forward;

pub(super) struct Fetch {
    pub(super) lead: Lead,
    pub(super) question: Question,
    pub(super) claim: Claim,
    pub(super) max_object: u64,
}

pub(super) enum Fetched {
    Validated(Response<fulmar_cache::Body>),
    Arriving(Response<Tap>),
    Unshared(Response<Body>),
}

impl Fetch {
    /// In a task of its own: others wait for it even if its client leaves.
    pub(super) fn start(
        self,
        forward: &Forward,
        pending: Box<Pending>,
    ) -> JoinHandle<Result<Fetched, Refusal>> {
        let mut request = whole(forward);
        request.headers.extend(pending.validators().clone());
        tokio::spawn(async move { Ok(self.take(request.send(Body::default()).await?, *pending)) })
    }

    fn take(self, response: Response<Body>, pending: Pending) -> Fetched {
        let (status, now) = (response.status(), SystemTime::now());
        match pending.response(status, response.headers(), now) {
            Outcome::Store(filling) => self.gather(response, filling.into(), now),
            Outcome::Validated(stored) => {
                self.lead.report(matches!(self.question.look_up(), Lookup::Hit(_)));
                Fetched::Validated(stored)
            }
            Outcome::Pass => {
                // A passing failure says nothing of whether the object can be stored.
                if !status.is_server_error() && status != StatusCode::TOO_EARLY {
                    self.lead.report(false);
                }
                Fetched::Unshared(response)
            }
        }
    }

    fn gather(self, response: Response<Body>, filling: Arc<Filling>, now: SystemTime) -> Fetched {
        let Self { lead, question, claim, max_object } = self;
        let Some(spool) = Spool::new(claim, declared_length(response.headers())) else {
            lead.report(false);
            return Fetched::Unshared(response);
        };
        lead.report(match question.look_up() {
            Lookup::Hit(_) => true,
            Lookup::Miss(again) => again.follow(&filling, now).is_some(),
        });
        let tap = spool.tap();
        lead.open(filling, spool.clone());
        let settle = move |gathered| match gathered {
            Gathered::Whole(body) => lead.store(body),
            Gathered::Unfit => lead.report(false),
            Gathered::Broken => {}
        };
        Fetched::Arriving(response.map(|body| {
            tokio::spawn(spool.fill(body, max_object, settle));
            tap
        }))
    }
}

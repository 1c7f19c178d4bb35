//! The connections of one `OkHttpClient`, made with its names, its trust and its TCP.

use std::sync::Arc;

use fulmar::host::Overrides;
use fulmar::{Client, Origin};

use crate::engine::Engine;
use crate::fault::Result;
use crate::java::{Host, Upcall};
use crate::message::{Reader, Writer};

pub(crate) struct Scope {
    pub(crate) client: Client,
    pub(crate) engine: Arc<Engine>,
    host: Arc<Host>,
}

impl Scope {
    pub(crate) fn new(engine: Arc<Engine>, host: Arc<Host>, overrides: Overrides) -> Self {
        Self { client: engine.client.scoped(overrides), engine, host }
    }

    pub(crate) fn warm_start(&self) {
        self.client
            .warm_start_where(&|it| self.host.call(Upcall::MayDial, 0, &describe(it)).is_some());
    }

    pub(crate) fn relays(&self, mut origin: Reader) -> Result<bool> {
        let origin = Origin::https(&origin.text()?, origin.number()?);
        Ok(origin.is_ok_and(|origin| self.client.relays(&origin)))
    }

    pub(crate) fn preconnect(&self, url: String) {
        let client = self.client.clone();
        // Nobody waits for it. The request that follows meets the same failure, and reports it.
        self.engine.spawn(async move { drop(client.preconnect(&url).await) });
    }
}

pub(crate) fn describe(origin: &Origin) -> Writer {
    Writer::default().bytes(origin.host()).number(origin.port())
}

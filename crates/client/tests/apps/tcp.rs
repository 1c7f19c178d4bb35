//! TCP with no packets: it takes whole round trips and a steady rate, and waits while the link is down.

use std::time::Duration;

use fulmar_h3::Part;
use http::Request;

use crate::network::Network;
use crate::script::Script;
use crate::server::{Reply, Server};

pub(crate) const TICK: Duration = Duration::from_millis(10);

/// Something that takes a number of round trips.
pub(crate) struct Crossing {
    trips: f64,
    last: Duration,
}

impl Crossing {
    pub(crate) fn new(network: &Network<'_>, trips: f64) -> Self {
        Self { trips, last: network.now }
    }

    /// The time for which the link has been up since the last call, once the trips are over.
    pub(crate) fn advance(&mut self, network: &Network<'_>) -> Option<Duration> {
        let passed = (network.now - std::mem::replace(&mut self.last, network.now)).min(TICK);
        self.trips -= passed.div_duration_f64(network.round_trip()?);
        (self.trips <= 0.0).then_some(passed)
    }
}

/// A request and its response.
pub(crate) struct Transfer {
    crossing: Crossing,
    request: Option<(Request<()>, bytes::Bytes)>,
    reply: Reply,
}

impl Transfer {
    pub(crate) fn new(network: &Network<'_>, head: Request<()>, body: bytes::Bytes) -> Self {
        let crossing = Crossing::new(network, 0.5 + body.len() as f64 / 30_000.0);
        Self { crossing, request: Some((head, body)), reply: Reply::new() }
    }

    pub(crate) fn read(
        &mut self,
        script: &Script,
        network: &Network<'_>,
        server: &mut Server<'_>,
    ) -> Option<Part> {
        let passed = self.crossing.advance(network)?;
        if let Some((head, body)) = self.request.take() {
            self.reply = server.answer(network.now, &head, &body);
        }
        let room = script.rates[1].bytes_in(passed) as usize / 2;
        match self.reply.front_mut().filter(|(ready, _)| *ready + script.rtt / 2 <= network.now)? {
            (_, Part::Data(data)) if data.len() > room => {
                (room > 0).then(|| Part::Data(data.split_to(room)))
            }
            _ => self.reply.pop_front().map(|(_, part)| part),
        }
    }
}

//! One connection of the simulated client. As in the real one, it has an endpoint and sockets of its own.

use fulmar_h3::Endpoint;
use fulmar_transport::{Datagram, Handle, Link, Transmit};

use super::clock::{BATCH, Clock};

pub(super) struct Connection {
    pub(super) endpoint: Endpoint,
    pub(super) handle: Handle,
    /// The link that it began on, or last sent by.
    link: Link,
    /// With two links: whether it has a socket on the metered one.
    metered: Option<bool>,
}

impl Connection {
    pub(super) fn new(mut endpoint: Endpoint, handle: Handle, link: Link, both: bool) -> Self {
        if let Some(mut h3) = endpoint.connection(handle) {
            h3.quic().set_link_ready(Link::Preferred, true);
        }
        Self { endpoint, handle, link, metered: both.then_some(link == Link::Metered) }
    }

    pub(super) fn receive(&mut self, clock: Clock, link: Link, datagram: Datagram) {
        if self.has_socket(link) {
            self.endpoint.receive(clock.instant(), datagram);
        }
    }

    /// The next datagrams, and the link that they take.
    pub(super) fn poll_transmit(
        &mut self,
        clock: Clock,
        buffer: &mut Vec<u8>,
    ) -> Option<(Link, Transmit)> {
        loop {
            let transmit = self.endpoint.poll_transmit(clock.instant(), BATCH, buffer);
            let quic = self.endpoint.peek(self.handle).filter(|_| self.metered.is_some());
            if let Some(transmit) = transmit {
                self.link = quic.map_or(self.link, |quic| quic.sent_by());
                if self.has_socket(self.link) {
                    return Some((self.link, transmit));
                }
                continue;
            }
            let wanted = quic?.wants_link(Link::Metered);
            if self.metered.replace(wanted) == Some(wanted) {
                return None;
            }
            self.endpoint.connection(self.handle)?.quic().set_link_ready(Link::Metered, wanted);
        }
    }

    fn has_socket(&self, link: Link) -> bool {
        link == Link::Preferred || self.metered != Some(false)
    }
}

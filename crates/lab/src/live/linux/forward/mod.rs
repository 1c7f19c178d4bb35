//! Relays a port between one end of a link and the machine's own network.
//!
//! TCP ends at the relay, so the link is crossed by the namespace's TCP, with its controller.

mod leg;
mod tcp;
mod udp;

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
};

use tokio::{net::TcpListener, runtime::Runtime, task::JoinSet};

use self::leg::{Leg, Place};
use super::{failure::doing, host::Host, relay_runtime};
use crate::{
    live::{Door, Setup},
    path::server_address,
};

/// One port's sockets, and where they lead.
#[derive(Debug)]
pub(super) struct Forward {
    door: Door,
    place: Place,
    target: SocketAddr,
    warn: fn(&str),
}

impl Forward {
    /// From the link's far end to the same port of the machine's loopback.
    pub(super) fn bind(far_end: &Host, port: u16) -> io::Result<Self> {
        let door = far_end
            .inside(|| Door::bind((server_address(0), port).into()))
            .map_err(doing(&format!("forward port {port}")))?;
        let target = (Ipv4Addr::LOCALHOST, port).into();
        Ok(Self { door, place: Place::Exit, target, warn: |_| {} })
    }

    /// Relays all of `setup`'s ports from the far end, until the result is dropped.
    pub(super) fn exits(far_end: &Host, setup: &Setup) -> io::Result<Runtime> {
        let runtime = relay_runtime()?;
        let _context = runtime.enter();
        for forwarding in &setup.forward {
            let (target, warn) = (forwarding.target, setup.warn);
            Self { target, warn, ..Self::bind(far_end, forwarding.port)? }.spawn()?.detach_all();
        }
        Ok(runtime)
    }

    /// From the machine onto the link. It must be spawned on a runtime in the near end's namespace.
    pub(super) fn entrance(door: Door, warn: fn(&str)) -> Self {
        let target = (server_address(0), door.address.port()).into();
        Self { door, place: Place::Entrance, target, warn }
    }

    /// Relays on the current runtime, until the result is dropped.
    pub(super) fn spawn(self) -> io::Result<JoinSet<()>> {
        let leg = |protocol| Leg::new(protocol, self.place, self.target, self.warn);
        let mut tasks = JoinSet::new();
        self.door.tcp.set_nonblocking(true)?;
        tasks.spawn(tcp::relay(TcpListener::from_std(self.door.tcp)?, leg("TCP")));
        tasks.spawn(udp::Relay::new(self.door.udp, leg("UDP"))?.run());
        Ok(tasks)
    }
}

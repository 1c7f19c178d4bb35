//! Leads ports of this machine over a link, for clients that can't run in a namespace.
//!
//! A relay at each end of the link stands in for the client and for the server. So nothing of the
//! machine's network is changed, and the namespaces' own TCP crosses the link, handshake and all.

use std::{io, slice};

use super::{
    Live,
    forward::Forward,
    relay_runtime,
    wire::{Ends, Wire},
};
use crate::{
    live::{Door, Lateness, Remote, Setup},
    path::{Path, Traffic},
};

impl Live {
    /// Carries what comes to `doors` for as long as `work` runs.
    pub fn run_gateway(
        &self,
        setup: &Setup,
        doors: Vec<Door>,
        work: impl FnOnce(&Remote) -> io::Result<()>,
    ) -> io::Result<(Traffic, Lateness)> {
        let ends = Ends::new(0, &setup.network, setup.tcp_controller.as_deref())?;
        let _exits = Forward::exits(&ends.server, setup)?;
        // Its thread is born in the client's namespace, so the sockets that it makes are there.
        let near = ends.client.inside(relay_runtime)?;
        let _context = near.enter();
        let entrances = doors.into_iter().map(|door| Forward::entrance(door, setup.warn).spawn());
        let _entrances = entrances.collect::<io::Result<Vec<_>>>()?;
        let path = Path::new(&setup.network, setup.seed);
        let mut wire = Wire::new(&setup.network, path, slice::from_ref(&ends));
        wire.steered(work)?;
        Ok((wire.path.traffic(), wire.lateness))
    }
}

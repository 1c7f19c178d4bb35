//! The life of a connection that the router has asked for through the relay.

use std::sync::{Arc, Weak};

use fulmar_route::{ConnId, Failure, FailureKind, Protocol};

use super::seat::{Seat, Target};
use crate::Origin;
use crate::dialer::Dialer;
use crate::driver::{Core, bury, report};
use crate::task::Boxed;

pub(super) fn run(core: Weak<Core>, dialer: Arc<Dialer>, id: ConnId, origin: Origin) -> Boxed<()> {
    let target = Target { core, dialer, origin };
    Box::pin(async move {
        #[cfg(feature = "tcp")]
        if !target.dialer.settings.host_tcp {
            let (Ok(failure) | Err(failure)) = ours(&target, id).await;
            return bury(&target.core, id, failure);
        }
        let (Ok(failure) | Err(failure)) = hosts(&target, id).await;
        bury(&target.core, id, failure);
    })
}

/// Our own TLS and HTTP, in a tunnel.
#[cfg(feature = "tcp")]
async fn ours(target: &Target, id: ConnId) -> Result<Failure, Failure> {
    use super::tunnel::{Tunnel, Unopened};
    use crate::leg::tcp::Socket;

    let tunnel = Tunnel::open(Seat::ask(target)).await?;
    let carrier = tunnel.carrier.clone();
    let (address, stream) = (carrier.address(), Box::new(tunnel));
    let socket = Socket {
        stream,
        address,
        carrier: Some(carrier.clone()),
        metered: Arc::default(),
        cause: Unopened::cause,
    };
    let (conn, life) = target.dialer.start_http(&target.origin, socket).await?;
    // The relay may be handing over to a successor, which the next tunnel then reaches.
    let core = target.core.clone();
    let _retiring = crate::task::Task::spawn(&tokio::runtime::Handle::current(), async move {
        carrier.going_away().await;
        report(&core, |state, now| state.router.going_away(now, id));
    });
    Ok(crate::driver::serve_tcp(&target.core, id, conn, life).await)
}

/// The host's, which it makes through the proxy on loopback. A seat shows how the relay's
/// connection fares, and starts its handshake while the host prepares its own.
async fn hosts(target: &Target, id: ConnId) -> Result<Failure, Failure> {
    let Target { core, dialer, origin } = target;
    let mut seat = Seat::ask(target);
    let connecting = dialer.stack.as_ref().and_then(|it| it.connect_relayed(origin, id.number()));
    let refused =
        |cause| Failure::new(FailureKind::Connect, format!("cannot relay {origin}: {cause}"));
    let connected = connecting.ok_or_else(|| refused("the host can't".to_owned()))?.await;
    let (_, mut carrier) = seat.carrier().await?;
    connected.map_err(|error| refused(error.to_string()))?;
    // The tunnel will have found the first connection to be too old.
    if carrier.is_going_away() {
        seat = Seat::ask(target);
        carrier = seat.carrier().await?.1;
    }
    report(core, |state, now| {
        state.conns.get_mut(&id).into_iter().for_each(|conn| conn.carrier = Some(carrier.clone()));
        state.router.connected(now, id, Protocol::Http2, usize::MAX);
    });
    carrier.going_away().await;
    report(core, |state, now| state.router.going_away(now, id));
    Ok(carrier.closed().await)
}

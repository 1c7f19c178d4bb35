//! Joins each TCP connection to a new one.

use std::{io, sync::Arc, time::Duration};

use nix::{
    libc,
    sys::socket::{setsockopt, sockopt},
};
use tokio::{
    io::copy_bidirectional_with_sizes,
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::{sleep, timeout},
};

use super::leg::{Leg, MOST_CLIENTS, Place};

/// Each write ends in a short packet, so smaller ones would waste some of TCP's first windows.
const CHUNK: usize = 64 << 10;

/// For a target. Across the link the kernel decides, as it would on a phone.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) async fn relay(listener: TcpListener, leg: Arc<Leg>) {
    let places = Arc::new(Semaphore::new(MOST_CLIENTS));
    loop {
        let client = match listener.accept().await {
            Ok((client, _)) => client,
            Err(error) => {
                leg.failed(&error);
                sleep(Duration::from_millis(10)).await;
                continue;
            }
        };
        // Not even the lab's own end may pass for the end of the data.
        close_with_reset(&client, true);
        let Ok(place) = places.clone().try_acquire_owned() else {
            leg.full("new ones are reset");
            continue;
        };
        let leg = leg.clone();
        tokio::spawn(async move {
            join(client, &leg).await;
            drop(place);
        });
    }
}

async fn join(mut client: TcpStream, leg: &Leg) {
    let limit = if leg.place == Place::Exit { CONNECT_TIMEOUT } else { Duration::MAX };
    let connected = timeout(limit, TcpStream::connect(leg.target)).await;
    let mut server = match connected.unwrap_or(Err(io::ErrorKind::TimedOut.into())) {
        Ok(server) => server,
        // It was accepted, and then reset. Across the link, the exit has said why.
        Err(error) if error.kind() == io::ErrorKind::ConnectionReset => return,
        Err(error) => return leg.failed(&error),
    };
    leg.answered();
    let _ = (client.set_nodelay(true), server.set_nodelay(true));
    // A phone that has left the network closes nothing.
    let _ = setsockopt(&client, sockopt::KeepAlive, &true);
    let copied = copy_bidirectional_with_sizes(&mut client, &mut server, CHUNK, CHUNK).await;
    close_with_reset(&client, copied.is_err());
    close_with_reset(&server, copied.is_err());
}

fn close_with_reset(stream: &TcpStream, on: bool) {
    let _ = setsockopt(stream, sockopt::Linger, &libc::linger { l_onoff: on.into(), l_linger: 0 });
}

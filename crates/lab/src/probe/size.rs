//! Finds the largest UDP payload that reaches a QUIC server.
//!
//! A server answers a packet of an unknown version with Version Negotiation, if it has at least
//! 1,200 bytes (RFC 9000 §5.2.2). That costs the server no state, and the answer echoes the
//! connection ID, in which we write the size.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use tokio::{
    net::UdpSocket,
    time::{Instant, timeout_at},
};

const SMALLEST: u16 = 1200;
const LARGEST: u16 = 1500;
const STEP: u16 = 5;
/// Reserved for asking just this (RFC 9000 §15).
const NO_VERSION: [u8; 4] = [0x1a, 0x2a, 0x3a, 0x4a];
/// A size is too large when it went unanswered this often. At 20% loss each way, that is wrong by
/// one step in 60 probes.
const ROUNDS: u32 = 4;
/// About 1 Mbit/s, so that a thin uplink's queue doesn't overflow.
const GAP: Duration = Duration::from_millis(10);

/// `patience` is how long to wait for the answers to a round.
pub(super) async fn largest_payload(
    server: SocketAddr,
    patience: Duration,
) -> io::Result<Option<u16>> {
    let any =
        if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind(SocketAddr::new(any, 0)).await?;
    // For its side effect: it forbids fragmentation, in each system's own way.
    quinn_udp::UdpSocketState::new((&socket).into())?;
    let mut largest = None;
    for _ in 0..ROUNDS {
        for size in (SMALLEST..=LARGEST).rev().step_by(STEP.into()) {
            if Some(size) > largest {
                // A size that our own interface refuses has not passed.
                let _ = socket.send_to(&packet(size), server).await;
                largest = largest.max(answers(&socket, server, GAP).await);
            }
        }
        if largest == Some(LARGEST) {
            break;
        }
        largest = largest.max(answers(&socket, server, patience).await);
    }
    Ok(largest)
}

fn packet(size: u16) -> Vec<u8> {
    let id = [b"fulmar", &size.to_be_bytes()[..]].concat();
    let mut packet = [&[0xc0][..], &NO_VERSION, &[8], &id, &[8], &id].concat();
    packet.resize(size.into(), 0);
    packet
}

/// The largest size that is answered within `wait`.
async fn answers(socket: &UdpSocket, server: SocketAddr, wait: Duration) -> Option<u16> {
    let (deadline, mut largest, mut answer) = (Instant::now() + wait, None, [0; 256]);
    while let Ok(received) = timeout_at(deadline, socket.recv_from(&mut answer)).await {
        if let Ok((len, from)) = received
            && from == server
            && let [_, 0, 0, 0, 0, 8, id @ ..] = &answer[..len]
            && let Some(&[high, low, ..]) = id.strip_prefix(b"fulmar")
        {
            largest =
                largest.max(Some(u16::from_be_bytes([high, low])).filter(|&size| size <= LARGEST));
        }
    }
    largest
}

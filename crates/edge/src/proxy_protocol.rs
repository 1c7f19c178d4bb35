//! The header in which a balancer names its client (HAProxy's PROXY protocol, versions 1 and 2).

use std::io;
use std::net::IpAddr;

use ppp::{v1, v2};
use tokio::io::{AsyncRead, AsyncReadExt};

/// No header of either version is shorter.
const SHORTEST: usize = 15;
const LONGEST_LINE: usize = 107;

/// Reads the header and not a byte more. A balancer's own health check names no client.
pub(crate) async fn read(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Option<IpAddr>> {
    let mut header = vec![0; SHORTEST];
    stream.read_exact(&mut header).await?;
    if header.starts_with(v2::PROTOCOL_PREFIX) {
        header.push(stream.read_u8().await?);
        let length = u16::from_be_bytes([header[14], header[15]]);
        stream.take(length.into()).read_to_end(&mut header).await?;
        let header = v2::Header::try_from(&header[..]).map_err(io::Error::other)?;
        return Ok(match (header.command, header.addresses) {
            (v2::Command::Proxy, v2::Addresses::IPv4(it)) => Some(it.source_address.into()),
            (v2::Command::Proxy, v2::Addresses::IPv6(it)) => Some(it.source_address.into()),
            _ => None,
        });
    }
    if !header.starts_with(b"PROXY ") {
        return Err(io::Error::other("it sent none"));
    }
    while !header.ends_with(b"\n") && header.len() < LONGEST_LINE {
        header.push(stream.read_u8().await?);
    }
    Ok(match v1::Header::try_from(&header[..]).map_err(io::Error::other)?.addresses {
        v1::Addresses::Tcp4(it) => Some(it.source_address.into()),
        v1::Addresses::Tcp6(it) => Some(it.source_address.into()),
        v1::Addresses::Unknown => None,
    })
}

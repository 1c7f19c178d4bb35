//! The sockets at which a forwarded port is entered.

use std::{
    io::{self, ErrorKind},
    net::{IpAddr, SocketAddr, TcpListener, UdpSocket},
};

use super::Forwarding;
use crate::InputError;

/// One port of one address, TCP and UDP.
#[derive(Debug)]
pub struct Door {
    /// Where it listens.
    pub address: SocketAddr,
    pub(super) tcp: TcpListener,
    pub(super) udp: UdpSocket,
}

impl Door {
    pub(super) fn bind(address: SocketAddr) -> io::Result<Self> {
        Ok(Self { address, tcp: TcpListener::bind(address)?, udp: UdpSocket::bind(address)? })
    }

    /// Refuses a gateway that would forward to itself.
    pub fn check(listen: &[IpAddr], forward: &[Forwarding]) -> Result<(), InputError> {
        let covers = |own: &IpAddr, ip: IpAddr| match own.to_canonical() {
            // Only an address of this machine can be bound.
            own if own.is_unspecified() => {
                (own.is_ipv6() || ip.is_ipv4()) && UdpSocket::bind((ip, 0)).is_ok()
            }
            own => own == ip,
        };
        let is_own = |target: &SocketAddr| {
            forward.iter().any(|it| it.port == target.port())
                && listen.iter().any(|own| covers(own, target.ip()))
        };
        match forward.iter().map(|it| it.target).find(is_own) {
            Some(target) => Err(InputError::new(format_args!(
                "the gateway would listen on its own target, {target}; give --listen one other \
                 address of this machine, or give it another port, as in --forward 8443={target}"
            ))),
            None => Ok(()),
        }
    }

    /// Opens a gateway's. Call it before [`Live::enter`](super::Live::enter), which gives up any
    /// right to low ports.
    pub fn open(address: SocketAddr) -> io::Result<Self> {
        Self::bind(address).map_err(|error| {
            let advice = match error.kind() {
                ErrorKind::AddrInUse => "; if the server has it, let that listen on 127.0.0.1 alone",
                ErrorKind::AddrNotAvailable => "; --listen takes an address of this machine",
                ErrorKind::PermissionDenied => {
                    "; a port below 1024 needs root, or the sysctl net.ipv4.ip_unprivileged_port_start"
                }
                _ => "",
            };
            io::Error::new(error.kind(), format!("can't listen on {address}: {error}{advice}"))
        })
    }
}

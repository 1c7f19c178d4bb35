//! The few rtnetlink requests that set up a namespace, so that no `ip` tool is needed.
//!
//! The layouts are those of rtnetlink(7).

use std::{
    fs::File,
    io::{self, Read, Write},
    net::Ipv4Addr,
};

use nix::{
    libc,
    sys::socket::{AddressFamily, SockFlag, SockProtocol, SockType, socket},
};

// From linux/veth.h, rtnetlink.h, if_link.h and ip.h; libc lacks them.
const VETH_INFO_PEER: u16 = 1;
const RTAX_ADVMSS: u16 = 8;
const RTAX_CC_ALGO: u16 = 16;
const IFLA_INET_CONF: u16 = 1;
const IPV4_DEVCONF_RP_FILTER: u16 = 8;

const CREATE: i32 = libc::NLM_F_CREATE | libc::NLM_F_EXCL;
/// Room for any burst that the link's thread hasn't read yet: only the model may drop.
const DEVICE_QUEUE: u32 = 20_000;

/// A connection to the kernel, for the namespace in which it was opened.
#[derive(Debug)]
pub(super) struct Netlink(File);

impl Netlink {
    pub(super) fn open() -> io::Result<Self> {
        let (family, protocol) = (AddressFamily::Netlink, SockProtocol::NetlinkRoute);
        Ok(Self(socket(family, SockType::Raw, SockFlag::SOCK_CLOEXEC, protocol)?.into()))
    }

    /// Makes a pair of virtual Ethernet devices. The first has the hardware address `mac`.
    pub(super) fn add_veth(&self, name: &str, mac: [u8; 6], peer: &str) -> io::Result<()> {
        let peer = [link_header(0, 0), text(libc::IFLA_IFNAME, peer)].concat();
        let data = attribute(libc::IFLA_INFO_DATA, &attribute(VETH_INFO_PEER, &peer));
        let info = [text(libc::IFLA_INFO_KIND, "veth"), data].concat();
        let parts = [
            link_header(0, libc::IFF_NOARP),
            text(libc::IFLA_IFNAME, name),
            attribute(libc::IFLA_ADDRESS, &mac),
            attribute(libc::IFLA_LINKINFO, &info),
        ];
        self.request(libc::RTM_NEWLINK, CREATE, &parts)
    }

    pub(super) fn set_up(&self, device: u32) -> io::Result<()> {
        let queue = attribute(libc::IFLA_TXQLEN, &DEVICE_QUEUE.to_ne_bytes());
        self.request(libc::RTM_NEWLINK, 0, &[link_header(device, libc::IFF_UP), queue])
    }

    /// Has `device` take packets whose answers would leave by another, whatever the machine's rule.
    pub(super) fn loosen_path_filter(&self, device: u32) -> io::Result<()> {
        let loose = attribute(IPV4_DEVCONF_RP_FILTER, &2u32.to_ne_bytes());
        let inet = attribute(libc::AF_INET as u16, &attribute(IFLA_INET_CONF, &loose));
        let parts = [link_header(device, 0), attribute(libc::IFLA_AF_SPEC, &inet)];
        self.request(libc::RTM_NEWLINK, 0, &parts)
    }

    pub(super) fn add_address(&self, device: u32, address: Ipv4Addr) -> io::Result<()> {
        self.request(libc::RTM_NEWADDR, CREATE, &address_message(device, address))
    }

    pub(super) fn remove_address(&self, device: u32, address: Ipv4Addr) -> io::Result<()> {
        self.request(libc::RTM_DELADDR, 0, &address_message(device, address))
    }

    /// Sends everything through `device`, with TCP's largest segment and its controller. A route
    /// of a later `rank` serves only sockets that are bound to its device.
    ///
    /// A route can name any controller that the kernel has, where a socket option is held to
    /// `tcp_allowed_congestion_control`, and it binds programs that never ask.
    pub(super) fn add_default_route(
        &self,
        device: u32,
        rank: u32,
        mss: u32,
        controller: Option<&str>,
    ) -> io::Result<()> {
        let mut header = vec![libc::AF_INET as u8, 0, 0, 0];
        header.extend([libc::RT_TABLE_MAIN, libc::RTPROT_BOOT, libc::RT_SCOPE_LINK]);
        header.extend([libc::RTN_UNICAST, 0, 0, 0, 0]);
        let mut metrics = attribute(RTAX_ADVMSS, &mss.to_ne_bytes());
        metrics.extend(controller.map(|name| text(RTAX_CC_ALGO, name)).unwrap_or_default());
        let device = attribute(libc::RTA_OIF, &device.to_ne_bytes());
        let rank = attribute(libc::RTA_PRIORITY, &rank.to_ne_bytes());
        let parts = [header, device, rank, attribute(libc::RTA_METRICS, &metrics)];
        self.request(libc::RTM_NEWROUTE, CREATE, &parts)
    }

    fn request(&self, kind: u16, flags: i32, parts: &[Vec<u8>]) -> io::Result<()> {
        let body = parts.concat();
        let flags = (flags | libc::NLM_F_REQUEST | libc::NLM_F_ACK) as u16;
        let len = (size_of::<libc::nlmsghdr>() + body.len()) as u32;
        let (len, kind, flags) = (len.to_ne_bytes(), kind.to_ne_bytes(), flags.to_ne_bytes());
        (&self.0).write_all(&[&len[..], &kind, &flags, &[0; 8], &body].concat())?;
        // The reply is a header, then a negated errno; the rest of the datagram is discarded.
        let mut reply = [0; 20];
        (&self.0).read_exact(&mut reply)?;
        match i32::from_ne_bytes([reply[16], reply[17], reply[18], reply[19]]) {
            0 => Ok(()),
            error => Err(io::Error::from_raw_os_error(-error)),
        }
    }
}

/// An `ifinfomsg` that sets `flags` and leaves the others.
fn link_header(device: u32, flags: i32) -> Vec<u8> {
    [[0; 4], device.to_ne_bytes(), flags.to_ne_bytes(), flags.to_ne_bytes()].concat()
}

fn address_message(device: u32, address: Ipv4Addr) -> [Vec<u8>; 2] {
    let header = [[libc::AF_INET as u8, 32, 0, 0], device.to_ne_bytes()].concat();
    [header, attribute(libc::IFA_LOCAL, &address.octets())]
}

fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let len = 4 + value.len() as u16;
    let mut bytes = [&len.to_ne_bytes()[..], &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

fn text(kind: u16, value: &str) -> Vec<u8> {
    attribute(kind, &[value.as_bytes(), &[0]].concat())
}

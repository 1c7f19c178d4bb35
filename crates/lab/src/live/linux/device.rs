//! A network device whose packets this process reads and writes.
//!
//! It is a TUN device where /dev/net/tun opens. Some systems keep that for root, and there it is a
//! pair of virtual Ethernet devices, with a packet socket on the far one.

#![allow(unsafe_code)]

use std::{
    fs::{File, OpenOptions},
    io::{self, IoSlice, Read, Write},
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd},
        unix::fs::OpenOptionsExt,
    },
};

use nix::{
    errno::Errno,
    ifaddrs::getifaddrs,
    libc,
    net::if_::if_nametoindex,
    sys::socket::{self, AddressFamily, SockFlag, SockProtocol, SockType, sockopt},
};

use super::{failure::doing, netlink::Netlink};
use crate::path::IpPacket;

const MAC: [u8; 6] = [2, 0, 0, 0, 0, 1];
/// To [`MAC`], from a neighbour, carrying IPv4.
const ETHERNET_HEADER: [u8; 14] = [2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 2, 8, 0];
/// From linux/ethtool.h: the commands that set receive and transmit checksum offload.
const CHECKSUM_OFFLOADS: [u32; 2] = [0x15, 0x17];

#[derive(Debug)]
pub(super) struct Device {
    file: File,
    /// What stands before the IP header.
    framing: &'static [u8],
}

impl Device {
    /// Makes it in the calling thread's namespace.
    pub(super) fn create(netlink: &Netlink, name: &str) -> io::Result<Self> {
        Self::tun(name).or_else(|tun| {
            Self::veth(netlink, name).map_err(|veth| {
                io::Error::other(format!("can't make a TUN device ({tun}) or a veth pair ({veth})"))
            })
        })
    }

    fn tun(name: &str) -> io::Result<Self> {
        let mut options = OpenOptions::new();
        let file =
            options.read(true).write(true).custom_flags(libc::O_NONBLOCK).open("/dev/net/tun")?;
        let flags = (libc::IFF_TUN | libc::IFF_NO_PI) as libc::c_short;
        let mut request = request(name, libc::__c_anonymous_ifr_ifru { ifru_flags: flags });
        // SAFETY: TUNSETIFF reads and writes one `ifreq`, and `request` is one.
        Errno::result(unsafe { libc::ioctl(file.as_raw_fd(), libc::TUNSETIFF, &raw mut request) })?;
        Ok(Self { file, framing: &[] })
    }

    fn veth(netlink: &Netlink, name: &str) -> io::Result<Self> {
        let peer = format!("{name}-wire");
        netlink.add_veth(name, MAC, &peer)?;
        netlink.set_up(if_nametoindex(peer.as_str())?)?;
        let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
        let fd = socket::socket(AddressFamily::Packet, SockType::Raw, flags, SockProtocol::EthIp)
            .map_err(doing("open a packet socket"))?;
        let far_end = getifaddrs()?
            .filter(|device| device.interface_name == peer)
            .find_map(|device| device.address?.as_link_addr().copied())
            .ok_or(io::ErrorKind::NotFound)?;
        socket::bind(fd.as_raw_fd(), &far_end)?;
        socket::setsockopt(&fd, sockopt::RcvBuf, &(16 << 20))?;
        // Without checksum offload the kernel also gives up segmentation offload, so that packets
        // leave whole and no larger than the MTU, and it checks those that arrive.
        for command in CHECKSUM_OFFLOADS {
            let mut setting = [command, 0];
            let ifru_data = setting.as_mut_ptr().cast();
            let mut request = request(name, libc::__c_anonymous_ifr_ifru { ifru_data });
            // SAFETY: SIOCETHTOOL takes an `ifreq` that points at the command's argument. For these
            // commands that is an `ethtool_value` of two `u32`, as `setting` is for the whole call.
            let status =
                unsafe { libc::ioctl(fd.as_raw_fd(), libc::SIOCETHTOOL as _, &raw mut request) };
            Errno::result(status).map_err(doing("turn off checksum offload"))?;
        }
        Ok(Self { file: fd.into(), framing: &ETHERNET_HEADER })
    }

    /// The next IPv4 packet that the namespace has sent, if one is waiting.
    pub(super) fn read(&self) -> io::Result<Option<IpPacket>> {
        let mut frame = [0; 2048];
        loop {
            let len = match (&self.file).read(&mut frame) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
                result => result?,
            };
            if let Some(packet) = frame.get(self.framing.len()..len).and_then(IpPacket::parse) {
                return Ok(Some(packet));
            }
        }
    }

    /// Hands a packet to the namespace. It is lost if the device has been set down there.
    pub(super) fn write(&self, packet: &IpPacket) -> io::Result<()> {
        match (&self.file).write_vectored(&[self.framing, packet.as_bytes()].map(IoSlice::new)) {
            Err(error) if matches!(error.raw_os_error(), Some(libc::EIO | libc::ENOBUFS)) => Ok(()),
            written => written.map(drop),
        }
    }
}

impl AsFd for Device {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

fn request(name: &str, ifr_ifru: libc::__c_anonymous_ifr_ifru) -> libc::ifreq {
    let mut ifr_name = [0; libc::IFNAMSIZ];
    for (to, from) in ifr_name.iter_mut().zip(name.bytes()) {
        *to = from as libc::c_char;
    }
    libc::ifreq { ifr_name, ifr_ifru }
}

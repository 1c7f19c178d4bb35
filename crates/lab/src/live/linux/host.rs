//! One end of a live link: a network namespace with a device and an address for each link.

use std::{
    fs::{self, File},
    io,
    net::{Ipv4Addr, SocketAddrV4},
    os::fd::AsRawFd,
    panic, thread,
};

use nix::{
    errno::Errno,
    net::if_::if_nametoindex,
    sched::{CloneFlags, setns, unshare},
    sys::socket::{self, AddressFamily, SockFlag, SockType, SockaddrIn, sockopt},
    unistd::getegid,
};

use super::{device::Device, failure::doing, netlink::Netlink};
use crate::path::DEVICES;

const TCP_IP_HEADERS: usize = 40;

#[derive(Debug)]
pub(super) struct Host {
    namespace: File,
    netlink: Netlink,
    index: u32,
    pub(super) device: Device,
    pub(super) second: Option<Device>,
}

impl Host {
    /// A new namespace whose TCP fits `mtu` and uses `controller`, or else the kernel's default.
    pub(super) fn new(address: Ipv4Addr, mtu: usize, controller: Option<&str>) -> io::Result<Self> {
        on_a_thread(|| {
            unshare(CloneFlags::CLONE_NEWNET).map_err(doing("make a network namespace"))?;
            let netlink = Netlink::open()?;
            netlink.set_up(if_nametoindex("lo")?).map_err(doing("set up a network namespace"))?;
            let device = Device::create(&netlink, DEVICES[0])?;
            let index = if_nametoindex(DEVICES[0])?;
            netlink.set_up(index)?;
            netlink.add_address(index, address)?;
            let route = netlink.add_default_route(index, 0, mss(mtu), controller);
            if let Some(wanted) = controller {
                if route.is_err() || controller_in_use()? != wanted {
                    let message = format!("the kernel has no TCP controller {wanted:?} loaded");
                    return Err(io::Error::new(io::ErrorKind::Unsupported, message));
                }
                while device.read()?.is_some() {}
            }
            route?;
            // Lets `ping` work without privileges. A container may keep /proc/sys read-only.
            let _ = fs::write("/proc/sys/net/ipv4/ping_group_range", format!("{0} {0}", getegid()));
            let namespace = File::open("/proc/thread-self/ns/net")?;
            Ok(Self { namespace, netlink, index, device, second: None })
        })
    }

    /// Adds a second device, for sockets that are bound to it or to its `address`.
    pub(super) fn add_second(
        &mut self,
        address: Ipv4Addr,
        mtu: usize,
        controller: Option<&str>,
    ) -> io::Result<()> {
        let device = self.inside(|| {
            let device = Device::create(&self.netlink, DEVICES[1])?;
            let index = if_nametoindex(DEVICES[1])?;
            self.netlink.set_up(index)?;
            self.netlink.loosen_path_filter(index)?;
            self.netlink.add_address(index, address)?;
            self.netlink.add_default_route(index, 1, mss(mtu), controller)?;
            Ok(device)
        });
        self.second = Some(device.map_err(doing("add the second link"))?);
        Ok(())
    }

    /// Moves the calling thread into the namespace for good. A plain user has no way back.
    pub(super) fn join(&self) -> io::Result<()> {
        setns(&self.namespace, CloneFlags::CLONE_NEWNET).map_err(doing("enter a network namespace"))
    }

    /// Runs `work` inside the namespace. Sockets that it makes stay there.
    pub(super) fn inside<T: Send>(
        &self,
        work: impl FnOnce() -> io::Result<T> + Send,
    ) -> io::Result<T> {
        on_a_thread(|| self.join().and_then(|()| work()))
    }

    pub(super) fn change_address(&self, old: Ipv4Addr, new: Ipv4Addr) -> io::Result<()> {
        // In this order the device always has an address, and so keeps its route.
        self.netlink.add_address(self.index, new)?;
        self.netlink.remove_address(self.index, old)
    }
}

fn mss(mtu: usize) -> u32 {
    (mtu - TCP_IP_HEADERS) as u32
}

/// Asks a real socket. Its SYN gets no further than the namespace's own device.
fn controller_in_use() -> io::Result<String> {
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    let probe = socket::socket(AddressFamily::Inet, SockType::Stream, flags, None)?;
    let nobody = SockaddrIn::from(SocketAddrV4::new(Ipv4Addr::new(198, 19, 0, 1), 9));
    match socket::connect(probe.as_raw_fd(), &nobody) {
        Ok(()) | Err(Errno::EINPROGRESS) => {}
        Err(error) => return Err(error.into()),
    }
    let name = socket::getsockopt(&probe, sockopt::TcpCongestion)?;
    Ok(name.to_string_lossy().trim_end_matches('\0').to_owned())
}

fn on_a_thread<T: Send>(work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    thread::scope(|scope| {
        let thread = thread::Builder::new().spawn_scoped(scope, work)?;
        thread.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
    })
}

//! Binding sockets to one of the device's interfaces, and the account of what a metered one costs.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::Relaxed};

use fulmar_transport::Multipath;
use socket2::{Domain, SockRef, Socket, Type};

use crate::task;

/// A way to the network that the host can bind sockets to.
pub trait Interface: Send + Sync + 'static {
    /// Has `socket` reach `remote` by this interface. A metered one may block while its radio
    /// comes up.
    fn bind(&self, socket: BorrowedFd<'_>, remote: SocketAddr) -> io::Result<()>;

    /// A socket that was bound to a metered interface has closed. It must not block.
    fn release(&self) {}
}

/// An interface's name, such as `wlan0`, or one of the device's addresses.
#[derive(Debug)]
pub struct Named(pub String);

impl Named {
    /// Whether the device has it.
    pub fn check(&self) -> io::Result<()> {
        let remote = SocketAddr::new(self.address().unwrap_or([0; 4].into()), 0);
        self.bind(Socket::new(Domain::for_address(remote), Type::DGRAM, None)?.as_fd(), remote)
    }

    fn address(&self) -> Option<IpAddr> {
        self.0.trim_matches(['[', ']']).parse().ok()
    }
}

impl Interface for Named {
    fn bind(&self, socket: BorrowedFd<'_>, remote: SocketAddr) -> io::Result<()> {
        let socket = SockRef::from(&socket);
        let bound = match self.address() {
            Some(address) if address.is_ipv4() != remote.is_ipv4() => {
                Err(io::ErrorKind::NetworkUnreachable.into())
            }
            Some(address) => socket.bind(&SocketAddr::new(address, 0).into()),
            None => bind_device(&socket, &self.0, remote),
        };
        bound
            .map_err(|error| io::Error::new(error.kind(), format!("interface {}: {error}", self.0)))
    }
}

#[cfg(not(target_vendor = "apple"))]
fn bind_device(socket: &Socket, name: &str, _: SocketAddr) -> io::Result<()> {
    // The kernel takes an empty name for none, and cuts a long one short.
    if !(1..libc::IFNAMSIZ).contains(&name.len()) || name.contains('\0') {
        return Err(io::Error::from_raw_os_error(libc::ENODEV));
    }
    socket.bind_device(Some(name.as_bytes()))
}

#[cfg(target_vendor = "apple")]
#[allow(unsafe_code)]
fn bind_device(socket: &Socket, name: &str, remote: SocketAddr) -> io::Result<()> {
    let name = std::ffi::CString::new(name)?;
    // SAFETY: `name` ends in NUL, and outlives the call.
    let index = std::num::NonZeroU32::new(unsafe { libc::if_nametoindex(name.as_ptr()) });
    let index = Some(index.ok_or_else(io::Error::last_os_error)?);
    match remote {
        SocketAddr::V4(_) => socket.bind_device_by_index_v4(index),
        SocketAddr::V6(_) => socket.bind_device_by_index_v6(index),
    }
}

const LIMITS: [Option<Multipath>; 4] =
    [None, Some(Multipath::Handover), Some(Multipath::Interactive), Some(Multipath::Aggregate)];

/// A metered interface, and what all of a client's connections may spend on it.
pub struct Purse {
    interface: Arc<dyn Interface>,
    spent: AtomicU64,
    budget: AtomicU64,
    /// An index into [`LIMITS`].
    limit: AtomicU8,
}

/// Keeps a metered interface up, and counts what passes.
pub struct Hold(Arc<Purse>);

impl Purse {
    /// It allows nothing until it has a [limit](Self::set_limit).
    pub fn new(interface: Arc<dyn Interface>, budget: u64) -> Self {
        Self { interface, spent: 0.into(), budget: budget.into(), limit: 0.into() }
    }

    /// The bytes so far, both ways.
    pub fn spent(&self) -> u64 {
        self.spent.load(Relaxed)
    }

    /// The most that [`spent`](Self::spent) may come to.
    pub fn set_budget(&self, bytes: u64) {
        self.budget.store(bytes, Relaxed);
    }

    /// The freest use that is allowed at present, if any.
    pub fn set_limit(&self, limit: Option<Multipath>) {
        self.limit.store(limit.map_or(0, |mode| mode as u8 + 1), Relaxed);
    }

    /// That, unless the budget is spent.
    pub fn limit(&self) -> Option<Multipath> {
        let limit = LIMITS[usize::from(self.limit.load(Relaxed))];
        limit.filter(|_| self.spent() < self.budget.load(Relaxed))
    }

    /// Makes a socket on the interface, on a thread that may block.
    pub async fn open(
        self: Arc<Self>,
        kind: Type,
        remote: SocketAddr,
    ) -> io::Result<(Socket, Hold)> {
        let open = move || {
            self.limit().ok_or(io::ErrorKind::PermissionDenied)?;
            let socket = Socket::new(Domain::for_address(remote), kind, None)?;
            self.interface.bind(socket.as_fd(), remote)?;
            Ok((socket, Hold(self)))
        };
        task::blocking(open).await.map_err(|_| io::ErrorKind::Interrupted)?
    }
}

impl Hold {
    /// Counts bytes, and says whether more may follow.
    pub fn spend(&self, bytes: usize) -> bool {
        self.0.spent.fetch_add(bytes as u64, Relaxed);
        self.0.limit().is_some()
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.interface.release();
    }
}

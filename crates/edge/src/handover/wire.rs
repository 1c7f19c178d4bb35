//! Messages and sockets between two edges of one user, on one machine.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::{self, UnixListener, UnixStream};
use std::time::Duration;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Only a process that has hung is silent for this long.
const PATIENCE: Duration = Duration::from_secs(10);

/// An abstract name: like a port, it belongs to the network namespace and dies with its process.
#[cfg(target_os = "linux")]
fn name(address: SocketAddr) -> io::Result<net::SocketAddr> {
    use std::os::linux::net::SocketAddrExt;
    net::SocketAddr::from_abstract_name(format!("fulmar-edge {address}"))
}

#[cfg(not(target_os = "linux"))]
fn name(_: SocketAddr) -> io::Result<net::SocketAddr> {
    Err(ErrorKind::Unsupported.into())
}

pub(super) fn listen(address: SocketAddr) -> io::Result<tokio::net::UnixListener> {
    let listener = UnixListener::bind_addr(&name(address)?)?;
    listener.set_nonblocking(true)?;
    tokio::net::UnixListener::from_std(listener)
}

pub(super) struct Wire(UnixStream);

impl Wire {
    pub(super) fn connect(address: SocketAddr) -> io::Result<Self> {
        Self::new(UnixStream::connect_addr(&name(address)?)?)
    }

    /// Anyone may take or call an abstract name, so each end checks the other.
    pub(super) fn new(stream: UnixStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        let stream = tokio::net::UnixStream::from_std(stream)?;
        if stream.peer_cred()?.uid() != rustix::process::geteuid().as_raw() {
            return Err(ErrorKind::PermissionDenied.into());
        }
        let stream = stream.into_std()?;
        stream.set_nonblocking(false)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        Ok(Self(stream))
    }

    pub(super) fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.send_bytes(&serde_json::to_vec(message)?)
    }

    pub(super) fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        Ok(serde_json::from_slice(&self.receive_bytes()?)?)
    }

    pub(super) fn send_bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all(&(bytes.len() as u64).to_be_bytes())?;
        self.0.write_all(bytes)
    }

    pub(super) fn receive_bytes(&mut self) -> io::Result<Vec<u8>> {
        let (mut length, mut bytes) = ([0; 8], Vec::new());
        self.0.read_exact(&mut length)?;
        (&self.0).take(u64::from_be_bytes(length)).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    pub(super) fn send_socket(&mut self, socket: BorrowedFd<'_>) -> io::Result<()> {
        let (mut space, sockets) =
            ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [socket]);
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&sockets));
        sendmsg(&self.0, &[IoSlice::new(&[0])], &mut control, SendFlags::empty())?;
        Ok(())
    }

    pub(super) fn receive_socket(&mut self) -> io::Result<OwnedFd> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        recvmsg(&self.0, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::empty())?;
        let socket = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut sockets) => sockets.next(),
            _ => None,
        });
        let socket = socket.ok_or(ErrorKind::UnexpectedEof)?;
        rustix::io::fcntl_setfd(&socket, rustix::io::FdFlags::CLOEXEC)?;
        Ok(socket)
    }
}

pub(super) fn has_left(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe
    )
}

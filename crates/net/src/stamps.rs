//! Reads datagrams together with the time at which the kernel took each in.
//!
//! quinn-udp can too, but a coalesced message's ancillary data then overflows its buffer and loses
//! the ECN mark, which turns ECN off.

#![allow(unsafe_code)]

use std::io::{self, IoSliceMut};
use std::mem::{MaybeUninit, zeroed};
use std::net::{IpAddr, SocketAddr, SocketAddrV6, UdpSocket};
use std::os::fd::AsRawFd;
use std::time::Duration;

use libc::{c_int, cmsghdr, in_pktinfo, in6_pktinfo, mmsghdr, msghdr, sockaddr_in, sockaddr_in6};
use quinn_udp::{BATCH_SIZE, EcnCodepoint, RecvMeta, UdpSocketState};

/// Room for a time, a segment size, a destination and a mark, aligned as their headers must be.
type Ancillary = [u64; 20];

/// Does what [`UdpSocketState::recv`] does.
pub(crate) fn read(
    _: &UdpSocketState,
    socket: &UdpSocket,
    buffers: &mut [IoSliceMut<'_>],
    metas: &mut [RecvMeta],
) -> io::Result<usize> {
    let mut ancillary = [MaybeUninit::<Ancillary>::uninit(); BATCH_SIZE];
    // SAFETY: these are C structures of integers and pointers, for which zeros are valid.
    let (mut names, mut headers): ([sockaddr_in6; BATCH_SIZE], [mmsghdr; BATCH_SIZE]) =
        unsafe { zeroed() };
    let room = buffers.len().min(BATCH_SIZE);
    let parts = buffers.iter_mut().zip(&mut names).zip(&mut ancillary);
    for (mmsghdr { msg_hdr: header, .. }, ((buffer, name), ancillary)) in
        headers.iter_mut().zip(parts)
    {
        (header.msg_iov, header.msg_iovlen) = (std::ptr::from_mut(buffer).cast(), 1);
        header.msg_name = std::ptr::from_mut(name).cast();
        header.msg_namelen = size_of::<sockaddr_in6>() as _;
        header.msg_control = ancillary.as_mut_ptr().cast();
        header.msg_controllen = size_of::<Ancillary>() as _;
    }
    let (fd, forever) = (socket.as_raw_fd(), std::ptr::null_mut());
    // SAFETY: each of the first `room` headers points at memory of the length that it states, which
    // outlives the call, and an `IoSliceMut` is laid out as an `iovec`.
    let count = unsafe { libc::recvmmsg(fd, headers.as_mut_ptr(), room as _, 0, forever) };
    let count = usize::try_from(count).map_err(|_| io::Error::last_os_error())?;
    for ((meta, header), name) in metas.iter_mut().zip(&headers[..count]).zip(&names) {
        *meta = RecvMeta::default();
        (meta.len, meta.stride) = (header.msg_len as usize, header.msg_len as usize);
        meta.addr = address(name);
        // SAFETY: the kernel has just filled this header, and `ancillary` is still alive.
        unsafe { decode(&header.msg_hdr, meta) };
    }
    Ok(count)
}

fn address(name: &sockaddr_in6) -> SocketAddr {
    let port = u16::from_be(name.sin6_port);
    if c_int::from(name.sin6_family) == libc::AF_INET6 {
        let ip = name.sin6_addr.s6_addr.into();
        return SocketAddrV6::new(ip, port, name.sin6_flowinfo, name.sin6_scope_id).into();
    }
    // SAFETY: a `sockaddr_in` is smaller, no more strictly aligned, and valid with any bytes.
    let name = unsafe { &*std::ptr::from_ref(name).cast::<sockaddr_in>() };
    (name.sin_addr.s_addr.to_ne_bytes(), port).into()
}

/// # Safety
///
/// The kernel must have filled `header`, and the ancillary data that it points at.
unsafe fn decode(header: &msghdr, meta: &mut RecvMeta) {
    let mark = |bits: c_int| EcnCodepoint::from_bits(bits as u8);
    // SAFETY: the macros stay within the length that the kernel left in `header`. Each message lies
    // within it too, and each type that is read is valid with any bytes.
    unsafe {
        let mut next = libc::CMSG_FIRSTHDR(header);
        while !next.is_null() {
            match ((*next).cmsg_level, (*next).cmsg_type) {
                (libc::SOL_SOCKET, libc::SCM_TIMESTAMPNS) => {
                    let date = |it: libc::timespec| Duration::new(it.tv_sec as _, it.tv_nsec as _);
                    meta.timestamp = value(next).map(date);
                }
                (libc::SOL_UDP, libc::UDP_GRO) => {
                    meta.stride = value(next).map_or(meta.len, |size: c_int| size as usize);
                }
                (libc::IPPROTO_IP, libc::IP_TOS) => {
                    meta.ecn = value::<u8>(next).map(c_int::from).and_then(mark);
                }
                (libc::IPPROTO_IPV6, libc::IPV6_TCLASS) => meta.ecn = value(next).and_then(mark),
                (libc::IPPROTO_IP, libc::IP_PKTINFO) => {
                    let ip = |it: in_pktinfo| IpAddr::from(it.ipi_addr.s_addr.to_ne_bytes());
                    meta.dst_ip = value(next).map(ip);
                }
                (libc::IPPROTO_IPV6, libc::IPV6_PKTINFO) => {
                    meta.dst_ip = value(next).map(|it: in6_pktinfo| it.ipi6_addr.s6_addr.into());
                }
                _ => {}
            }
            next = libc::CMSG_NXTHDR(header, next);
        }
    }
}

/// # Safety
///
/// `message` must be followed by as many bytes as it says, and `T` be valid with any bytes.
unsafe fn value<T>(message: *const cmsghdr) -> Option<T> {
    // SAFETY: the length is checked before the read, which needs no alignment.
    unsafe {
        let whole = (*message).cmsg_len as u64 >= libc::CMSG_LEN(size_of::<T>() as _).into();
        whole.then(|| libc::CMSG_DATA(message).cast::<T>().read_unaligned())
    }
}

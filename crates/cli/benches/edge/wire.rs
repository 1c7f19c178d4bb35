//! A link for each client, in a network namespace of the calling thread's own.
//!
//! Both ends live at [`HOST`], behind one TUN device. A client writes to its link's address, and the
//! link swaps each packet's source and destination, which leaves its checksums as they are. So TCP
//! crosses as packets, and a server sees each client at an address of its own.

use std::fs::{File, OpenOptions};
use std::io::{self, Read, Write};
use std::net::Ipv4Addr;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::process::Command;
use std::time::{Duration, Instant};

use fulmar_link::{Config, Link};
use nix::libc;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sched::{CloneFlags, unshare};

use crate::edge::harness::output;

pub(crate) const HOST: &str = "10.0.0.1";

/// Servers listen below this port, and the system gives clients ports from it on.
const CLIENT_PORTS: u16 = 32768;

/// Where the client on this link finds the servers.
pub(crate) fn address(link: usize) -> Ipv4Addr {
    Ipv4Addr::new(10, 0, 1, link as u8)
}

/// Moves this thread, and all that it starts from now on, behind these links.
pub(crate) fn enter(configs: &[Config]) -> io::Result<()> {
    unshare(CloneFlags::CLONE_NEWNET)?;
    let device = tun()?;
    let address = format!("address add {HOST}/16 dev tun0");
    for words in ["link set lo up", &address, "link set tun0 txqueuelen 20000 up"] {
        output(Command::new("ip").args(words.split(' ')));
    }
    let links =
        (0..2 * configs.len()).map(|i| Link::new(configs[i / 2].clone(), i as u64)).collect();
    std::thread::spawn(move || carry(device, links));
    Ok(())
}

#[allow(unsafe_code)]
fn tun() -> io::Result<File> {
    let mut options = OpenOptions::new();
    let file =
        options.read(true).write(true).custom_flags(libc::O_NONBLOCK).open("/dev/net/tun")?;
    let ifru_flags = (libc::IFF_TUN | libc::IFF_NO_PI) as libc::c_short;
    let ifr_ifru = libc::__c_anonymous_ifr_ifru { ifru_flags };
    let mut request = libc::ifreq { ifr_name: [0; libc::IFNAMSIZ], ifr_ifru };
    // SAFETY: TUNSETIFF reads and writes one `ifreq`, and `request` is one.
    let status = unsafe { libc::ioctl(file.as_raw_fd(), libc::TUNSETIFF, &raw mut request) };
    if status < 0 { Err(io::Error::last_os_error()) } else { Ok(file) }
}

/// `links` has each client's way up, then its way down.
fn carry(mut device: File, mut links: Vec<Link<Vec<u8>>>) {
    let (epoch, mut frame) = (Instant::now(), [0; 2048]);
    loop {
        let due = links.iter().filter_map(Link::next_arrival).min().unwrap_or(Duration::MAX);
        let wait = due.saturating_sub(epoch.elapsed()).min(Duration::from_secs(1));
        let _ =
            ppoll(&mut [PollFd::new(device.as_fd(), PollFlags::POLLIN)], Some(wait.into()), None);
        while let Ok(length) = device.read(&mut frame) {
            // IPv4 with no options: the addresses are at 12 and 16, and the source port at 20.
            let down = u16::from_be_bytes([frame[20], frame[21]]) < CLIENT_PORTS;
            let link = links.get_mut(2 * usize::from(frame[19]) + usize::from(down));
            if let Some(link) = link.filter(|_| frame[0] == 0x45) {
                frame[12..20].rotate_left(4);
                link.send(epoch.elapsed(), frame[..length].to_vec());
            }
        }
        let now = epoch.elapsed();
        for link in &mut links {
            while let Some(packet) = link.recv(now) {
                device.write_all(&packet).unwrap();
            }
        }
    }
}

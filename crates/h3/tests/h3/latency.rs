//! A small call beside large ones, over the real transport and a slow link, in virtual time.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use bytes::Bytes;
use fulmar_h3::{Endpoint, Event, Part, RequestId};
use fulmar_link::{Link, Packet, Rate};
use fulmar_transport::{Config, Datagram, Handle};

use crate::endpoints::{World, address, listener_with};
use crate::memory::{request, response};

const RTT: Duration = Duration::from_millis(60);
const CALL: usize = 2000;

/// Bodies are written in the pieces in which the edge reads files.
static CHUNK: [u8; 64 << 10] = [0; _];

/// A datagram, and when it was sent.
#[derive(Clone)]
struct Stamped(Vec<u8>, Duration);

impl Packet for Stamped {
    fn wire_len(&self) -> usize {
        self.0.len() + 28
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

struct Host {
    endpoint: Endpoint,
    /// The direction that it sends in.
    link: Link<Stamped>,
    /// The longest that a datagram took over it.
    slowest: Duration,
    unwritten: BTreeMap<RequestId, usize>,
    ended: Vec<RequestId>,
}

impl Host {
    fn new(endpoint: Endpoint, link: &fulmar_link::Config) -> Self {
        let (slowest, unwritten, ended) = Default::default();
        Self { endpoint, link: Link::new(link.clone(), 1), slowest, unwritten, ended }
    }

    fn write(&mut self, handle: Handle, id: RequestId) {
        let mut h3 = self.endpoint.connection(handle).unwrap();
        while let Some(left) = self.unwritten.get_mut(&id).filter(|_| h3.is_writable(id).unwrap()) {
            let chunk = Bytes::from_static(&CHUNK[..CHUNK.len().min(*left)]);
            *left -= chunk.len();
            h3.send_data(id, chunk).unwrap();
            if *left == 0 {
                h3.finish(id).unwrap();
                self.unwritten.remove(&id);
            }
        }
    }

    /// A server answers a whole request with as many bytes as its path says.
    fn act(&mut self, sizes: &mut BTreeMap<RequestId, usize>) {
        while let Some((handle, event)) = self.endpoint.poll_event() {
            let id = match event {
                Event::Request(id, head) => {
                    sizes.insert(id, head.uri().path()[1..].parse().unwrap());
                    id
                }
                Event::Readable(id) | Event::Writable(id) => id,
                _ => continue,
            };
            let mut h3 = self.endpoint.connection(handle).unwrap();
            if std::iter::from_fn(|| h3.read(id).unwrap()).any(|part| matches!(part, Part::End)) {
                self.ended.push(id);
                if let Some(size) = sizes.remove(&id) {
                    h3.send_response(id, &response(200)).unwrap();
                    self.unwritten.insert(id, size);
                }
            }
            self.write(handle, id);
        }
    }
}

struct Pair {
    hosts: [Host; 2],
    handle: Handle,
    sizes: BTreeMap<RequestId, usize>,
    epoch: Instant,
    now: Duration,
}

impl Pair {
    fn new(link: &fulmar_link::Config) -> Self {
        let World { now: epoch, identity, tls, mut client, .. } = World::new();
        let config = Config::default();
        let handle = client.connect(epoch, address(443), "example.com", tls, &config).unwrap();
        let server = Endpoint::server(listener_with(&identity, config), [2; 32]);
        let hosts = [Host::new(client, link), Host::new(server, link)];
        Self { hosts, handle, sizes: BTreeMap::new(), epoch, now: Duration::ZERO }
    }

    fn ask(&mut self, up: usize, down: usize, priority: Option<&str>) -> RequestId {
        let mut head = request("POST", &format!("/{down}"));
        head.headers_mut()
            .extend(priority.map(|it| ("priority".parse().ok(), it.parse().unwrap())));
        let client = &mut self.hosts[0];
        let id = client.endpoint.connection(self.handle).unwrap().send_request(&head).unwrap();
        client.unwritten.insert(id, up);
        client.write(self.handle, id);
        id
    }

    fn step(&mut self) {
        let (now, mut buf) = (self.epoch + self.now, Vec::new());
        for (host, sizes) in self.hosts.iter_mut().zip([&mut BTreeMap::new(), &mut self.sizes]) {
            host.act(sizes);
            while host.endpoint.poll_transmit(now, 1, &mut buf).is_some() {
                host.link.send(self.now, Stamped(buf.clone(), self.now));
            }
        }
        let timers = self.hosts.iter().filter_map(|host| host.endpoint.poll_timeout());
        let arrivals = self.hosts.iter().filter_map(|host| host.link.next_arrival());
        self.now = timers.map(|at| at - self.epoch).chain(arrivals).min().unwrap().max(self.now);
        let now = self.epoch + self.now;
        for (from, to, remote) in [(0, 1, address(5000)), (1, 0, address(443))] {
            while let Some(Stamped(bytes, sent)) = self.hosts[from].link.recv(self.now) {
                self.hosts[from].slowest = self.hosts[from].slowest.max(self.now - sent);
                let payload = bytes[..].into();
                let datagram = Datagram { remote, local_ip: None, ecn: None, payload };
                self.hosts[to].endpoint.receive(now, datagram);
            }
            self.hosts[to].endpoint.handle_timeout(now);
        }
    }

    fn run_until(&mut self, time: Duration) {
        while self.now < time {
            self.step();
        }
    }

    fn time(&mut self, up: usize, down: usize, priority: Option<&str>) -> Duration {
        let (start, id) = (self.now, self.ask(up, down, priority));
        while !self.hosts[0].ended.contains(&id) {
            self.step();
        }
        self.now - start
    }

    /// How much longer a call takes than the slowest datagrams in each direction meanwhile.
    fn call(&mut self) -> Duration {
        self.hosts.iter_mut().for_each(|host| host.slowest = Duration::ZERO);
        let took = self.time(CALL, CALL, None);
        took.saturating_sub(self.hosts.iter().map(|host| host.slowest).sum())
    }
}

fn link(mbit: f64) -> fulmar_link::Config {
    fulmar_link::Config { buffer: 1000, ..fulmar_link::Config::new(Rate::from_mbit(mbit), RTT) }
}

#[test]
fn a_small_call_waits_for_the_link_and_not_for_large_messages() {
    // The window falls with the rate, and leaves the send buffer overfull.
    let rate_steps = vec![(Duration::from_millis(700), Rate::from_mbit(2.0))];
    let falling = fulmar_link::Config { rate_steps, ..link(12.0) };
    for (name, link, count, up, down, priority) in [
        ("a download", link(2.0), 1, 0, 50_000_000, None),
        ("a download with a priority", link(2.0), 1, 0, 50_000_000, Some("u=3")),
        ("a download that slows", falling, 1, 0, 50_000_000, None),
        ("images", link(2.0), 24, 0, 150_000, None),
        ("thumbnails", link(2.0), 120, 0, 12_000, None),
        ("an upload", link(2.0), 1, 50_000_000, 0, None),
        ("uploads", link(2.0), 8, 600_000, 0, None),
    ] {
        let mut pair = Pair::new(&link);
        (0..count).for_each(|_| _ = pair.ask(up, down, priority));
        let waits = [1, 2, 3, 4].map(|second| {
            pair.run_until(Duration::from_secs(second));
            pair.call()
        });
        // It may still wait for the ACK that opens the window, and for the pacer.
        assert!(waits.iter().all(|&wait| wait < RTT), "beside {name}: {waits:?}");
        assert!(pair.hosts[0].ended.len() < count + waits.len(), "{name} ended too soon");
    }
}

#[test]
fn short_messages_do_not_crowd_an_urgent_one_out_of_the_send_buffer() {
    let urgent_beside = |count, size: fn(usize) -> usize, priority| {
        let mut pair = Pair::new(&link(2.0));
        (0..count).for_each(|nth| _ = pair.ask(0, size(nth), priority));
        pair.run_until(Duration::from_secs(1));
        pair.time(0, 150_000, Some("u=0"))
    };
    let usual = urgent_beside(1, |_| 50_000_000, None);
    let sizes: [fn(usize) -> usize; 3] =
        [|_| 12_000, |nth| 8000 + nth * 2713 % 8000, |nth| 16_000 - nth * 60];
    for (kind, size) in sizes.into_iter().enumerate() {
        for priority in [None, Some("u=7"), Some("u=7, i")] {
            let took = urgent_beside(120, size, priority);
            assert!(took < usual + RTT, "sizes {kind}, {priority:?}: {took:?} against {usual:?}");
        }
    }
}

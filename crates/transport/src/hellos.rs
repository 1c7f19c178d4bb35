//! Bounds a server's unfinished handshakes.
//!
//! The oldest makes room for the newest. Refusing the newest would let those who never finish shut
//! out everyone else, while a real client is done long before it is the oldest.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv6Addr};

/// What limits by address count as one: a subscriber has a whole /64.
pub fn subscriber(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(v6) => Ipv6Addr::from_bits(v6.to_bits() >> 64 << 64).into(),
        v4 => v4,
    }
}

/// Unfinished handshakes, by numbers that grow with time. An endpoint has them as a trait object, so
/// that a client links none of the tables' code.
pub trait Unfinished: Send + Sync {
    /// Gives the one to end, if there are now over `limit`, or over half as many from `address`.
    fn begin(&mut self, number: u64, address: IpAddr, limit: usize) -> Option<u64>;

    /// Forgets one that has finished or failed.
    fn end(&mut self, number: u64);
}

/// The tables.
#[derive(Debug, Default)]
pub struct Hellos {
    all: BTreeMap<u64, IpAddr>,
    by_address: BTreeMap<IpAddr, BTreeSet<u64>>,
}

impl Unfinished for Hellos {
    fn begin(&mut self, number: u64, address: IpAddr, limit: usize) -> Option<u64> {
        let address = subscriber(address);
        self.all.insert(number, address);
        let from_there = self.by_address.entry(address).or_default();
        from_there.insert(number);
        let oldest = match from_there.len() > limit / 2 {
            true => *from_there.first()?,
            false => *self.all.keys().next().filter(|_| self.all.len() > limit)?,
        };
        self.end(oldest);
        Some(oldest)
    }

    fn end(&mut self, number: u64) {
        let Some(address) = self.all.remove(&number) else { return };
        let Some(from_there) = self.by_address.get_mut(&address) else { return };
        from_there.remove(&number);
        if from_there.is_empty() {
            self.by_address.remove(&address);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crowded_address_displaces_its_own_and_a_full_table_the_oldest() {
        let mut hellos = Hellos::default();
        let from =
            ["10.0.0.1", "2001:db8::1", "2001:db8::2", "2001:db8::3", "10.0.0.2", "10.0.0.3"];
        let ended =
            (0..).zip(from).map(|(n, address)| hellos.begin(n, address.parse().unwrap(), 4));
        assert_eq!(Vec::from_iter(ended), [None, None, None, Some(1), None, Some(0)]);
        (0..6).for_each(|number| hellos.end(number));
        assert!(hellos.all.is_empty() && hellos.by_address.is_empty());
    }
}

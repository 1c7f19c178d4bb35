//! QUIC's session tickets. The server keeps them, which is what makes each good for one 0-RTT only.

use std::collections::{HashMap, VecDeque};
use std::sync::Mutex;

use rustls::server::StoresServerSessions;

use crate::lock::Lock;

/// rustls names each session by this many random bytes.
const NAME: usize = 32;

/// The sessions lie end to end in one allocation. Each in its own, they would outlive their
/// connections all over the heap, and keep the pages between them from going back to the system.
pub(crate) struct Tickets {
    limit: usize,
    log: Mutex<Log>,
}

#[derive(Default)]
struct Log {
    /// Each session's name and value, oldest first. One that was taken is zeros.
    bytes: VecDeque<u8>,
    lengths: VecDeque<u16>,
    /// How many bytes have left the front.
    dropped: u64,
    /// Where each begins, counting those, and its length, by the start of its name.
    places: HashMap<[u8; 8], (u64, u16)>,
}

impl Log {
    fn range(&self, (start, length): (u64, u16)) -> std::ops::Range<usize> {
        let start = (start - self.dropped) as usize;
        start..start + usize::from(length)
    }

    fn record(&self, place: (u64, u16)) -> Vec<u8> {
        self.bytes.range(self.range(place)).copied().collect()
    }

    fn find(&self, name: &[u8]) -> Option<Vec<u8>> {
        let mut record = self.record(*self.places.get(name.first_chunk()?)?);
        (record[..NAME] == *name).then(|| record.split_off(NAME))
    }

    fn drop_oldest(&mut self) {
        let length = self.lengths.pop_front().unwrap_or(0);
        let record: Vec<_> = self.bytes.drain(..usize::from(length)).collect();
        self.dropped += u64::from(length);
        record.first_chunk().and_then(|start| self.places.remove(start));
    }
}

impl Tickets {
    pub(super) fn new(limit: usize) -> Self {
        Self { limit, log: Mutex::default() }
    }

    /// Gives up every session, oldest first, in the form that [`adopt`](Self::adopt) takes.
    pub(crate) fn surrender(&self) -> Vec<u8> {
        let log = std::mem::take(&mut *self.log.locked());
        let mut places: Vec<_> = log.places.values().copied().collect();
        places.sort_unstable();
        let mut all = Vec::new();
        for place in places {
            all.extend(place.1.to_be_bytes());
            all.extend(log.bytes.range(log.range(place)));
        }
        all
    }

    pub(crate) fn adopt(&self, mut all: &[u8]) {
        while let Some((length, rest)) = all.split_first_chunk()
            && let Some((record, rest)) = rest.split_at_checked(u16::from_be_bytes(*length).into())
            && let Some((name, value)) = record.split_at_checked(NAME)
        {
            self.put(name.to_vec(), value.to_vec());
            all = rest;
        }
    }
}

impl StoresServerSessions for Tickets {
    fn put(&self, name: Vec<u8>, value: Vec<u8>) -> bool {
        let start = name.first_chunk().filter(|_| name.len() == NAME);
        let (Some(&start), Ok(length)) = (start, u16::try_from(NAME + value.len())) else {
            return false;
        };
        let log = &mut *self.log.locked();
        if log.lengths.len() >= self.limit {
            log.drop_oldest();
        }
        log.places.insert(start, (log.dropped + log.bytes.len() as u64, length));
        log.lengths.push_back(length);
        log.bytes.extend(&name);
        log.bytes.extend(&value);
        true
    }

    fn get(&self, name: &[u8]) -> Option<Vec<u8>> {
        self.log.locked().find(name)
    }

    fn take(&self, name: &[u8]) -> Option<Vec<u8>> {
        let log = &mut *self.log.locked();
        let value = log.find(name)?;
        let place = log.places.remove(name.first_chunk()?)?;
        log.bytes.range_mut(log.range(place)).for_each(|byte| *byte = 0);
        Some(value)
    }

    fn can_cache(&self) -> bool {
        true
    }
}

impl std::fmt::Debug for Tickets {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Tickets")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ticket_is_taken_once_from_one_store_and_the_oldest_make_room() {
        let (old, new) = (Tickets::new(4), Tickets::new(2));
        for n in 1..=6 {
            assert!(old.put(vec![n; NAME], vec![n; n.into()]));
        }
        let near_miss = [&[4; NAME - 1][..], &[0]].concat();
        assert_eq!([old.take(&[2; NAME]), old.take(&near_miss), old.take(&[])], [None, None, None]);
        assert_eq!([old.take(&[5; NAME]), old.take(&[5; NAME])], [Some(vec![5; 5]), None]);

        new.adopt(&old.surrender());
        let held = |store: &Tickets| Vec::from_iter((1..=6).filter_map(|n| store.get(&[n; NAME])));
        assert_eq!((held(&old), held(&new)), (vec![], vec![vec![4; 4], vec![6; 6]]));
    }
}

//! A list in the order of its serial numbers.

/// Stands in for a `BTreeMap<u64, T>` whose users walk all of it anyway. Each type of tree adds
/// about 8 KB to a phone's library.
#[derive(Debug)]
pub(crate) struct SerialMap<T>(Vec<(u64, T)>);

impl<T> SerialMap<T> {
    pub(crate) fn new() -> Self {
        Self(Vec::new())
    }

    pub(crate) fn get(&self, serial: &u64) -> Option<&T> {
        self.find(*serial).ok().map(|at| &self.0[at].1)
    }

    pub(crate) fn get_mut(&mut self, serial: &u64) -> Option<&mut T> {
        self.find(*serial).ok().map(|at| &mut self.0[at].1)
    }

    /// The entry with this serial, or else the next one.
    pub(crate) fn at_or_after(&mut self, serial: u64) -> Option<(u64, &mut T)> {
        let (Ok(at) | Err(at)) = self.find(serial);
        self.0.get_mut(at).map(|(serial, value)| (*serial, value))
    }

    pub(crate) fn first_from(&self, serial: u64) -> Option<u64> {
        let (Ok(at) | Err(at)) = self.find(serial);
        self.0.get(at).map(|(serial, _)| *serial)
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn insert(&mut self, serial: u64, value: T) {
        match self.find(serial) {
            Ok(at) => self.0[at].1 = value,
            Err(at) => self.0.insert(at, (serial, value)),
        }
    }

    pub(crate) fn remove(&mut self, serial: &u64) -> Option<T> {
        self.find(*serial).ok().map(|at| self.0.remove(at).1)
    }

    pub(crate) fn retain(&mut self, mut keep: impl FnMut(&u64, &mut T) -> bool) {
        self.0.retain_mut(|(serial, value)| keep(serial, value));
    }

    pub(crate) fn iter(&self) -> impl DoubleEndedIterator<Item = (&u64, &T)> {
        self.0.iter().map(|(serial, value)| (serial, value))
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &T> {
        self.0.iter().map(|(_, value)| value)
    }

    pub(crate) fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.0.iter_mut().map(|(_, value)| value)
    }

    fn find(&self, serial: u64) -> Result<usize, usize> {
        self.0.binary_search_by_key(&serial, |(serial, _)| *serial)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_keep_the_order_of_their_serials() {
        let mut map = SerialMap::new();
        for (serial, value) in [(7, 'a'), (2, 'b'), (9, 'c'), (4, 'd'), (7, 'e')] {
            map.insert(serial, value);
        }
        assert_eq!((map.remove(&4), map.remove(&4), map.get(&2)), (Some('d'), None, Some(&'b')));
        assert_eq!(map.values().collect::<String>(), "bec");
        let found = [2, 3, 10].map(|from| map.at_or_after(from).map(|(serial, _)| serial));
        assert_eq!(found, [Some(2), Some(7), None]);
    }
}

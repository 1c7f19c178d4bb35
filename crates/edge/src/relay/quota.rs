//! Counts open tunnels by who holds them.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};

use super::tokens::Token;
use crate::lock::Lock;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Holder {
    /// By where its peer is in memory, which its tunnels keep alive.
    Connection(usize),
    Address(IpAddr),
    Token(Token),
}

#[derive(Default)]
pub(super) struct Quota(Mutex<HashMap<Holder, usize>>);

/// One tunnel's place with one holder, given back when this is dropped.
pub(super) struct Share(Arc<Quota>, Holder);

impl Quota {
    pub(super) fn take(self: &Arc<Self>, holder: Holder, limit: usize) -> Option<Share> {
        let mut counts = self.0.locked();
        let count = counts.get(&holder).copied().unwrap_or(0);
        (count < limit).then(|| {
            counts.insert(holder, count + 1);
            Share(self.clone(), holder)
        })
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let mut counts = self.0.0.locked();
        if let Some(count @ 2..) = counts.remove(&self.1) {
            counts.insert(self.1, count - 1);
        }
    }
}

//! Which key shares a client's hello carries. A server that wants another costs a round trip.

use rustls::NamedGroup;
use rustls::client::{KeyShareSelection, KeyShareSelector};
use rustls::crypto::SupportedKxGroup;

/// Always the hybrid, so that a server gets it as soon as it can take it, and its X25519 half,
/// which is free. The third is what the server chose last time, or else P-384.
#[derive(Debug)]
pub(crate) struct Shares;

impl KeyShareSelector for Shares {
    fn select_key_shares(
        &self,
        hint: Option<usize>,
        groups: &[&'static dyn SupportedKxGroup],
    ) -> KeyShareSelection {
        let find = |name| groups.iter().position(|group| group.name() == name);
        let third = hint.or_else(|| find(NamedGroup::secp384r1));
        [find(NamedGroup::X25519MLKEM768), find(NamedGroup::X25519), third]
            .into_iter()
            .flatten()
            .fold(KeyShareSelection::new(), KeyShareSelection::with)
    }
}

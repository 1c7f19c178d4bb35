//! Connection IDs that name their machine, process and worker, in the form of the QUIC-LB draft
//! (draft-ietf-quic-load-balancers).

use aes::Aes128;
use aes::cipher::{BlockDecrypt, BlockEncrypt, KeyInit};

use crate::config::Cluster;

/// Who on this machine has a connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Owner {
    pub(crate) worker: u8,
    /// Tells an edge from those that it replaced.
    pub(crate) process: u8,
}

/// The configuration ID that tells a balancer to route on addresses.
const UNROUTABLE: u8 = 0b111;

/// A first octet, the server ID, and a nonce that starts with the [`Owner`]. With a key, the last
/// two fill one AES block, which is the draft's single-pass encryption.
#[derive(Clone)]
pub(crate) struct Layout {
    config_id: u8,
    server_id: Vec<u8>,
    cipher: Option<Aes128>,
}

impl Layout {
    pub(crate) fn new(cluster: &Cluster) -> Self {
        let server_id = cluster.server_id.clone().map(|id| id.0).unwrap_or_default();
        let config_id = if server_id.is_empty() { UNROUTABLE } else { cluster.config_id };
        let cipher = cluster.key.as_ref().and_then(|key| Aes128::new_from_slice(&key.0).ok());
        Self { config_id, server_id, cipher }
    }

    pub(crate) fn len(&self) -> usize {
        if self.cipher.is_some() { 17 } else { 8 + self.server_id.len() }
    }

    fn first_octet(&self) -> u8 {
        self.config_id << 5 | (self.len() - 1) as u8
    }

    /// Writes into a random ID of [`len`](Self::len) bytes.
    pub(crate) fn stamp(&self, owner: Owner, id: &mut [u8]) {
        id[0] = self.first_octet();
        id[1..][..self.server_id.len()].copy_from_slice(&self.server_id);
        id[1 + self.server_id.len()..][..2].copy_from_slice(&[owner.worker, owner.process]);
        if let Some(cipher) = &self.cipher {
            cipher.encrypt_block((&mut id[1..]).into());
        }
    }

    /// The owner that a packet names. A first one has an ID that its client chose, which seldom
    /// looks like ours; if it does, that owner will do as well as any.
    pub(crate) fn owner(&self, datagram: &[u8]) -> Option<Owner> {
        let id = match datagram {
            [..0x80, id @ ..] => id.get(1..self.len())?,
            [_, _, _, _, _, len, first, id @ ..]
                if (usize::from(*len), *first) == (self.len(), self.first_octet()) =>
            {
                id.get(..self.len() - 1)?
            }
            _ => return None,
        };
        let read = |nonce: &[u8]| Owner { worker: nonce[0], process: nonce[1] };
        let Some(cipher) = &self.cipher else { return Some(read(&id[self.server_id.len()..])) };
        let mut block = aes::Block::clone_from_slice(id);
        cipher.decrypt_block(&mut block);
        Some(read(&block[self.server_id.len()..]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Hex;

    fn hex(text: &str) -> Hex {
        text.parse().unwrap()
    }

    #[test]
    fn the_drafts_single_pass_example_is_reproduced() {
        let layout = Layout::new(&Cluster {
            server_id: Some(hex("ed793a51d49b8f5f")),
            config_id: 2,
            key: Some(hex("8f95f09245765f80256934e50c66207f")),
            reset_key_file: None,
        });
        let mut id = hex("00000000000000000000080dbf48c0d1e5").0;
        let owner = Owner { worker: 0xee, process: 0x08 };
        layout.stamp(owner, &mut id);
        assert_eq!(id, hex("504dd2d05a7b0de9b2b9907afb5ecf8cc3").0);
        assert_eq!(layout.owner(&[&[0x41], &id[..], b"..."].concat()), Some(owner));
    }

    #[test]
    fn a_clear_id_shows_its_server_and_only_our_own_ids_are_steered() {
        let layout = Layout::new(&Cluster { server_id: Some(hex("c4605e")), ..Cluster::default() });
        let mut id = vec![0xaa; layout.len()];
        let owner = Owner { worker: 3, process: 1 };
        layout.stamp(owner, &mut id);
        assert_eq!(id, hex("0ac4605e0301aaaaaaaaaa").0);
        let initial = |id: &[u8]| layout.owner(&[&[0xc3, 0, 0, 0, 1, id.len() as u8], id].concat());
        assert_eq!([initial(&id), initial(&id[..8]), initial(&[7; 11])], [Some(owner), None, None]);
        assert_eq!(layout.owner(&[0x41, 0x0a, 0xc4]), None);
    }
}

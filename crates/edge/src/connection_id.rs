//! Connection IDs that name their machine and worker, in the form of the QUIC-LB draft
//! (draft-ietf-quic-load-balancers), and the secret that resets them.

use std::fs::OpenOptions;
use std::io::Write;
use std::net::SocketAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use aes::Aes128;
use aes::cipher::{BlockDecrypt, BlockEncrypt, KeyInit};
use ring::hmac;
use ring::rand::{SecureRandom, SystemRandom};

use crate::config::{self, Cluster, Hex};
use crate::error::Error;

/// The configuration ID that tells a balancer to route on addresses.
const UNROUTABLE: u8 = 0b111;

/// A first octet, the server ID, and a nonce whose first byte is the worker. With a key, the last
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

    /// Writes into a random ID of [`len`](Self::len) bytes.
    pub(crate) fn stamp(&self, worker: u8, id: &mut [u8]) {
        id[0] = self.config_id << 5 | (id.len() - 1) as u8;
        id[1..][..self.server_id.len()].copy_from_slice(&self.server_id);
        id[1 + self.server_id.len()] = worker;
        if let Some(cipher) = &self.cipher {
            cipher.encrypt_block((&mut id[1..]).into());
        }
    }

    /// The worker named in a 1-RTT or Handshake packet. Other packets may carry an ID that the
    /// client chose, and stay where the kernel put them.
    pub(crate) fn worker(&self, datagram: &[u8]) -> Option<u8> {
        let id = match datagram {
            [..0x80, id @ ..] | [0xe0..0xf0, _, _, _, _, _, id @ ..] => id.get(1..self.len())?,
            _ => return None,
        };
        let Some(cipher) = &self.cipher else { return Some(id[self.server_id.len()]) };
        let mut block = aes::Block::clone_from_slice(id);
        cipher.decrypt_block(&mut block);
        Some(block[self.server_id.len()])
    }
}

/// The root of the secrets behind stateless resets.
pub(crate) struct ResetKey(hmac::Key);

impl ResetKey {
    /// Reads the key's file, making it first if `create`. With no file the key is random.
    pub(crate) fn new(file: Option<&Path>, create: bool) -> Result<Self, Error> {
        let mut secret = vec![0; 32];
        SystemRandom::new()
            .fill(&mut secret)
            .map_err(|error| Error::system("make a key", error))?;
        match file {
            Some(path) if path.exists() => {
                let read = config::read("reset key", path)?.parse::<Hex>().ok();
                secret = read.map(|hex| hex.0).filter(|key| key.len() == 32).ok_or_else(|| {
                    let name = path.display();
                    Error::config(format_args!("reset key {name}: expected 64 hexadecimal digits"))
                })?;
            }
            Some(path) if create => {
                let text: String = secret.iter().map(|byte| format!("{byte:02x}")).collect();
                let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path);
                file.and_then(|mut file| {
                    file.write_all(text.as_bytes()).and_then(|()| file.sync_all())
                })
                .map_err(|error| {
                    Error::config(format_args!("reset key {}: {error}", path.display()))
                })?;
            }
            _ => {}
        }
        Ok(Self(hmac::Key::new(hmac::HMAC_SHA256, &secret)))
    }

    /// An endpoint that lacks a connection hands out the token that ends it, so endpoints that
    /// could get each other's packets need different secrets (RFC 9000 §21.11). Workers on one
    /// address may share, since each ID is steered to just one of them.
    pub(crate) fn secret(&self, layout: &Layout, address: SocketAddr) -> [u8; 32] {
        let label = format!("{:02x?} {address}", layout.server_id);
        let mut secret = [0; 32];
        secret.copy_from_slice(hmac::sign(&self.0, label.as_bytes()).as_ref());
        secret
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
        layout.stamp(0xee, &mut id);
        assert_eq!(id, hex("504dd2d05a7b0de9b2b9907afb5ecf8cc3").0);
        assert_eq!(layout.worker(&[&[0x41], &id[..], b"..."].concat()), Some(0xee));
    }

    #[test]
    fn a_clear_id_shows_its_server_and_only_our_own_ids_are_steered() {
        let layout = Layout::new(&Cluster { server_id: Some(hex("c4605e")), ..Cluster::default() });
        let mut id = vec![0xaa; layout.len()];
        layout.stamp(3, &mut id);
        assert_eq!(id, hex("0ac4605e03aaaaaaaaaaaa").0);
        let long = |first: u8| [&[first, 0, 0, 0, 1, 11], &id[..]].concat();
        assert_eq!((layout.worker(&long(0xe3)), layout.worker(&long(0xc3))), (Some(3), None));
        assert_eq!(layout.worker(&[0x41, 0x0a, 0xc4]), None);
    }

    #[test]
    fn machines_that_share_a_key_file_still_differ() {
        let key = ResetKey::new(None, false).unwrap();
        let layout = |id| Layout::new(&Cluster { server_id: Some(hex(id)), ..Cluster::default() });
        let secret = |id, port| key.secret(&layout(id), ([0, 0, 0, 0], port).into());
        assert_eq!(secret("01", 443), secret("01", 443));
        assert_ne!(secret("01", 443), secret("02", 443));
        assert_ne!(secret("01", 443), secret("01", 8443));
    }
}

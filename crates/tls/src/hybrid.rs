//! The group X25519MLKEM768, from ring's X25519 and the `ml-kem` crate.
//!
//! Each share, and the secret, is ML-KEM's followed by X25519's (draft-ietf-tls-ecdhe-mlkem).

use ml_kem::ml_kem_768::{Ciphertext, DecapsulationKey, EncapsulationKey};
use ml_kem::{Decapsulate, KeyExport};
use rustls::crypto::ring::kx_group::X25519;
use rustls::crypto::{ActiveKeyExchange, CompletedKeyExchange, SharedSecret, SupportedKxGroup};
use rustls::ffdhe_groups::FfdheGroup;
use rustls::{Error, NamedGroup, PeerMisbehaved, ProtocolVersion};
use zeroize::Zeroizing;

use crate::random::random;

/// The key exchange that holds as long as either X25519 or ML-KEM-768 does.
pub static X25519MLKEM768: &dyn SupportedKxGroup = &Hybrid;

const X25519_LEN: usize = 32;
const INVALID: Error = Error::PeerMisbehaved(PeerMisbehaved::InvalidKeyShare);

#[derive(Debug)]
struct Hybrid;

impl SupportedKxGroup for Hybrid {
    fn start(&self) -> Result<Box<dyn ActiveKeyExchange>, Error> {
        let lattice = DecapsulationKey::from_seed((*random::<64>()?).into());
        let curve = X25519.start()?;
        let share = [&lattice.encapsulation_key().to_bytes(), curve.pub_key()].concat();
        Ok(Box::new(Started { lattice, curve, share }))
    }

    fn start_and_complete(&self, share: &[u8]) -> Result<CompletedKeyExchange, Error> {
        let (key, point) = share.split_last_chunk::<X25519_LEN>().ok_or(INVALID)?;
        // This makes the check of FIPS 203 §7.2.
        let key = EncapsulationKey::new(key.try_into().or(Err(INVALID))?).or(Err(INVALID))?;
        let curve = X25519.start_and_complete(point)?;
        // Its other entry takes a generator that can't report a failure.
        let (ciphertext, secret) = key.encapsulate_deterministic((&*random::<32>()?).into());
        Ok(CompletedKeyExchange {
            group: self.name(),
            pub_key: [&ciphertext[..], &curve.pub_key].concat(),
            secret: join(secret, &curve.secret),
        })
    }

    fn name(&self) -> NamedGroup {
        NamedGroup::X25519MLKEM768
    }

    fn ffdhe_group(&self) -> Option<FfdheGroup<'static>> {
        None
    }

    fn usable_for_version(&self, version: ProtocolVersion) -> bool {
        version == ProtocolVersion::TLSv1_3
    }
}

/// A client's keys, until the server answers.
struct Started {
    lattice: DecapsulationKey,
    curve: Box<dyn ActiveKeyExchange>,
    share: Vec<u8>,
}

impl ActiveKeyExchange for Started {
    fn complete(self: Box<Self>, share: &[u8]) -> Result<SharedSecret, Error> {
        let (ciphertext, point) = share.split_last_chunk::<X25519_LEN>().ok_or(INVALID)?;
        let ciphertext = <&Ciphertext>::try_from(ciphertext).or(Err(INVALID))?;
        let curve = self.curve.complete(point)?;
        Ok(join(self.lattice.decapsulate(ciphertext), &curve))
    }

    fn hybrid_component(&self) -> Option<(NamedGroup, &[u8])> {
        Some((self.curve.group(), self.curve.pub_key()))
    }

    fn complete_hybrid_component(self: Box<Self>, point: &[u8]) -> Result<SharedSecret, Error> {
        self.curve.complete(point)
    }

    fn pub_key(&self) -> &[u8] {
        &self.share
    }

    fn group(&self) -> NamedGroup {
        NamedGroup::X25519MLKEM768
    }

    fn ffdhe_group(&self) -> Option<FfdheGroup<'static>> {
        None
    }
}

fn join(lattice: ml_kem::SharedKey, curve: &SharedSecret) -> SharedSecret {
    [&Zeroizing::new(lattice)[..], curve.secret_bytes()].concat().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_ends_reach_one_secret_that_is_new_each_time() {
        let client = Hybrid.start().unwrap();
        let [server, other] =
            [(); 2].map(|()| Hybrid.start_and_complete(client.pub_key()).unwrap());
        assert_eq!((client.pub_key().len(), server.pub_key.len()), (1216, 1120));
        assert_ne!(client.pub_key()[..1184], Hybrid.start().unwrap().pub_key()[..1184]);
        let secret = client.complete(&server.pub_key).unwrap();
        assert_eq!(secret.secret_bytes(), server.secret.secret_bytes());
        assert_eq!(secret.secret_bytes().len(), 64);
        let mut halves =
            secret.secret_bytes().chunks(32).zip(other.secret.secret_bytes().chunks(32));
        assert!(halves.all(|(one, other)| one != other));
    }

    #[test]
    fn a_malformed_share_is_refused_by_either_end() {
        let hello = Hybrid.start().unwrap().pub_key().to_vec();
        let answer = Hybrid.start_and_complete(&hello).unwrap().pub_key;
        let spoil = |share: &[u8]| {
            let zero_point = [&share[..share.len() - X25519_LEN], &[0; X25519_LEN]].concat();
            [
                vec![],
                share[..X25519_LEN].into(),
                share[1..].into(),
                [&[0], share].concat(),
                zero_point,
            ]
        };
        let past_the_modulus = [&[0xff; 2], &hello[2..]].concat();
        for share in spoil(&hello).into_iter().chain([past_the_modulus]) {
            assert_eq!(Hybrid.start_and_complete(&share).err(), Some(INVALID));
        }
        for share in spoil(&answer) {
            assert_eq!(Hybrid.start().unwrap().complete(&share).err(), Some(INVALID));
        }
    }
}

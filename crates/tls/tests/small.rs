//! A phone's algorithms, held against ring's.

use fulmar_tls::{provider, small_provider};
use p256::ecdsa::signature::hazmat::PrehashSigner;
use p256::ecdsa::{Signature, SigningKey};
use ring::digest::{SHA256, SHA384, digest};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::SignatureVerificationAlgorithm as Algorithm;

#[test]
fn both_providers_offer_the_same() {
    let offer = |provider: CryptoProvider| {
        let ids = |all: &[&dyn Algorithm]| {
            Vec::from_iter(all.iter().map(|it| (it.public_key_alg_id(), it.signature_alg_id())))
        };
        let signatures = provider.signature_verification_algorithms;
        let schemes = Vec::from_iter(signatures.mapping.iter().map(|it| (it.0, ids(it.1))));
        let groups = Vec::from_iter(provider.kx_groups.iter().map(|group| group.name()));
        (provider.cipher_suites, groups, ids(signatures.all), schemes)
    };
    assert_eq!(offer(small_provider()), offer(provider()));
}

/// `bytes` with each byte changed in turn, then cut, then lengthened.
fn damaged(bytes: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let changed = (0..bytes.len()).map(|at| {
        let mut bytes = bytes.to_vec();
        bytes[at] ^= 1 << (at % 8);
        bytes
    });
    changed.chain([vec![], bytes[..bytes.len() - 1].to_vec(), [bytes, &[0]].concat()])
}

#[test]
fn a_signature_holds_where_it_does_for_ring() {
    let signer = SigningKey::from_slice(&[7; 32]).unwrap();
    let [key, compressed] = [false, true].map(|it| signer.verifying_key().to_sec1_point(it));
    for (index, hash) in [&SHA256, &SHA384].into_iter().enumerate() {
        let low: Signature = signer.sign_prehash(digest(hash, b"hello").as_ref()).unwrap();
        let high = Signature::from_scalars(low.r(), -low.s()).unwrap().to_der();
        let (key, good) = (key.as_bytes(), low.to_der());
        let good = good.as_bytes();
        for provider in [provider(), small_provider()] {
            let algorithm = provider.signature_verification_algorithms.all[index];
            let holds =
                |key: &[u8], it: &[u8]| algorithm.verify_signature(key, b"hello", it).is_ok();
            assert!(holds(key, good) && holds(key, high.as_bytes()));
            assert!(algorithm.verify_signature(key, b"other", good).is_err());
            assert!(
                !holds(compressed.as_bytes(), good) && !holds(key, &[0x30, 6, 2, 1, 0, 2, 1, 0])
            );
            assert!(damaged(key).all(|key| !holds(&key, good)));
            assert!(damaged(good).all(|signature| !holds(key, &signature)));
        }
    }
}

#[test]
fn a_key_exchange_agrees_with_rings_and_takes_no_point_off_the_curve() {
    let [ours, rings] = [small_provider(), provider()].map(|it| *it.kx_groups.last().unwrap());
    let started = ours.start().unwrap();
    let answer = rings.start_and_complete(started.pub_key()).unwrap();
    let secret = started.complete(&answer.pub_key).unwrap();
    assert_eq!(secret.secret_bytes(), answer.secret.secret_bytes());
    let compressed = [&[2], &answer.pub_key[1..33]].concat();
    for share in damaged(&answer.pub_key).chain([compressed, vec![0]]) {
        assert!(ours.start_and_complete(&share).is_err(), "{share:?}");
    }
}

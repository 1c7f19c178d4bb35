//! Checks ECDSA signatures on P-256.

use p256::ecdsa::signature::hazmat::PrehashVerifier;
use p256::ecdsa::{Signature, VerifyingKey};
use ring::digest::{self, SHA256, SHA384};
use rustls::pki_types::{
    AlgorithmIdentifier, InvalidSignature, SignatureVerificationAlgorithm, alg_id,
};

pub(super) static P256_SHA256: &dyn SignatureVerificationAlgorithm =
    &Ecdsa { hash: &SHA256, id: alg_id::ECDSA_SHA256 };
pub(super) static P256_SHA384: &dyn SignatureVerificationAlgorithm =
    &Ecdsa { hash: &SHA384, id: alg_id::ECDSA_SHA384 };

#[derive(Debug)]
struct Ecdsa {
    hash: &'static digest::Algorithm,
    id: AlgorithmIdentifier,
}

impl SignatureVerificationAlgorithm for Ecdsa {
    fn verify_signature(
        &self,
        key: &[u8],
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), InvalidSignature> {
        // Like ring, it takes only an uncompressed point.
        let [4, ..] = key else { return Err(InvalidSignature) };
        let key = VerifyingKey::from_sec1_bytes(key).or(Err(InvalidSignature))?;
        let signature = Signature::from_der(signature).or(Err(InvalidSignature))?;
        let hash = digest::digest(self.hash, message);
        key.verify_prehash(hash.as_ref(), &signature).or(Err(InvalidSignature))
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        alg_id::ECDSA_P256
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.id
    }
}

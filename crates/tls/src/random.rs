//! Secrets from the system's generator.

use ring::rand::{SecureRandom, SystemRandom};
use rustls::Error;
use zeroize::Zeroizing;

pub(crate) fn random<const N: usize>() -> Result<Zeroizing<[u8; N]>, Error> {
    let mut bytes = Zeroizing::new([0; N]);
    SystemRandom::new().fill(&mut *bytes).or(Err(Error::FailedToGetRandomBytes))?;
    Ok(bytes)
}

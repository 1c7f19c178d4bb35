//! Values that nobody can guess.

use ring::rand::{SystemRandom, generate};

use crate::Error;

/// 128 random bits.
pub(crate) fn random_hex() -> Result<String, Error> {
    let random = generate(&SystemRandom::new());
    let bytes = random.map_err(|_| Error::invalid("the system gives no random numbers"))?.expose();
    Ok(format!("{:032x}", u128::from_be_bytes(bytes)))
}

//! Lets a client's first choice of key exchange stand.
//!
//! rustls ranks P-384 above X25519 and P-256, and asks any client that merely lists it to start
//! again. Browsers list it and send a key for X25519, so each would lose a round trip and all 0-RTT.
//! rustls has no setting for this, and QUIC's configuration is fixed before the hello is read. But
//! it asks for a certificate and then picks the group within one call, so the first can tell the
//! second through the thread.

use std::cell::Cell;

use rustls::crypto::ring::kx_group::{SECP256R1, SECP384R1, X25519};
use rustls::crypto::{ActiveKeyExchange, SupportedKxGroup};
use rustls::server::ClientHello;
use rustls::{NamedGroup, ProtocolVersion};

thread_local! {
    static OFFER_P384: Cell<bool> = const { Cell::new(true) };
}

pub(crate) fn groups() -> Vec<&'static dyn SupportedKxGroup> {
    vec![&P384, X25519, SECP256R1]
}

/// Keeps P-384 for this hello if it is the client's first choice among our groups, or if `insist`.
pub(crate) fn consider(hello: &ClientHello<'_>, insist: bool) {
    let ours = [NamedGroup::secp384r1, NamedGroup::X25519, NamedGroup::secp256r1];
    let first = hello.named_groups().unwrap_or_default().iter().find(|group| ours.contains(group));
    OFFER_P384.set(insist || first == Some(&NamedGroup::secp384r1));
}

#[derive(Debug)]
struct P384;

impl SupportedKxGroup for P384 {
    fn start(&self) -> Result<Box<dyn ActiveKeyExchange>, rustls::Error> {
        SECP384R1.start()
    }

    fn name(&self) -> NamedGroup {
        NamedGroup::secp384r1
    }

    fn usable_for_version(&self, _: ProtocolVersion) -> bool {
        OFFER_P384.get()
    }
}

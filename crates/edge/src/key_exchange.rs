//! Takes the post-quantum key exchange wherever a client has it, and else the client's first choice.
//!
//! rustls ranks P-384 above X25519 and P-256, and asks any client that merely lists it to start
//! again. Older browsers list it and send a key for X25519, so each would lose a round trip and all
//! 0-RTT. rustls has no setting for this, and QUIC's configuration is fixed before the hello is
//! read. But it asks for a certificate and then picks the group within one call, so the first can
//! tell the second through the thread.

use std::cell::Cell;

use fulmar_tls::X25519MLKEM768;
use rustls::crypto::ring::kx_group::{SECP256R1, SECP384R1, X25519};
use rustls::crypto::{ActiveKeyExchange, CompletedKeyExchange, SupportedKxGroup};
use rustls::server::ClientHello;
use rustls::{NamedGroup, ProtocolVersion};

thread_local! {
    /// The group that rustls is not to pick for the hello that it is reading.
    static WITHHELD: Cell<Option<NamedGroup>> = const { Cell::new(None) };
}

static HYBRID: Optional = Optional(X25519MLKEM768);
static P384: Optional = Optional(SECP384R1);

pub(crate) fn groups() -> Vec<&'static dyn SupportedKxGroup> {
    vec![&HYBRID, &P384, X25519, SECP256R1]
}

/// With `prefer_p384`, a client that lists P-384 gets nothing that ranks higher. Without, P-384 is
/// kept only where it is the client's first choice of curve.
pub(crate) fn consider(hello: &ClientHello<'_>, prefer_p384: bool) {
    let listed = hello.named_groups().unwrap_or_default();
    let curves = [P384.name(), X25519.name(), SECP256R1.name()];
    let first_curve = listed.iter().copied().find(|group| curves.contains(group));
    WITHHELD.set(match prefer_p384 {
        true => listed.contains(&P384.name()).then(|| HYBRID.name()),
        false => (first_curve != Some(P384.name())).then(|| P384.name()),
    });
}

/// A group that can be withheld.
#[derive(Debug)]
struct Optional(&'static dyn SupportedKxGroup);

impl SupportedKxGroup for Optional {
    fn start(&self) -> Result<Box<dyn ActiveKeyExchange>, rustls::Error> {
        self.0.start()
    }

    fn start_and_complete(&self, share: &[u8]) -> Result<CompletedKeyExchange, rustls::Error> {
        self.0.start_and_complete(share)
    }

    fn name(&self) -> NamedGroup {
        self.0.name()
    }

    fn usable_for_version(&self, version: ProtocolVersion) -> bool {
        self.0.usable_for_version(version) && WITHHELD.get() != Some(self.name())
    }
}

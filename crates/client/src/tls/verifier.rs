//! Who judges certificates, and on which thread.

use std::sync::Arc;

/// Judges certificates in place of the built-in check.
///
/// It is asked in every full handshake, and again about the original chain before a session is
/// resumed.
pub trait Verifier: Send + Sync + 'static {
    /// Accepts `chain` (DER, the server's own first) for `host`, or says why not. It must check
    /// the name as well as the trust.
    fn verify(&self, host: &str, chain: &[&[u8]]) -> Result<(), String>;

    /// If so, as by default, it is asked on the runtime's threads for blocking work, and only its
    /// own connection waits. Otherwise it is asked in the connection's task, and should be quick.
    fn may_block(&self) -> bool {
        true
    }
}

pub(super) type Chain = Arc<[Vec<u8>]>;

pub(super) async fn judge(
    verifier: &Arc<dyn Verifier>,
    host: &str,
    chain: &Chain,
) -> Result<(), String> {
    if chain.is_empty() {
        return Err("it sent none".into());
    }
    let (may_block, verifier) = (verifier.may_block(), verifier.clone());
    let (host, chain) = (host.to_owned(), chain.clone());
    let ask = move || verifier.verify(&host, &chain.iter().map(Vec::as_slice).collect::<Vec<_>>());
    if !may_block {
        return ask();
    }
    crate::task::blocking(ask).await.unwrap_or(Err("the check did not finish".into()))
}

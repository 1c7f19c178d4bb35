//! The secret behind stateless resets, which outlives a restart.
//!
//! An endpoint that lacks a connection hands out the token that ends it, so endpoints that could
//! get each other's packets need different secrets (RFC 9000 §21.11). Workers and successive
//! processes on one address may share, since each ID is steered to just one of them.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ring::hmac;

use crate::config::{self, Cluster, Hex};
use crate::error::Error;
use crate::secret;

pub(crate) struct ResetKey {
    key: hmac::Key,
    /// What tells this machine from others that have the same key.
    machine: String,
}

impl ResetKey {
    /// From the cluster's file or else the machine's own, which is made if need be.
    pub(crate) fn new(cluster: &Cluster, report: &dyn Fn(&str)) -> Result<Self, Error> {
        let mut machine =
            format!("{:02x?}", cluster.server_id.as_ref().map_or(&[][..], |id| &id.0));
        let secret = match &cluster.reset_key_file {
            Some(path) => make(path).and_then(|()| read(path))?,
            None => match of_this_machine() {
                Ok((secret, place)) => {
                    machine += &place;
                    secret
                }
                Err(error) => {
                    report(&format!(
                        "a restart won't reset clients without reset_key_file: {error}"
                    ));
                    secret::random::<32>()?.into()
                }
            },
        };
        Ok(Self { key: hmac::Key::new(hmac::HMAC_SHA256, &secret), machine })
    }

    pub(crate) fn secret(&self, address: SocketAddr) -> [u8; 32] {
        let label = format!("{} {address}", self.machine);
        let mut secret = [0; 32];
        secret.copy_from_slice(hmac::sign(&self.key, label.as_bytes()).as_ref());
        secret
    }
}

/// A key in shared memory, which no disk image or backup copies, and the boot and the network
/// namespace, which tell apart containers that share even that.
fn of_this_machine() -> Result<(Vec<u8>, String), Error> {
    let user = rustix::process::geteuid().as_raw();
    let path = PathBuf::from(format!("/dev/shm/fulmar-edge-{user}.key"));
    make(&path)?;
    let place = || -> io::Result<String> {
        let file = path.symlink_metadata()?;
        if !file.is_file() || file.uid() != user || file.mode() & 0o077 != 0 {
            return Err(io::Error::other("it isn't this user's alone"));
        }
        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
        Ok(format!(" {boot} {}", std::fs::read_link("/proc/self/ns/net")?.display()))
    };
    let place = place().map_err(|error| failed(&path, error))?;
    Ok((read(&path)?, place))
}

fn failed(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::config(format_args!("reset key {}: {cause}", path.display()))
}

pub(crate) fn read(path: &Path) -> Result<Vec<u8>, Error> {
    let hex = config::read("reset key", path)?.parse::<Hex>().ok();
    let key = hex.map(|hex| hex.0).filter(|key| key.len() == 32);
    key.ok_or_else(|| failed(path, "expected 64 hexadecimal digits"))
}

fn make(path: &Path) -> Result<(), Error> {
    if path.exists() {
        return Ok(());
    }
    let text: String = secret::random::<32>()?.iter().map(|byte| format!("{byte:02x}")).collect();
    match secret::draft(path, &text).and_then(|draft| Ok(draft.persist_noclobber(path)?)) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(failed(path, error)),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn machines_that_share_a_key_file_still_differ() {
        let folder = tempfile::tempdir().unwrap();
        let secret = |id: &str, port| {
            let (server_id, reset_key_file) = (id.parse().ok(), Some(folder.path().join("key")));
            let cluster = Cluster { server_id, reset_key_file, ..Cluster::default() };
            ResetKey::new(&cluster, &|_| {}).unwrap().secret(([0, 0, 0, 0], port).into())
        };
        assert_eq!(secret("01", 443), secret("01", 443));
        assert_ne!(secret("01", 443), secret("02", 443));
        assert_ne!(secret("01", 443), secret("01", 8443));
    }
}

//! Which network the device is on, and how good it is.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// How the device is attached.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
#[non_exhaustive]
pub enum NetworkKind {
    /// The host has not said.
    #[default]
    Unknown,
    /// Wi-Fi.
    Wifi,
    /// A mobile carrier.
    Cellular,
    /// A cable.
    Ethernet,
    /// A tunnel over any of them.
    Vpn,
}

impl NetworkKind {
    /// The name used in policies and records.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Unknown => "unknown",
            Self::Wifi => "wifi",
            Self::Cellular => "cellular",
            Self::Ethernet => "ethernet",
            Self::Vpn => "vpn",
        }
    }
}

impl TryFrom<String> for NetworkKind {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        [Self::Unknown, Self::Wifi, Self::Cellular, Self::Ethernet, Self::Vpn]
            .into_iter()
            .find(|kind| kind.as_str().eq_ignore_ascii_case(name.trim()))
            .ok_or_else(|| format!("{name:?} is not wifi, cellular, ethernet, vpn or unknown"))
    }
}

/// A network. What is learnt on one is not applied to another.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Network {
    kind: NetworkKind,
    key: String,
}

impl Network {
    /// `identity` is any text that tells this network from others of its kind, such as a
    /// carrier's code or a gateway's address. Only a hash of it is kept.
    pub fn new(kind: NetworkKind, identity: &str) -> Self {
        let hash = crate::hash::stable_hash(&[identity]) >> 32;
        Self { kind, key: format!("{}-{hash:08x}", kind.as_str()) }
    }

    /// How the device is attached.
    pub fn kind(&self) -> NetworkKind {
        self.kind
    }

    /// Its name in stored state: its kind, and the hash.
    #[doc(hidden)]
    pub fn key(&self) -> &str {
        &self.key
    }
}

impl Default for Network {
    fn default() -> Self {
        Self::new(NetworkKind::Unknown, "")
    }
}

/// A running estimate of the current network, over all origins and both protocols.
#[derive(Debug, Default, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Quality {
    rtt_us: Option<u32>,
    down_rate: Option<u64>,
    loss_ppm: Option<u32>,
}

impl Quality {
    /// The round-trip time.
    pub fn rtt(&self) -> Option<Duration> {
        self.rtt_us.map(|micros| Duration::from_micros(micros.into()))
    }

    /// Body bytes per second while the app was waiting for them.
    pub fn download_rate(&self) -> Option<u64> {
        self.down_rate
    }

    /// The share of packets lost on the way here, from 0 to 1. Only HTTP/3 shows it.
    pub fn loss(&self) -> Option<f64> {
        self.loss_ppm.map(|ppm| f64::from(ppm.min(1_000_000)) / 1e6)
    }

    pub(crate) fn add_rtt(&mut self, rtt: Duration) {
        self.rtt_us = Some(blend(self.rtt_us.map(f64::from), rtt.as_micros() as f64) as u32);
    }

    pub(crate) fn add_rate(&mut self, rate: f64) {
        self.down_rate = Some(blend(self.down_rate.map(|old| old as f64), rate) as u64);
    }

    pub(crate) fn add_loss(&mut self, loss: f64) {
        self.loss_ppm = Some(blend(self.loss_ppm.map(f64::from), loss * 1e6) as u32);
    }
}

/// A quarter for the new sample: steady, yet it follows a change within a few requests.
fn blend(old: Option<f64>, sample: f64) -> f64 {
    old.map_or(sample, |old| old + (sample - old) / 4.0)
}

//! The policy document: which installs use HTTP/3, for which hosts, on which networks.

use serde::Deserialize;

use crate::NetworkKind;
use crate::hash::stable_hash;
use crate::hosts::Pattern;

const VERSION: u64 = 1;
/// Installs fall into this many buckets, so a share can be as fine as 0.01%.
const BUCKETS: u64 = 10_000;

/// A group in an experiment.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
#[non_exhaustive]
pub enum Arm {
    /// TCP only.
    Tcp,
    /// HTTP/3 where it works, with repair.
    #[default]
    Http3,
    /// HTTP/3 where it works, without repair.
    Http3NoRepair,
    /// HTTP/3 where it works, and never the relay.
    Http3NoRelay,
}

impl Arm {
    /// The name used in policies and records.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Tcp => "tcp",
            Self::Http3 => "http3",
            Self::Http3NoRepair => "http3-no-repair",
            Self::Http3NoRelay => "http3-no-relay",
        }
    }
}

impl TryFrom<String> for Arm {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        [Self::Tcp, Self::Http3, Self::Http3NoRepair, Self::Http3NoRelay]
            .into_iter()
            .find(|arm| arm.as_str().eq_ignore_ascii_case(name.trim()))
            .ok_or_else(|| format!("{name:?} is not tcp, http3, http3-no-repair or http3-no-relay"))
    }
}

/// The most that an install may make of its metered link. The app's own mode limits it too.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
#[allow(missing_docs, reason = "they are the transport's modes")]
pub enum Paths {
    Off,
    Handover,
    Interactive,
    #[default]
    Aggregate,
}

impl TryFrom<String> for Paths {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let mut names = ["off", "handover", "interactive", "aggregate"].iter();
        let index = names.position(|known| known.eq_ignore_ascii_case(name.trim()));
        let all = [Self::Off, Self::Handover, Self::Interactive, Self::Aggregate];
        let unknown = || format!("{name:?} is not off, handover, interactive or aggregate");
        index.map(|index| all[index]).ok_or_else(unknown)
    }
}

/// Why a policy document was refused.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("bad policy: {0}")]
pub struct PolicyError(String);

/// A checked policy document. The default puts every install in [`Arm::Http3`].
#[derive(Debug, Default, Clone)]
pub struct Policy(Document);

#[derive(Debug, Default, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Document {
    version: u64,
    kill: bool,
    salt: String,
    default: Arm,
    rules: Vec<Rule>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct Rule {
    #[serde(default)]
    hosts: Vec<Pattern>,
    #[serde(default)]
    networks: Vec<NetworkKind>,
    arms: Vec<Share>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct Share {
    arm: Arm,
    percent: f64,
    #[serde(default)]
    multipath: Paths,
}

impl Share {
    fn buckets(&self) -> u64 {
        (self.percent * (BUCKETS / 100) as f64).round() as u64
    }
}

/// Read first, so that a newer format is refused for its version and not for a new field.
#[derive(Deserialize)]
#[serde(expecting = "a JSON object")]
pub(crate) struct Versioned {
    pub(crate) version: u64,
}

impl Policy {
    /// The longest document, in bytes.
    pub const MAX_LEN: usize = 256 * 1024;

    /// Reads a JSON document.
    pub fn parse(json: &[u8]) -> Result<Self, PolicyError> {
        if json.len() > Self::MAX_LEN {
            return Err(PolicyError(format!("it is longer than {} bytes", Self::MAX_LEN)));
        }
        let json = crate::without_bom(json);
        let malformed = |error: serde_json::Error| PolicyError(error.to_string());
        let Versioned { version } = serde_json::from_slice(json).map_err(malformed)?;
        if version != VERSION {
            return Err(PolicyError(format!(
                "it has version {version}, and only {VERSION} is known"
            )));
        }
        let mut document: Document = serde_json::from_slice(json).map_err(malformed)?;
        for (index, rule) in document.rules.iter_mut().enumerate() {
            rule.check().map_err(|fault| PolicyError(format!("rule {}: {fault}", index + 1)))?;
        }
        Ok(Self(document))
    }

    /// Whether it puts every request on TCP.
    pub fn kills(&self) -> bool {
        self.0.kill
    }

    /// The arm of an install, for a host in lower case.
    pub fn arm(&self, install_id: &str, host: &str, network: NetworkKind) -> Arm {
        match self.share(install_id, host, network) {
            _ if self.0.kill => Arm::Tcp,
            share => share.map_or(self.0.default, |share| share.arm),
        }
    }

    /// The same for its metered link.
    pub fn paths(&self, install_id: &str, host: &str, network: NetworkKind) -> Paths {
        self.share(install_id, host, network).map(|share| share.multipath).unwrap_or_default()
    }

    fn share(&self, install_id: &str, host: &str, network: NetworkKind) -> Option<&Share> {
        let rule = self.0.rules.iter().find(|rule| rule.matches(host, network))?;
        let bucket = stable_hash(&[&self.0.salt, install_id]) % BUCKETS;
        let mut end = 0;
        rule.arms.iter().find(|share| {
            end += share.buckets();
            bucket < end
        })
    }
}

impl Rule {
    fn check(&mut self) -> Result<(), String> {
        self.hosts.iter_mut().try_for_each(Pattern::check)?;
        if let Some(share) = self.arms.iter().find(|share| !(0.0..=100.0).contains(&share.percent))
        {
            return Err(format!("{} is not a percentage from 0 to 100", share.percent));
        }
        match self.arms.iter().map(Share::buckets).sum::<u64>() {
            sum if sum > BUCKETS => Err(format!("its shares add up to {}%", sum as f64 / 100.0)),
            _ => Ok(()),
        }
    }

    fn matches(&self, host: &str, network: NetworkKind) -> bool {
        (self.hosts.is_empty() || self.hosts.iter().any(|pattern| pattern.matches(host)))
            && (self.networks.is_empty() || self.networks.contains(&network))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::NetworkKind::{Cellular, Wifi};

    fn rollout(percent: u32) -> Policy {
        let json = format!(
            r#"{{"version": 1, "default": "tcp", "rules": [
                {{"hosts": ["pay.example"], "arms": []}},
                {{"hosts": ["*.Example"], "networks": ["Cellular"],
                  "arms": [{{"arm": "HTTP3", "percent": {percent}}}]}}]}}"#
        );
        Policy::parse(format!("\u{feff}{}", json.replace('\n', "\r\n")).as_bytes()).unwrap()
    }

    fn members(policy: &Policy, host: &str, network: NetworkKind) -> Vec<u32> {
        (0..10_000).filter(|n| policy.arm(&n.to_string(), host, network) == Arm::Http3).collect()
    }

    #[test]
    fn a_rollout_takes_its_share_and_keeps_its_members_as_it_grows() {
        let small = members(&rollout(10), "img.example", Cellular);
        let large = members(&rollout(50), "img.example.", Cellular);
        assert!((900..1100).contains(&small.len()), "{}", small.len());
        assert!((4850..5150).contains(&large.len()), "{}", large.len());
        assert!(small.iter().all(|install| large.contains(install)));
    }

    #[test]
    fn the_first_rule_for_the_host_and_network_decides() {
        let policy = rollout(100);
        assert_eq!(members(&policy, "a.b.example", Cellular).len(), 10_000);
        for (host, network) in
            [("pay.example", Cellular), ("a.example", Wifi), ("badexample", Cellular)]
        {
            assert!(members(&policy, host, network).is_empty(), "{host}");
        }
    }

    #[test]
    fn a_bad_document_is_refused_with_its_cause() {
        let rule = |text| format!(r#"{{"version": 1, "rules": [{text}]}}"#);
        let share = |percent| format!(r#"{{"arm": "tcp", "percent": {percent}}}"#);
        for (json, cause) in [
            (String::new(), "EOF"),
            ("{}".into(), "missing field `version`"),
            (r#"{"version": 2, "new": 1}"#.into(), "version 2"),
            ("{\"version\": 1,\n\"kil\": true}".into(), "unknown field `kil`"),
            (r#"{"version": 1, "default": "quic"}"#.into(), r#""quic" is not tcp"#),
            (rule(r#"{"hosts": ["https://a"], "arms": []}"#.into()), "rule 1: \"https://a\""),
            (rule(format!(r#"{{"arms": [{}]}}"#, share(-1))), "-1 is not a percentage"),
            (rule(format!(r#"{{"arms": [{0}, {0}]}}"#, share(60))), "add up to 120%"),
            (" ".repeat(Policy::MAX_LEN + 1), "longer than"),
        ] {
            let error = Policy::parse(json.as_bytes()).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}

//! Finds the host that a name belongs to.

use std::collections::HashMap;

use crate::config::Host;
use crate::error::Error;

/// Hosts' places in the configuration, by their names in lower case. `*` is the default host.
#[derive(Debug)]
pub(crate) struct Names(HashMap<String, usize>);

pub(crate) fn plain(name: &str) -> String {
    name.trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase()
}

impl Names {
    pub(crate) fn new(hosts: &[Host]) -> Result<Self, Error> {
        let mut places = HashMap::new();
        for (place, host) in hosts.iter().enumerate() {
            let default = host.names.is_empty().then_some("*");
            for name in host.names.iter().map(String::as_str).chain(default) {
                if places.insert(plain(name), place).is_some() {
                    return Err(match default {
                        Some(_) => Error::config("only one host may have no names"),
                        None => Error::config(format_args!("the name {name} is used twice")),
                    });
                }
            }
        }
        Ok(Self(places))
    }

    /// The exact name, else a wildcard for its first label, else the default host.
    pub(crate) fn find(&self, name: &str) -> Option<usize> {
        let name = plain(name);
        let wildcard = || self.0.get(&format!("*.{}", name.split_once('.')?.1));
        self.0.get(&name).or_else(wildcard).or_else(|| self.0.get("*")).copied()
    }
}

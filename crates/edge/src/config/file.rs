//! Reads a configuration file, and checks the values that its types don't.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use http::uri::Authority;
use serde::Deserialize;

use super::{Config, VERSION};
use crate::error::Error;

/// The largest configuration, certificate or key file.
const MAX_FILE: u64 = 16 << 20;

/// A text file as editors save it: UTF-8, or UTF-16 with its byte order mark.
pub(crate) fn read(what: &str, path: &Path) -> Result<String, Error> {
    let fail = |cause: &dyn std::fmt::Display| {
        Error::config(format_args!("{what} {}: {cause}", path.display()))
    };
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE + 1).read_to_end(&mut bytes))
        .map_err(|error| fail(&error))?;
    if bytes.len() as u64 > MAX_FILE {
        return Err(fail(&"larger than the limit of 16 MiB"));
    }
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        char::decode_utf16(bytes.as_chunks().0.iter().copied().map(unit)).map(Result::ok).collect()
    };
    let text = match &bytes[..] {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8(rest.to_vec()).ok(),
    };
    text.ok_or_else(|| fail(&"not text in UTF-8"))
}

impl Config {
    /// Reads a TOML file. Paths in it are relative to its folder.
    pub fn load(path: &Path) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Versioned {
            version: Option<u32>,
        }

        let text = read("configuration", path)?;
        let place = |error: toml::de::Error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            let line = before.matches('\n').count() + 1;
            Error::config(format_args!("{}, line {line}: {}", path.display(), error.message()))
        };
        // The version comes first, so that a newer file isn't blamed for its new keys.
        if let Some(other) =
            toml::from_str::<Versioned>(&text).map_err(place)?.version.filter(|&v| v != VERSION)
        {
            let file = path.display();
            return Err(Error::config(format_args!(
                "{file} has version {other}, and this edge reads {VERSION}"
            )));
        }
        let mut config: Self = toml::from_str(&text).map_err(place)?;

        let folder = path.parent().unwrap_or(Path::new(""));
        let log = config.access_log.as_mut().filter(|log| *log != Path::new("-"));
        let of_hosts = config.hosts.iter_mut().flat_map(|host| {
            let roots = host.routes.iter_mut().map(|route| &mut route.root);
            roots.chain([&mut host.cert, &mut host.key])
        });
        let of_upstreams = config.upstreams.values_mut().map(|upstream| &mut upstream.ca);
        let others = of_hosts
            .chain(of_upstreams)
            .chain([&mut config.cluster.reset_key_file, &mut config.relay.token_file]);
        let of_acme =
            config.acme.iter_mut().flat_map(|acme| acme.ca.iter_mut().chain([&mut acme.storage]));
        others.flatten().chain(log).chain(of_acme).for_each(|path| *path = folder.join(&*path));
        Ok(config)
    }

    pub(crate) fn check_values(&self) -> Result<(), Error> {
        let Self { limits, cluster, relay, .. } = self;
        let server_id = cluster.server_id.as_ref().map(|id| id.0.len());
        let unique = self.listen.iter().enumerate().all(|(i, a)| !self.listen[..i].contains(a));
        let on_tcp =
            self.listen.iter().filter(|_| self.tcp).chain(&self.listen_http).chain(&self.admin);
        let on_tcp: Vec<_> = on_tcp.filter(|address| address.port() != 0).collect();
        let apart = on_tcp.iter().enumerate().all(|(i, a)| !on_tcp[..i].contains(a));
        let is_host = |host: &str| {
            host.parse::<Authority>()
                .is_ok_and(|it| it.host() == host && !host.contains(['*', ',']))
        };
        let rules = [
            (!self.listen.is_empty(), "listen names no address"),
            (unique, "listen names an address twice"),
            (apart, "listen, listen_http and admin must differ"),
            (!self.hosts.is_empty(), "there is no [[host]]"),
            (self.workers <= 256, "workers must be at most 256"),
            (self.alt_svc_port != Some(0), "alt_svc_port can't be 0"),
            (
                self.alt_svc_host.as_deref().is_none_or(is_host),
                "alt_svc_host must be a host name, without a port",
            ),
            (
                self.acme.is_none() || !self.listen_http.is_empty(),
                "[acme] needs listen_http, where the authority checks each name",
            ),
            (
                relay.connect_timeout.0.min(relay.idle_timeout.0) >= Duration::from_millis(10),
                "the relay's timeouts must be at least 10ms",
            ),
            (
                relay
                    .tunnels_per_connection
                    .min(relay.tunnels_per_address)
                    .min(relay.tunnels_per_token)
                    > 0,
                "the relay's limits on tunnels must be at least 1",
            ),
            (limits.hellos >= 2, "limits.hellos must be at least 2"),
            (limits.connections > 0, "limits.connections must be at least 1"),
            (
                limits.connections_per_address > 0,
                "limits.connections_per_address must be at least 1",
            ),
            ((1..=10_000).contains(&limits.streams), "limits.streams must be from 1 to 10000"),
            (
                (1 << 10..=1 << 20).contains(&limits.header_size.0),
                "limits.header_size must be from 1KiB to 1MiB",
            ),
            (limits.resets_per_second > 0, "limits.resets_per_second must be at least 1"),
            (
                limits.idle_timeout.0 >= Duration::from_millis(100),
                "limits.idle_timeout must be at least 100ms",
            ),
            (limits.buffer_memory.0 >= 1 << 20, "limits.buffer_memory must be at least 1MiB"),
            (
                (64 << 10..=4 << 20).contains(&limits.upload_window.0),
                "limits.upload_window must be from 64KiB to 4MiB",
            ),
            (limits.send_multiple >= 2, "limits.send_multiple must be at least 2"),
            (
                (16..=1 << 26).contains(&limits.tickets),
                "limits.tickets must be from 16 to 67108864",
            ),
            (matches!(server_id, None | Some(1..=8)), "cluster.server_id must have 1 to 8 bytes"),
            (cluster.config_id <= 6, "cluster.config_id must be from 0 to 6"),
            (
                cluster.key.as_ref().is_none_or(|key| key.0.len() == 16 && server_id.is_some()),
                "cluster.key must have 16 bytes, and needs a server_id",
            ),
        ];
        rules.iter().find(|rule| !rule.0).map_or(Ok(()), |rule| Err(Error::config(rule.1)))
    }

    /// The first setting that differs from `running` and can't change without a restart.
    pub(crate) fn needs_restart(&self, running: &Self) -> Option<&'static str> {
        let changes = [
            (self.listen != running.listen, "listen"),
            (self.listen_http != running.listen_http, "listen_http"),
            (self.tcp != running.tcp, "tcp"),
            (self.admin != running.admin, "admin"),
            (self.workers != running.workers, "workers"),
            (self.cluster != running.cluster, "[cluster]"),
            (self.limits.tickets != running.limits.tickets, "limits.tickets"),
            (
                self.transport.tcp_controller != running.transport.tcp_controller,
                "transport.tcp_controller",
            ),
        ];
        changes.iter().find(|change| change.0).map(|change| change.1)
    }
}

//! Makes an engine from what a `Fulmar.Builder` was told, in the order that `Engine.kt` writes it.

use std::sync::Arc;
use std::time::Duration;

use fulmar::{Builder, Client, Metered, Multipath, Relay};

use crate::callbacks::Callbacks;
use crate::engine::{Engine, runtime};
use crate::fault::{Fault, Result};
use crate::java::{Host, Upcall};
use crate::message::{Reader, Writer};
use crate::record;

/// As in the core by default.
const MAX_IDLE: usize = 16;

pub(crate) fn open(mut config: Reader, host: Host) -> Result<Engine> {
    let (theirs, ours) = (config.text()?, env!("CARGO_PKG_VERSION"));
    if theirs != ours {
        return Err(Fault::invalid(format!("it is version {ours}, and {theirs} is needed")));
    }
    let (runtime, host) = (runtime()?, Arc::new(host));
    let told = host.clone();
    let warn =
        move |text: &str| drop(told.call(Upcall::Warning, 0, &Writer::default().bytes(text)));
    // Requests are made in scopes, which bring their own callbacks. These refuse everything.
    let callbacks = Arc::new(Callbacks { host: host.clone(), https_records: config.flag()? });
    let mut builder = Client::builder()
        .runtime(runtime.clone())
        .verifier(callbacks.clone())
        .resolver(callbacks.clone())
        .tcp_stack(callbacks.clone())
        .host_gives_back()
        .host_opens_tunnels()
        .on_warning(warn);
    if config.flag()? {
        builder =
            builder.on_record(move |it| drop(host.call(Upcall::Record, 0, &record::message(it))));
    }
    if let millis @ 1.. = config.number()? {
        builder = builder.idle_connections(Duration::from_millis(millis), MAX_IDLE);
    }
    let (state_dir, policy) = (config.text()?, config.bytes()?);
    if !state_dir.is_empty() {
        builder = builder.state_dir(state_dir);
    }
    if !policy.is_empty() {
        builder = builder.initial_policy(&policy);
    }
    builder = builder.edges_only(config.flag()?);
    for set in [Builder::qlog_dir, Builder::key_log] {
        let path = config.text()?;
        if !path.is_empty() {
            builder = set(builder, path);
        }
    }
    let (url, token) = (config.text()?, config.text()?);
    let mut relay = Relay::new(&url);
    for _ in 0..config.number::<usize>()? {
        relay = relay.host(&config.text()?);
    }
    if !url.is_empty() {
        builder = builder.relay(if token.is_empty() { relay } else { relay.token(&token) });
    }
    let modes = [Multipath::Handover, Multipath::Interactive, Multipath::Aggregate];
    let (mode, name) = (config.number::<i64>()?, config.text()?);
    if let Some(&mode) = usize::try_from(mode).ok().and_then(|mode| modes.get(mode)) {
        // The budget follows.
        builder = builder.multipath(match name.is_empty() {
            true => Metered::new(callbacks, mode, 0),
            false => Metered::named(&name, mode, 0),
        });
    }
    while !config.is_empty() {
        builder = builder.hint(&config.text()?, config.number()?);
    }
    Ok(Engine::new(builder.build()?, runtime))
}

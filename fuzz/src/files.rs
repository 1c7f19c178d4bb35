//! What comes from a file or a flag.

use std::io::Write;
use std::time::Duration;

use fulmar_lab::live::Forwarding;
use fulmar_lab::{Budget, Comparison, Experiment, Overrides, Results};
use fulmar_link::{Config, Link, Trace};
use fulmar_route::{Memory, NetworkKind, Policy};
use tempfile::NamedTempFile;

fn saved(bytes: &[u8]) -> NamedTempFile {
    let mut file = NamedTempFile::new().expect("there is a folder for temporary files");
    file.write_all(bytes).expect("it has room");
    file
}

/// A policy document.
pub(crate) fn policy(json: &[u8]) {
    if let Ok(policy) = Policy::parse(json) {
        policy.arm("install", "img.example.com", NetworkKind::Cellular);
    }
}

/// The client's stored state. What opens must open again after it is saved.
pub(crate) fn state(json: &[u8]) {
    if let Ok(mut memory) = Memory::parse(json) {
        let saved = Memory::parse(&memory.to_json()).expect("what was saved opens");
        memory.merge(saved);
    }
}

/// A Mahimahi trace, and a link that runs on it.
pub(crate) fn trace(text: &[u8]) {
    if let Ok(trace) = String::from_utf8_lossy(text).parse::<Trace>() {
        let mut link = Link::new(Config::new(trace, Duration::from_millis(50)), 0);
        for step in 0..8 {
            link.send(Duration::from_millis(step * step * step), vec![0; 1000]);
        }
    }
}

/// The edge's configuration, with its header rules and its relay's targets.
pub(crate) fn edge_config(toml: &[u8]) {
    if let Ok(config) = fulmar_edge::Config::load(saved(toml).path()) {
        fulmar_edge::fuzzing::configuration(&config);
    }
}

/// An experiment, or the value of `--budget` or `--forward`.
pub(crate) fn experiment(toml: &[u8]) {
    let flag = String::from_utf8_lossy(toml);
    drop((flag.parse::<Budget>(), flag.parse::<Forwarding>()));
    let _ = Experiment::load(saved(toml).path(), Overrides::default());
}

/// A browser's recording.
pub(crate) fn har(json: &[u8]) {
    let (file, experiment) = (saved(json), saved(b"version = 1\nnetwork = [{ like = 'lte' }]"));
    let overrides = Overrides { har: Some(file.path().into()), ..Overrides::default() };
    let _ = Experiment::load(experiment.path(), overrides);
}

/// A `results.json`, which `--compare` reads.
pub(crate) fn results(json: &[u8]) {
    if let Ok(results) = Results::load(saved(json).path()) {
        Comparison::new(&results, &results, true).to_string();
    }
}

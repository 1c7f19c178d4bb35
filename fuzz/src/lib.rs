//! Fuzz targets for every parser that faces a peer or a file. None may panic on any input.
//!
//! Each has a folder of first inputs in `seeds`. An input that once found a fault stays there.

#![forbid(unsafe_code)]

mod files;
mod h3;
mod peers;

/// Plays one input.
pub type Target = fn(&[u8]);

const TARGETS: [(&str, Target); 14] = [
    ("alt_svc", peers::alt_svc),
    ("cache", peers::cache),
    ("edge_config", files::edge_config),
    ("edge_request", peers::edge_request),
    ("experiment", files::experiment),
    ("h3", h3::frames),
    ("har", files::har),
    ("policy", files::policy),
    ("qpack", peers::qpack),
    ("relay", peers::relay),
    ("repair", peers::repair),
    ("results", files::results),
    ("state", files::state),
    ("trace", files::trace),
];

/// The target of that name.
pub fn target(name: &str) -> Option<Target> {
    TARGETS.into_iter().find(|(known, _)| *known == name).map(|(_, target)| target)
}

#[test]
fn every_target_has_seeds_and_survives_them() {
    for (name, target) in TARGETS {
        let seeds = std::fs::read_dir(format!("{}/seeds/{name}", env!("CARGO_MANIFEST_DIR")));
        for seed in seeds.expect(name) {
            target(&std::fs::read(seed.unwrap().path()).unwrap());
        }
    }
}

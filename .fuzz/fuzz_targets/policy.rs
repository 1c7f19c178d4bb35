//! A policy document.
#![no_main]

use fulmar_route::{NetworkKind, Policy};

libfuzzer_sys::fuzz_target!(|json: &[u8]| {
    if let Ok(policy) = Policy::parse(json) {
        policy.arm("install", "img.example.com", NetworkKind::Cellular);
    }
});

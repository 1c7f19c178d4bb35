//! Gives libFuzzer the target that `FUZZ_TARGET` names. `scripts/fuzz` builds and runs it.

#![no_main]

use std::sync::LazyLock;

static TARGET: LazyLock<fulmar_fuzz::Target> = LazyLock::new(|| {
    let name = std::env::var("FUZZ_TARGET").unwrap_or_default();
    fulmar_fuzz::target(&name).expect("FUZZ_TARGET names a folder in fuzz/seeds")
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET(input));

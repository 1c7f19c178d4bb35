//! Repair messages and ACK frames from a lying peer, with the path model and controller behind them.
#![no_main]

libfuzzer_sys::fuzz_target!(|script: &[u8]| fulmar_transport::fuzzing::play(
    std::time::Instant::now(),
    script
));

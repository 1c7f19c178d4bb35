//! A Mahimahi trace, and a link that runs on it.
#![no_main]

use std::time::Duration;

use fulmar_link::{Config, Link, Trace};

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(trace) = text.parse::<Trace>() {
        let mut link = Link::new(Config::new(trace, Duration::from_millis(50)), 0);
        for step in 0..8 {
            link.send(Duration::from_millis(step * step * step), vec![0; 1000]);
        }
    }
});

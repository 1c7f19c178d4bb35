//! Alt-Svc headers, one a line.
#![no_main]

use http::header::{ALT_SVC, HeaderMap, HeaderValue};

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    let values =
        text.split(|&byte| byte == b'\n').filter_map(|line| HeaderValue::from_bytes(line).ok());
    let headers: HeaderMap = values.map(|value| (ALT_SVC, value)).collect();
    assert!(fulmar_route::best_alternative(&headers).is_none_or(|(_, port)| port != 0));
});

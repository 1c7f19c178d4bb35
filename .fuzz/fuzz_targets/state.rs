//! The client's stored state. What opens must open again after it is saved.
#![no_main]

use fulmar_route::Memory;

libfuzzer_sys::fuzz_target!(|json: &[u8]| {
    if let Ok(mut memory) = Memory::parse(json) {
        let saved = Memory::parse(&memory.to_json()).expect("what was saved opens");
        memory.merge(saved);
    }
});

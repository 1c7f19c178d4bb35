//! A QPACK field section.
#![no_main]

libfuzzer_sys::fuzz_target!(|section: &[u8]| {
    let Ok(mut decoder) = fulmar_h3::qpack::Decoder::new(section) else { return };
    let mut fields = 0;
    while let Ok(Some(_)) = decoder.next_field() {
        fields += 1;
        assert!(fields <= section.len());
    }
});

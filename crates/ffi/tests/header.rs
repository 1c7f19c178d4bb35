//! The committed header is what the source generates.

use std::path::Path;

#[test]
fn the_header_matches_the_source() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let config = cbindgen::Config::from_file(root.join("cbindgen.toml")).unwrap();
    let builder = cbindgen::Builder::new().with_config(config).with_src(root.join("src/lib.rs"));
    let mut generated = Vec::new();
    builder.generate().unwrap().write(&mut generated);
    // Rust takes a handle as `&T` because threads share it, which is not what `const` tells C.
    let mut generated = String::from_utf8(generated).unwrap();
    for handle in ["fulmar_options *", "fulmar_client *", "fulmar_request *"] {
        generated = generated.replace(&format!("const {handle}"), handle);
    }

    let path = root.join("../../sdk/c/include/fulmar.h");
    if std::env::var_os("FULMAR_UPDATE").is_some() {
        std::fs::write(&path, &generated).unwrap();
    }
    let current = std::fs::read_to_string(path).unwrap() == generated;
    assert!(current, "fulmar.h is out of date: run FULMAR_UPDATE=1 cargo test -p fulmar-ffi");
}

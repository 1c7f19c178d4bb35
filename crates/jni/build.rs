//! Link flags for Android, kept here so that every way of building gets them.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "android") {
        // A device with 16 KB pages refuses a library whose segments are aligned to less.
        println!("cargo::rustc-cdylib-link-arg=-Wl,-z,max-page-size=16384");
        // Generic code often compiles to the same bytes, and nothing here compares functions' addresses.
        println!("cargo::rustc-cdylib-link-arg=-Wl,--icf=all,-O2");
        // The build ID matches a crash report to its symbols.
        println!("cargo::rustc-cdylib-link-arg=-Wl,--build-id=sha1,-soname,libfulmar_jni.so");
    }
}

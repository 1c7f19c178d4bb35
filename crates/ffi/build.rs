//! Link flags for the shared library.

use std::env;
use std::process::{Command, Stdio};

/// Generic code often compiles to the same bytes, and nothing here compares functions' addresses.
const FOLD: &str = "-Wl,--icf=all";

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // With a name, programs record that and not the path they linked.
    if env::var("CARGO_CFG_TARGET_VENDOR").is_ok_and(|vendor| vendor == "apple") {
        return println!("cargo::rustc-cdylib-link-arg=-Wl,-install_name,@rpath/libfulmar.dylib");
    }
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libfulmar.so");
    if linker_takes(FOLD) == Some(true) {
        println!("cargo::rustc-cdylib-link-arg={FOLD}");
    }
}

/// Links an empty library as Cargo will link ours. Only that tells LLD from GNU's linker.
fn linker_takes(flag: &str) -> Option<bool> {
    let mut rustc = Command::new(env::var_os("RUSTC")?);
    rustc.args(["-", "--crate-type=cdylib", "--target", &env::var("TARGET").ok()?]);
    rustc.arg("--out-dir").arg(env::var_os("OUT_DIR")?).arg(format!("-Clink-arg={flag}"));
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    rustc.args(env::var("CARGO_ENCODED_RUSTFLAGS").ok()?.split_terminator('\x1f'));
    Some(rustc.stdin(Stdio::null()).output().ok()?.status.success())
}

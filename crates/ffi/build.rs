//! Names the shared library, so that programs record that name and not the path they linked.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    match std::env::var("CARGO_CFG_TARGET_VENDOR").as_deref() {
        Ok("apple") => {
            println!("cargo::rustc-cdylib-link-arg=-Wl,-install_name,@rpath/libfulmar.dylib")
        }
        _ => println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libfulmar.so"),
    }
}

//! Lets the linker find `memory.x`, for the bootloader alone.

fn main() {
    let folder = env!("CARGO_MANIFEST_DIR");
    println!("cargo::rustc-link-arg-bins=-L{folder}");
    println!("cargo::rerun-if-changed=memory.x");
}

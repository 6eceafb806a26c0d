//! Gives the linker `memory.x` and the image's version.

use std::env;

const VARIABLE: &str = "LORA_ICN_IMAGE_VERSION";

fn main() {
    println!("cargo::rustc-link-search={}", env!("CARGO_MANIFEST_DIR"));
    println!("cargo::rerun-if-changed=memory.x");
    println!("cargo::rerun-if-env-changed={VARIABLE}");
    match version() {
        Some(version) => println!("cargo::rustc-link-arg=--defsym=IMAGE_VERSION={version}"),
        None => println!("cargo::error=VERSION must be a whole number from 1 to 4294967294"),
    }
}

/// The one that was asked for, or 1000 times the crate's major version plus its minor version.
fn version() -> Option<u32> {
    let number = |name| env::var(name).ok()?.parse::<u32>().ok();
    if env::var_os(VARIABLE).is_some_and(|text| !text.is_empty()) {
        return number(VARIABLE).filter(|version| (1..u32::MAX).contains(version));
    }
    Some(number("CARGO_PKG_VERSION_MAJOR")? * 1000 + number("CARGO_PKG_VERSION_MINOR")?)
}

//! Gives the linker `memory.x` and the image's version.

use std::{env, fs};

/// `make firmware VERSION=...` sets this.
const VARIABLE: &str = "LORA_ICN_IMAGE_VERSION";

fn main() {
    println!("cargo::rustc-link-search={}", env!("CARGO_MANIFEST_DIR"));
    println!("cargo::rerun-if-changed=memory.x");
    println!("cargo::rerun-if-env-changed={VARIABLE}");
    let Some(version) = version() else {
        return println!("cargo::error=VERSION must be a whole number from 1 to 4294967294");
    };
    // The version goes into a linker script, because a search path reaches the programs that depend
    // on this crate, and a linker argument does not.
    let folder = env::var("OUT_DIR").expect("cargo sets it");
    let script = format!("IMAGE_VERSION = {version};\n");
    fs::write(format!("{folder}/version.x"), script).expect("OUT_DIR can be written");
    println!("cargo::rustc-link-search={folder}");
}

/// Returns the version that was asked for, or by default 1000 times the major version of the crate
/// plus its minor version.
fn version() -> Option<u32> {
    let number = |name| env::var(name).ok()?.parse::<u32>().ok();
    if env::var_os(VARIABLE).is_some_and(|text| !text.is_empty()) {
        return number(VARIABLE).filter(|version| (1..u32::MAX).contains(version));
    }
    Some(number("CARGO_PKG_VERSION_MAJOR")? * 1000 + number("CARGO_PKG_VERSION_MINOR")?)
}

//! Selects the board file, and lets the linker find `stack.x`.

use std::path::Path;
use std::{env, fs};

/// `make firmware BOARD_TYPE=...` sets this.
const BOARD_VARIABLE: &str = "LORA_ICN_BOARD_TYPE";
const DEFAULT_BOARD: &str = "nrf52840dk-sx1276";

fn main() {
    println!("cargo::rustc-link-search={}", env!("CARGO_MANIFEST_DIR"));
    println!("cargo::rerun-if-changed=stack.x");
    println!("cargo::rerun-if-env-changed={BOARD_VARIABLE}");

    let board = env::var(BOARD_VARIABLE)
        .ok()
        .filter(|name| !name.is_empty());
    let board = board.as_deref().unwrap_or(DEFAULT_BOARD);
    let module = board.replace('-', "_");
    let file = format!("src/boards/{module}.rs");
    if !Path::new(&file).exists() {
        return println!("cargo::error=BOARD_TYPE={board} needs the file boards/nrf52840/{file}");
    }
    let folder = env::var("OUT_DIR").expect("cargo sets it");
    let code = format!(
        "/// The board that is being built for.\npub type SelectedBoard = {module}::Definition;\n"
    );
    fs::write(format!("{folder}/selected_board.rs"), code).expect("OUT_DIR is writable");
}

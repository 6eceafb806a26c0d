//! Lists the files that are embedded in the command, for `src/embedded.rs`.

use std::path::{Path, PathBuf};
use std::{env, fs};

/// The folders with the firmware's crates. Only source files are taken from them, so that a site's
/// folder, or anything else that a user keeps in the tree, is never embedded.
const CRATES: [&str; 5] = ["boards", "examples", "gateway", "node", "stack"];
/// The other files that `make firmware` reads.
const BUILD_FILES: [&str; 7] = [
    "Cargo.toml",
    "Makefile",
    "boards/nrf52840/.cargo/config.toml",
    "tools/make/firmware.mk",
    "tools/conda.py",
    "tools/firmware_image.py",
    "tools/requirements.txt",
];

fn main() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2);
    let root = root.expect("the crate is in host/cli");
    let examples = root.join("examples");
    let mut scenarios = entries(&examples);
    scenarios.retain(|path| has_ending(path, &[".toml", ".csv"]));
    list("examples.rs", &examples, &scenarios);

    let mut source = Vec::from(BUILD_FILES.map(|file| root.join(file)));
    CRATES
        .iter()
        .for_each(|it| add_source(&root.join(it), &mut source));
    list("firmware_source.rs", root, &source);
    // Only the listed files are watched. A new source file still triggers a rebuild, because the
    // file with its `mod` line changes. Whole folders cannot be watched, because `boards` contains
    // a `target` folder.
    for path in source.iter().chain([&examples]) {
        println!("cargo::rerun-if-changed={}", path.display());
    }
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).expect("the tree is whole");
    let mut paths = Vec::from_iter(entries.map(|entry| entry.expect("it can be read").path()));
    paths.sort();
    paths
}

fn has_ending(path: &Path, endings: &[&str]) -> bool {
    let path = path.to_string_lossy();
    endings.iter().any(|ending| path.ends_with(ending))
}

fn add_source(folder: &Path, files: &mut Vec<PathBuf>) {
    for path in entries(folder) {
        if path.is_dir() && !has_ending(&path, &["/target", "/tests"]) {
            add_source(&path, files);
        } else if path.is_file() && has_ending(&path, &[".rs", ".x", "/Cargo.toml", "/Cargo.lock"])
        {
            files.push(path);
        }
    }
}

/// Writes the Rust source of a slice of `File` to `OUT_DIR/name`, with paths relative to `base`.
fn list(name: &str, base: &Path, files: &[PathBuf]) {
    let entries = files.iter().map(|path| {
        let name = path.strip_prefix(base).expect("it was found there");
        format!("File {{ name: {name:?}, bytes: include_bytes!({path:?}) }},\n")
    });
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    fs::write(out.join(name), format!("&[{}]", String::from_iter(entries))).expect("it is ours");
}

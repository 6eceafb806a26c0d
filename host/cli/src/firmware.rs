//! Finds this release's firmware files, or builds them.
//!
//! A release archive ships them beside the command. `cargo install` installs only the command, so
//! the command embeds the firmware's source and runs `make firmware` on it once.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, io};

use anyhow::{Context, Result, bail};
use tracing::info;

use crate::embedded::FIRMWARE_SOURCE;

/// Where a release archive has the files, relative to the parent of the command's folder.
/// `tools/make/dist.mk` puts them there.
const SHIPPED_FOLDER: &str = "share/lora-icn/firmware";
/// Environment variables that are meant for another build, and would misdirect the firmware's.
const CLEARED_VARIABLES: [&str; 5] = [
    "CARGO_BUILD_TARGET",
    "CARGO_ENCODED_RUSTFLAGS",
    "CARGO_TARGET_DIR",
    "MAKEFLAGS",
    "RUSTFLAGS",
];
const REMEDY: &str = "It needs Rust from rustup, a C compiler with binutils, make, Python 3 and the \
    network. Or take the files from a release archive: `lora-icn flash --firmware DIR` flashes those";

/// Returns the folder with the firmware files, after building them if necessary.
pub(crate) fn folder() -> Result<PathBuf> {
    let program = env::current_exe()?.canonicalize()?;
    let shipped = program
        .ancestors()
        .nth(2)
        .map(|prefix| prefix.join(SHIPPED_FOLDER));
    match shipped.filter(|folder| folder.is_dir()) {
        Some(folder) => Ok(folder),
        None => build(&cache()?),
    }
}

/// Returns the folder to build in. Its name includes a hash of the source, so another release's
/// files are never reused.
fn cache() -> Result<PathBuf> {
    let chosen = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let usual = || Some(env::home_dir()?.join(".cache"));
    let base = chosen.filter(|path| path.is_absolute()).or_else(usual);
    let base =
        base.context("there is no home folder to build the firmware in; set XDG_CACHE_HOME")?;
    let parts = FIRMWARE_SOURCE
        .iter()
        .flat_map(|file| [file.name.as_bytes(), file.bytes]);
    let digest = hex::encode(&trust::sha256(&Vec::from_iter(parts))[..6]);
    Ok(base.join(format!("lora-icn/{}-{digest}", env!("CARGO_PKG_VERSION"))))
}

/// Builds the firmware in `tree`, unless that has been done, and returns the output folder.
fn build(tree: &Path) -> Result<PathBuf> {
    let (built, place) = (tree.join("built"), tree.display());
    let cannot_write = || format!("cannot write to {place}; set XDG_CACHE_HOME to another folder");
    let _lock = lock(tree).with_context(cannot_write)?;
    if !built.exists() {
        info!("building the firmware in {place}, which takes some minutes this once");
        unpack(tree).with_context(cannot_write)?;
        let mut make = Command::new("make");
        make.arg("firmware")
            .current_dir(tree)
            .stdin(Stdio::null())
            .stdout(io::stderr());
        CLEARED_VARIABLES
            .iter()
            .for_each(|name| _ = make.env_remove(name));
        match make.status() {
            Ok(status) if status.success() => fs::write(built, "").with_context(cannot_write)?,
            Ok(_) => bail!("building the firmware failed, as shown above. {REMEDY}"),
            Err(error) => bail!("cannot run make to build the firmware: {error}. {REMEDY}"),
        }
    }
    Ok(tree.join("out/firmware"))
}

/// Locks `tree`, waiting for any other command that is building there.
fn lock(tree: &Path) -> io::Result<File> {
    fs::create_dir_all(tree)?;
    let file = File::create(tree.join("lock"))?;
    file.lock().map(|()| file)
}

fn unpack(tree: &Path) -> io::Result<()> {
    FIRMWARE_SOURCE.iter().try_for_each(|file| {
        let path = tree.join(file.name);
        fs::create_dir_all(path.parent().unwrap_or(tree))?;
        fs::write(path, file.bytes)
    })
}

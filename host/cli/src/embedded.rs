//! The files that the command carries with it, so that it needs no checkout. `build.rs` lists them.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use tracing::warn;

use crate::process::bad_input;

pub struct File {
    /// A relative path.
    pub name: &'static str,
    pub bytes: &'static [u8],
}

/// The scenarios, and the tables that they read.
pub static EXAMPLES: &[File] = include!(concat!(env!("OUT_DIR"), "/examples.rs"));
/// All that `make firmware` needs of the tree.
pub static FIRMWARE_SOURCE: &[File] = include!(concat!(env!("OUT_DIR"), "/firmware_source.rs"));

impl File {
    /// Writes it into a user's folder and gives its path. A file that is there already is kept,
    /// since the user may have edited it.
    pub fn write_if_absent(&self, folder: &Path) -> Result<PathBuf> {
        let path = folder.join(self.name);
        let write = || -> io::Result<()> {
            fs::create_dir_all(folder)?;
            match fs::File::create_new(&path) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                    if fs::read(&path)? != self.bytes {
                        let path = path.display();
                        warn!(
                            "{path} differs from this release's, and is kept; delete it to get that"
                        );
                    }
                    Ok(())
                }
                file => file?.write_all(self.bytes),
            }
        };
        write().map_err(|error| {
            let path = path.display();
            bad_input(format!(
                "cannot write {path}: {error}; name a folder that you can write to"
            ))
        })?;
        Ok(path)
    }
}

//! The files that are embedded in the command, so that it works without a checkout. `build.rs`
//! lists them.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use tracing::warn;

use crate::process::bad_input;

/// An embedded file.
pub(crate) struct File {
    /// The path, relative to the folder into which the file is written.
    pub(crate) name: &'static str,
    pub(crate) bytes: &'static [u8],
}

/// The example scenarios, and the CSV files that they read.
pub(crate) static EXAMPLES: &[File] = include!(concat!(env!("OUT_DIR"), "/examples.rs"));
/// Every file that `make firmware` needs.
pub(crate) static FIRMWARE_SOURCE: &[File] =
    include!(concat!(env!("OUT_DIR"), "/firmware_source.rs"));

impl File {
    /// Writes the file into `folder` and returns its path. An existing file is kept, because the
    /// user may have edited it.
    pub(crate) fn write_if_absent(&self, folder: &Path) -> Result<PathBuf> {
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

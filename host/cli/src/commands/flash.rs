//! `lora-icn flash`: programs a board with pyOCD, and reads back its identity.

use std::fs::{self, File};
use std::io::{self, Read, Write, stdout};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Result, anyhow, bail};
use object::read::elf::ElfFile32;
use object::{LittleEndian, Object, ObjectSymbol};
use tracing::warn;
use trust::Identity;

use crate::firmware;
use crate::process::bad_input;

/// The ELF symbol of the buffer in which a running board keeps its identity as text.
const IDENTITY: &str = "BOARD_IDENTITY";
/// The most bytes of an ELF file that are read. It is several times the size of an image with
/// debugging information.
const MAX_ELF: u64 = 64 << 20;

/// Put the node's or the gateway's firmware on an nRF52840-DK, and show its identity
#[derive(clap::Args)]
#[command(
    after_help = "It needs pyOCD (`pipx install pyocd`) and SEGGER's J-Link software. `pyocd list` shows \
the attached boards and their ids.

Examples:
  lora-icn flash gateway
  lora-icn flash node --board 683567890
  lora-icn flash node --erase --firmware out/firmware"
)]
pub(crate) struct Args {
    role: Role,
    /// The board's id, which is also on its sticker [default: the only one; of several, pyOCD asks]
    #[arg(long, value_name = "ID")]
    board: Option<String>,
    /// Also erase the board's key, settings and log, which gives it a new identity
    #[arg(long)]
    erase: bool,
    /// Take the .hex and .elf files from this folder [default: that of `lora-icn firmware`]
    #[arg(long, value_name = "DIR")]
    firmware: Option<PathBuf>,
    /// The pyOCD program
    #[arg(long, value_name = "PATH", default_value = "pyocd")]
    pyocd: PathBuf,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Role {
    Node,
    Gateway,
}

pub(crate) fn run(args: Args) -> Result<()> {
    // pyOCD is checked first, because building the firmware can take minutes.
    let version = Command::new(&args.pyocd).arg("--version").output();
    version.map_err(|error| {
        anyhow!(
            "cannot run {}: {error}. Install it with `pipx install pyocd`, or give its path with --pyocd",
            args.pyocd.display()
        )
    })?;
    let folder = args.firmware.clone().map_or_else(firmware::folder, Ok)?;
    let image = std::path::absolute(folder.join(match args.role {
        Role::Node => "node.hex",
        Role::Gateway => "gateway.hex",
    }))?;
    File::open(&image).map_err(|error| bad_file_error(&image, &error))?;
    let location = identity_location(&image.with_extension("elf"))?;

    let erase = if args.erase { "chip" } else { "sector" };
    if !args
        .pyocd("load")
        .args(["--erase", erase])
        .arg(&image)
        .status()?
        .success()
    {
        bail!(
            "pyOCD could not flash the board. If `pyocd list` does not show it, check that SEGGER's \
             J-Link software is installed, the DK is on, and the cable is in its short side"
        );
    }
    match read_identity(&args, location) {
        Some(identity) => writeln!(stdout(), "identity {identity}")?,
        None => warn!(
            "the board is flashed, but its identity could not be read: type `identity` at its shell"
        ),
    }
    Ok(())
}

impl Args {
    /// Starts a pyOCD command line for the chosen board. Its output goes to standard error.
    fn pyocd(&self, subcommand: &str) -> Command {
        let mut command = Command::new(&self.pyocd);
        command.args([subcommand, "--target", "nrf52840", "--no-wait"]);
        command.args(self.board.iter().map(|id| format!("--uid={id}")));
        command.stdout(Stdio::from(io::stderr()));
        command
    }
}

fn bad_file_error(file: &Path, cause: &dyn std::fmt::Display) -> anyhow::Error {
    bad_input(format!(
        "cannot use {}: {cause}; give --firmware the out/firmware of `make firmware`, or a release \
         archive's share/lora-icn/firmware",
        file.display()
    ))
}

/// Returns the address and length of the identity buffer in the board's memory.
fn identity_location(elf: &Path) -> Result<(u64, u64)> {
    let mut bytes = Vec::new();
    let read = File::open(elf).and_then(|file| file.take(MAX_ELF).read_to_end(&mut bytes));
    read.map_err(|error| bad_file_error(elf, &error))?;
    let file = ElfFile32::<LittleEndian>::parse(&bytes[..]).ok();
    let symbol = file.as_ref().and_then(|file| file.symbol_by_name(IDENTITY));
    let symbol = symbol.ok_or_else(|| bad_file_error(elf, &"it is not LoRa-ICN firmware"))?;
    Ok((symbol.address(), symbol.size()))
}

/// Waits for the board to start and generate its key, and then reads its identity. Automatic
/// unlocking is turned off, because unlocking erases the chip.
fn read_identity(args: &Args, (address, length): (u64, u64)) -> Option<Identity> {
    let file = tempfile::NamedTempFile::new().ok()?;
    let path = shlex::try_quote(file.path().to_str()?).ok()?;
    let mut commander = args.pyocd("commander");
    commander.args(["--connect", "attach", "-O", "auto_unlock=false"]);
    commander.args(["-c", "sleep 2000"]);
    commander.args(["-c", &format!("savemem {address:#x} {length} {path}")]);
    commander.status().ok()?;
    fs::read_to_string(file.path()).ok()?.parse().ok()
}

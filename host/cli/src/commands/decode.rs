//! `lora-icn decode`: prints the frames of a capture, or the fields of one NDN packet.

use std::fs::File;
use std::io::{BufWriter, Read, Write, stdin, stdout};
use std::path::{Path, PathBuf};

use anyhow::Result;
use lora_icn_capture::keys::{self, Keyring};
use lora_icn_capture::{ReadError, Reader};
use ndn::Frame;
use serde_json::{Value, json};
use tracing::{info, warn};

use crate::dissect::{Dissector, Fields, FrameCounts, object, packet_fields};
use crate::process::bad_input;

/// The most bytes that are read from standard input. It is several times the longest packet in
/// hexadecimal with a separator after each byte.
const MAX_TEXT: u64 = 100_000;

/// Show every frame of a capture, or the fields of one NDN packet
#[derive(clap::Args)]
#[command(after_help = "Examples:
  lora-icn decode out/demo/air.pcap | less
  lora-icn decode out/demo/air.pcap --json | jq 'select(.node == \"n1\")'
  lora-icn decode 050a07080803786964080131
  xxd -p packet.bin | lora-icn decode - --json")]
pub(crate) struct Args {
    /// A capture of `sim --out` or `bridge --capture`. Or a packet in hexadecimal, with any spaces
    /// and colons, or - to read that from standard input
    #[arg(required = true, value_name = "FILE|HEX")]
    input: Vec<PathBuf>,
    /// Print one JSON object: for the packet, or on a line for each frame
    #[arg(long)]
    json: bool,
    /// Decrypt a capture with the keys in this folder [default: `wireshark` beside it, if it is there]
    #[arg(long, value_name = "DIR")]
    keys: Option<PathBuf>,
}

pub(crate) fn run(args: Args) -> Result<()> {
    let words = Vec::from_iter(args.input.iter().map(|word| word.to_string_lossy()));
    let text = words.join(" ");
    let is_path = |path: &Path| path.exists() || text.contains(['.', '/']);
    match &args.input[..] {
        [path] if text != "-" && from_hex(&text).is_err() && is_path(path) => capture(path, &args),
        _ if args.keys.is_some() => Err(bad_input(
            "--keys is for a capture; leave it out, or give one file",
        )),
        _ => packet(text, &args),
    }
}

/// Prints every frame of a capture file, and then a summary.
fn capture(path: &Path, args: &Args) -> Result<()> {
    let unreadable =
        |place: &str, error| bad_input(format!("cannot read {}{place}: {error}", path.display()));
    let opened = File::open(path)
        .map_err(ReadError::Io)
        .and_then(Reader::new);
    let mut reader = opened.map_err(|error| unreadable("", error))?;
    let mut dissector = Dissector::new(keyring(path, args)?);
    let mut out = BufWriter::new(stdout().lock());
    let end = loop {
        match reader.read() {
            Ok(Some(record)) if args.json => {
                writeln!(out, "{}", dissector.dissect(record).into_json())?
            }
            Ok(Some(record)) => write!(out, "{}", dissector.dissect(record))?,
            end => break end.map(drop),
        }
    };
    out.flush()?;
    let FrameCounts {
        frames,
        undecrypted,
        unreadable: malformed,
    } = dissector.counts();
    info!("{frames} frames");
    if undecrypted > 0 {
        warn!(
            "{undecrypted} of them are encrypted under no key at hand. If they were simulated, give --keys \
             that run's `wireshark` folder; a real gateway's keys never leave it"
        );
    }
    if malformed > 0 {
        warn!("{malformed} of them are wholly or partly `unreadable`; each says why");
    }
    end.map_err(|error| unreadable(&format!(" after frame {frames}"), error))
}

/// Reads the keys from `--keys`, or else from the folder beside the capture if there is one.
fn keyring(capture: &Path, args: &Args) -> Result<Keyring> {
    let beside = Some(capture.with_file_name(keys::FOLDER)).filter(|it| it.is_dir());
    let Some(folder) = args.keys.clone().or(beside) else {
        return Ok(Keyring::default());
    };
    Keyring::read(&folder).map_err(|error| {
        bad_input(format!(
            "cannot read the keys in {error}; give --keys a `wireshark` folder as `lora-icn sim \
             --out` wrote it"
        ))
    })
}

/// Prints the fields of one packet that is given in hexadecimal, or read from standard input if
/// `text` is `-`.
fn packet(mut text: String, args: &Args) -> Result<()> {
    if text == "-" {
        text.clear();
        let read = stdin().take(MAX_TEXT).read_to_string(&mut text);
        read.map_err(|error| bad_input(format!("{error}; pass binary data through `xxd -p`")))?;
    }
    let mut fields = describe(&from_hex(&text)?)?;
    fields.retain(|(key, value)| *key == "name" || !value.is_null());
    let mut out = stdout().lock();
    if args.json {
        return Ok(writeln!(out, "{}", object(fields))?);
    }
    for (key, value) in fields {
        match value {
            Value::String(text) => writeln!(out, "{key:<20} {text}")?,
            other => writeln!(out, "{key:<20} {other}")?,
        }
    }
    Ok(())
}

fn from_hex(text: &str) -> Result<Vec<u8>> {
    let text = text.to_ascii_lowercase();
    let words = text.split(|c: char| c.is_whitespace() || matches!(c, ':' | ',' | '\u{feff}'));
    let digits = String::from_iter(words.map(|word| word.trim_start_matches("0x")));
    hex::decode(digits).map_err(|error| {
        bad_input(format!(
            "this is not hexadecimal ({error}); give two digits for each byte, as in 050a07..., or the path of one capture"
        ))
    })
}

fn describe(bytes: &[u8]) -> Result<Fields> {
    let frame = match Frame::parse(bytes) {
        Ok(frame) => frame,
        Err(ndn::Error::Idle) => {
            return Ok(vec![("type", json!("LpPacket")), ("name", Value::Null)]);
        }
        Err(error) => {
            return Err(bad_input(format!(
                "this is not an NDN packet: {error}. Give a whole Interest (05...), Data (06...) \
                 or LpPacket (64...), without lower headers"
            )));
        }
    };
    Ok(packet_fields(&frame))
}

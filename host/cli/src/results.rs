//! Writes the results of a simulation into the folder that `--out` names.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

use lora_icn_capture::{Record, Writer, keys};
use lora_icn_sim::Report;

/// Writes `summary.json`, `readings.csv` and `air.pcap` into `folder`, which is created if need be.
/// The keys of a secured site go into the subfolder [`keys::FOLDER`].
pub(crate) fn write(report: &Report, folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    // The summary is removed first and written last, so it never lies beside incomplete files.
    let summary = folder.join("summary.json");
    fs::remove_file(&summary).ok();
    write_file(&folder.join("readings.csv"), |file| {
        report.write_readings(file)
    })?;
    write_file(&folder.join("air.pcap"), |file| write_capture(report, file))?;
    let sessions = Vec::from_iter(report.session_keys().iter().map(capture_keys));
    keys::write(&sessions, &folder.join(keys::FOLDER))?;
    write_file(&summary, |file| report.write_summary(file))
}

/// Writes every frame of a run in the pcap format.
pub(crate) fn write_capture(report: &Report, file: impl Write) -> io::Result<()> {
    let mut capture = match report.is_lorawan() {
        true => Writer::lorawan(file)?,
        false => Writer::new(file)?,
    };
    report.frames().try_for_each(|frame| {
        let record = Record {
            start: frame.start,
            frequency_hz: frame.frequency_hz,
            rssi_dbm: None,
            frame: frame.bytes,
        };
        match report.is_lorawan() {
            true => capture.write_lorawan(record, frame.spreading_factor),
            false => capture.write(record),
        }
    })
}

/// Converts the simulator's keys of a session into the capture crate's.
fn capture_keys(session: &lora_icn_sim::SessionKeys) -> keys::SessionKeys {
    keys::SessionKeys {
        from: session.from,
        pan: session.pan,
        gateway: session.gateway,
        epoch: session.epoch,
        node: session.node,
        short: session.short,
        link_key: session.link_key,
        group_key: session.group_key,
    }
}

/// Creates a file, lets `fill` write it through a buffer, and flushes the buffer.
fn write_file(
    path: &Path,
    fill: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
) -> io::Result<()> {
    let mut file = BufWriter::new(File::create(path)?);
    fill(&mut file)?;
    file.flush()
}

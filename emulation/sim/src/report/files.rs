//! `summary.json`, `readings.csv` and `air.pcap`.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use lora_icn_capture::{Record, Writer, keys};
use micros::Instant;

use super::Report;

impl Report {
    /// Writes `summary.json`, `readings.csv` and `air.pcap` into `folder`, which is made if need be.
    /// The keys of a secured site go into `wireshark` there.
    pub fn write(&self, folder: &Path) -> io::Result<()> {
        std::fs::create_dir_all(folder)?;
        // The summary goes first and comes last, so that it never stands beside partial files.
        let summary = folder.join("summary.json");
        std::fs::remove_file(&summary).ok();
        write_file(&folder.join("readings.csv"), |file| {
            self.write_readings(file)
        })?;
        write_file(&folder.join("air.pcap"), |file| self.write_air(file))?;
        keys::write(&self.sessions, &folder.join(keys::FOLDER))?;
        write_file(&summary, |file| {
            serde_json::to_writer_pretty(&mut *file, &self.summary)?;
            writeln!(file)
        })
    }

    /// Writes the rows of `readings.csv`.
    pub fn write_readings(&self, file: impl Write) -> io::Result<()> {
        let seconds = |at: Instant| format!("{:.6}", (at - Instant::ZERO).as_secs_f64());
        let value = |event: &Option<(Instant, Box<[u8]>)>| {
            event
                .as_ref()
                .map(|(_, value)| hex::encode(value))
                .unwrap_or_default()
        };
        let mut rows: Vec<_> = self.readings.rows.iter().collect();
        rows.sort_by_key(|row| row.produced);
        let mut table = csv::Writer::from_writer(file);
        table.write_record([
            "name",
            "produced_s",
            "delivered_s",
            "produced_hex",
            "delivered_hex",
            "node",
        ])?;
        for row in rows {
            let ((node, prefix), number) = (&self.series[row.id.0], row.id.1);
            table.write_record([
                format!("{prefix}/{number}"),
                Some(row.produced)
                    .filter(|&at| at != Instant::NEVER)
                    .map(seconds)
                    .unwrap_or_default(),
                row.delivery
                    .as_ref()
                    .map(|(at, _)| seconds(*at))
                    .unwrap_or_default(),
                value(&row.sample),
                value(&row.delivery),
                self.summary.nodes[*node].name.clone(),
            ])?;
        }
        table.flush()
    }

    fn write_air(&self, file: impl Write) -> io::Result<()> {
        let mut capture = match self.is_lorawan {
            true => Writer::lorawan(file)?,
            false => Writer::new(file)?,
        };
        self.frames.iter().try_for_each(|frame| {
            let record = Record {
                start: frame.start - Instant::ZERO,
                frequency_hz: frame.channel.frequency_hz,
                rssi_dbm: None,
                frame: &frame.bytes,
            };
            match self.is_lorawan {
                true => capture.write_lorawan(record, frame.channel.spreading_factor),
                false => capture.write(record),
            }
        })
    }
}

fn write_file(
    path: &Path,
    fill: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
) -> io::Result<()> {
    let mut file = BufWriter::new(File::create(path)?);
    fill(&mut file)?;
    file.flush()
}

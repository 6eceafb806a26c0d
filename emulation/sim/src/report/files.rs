//! `summary.json`, `readings.csv` and `air.pcap`.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use micros::Instant;

use super::Report;
use crate::model::air::Tuning;

/// A pcap file with times in microseconds, of version 2.4.
const PCAP_MAGIC: u32 = 0xA1B2_C3D4;
const PCAP_VERSION: u32 = 4 << 16 | 2;
const PCAP_LONGEST: u32 = 65_535;
const LINK_LORA_TAP: u32 = 270;
const LINK_WPAN_TAP: u32 = 283;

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
        super::wireshark::write(&self.sessions, &folder.join("wireshark"))?;
        write_file(&summary, |file| {
            serde_json::to_writer_pretty(&mut *file, &self.summary)?;
            writeln!(file)
        })
    }

    fn write_readings(&self, file: impl Write) -> io::Result<()> {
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
            let (node, number) = row.id;
            table.write_record([
                format!("{}/{number}", self.prefixes[node]),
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
                self.summary.nodes[node].name.clone(),
            ])?;
        }
        table.flush()
    }

    fn write_air(&self, mut file: impl Write) -> io::Result<()> {
        let (link_type, header): (_, fn(Tuning) -> Vec<u8>) = match self.is_lorawan {
            true => (LINK_LORA_TAP, lora_tap),
            false => (LINK_WPAN_TAP, wpan_tap),
        };
        let words = [PCAP_MAGIC, PCAP_VERSION, 0, 0, PCAP_LONGEST, link_type];
        file.write_all(words.map(u32::to_le_bytes).as_flattened())?;
        for frame in &self.frames {
            let record = [&header(frame.tuning), &frame.bytes[..]].concat();
            let (start, length) = (frame.start.as_micros(), record.len() as u32);
            let words = [
                (start / 1_000_000) as u32,
                (start % 1_000_000) as u32,
                length,
                length,
            ];
            file.write_all(words.map(u32::to_le_bytes).as_flattened())?;
            file.write_all(&record)?;
        }
        Ok(())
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

/// The IEEE 802.15.4 TAP header: version 0 and its length, then TLVs padded to four bytes.
fn wpan_tap(tuning: Tuning) -> Vec<u8> {
    const START: [u8; 4] = [0, 0, 20, 0];
    const FCS_IS_CRC16: [u8; 8] = [0, 0, 1, 0, 1, 0, 0, 0];
    const FREQUENCY_KHZ: [u8; 4] = [11, 0, 4, 0];
    let khz = (f64::from(tuning.frequency_hz) / 1e3) as f32;
    [
        &START[..],
        &FCS_IS_CRC16,
        &FREQUENCY_KHZ,
        &khz.to_le_bytes(),
    ]
    .concat()
}

/// The LoRaTap header, version 0. A capture at the senders has no signal strengths.
fn lora_tap(tuning: Tuning) -> Vec<u8> {
    const START: [u8; 4] = [0, 0, 0, 15];
    const BANDWIDTH_125_KHZ: u8 = 1;
    const PUBLIC_SYNC_WORD: u8 = 0x34;
    let modem = [
        BANDWIDTH_125_KHZ,
        tuning.spreading_factor,
        0,
        0,
        0,
        0,
        PUBLIC_SYNC_WORD,
    ];
    [&START[..], &tuning.frequency_hz.to_be_bytes(), &modem].concat()
}

//! Turns the log of a run into its results: figures, text, the table of readings, and frames.

mod figures;
mod missing_nodes;
mod readings_csv;
mod sample_times;
mod statistics;
mod text;
mod updates;

use std::fmt;
use std::io::{self, Write};

use micros::{Duration, Instant};

use self::statistics::rounded;
use crate::model::air::{Air, Transmission};
use crate::run_log::{Readings, RunLog, SessionKeys};
use crate::scenario::Scenario;
use crate::summary::Summary;

/// The results of a run. Its `Display` form is a summary for people.
pub struct Report {
    /// The figures of the run.
    pub summary: Summary,
    readings: Readings,
    /// For each series of readings, its node's original name and the prefix of its readings' names.
    series: Vec<(String, String)>,
    frames: Vec<Transmission>,
    session_keys: Vec<SessionKeys>,
    /// A sentence for each replayed column whose values had to be rounded.
    rounding_notes: Vec<String>,
    /// Whether the consumers were outside the simulator, so that deliveries are not known.
    is_live: bool,
}

/// A frame that was transmitted in a run, whether or not it was received.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TransmittedFrame<'a> {
    /// When the transmission started, counted from the start of the run.
    pub start: Duration,
    /// The channel's centre frequency.
    pub frequency_hz: u32,
    /// The LoRa spreading factor.
    pub spreading_factor: u8,
    /// The LoRa payload: an IEEE 802.15.4 frame with its FCS, or a LoRaWAN frame.
    pub bytes: &'a [u8],
}

impl Report {
    /// Evaluates a run. In `air`, node `i` has radio `i`, and the gateways' radios follow.
    pub(crate) fn new(scenario: &Scenario, log: RunLog, air: Air) -> Self {
        Self {
            summary: figures::summarise(scenario, &log, &air),
            readings: log.readings,
            series: (scenario.renames.series.iter().enumerate())
                .map(|(index, it)| (Scenario::node_name(it.node), scenario.series_prefix(index)))
                .collect(),
            frames: air.log,
            session_keys: log.session_keys,
            rounding_notes: rounding_notes(scenario),
            is_live: false,
        }
    }

    /// Marks the report as that of a live run, which was ended at the time `reached`.
    pub(crate) fn into_live(mut self, reached: Duration) -> Self {
        self.summary.duration_s = self.summary.duration_s.min(reached.as_secs_f64());
        self.summary.drain_s = rounded(reached.as_secs_f64() - self.summary.duration_s);
        self.is_live = true;
        self.summary.method = "a live run: deliveries and wired packets are not seen; radio, flash and energy are modelled";
        self.summary.packets_per_item = None;
        self
    }

    /// Returns whether the run was of the LoRaWAN model, so that its frames are LoRaWAN's.
    pub fn is_lorawan(&self) -> bool {
        self.summary.schedule.is_none()
    }

    /// Returns every transmitted frame, in order of start time.
    pub fn frames(&self) -> impl Iterator<Item = TransmittedFrame<'_>> {
        self.frames.iter().map(|frame| TransmittedFrame {
            start: frame.start - Instant::ZERO,
            frequency_hz: frame.channel.frequency_hz,
            spreading_factor: frame.channel.spreading_factor,
            bytes: &frame.bytes,
        })
    }

    /// Returns every set of keys that a node held, in order of time. An unsecured run has none.
    pub fn session_keys(&self) -> &[SessionKeys] {
        &self.session_keys
    }

    /// Writes the content of `summary.json`.
    pub fn write_summary(&self, mut file: impl Write) -> io::Result<()> {
        serde_json::to_writer_pretty(&mut file, &self.summary)?;
        writeln!(file)
    }

    /// Writes the content of `readings.csv`, which has a row for each produced reading.
    pub fn write_readings(&self, file: impl Write) -> io::Result<()> {
        readings_csv::write(&self.readings, &self.series, file)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        text::write(f, &self.summary, &self.rounding_notes, self.is_live)
    }
}

/// Returns a sentence for each replayed column whose values had to be rounded.
fn rounding_notes(scenario: &Scenario) -> Vec<String> {
    let tables = scenario.recordings.iter().enumerate();
    let rounded = tables.filter_map(|(table, recording)| {
        let decimals = -recording.as_ref().filter(|it| it.is_rounded)?.format.scale;
        Some(format!(
            "nodes[{table}].values are rounded to {decimals} decimals, to fit `payload`"
        ))
    });
    rounded.collect()
}

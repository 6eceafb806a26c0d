//! Turns a node's load into power, with the simulator's energy model.

use capacity::{Node, NodeLoad};
use dsme_lora::radio::LEAD_TIME;
use journal::flash::PAGE_SIZE;
use lora_icn_sim::{EnergyModel, Usage};
use micros::Duration;

/// For each radio operation the processor wakes to load the radio, to start it, and at its end.
const WAKE_UPS_PER_OPERATION: f64 = 3.0;

/// For each reading the processor wakes to sample, and to start and end two writes to flash: the
/// journal record and, later, the mark that shows it as acknowledged.
const WAKE_UPS_PER_READING: f64 = 5.0;

const FLASH_WORD_BYTES: f64 = 4.0;

const DAY: Duration = Duration::from_secs(86_400);

/// A node's mean power in mW for each cause, such as `transmit` or `sleep`.
pub(crate) struct NodePower(pub [(&'static str, f64); 6]);

impl NodePower {
    pub(crate) fn new(model: &EnergyModel, node: &Node, load: &NodeLoad) -> Self {
        let usage = daily_usage(model, node, load);
        Self(model.breakdown_mw(&usage).unwrap_or_default())
    }

    pub(crate) fn total_mw(&self) -> f64 {
        self.0.iter().map(|(_, mw)| mw).sum()
    }
}

/// Returns the time that a node spends in each state in a day.
fn daily_usage(model: &EnergyModel, node: &Node, load: &NodeLoad) -> Usage {
    let daily = |share: f64| Duration::from_micros((share * DAY.as_secs_f64() * 1e6) as u64);
    let record_len = lora_icn_node::reading_footprint(node.payload.into());
    let words = load.readings_per_s * record_len as f64 / FLASH_WORD_BYTES;
    // Each word that is written also bears its share of a page's erase.
    let words_per_page = f64::from(PAGE_SIZE) / FLASH_WORD_BYTES;
    let word_time =
        model.flash_word.as_secs_f64() + model.flash_erase.as_secs_f64() / words_per_page;
    let signatures = if node.signs { load.frames_per_s } else { 0.0 };
    let operations = load.frames_per_s + load.windows_per_s;
    let wake_ups = operations * WAKE_UPS_PER_OPERATION + load.readings_per_s * WAKE_UPS_PER_READING;
    Usage {
        elapsed: DAY,
        powered: DAY,
        transmit: daily(load.transmit_share),
        receive: daily(load.receive_share),
        standby: daily(operations * (LEAD_TIME + model.radio_start).as_secs_f64()),
        flash: daily(words * word_time),
        crypto: daily(signatures * model.crypto.sign.as_secs_f64()),
        wake_ups: (wake_ups * DAY.as_secs_f64()) as u64,
    }
}

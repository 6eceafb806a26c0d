//! The node's replies to the shell's `status`, `schedule` and `counters`.

use core::cell::RefCell;

use dsme_lora::radio::Shared;
use lora_icn_board::update::ImageState;
use lora_icn_board::{clock, measure};
use lora_icn_shell::{Firmware, Report};

use crate::app::App;
use crate::network::Network;
use crate::platform::NodePlatform;

/// Answers the shell's commands from the state of the running node.
pub(crate) struct NodeReports(pub(crate) &'static RefCell<App>);

impl NodeReports {
    /// Runs `write` if the network stack has started, and otherwise reports why it has not.
    fn with_network(&self, out: &mut Report, write: fn(&mut Network, &mut Report)) {
        match &mut self.0.borrow_mut().network {
            Ok(network) => write(network, out),
            Err(error) => out.message("stopped", error),
        }
    }
}

impl Firmware for NodeReports {
    fn status(&mut self, out: &mut Report) {
        self.with_network(out, write_network_status);
        write_measurements(out);
        write_image_status(self.0.borrow().platform, out);
    }

    fn schedule(&mut self, out: &mut Report) {
        self.with_network(out, write_schedule);
    }

    fn counters(&mut self, out: &mut Report) {
        self.with_network(out, |Network { node, mac, .. }, out| {
            out.counters("node", node.counters().named());
            out.counters("mac", mac.with(|mac| mac.counters()).named());
            out.airtime(|band| mac.with(|mac| mac.duty_status(band, clock::now())));
        });
    }
}

fn write_network_status(network: &mut Network, out: &mut Report) {
    let (common, status) = (network.settings.common(), network.node.status());
    let (site, name) = (common.site().as_str(), common.name().as_str());
    writeln!(out, "stream: /{site}/{name}/{}", network.stream);
    let state = match network.mac.with(|mac| mac.is_synchronised()) {
        false => "searching",
        true if status.registered => "registered",
        true => "joining",
    };
    out.field("state", state);
    if let Some(refusal) = &status.refusal {
        out.message("refused", refusal);
    }
    if !status.registered && network.node.counters().false_gateways > 0 {
        out.field(
            "distrusted",
            "a gateway without this site's certificate; compare `site` and `anchor`",
        );
    }
    if let Some([next, ..]) = status.next {
        out.number("next_reading", next);
    }
    if status.is_downloading {
        out.field("download", "under way");
    }
    if status.flash_has_failed {
        out.field("flash", "takes no more records; replace the board");
    }
    out.number("backlog", status.backlog);
    out.number("boot", status.boot);
}

fn write_measurements(out: &mut Report) {
    let centidegrees = measure::centidegrees();
    let sign = if centidegrees < 0 { "-" } else { "" };
    let magnitude = u32::from(centidegrees.unsigned_abs());
    let (degrees, hundredths) = (magnitude / 100, magnitude % 100);
    writeln!(out, "temperature: {sign}{degrees}.{hundredths:02} C");
    writeln!(out, "supply: {} mV", measure::supply_mv());
}

fn write_image_status(platform: &NodePlatform, out: &mut Report) {
    if let Some([product, board]) = platform.image_header().and_then(|header| header.names) {
        out.field("product", &product);
        out.field("board", &board);
    }
    out.number("version", platform.bootloader.version());
    match platform.bootloader.image_state() {
        ImageState::Confirmed => {}
        ImageState::OnTrial => out.field("update", "on trial until the node registers"),
        ImageState::RolledBack => out.field("update", "rolled back"),
    }
}

fn write_schedule(network: &mut Network, out: &mut Report) {
    let (schedule, allocation) = network.mac.with(|mac| (mac.schedule(), mac.allocation()));
    let Some(schedule) = schedule else {
        return out.field("schedule", "none until a beacon is heard");
    };
    out.schedule(&schedule);
    if let Some(allocation) = allocation {
        out.text("slots: ").gts_allocation(allocation).text("\n");
    }
}

//! What the shell tells of the node.

use core::cell::RefCell;

use dsme_lora::radio::Shared;
use lora_icn_board::update::Standing;
use lora_icn_board::{clock, sensors};
use lora_icn_console::{Board, Report};

use crate::app::{App, Network, Problem};

pub struct Reports(pub &'static RefCell<App>);

impl Reports {
    pub fn attend(&self) {
        self.0.borrow_mut().attend();
    }

    fn of_network(&self, out: &mut Report, report: fn(&mut Network, &mut Report)) {
        match &mut self.0.borrow_mut().network {
            Ok(network) => report(network, out),
            Err(Problem::Key(error)) => out.message("stopped", error),
            Err(Problem::Settings(error)) => out.message("stopped", error),
            Err(Problem::Setup(error)) => out.message("stopped", error),
        }
    }
}

impl Board for Reports {
    fn status(&mut self, out: &mut Report) {
        self.of_network(out, status);
        let bootloader = &self.0.borrow().port.bootloader;
        let temperature = sensors::centidegrees();
        let sign = if temperature < 0 { "-" } else { "" };
        let size = u32::from(temperature.unsigned_abs());
        out.key("temperature").text(sign).decimal(size / 100);
        out.text(".").digits(size % 100, 10, 2).text(" C\n");
        out.key("supply")
            .decimal(sensors::supply_mv().into())
            .text(" mV\n");
        if let Some([product, board]) = self.0.borrow().port.header().and_then(|it| it.names) {
            out.field("product", &product);
            out.field("board", &board);
        }
        out.number("version", bootloader.version());
        match bootloader.standing() {
            Standing::Settled => {}
            Standing::OnTrial => out.field("update", "on trial until the node registers"),
            Standing::RolledBack => out.field("update", "rolled back"),
        }
    }

    fn schedule(&mut self, out: &mut Report) {
        self.of_network(out, schedule);
    }

    fn counters(&mut self, out: &mut Report) {
        self.of_network(out, |network, out| {
            out.counters("node", network.node.counters().named());
            out.counters("mac", network.mac.with(|mac| mac.counters()).named());
            out.airtime(|band| network.mac.with(|mac| mac.airtime(band, clock::now())));
        });
    }
}

fn status(network: &mut Network, out: &mut Report) {
    let (common, status) = (network.settings.common(), network.node.status());
    out.key("stream");
    for component in [common.site().as_str(), common.name(), network.stream] {
        out.text("/").text(component);
    }
    out.text("\n");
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

fn schedule(network: &mut Network, out: &mut Report) {
    let (Some(schedule), lease) = network.mac.with(|mac| (mac.schedule(), mac.lease())) else {
        return out.field("schedule", "none until a beacon is heard");
    };
    out.schedule(&schedule);
    if let Some(lease) = lease {
        out.key("slots").lease(lease).text("\n");
    }
}

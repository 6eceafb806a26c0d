//! What the shell tells of the node.

use core::cell::RefCell;

use dsme_lora::radio::Shared;
use lora_icn_board::clock;
use lora_icn_console::{Board, Report};

use crate::app::{App, Network, Problem};
use crate::port::STREAM;

pub struct Reports(pub &'static RefCell<App>);

impl Reports {
    pub fn attend(&self) {
        self.0.borrow_mut().attend();
    }

    fn of_network(&self, out: &mut Report, report: fn(&mut Network, &mut Report)) {
        match &mut self.0.borrow_mut().network {
            Ok(network) => report(network, out),
            Err(Problem::Settings(error)) => out.field("stopped", error),
            Err(Problem::Setup(error)) => out.field("stopped", error),
        }
    }
}

impl Board for Reports {
    fn status(&mut self, out: &mut Report) {
        self.of_network(out, status);
        let sensors = &mut self.0.borrow_mut().port.sensors;
        let temperature = sensors.centidegrees();
        let sign = if temperature < 0 { "-" } else { "" };
        let size = u32::from(temperature.unsigned_abs());
        writeln!(out, "temperature: {sign}{}.{:02} C", size / 100, size % 100);
        writeln!(out, "supply: {} mV", u32::from(sensors.supply_mv()));
    }

    fn schedule(&mut self, out: &mut Report) {
        self.of_network(out, schedule);
    }

    fn counters(&mut self, out: &mut Report) {
        self.of_network(out, |network, out| {
            out.counters("node", &mut network.node.counters().named());
            out.counters("mac", &mut network.mac.with(|mac| mac.counters()).named());
            out.airtime(&mut |band| network.mac.with(|mac| mac.airtime(band, clock::now())));
        });
    }
}

fn status(network: &mut Network, out: &mut Report) {
    let (common, status) = (network.settings.common(), network.node.status());
    writeln!(out, "stream: /{}/{}/{STREAM}", common.site(), common.name());
    let state = match network.mac.with(|mac| mac.is_synchronised()) {
        false => "searching",
        true if status.registered => "registered",
        true => "joining",
    };
    out.field("state", &state);
    if let Some(refusal) = &status.refusal {
        out.field("refused", refusal);
    }
    if let Some([next, ..]) = status.next {
        out.number("next_reading", next);
    }
    out.number("backlog", status.backlog);
    out.number("boot", status.boot);
}

fn schedule(network: &mut Network, out: &mut Report) {
    let (Some(schedule), lease) = network.mac.with(|mac| (mac.schedule(), mac.lease())) else {
        return out.field("schedule", &"none until a beacon is heard");
    };
    out.schedule(&schedule);
    if let Some(lease) = lease {
        out.field("slots", &lora_icn_console::Slots(lease));
    }
}

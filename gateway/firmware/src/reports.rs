//! What the shell tells of the gateway.

use core::cell::RefCell;

use dsme_lora::radio::Shared;
use lora_icn_board::{clock, radio};
use lora_icn_console::{Board, Report};

use crate::app::{App, Network, Problem};
use crate::port::Port;

/// Nodes in one reply, which must fit the outbox.
const PAGE: usize = 25;

pub struct Reports(pub &'static RefCell<App>);

impl Reports {
    fn of_network(&self, out: &mut Report, report: impl FnOnce(&mut Network, &Port, &mut Report)) {
        let App { network, port, .. } = &mut *self.0.borrow_mut();
        match network {
            Ok(network) => report(network, port, out),
            Err(Problem::Key(error)) => out.message("stopped", error),
            Err(Problem::Settings(error)) => out.message("stopped", error),
            Err(Problem::Schedule(error)) => out.message("stopped", error),
            Err(Problem::Setup(error)) => out.message("stopped", error),
        }
    }
}

impl Board for Reports {
    fn status(&mut self, out: &mut Report) {
        self.of_network(out, status);
    }

    fn schedule(&mut self, out: &mut Report) {
        self.of_network(out, |network, _, out| {
            out.schedule(&network.mac.with(|mac| mac.schedule()));
            writeln!(out, "pan: {:#06x}", network.settings.pan());
        });
    }

    fn counters(&mut self, out: &mut Report) {
        self.of_network(out, |Network { gateway, mac, .. }, port, out| {
            out.counters("gateway", gateway.counters().named());
            out.counters("forwarder", gateway.forwarder_counters().named());
            out.counters(
                "line",
                port.link.counters().named().chain(port.counters.named()),
            );
            out.counters("mac", mac.with(|mac| mac.counters()).named());
            out.airtime(|band| mac.with(|mac| mac.airtime(band, clock::now())));
        });
    }

    fn other(&mut self, command: &str, argument: &str, out: &mut Report) -> bool {
        let skip = if argument.is_empty() {
            Ok(0)
        } else {
            argument.parse()
        };
        match (command, skip) {
            ("nodes", Ok(skip)) => {
                self.of_network(out, |net, port, out| nodes(net, port, skip, out))
            }
            ("nodes", Err(_)) => out.field("error", "give the number of nodes to skip: `nodes 25`"),
            _ => return false,
        }
        true
    }
}

fn status(network: &mut Network, _: &Port, out: &mut Report) {
    let (common, status) = (
        network.settings.common(),
        network.gateway.status(clock::now()),
    );
    writeln!(out, "prefix: /{}/{}", common.site(), common.name());
    let state = match status.is_full {
        _ if radio::failure().is_some() => "no radio",
        _ if status.flash_has_failed => "its flash has failed; replace the board",
        _ if status.needs_charter => "admits nobody",
        true => "full; start `lora-icn collect`, or `set sink none`",
        false => "running",
    };
    out.field("state", state);
    if status.needs_charter {
        out.field("charter", "none; `lora-icn site certify` installs one");
    } else if common.profile().secured {
        out.field("charter", "in force");
    }
    out.number("nodes", status.nodes);
    out.number("waiting", status.waiting);
    out.number("backlog", status.backlog);
    match status.utc {
        Some(micros) => out.message("unix_time", &(micros / 1_000_000)),
        None => out.field("unix_time", "unknown until a collector answers"),
    }
    out.number("boot", status.boot);
}

fn nodes(network: &mut Network, port: &Port, skip: usize, out: &mut Report) {
    let Network { gateway, mac, .. } = network;
    let mut nodes = gateway.nodes(clock::now(), port).skip(skip).peekable();
    if nodes.peek().is_none() {
        out.text("no nodes\n");
    }
    for node in nodes.by_ref().take(PAGE) {
        write!(out, "{}: heard {} s ago", node.name, node.silence.as_secs());
        if let Some(lease) = mac.with(|mac| mac.lease_of(node.device)) {
            out.text(", ").lease(lease);
        }
        out.text("\n");
    }
    if nodes.next().is_some() {
        writeln!(out, "`nodes {}` lists more", skip + PAGE);
    }
}

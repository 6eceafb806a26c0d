//! The gateway's replies to the shell's `status`, `schedule`, `counters` and `nodes`.

use core::cell::RefCell;

use dsme_lora::radio::Shared;
use lora_icn_board::{clock, radio};
use lora_icn_shell::{Firmware, Report};

use crate::app::App;
use crate::network::Network;
use crate::platform::GatewayPlatform;

/// The number of nodes in one reply to `nodes`. The reply must fit the text queue in
/// [`crate::outbox`].
const NODES_PER_REPLY: usize = 25;

/// Answers the shell's commands from the state of the running gateway.
pub(crate) struct GatewayReports(pub(crate) &'static RefCell<App>);

impl GatewayReports {
    /// Runs `write` if the network stack has started, and otherwise reports why it has not.
    fn with_network(
        &self,
        out: &mut Report,
        write: impl FnOnce(&mut Network, &GatewayPlatform, &mut Report),
    ) {
        let App {
            network, platform, ..
        } = &mut *self.0.borrow_mut();
        match network {
            Ok(network) => write(network, platform, out),
            Err(error) => out.message("stopped", error),
        }
    }
}

impl Firmware for GatewayReports {
    fn status(&mut self, out: &mut Report) {
        self.with_network(out, write_status);
    }

    fn schedule(&mut self, out: &mut Report) {
        self.with_network(out, |network, _, out| {
            out.schedule(&network.mac.with(|mac| mac.schedule()));
            writeln!(out, "pan: {:#06x}", network.settings.pan_id());
        });
    }

    fn counters(&mut self, out: &mut Report) {
        self.with_network(out, |Network { gateway, mac, .. }, platform, out| {
            out.counters("gateway", gateway.counters().named());
            out.counters("forwarder", gateway.forwarder_counters().named());
            out.counters(
                "line",
                platform
                    .link
                    .counters()
                    .named()
                    .chain(platform.counters.named()),
            );
            out.counters("mac", mac.with(|mac| mac.counters()).named());
            out.airtime(|band| mac.with(|mac| mac.duty_status(band, clock::now())));
        });
    }

    fn run_extra_command(&mut self, command: &str, argument: &str, out: &mut Report) -> bool {
        let skip = if argument.is_empty() {
            Ok(0)
        } else {
            argument.parse()
        };
        match (command, skip) {
            ("nodes", Ok(skip)) => self.with_network(out, |network, platform, out| {
                write_nodes(network, platform, skip, out)
            }),
            ("nodes", Err(_)) => out.field("error", "give the number of nodes to skip: `nodes 25`"),
            _ => return false,
        }
        true
    }
}

fn write_status(network: &mut Network, _: &GatewayPlatform, out: &mut Report) {
    let (common, status) = (
        network.settings.common(),
        network.gateway.status(clock::now()),
    );
    writeln!(out, "prefix: /{}/{}", common.site(), common.name());
    let state = match status.is_full {
        _ if radio::failure().is_some() => "no radio",
        _ if status.flash_has_failed => "its flash has failed; replace the board",
        _ if status.needs_access_list => "admits nobody",
        true => "full; start `lora-icn collect`, or `set sink none`",
        false => "running",
    };
    out.field("state", state);
    if status.needs_access_list {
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

fn write_nodes(network: &mut Network, platform: &GatewayPlatform, skip: usize, out: &mut Report) {
    let Network { gateway, mac, .. } = network;
    let mut nodes = gateway.nodes(clock::now(), platform).skip(skip).peekable();
    if nodes.peek().is_none() {
        out.text("no nodes\n");
    }
    for node in nodes.by_ref().take(NODES_PER_REPLY) {
        write!(out, "{}: heard {} s ago", node.name, node.silence.as_secs());
        if let Some(allocation) = mac.with(|mac| mac.allocation_of(node.device)) {
            out.text(", ").gts_allocation(allocation);
        }
        out.text("\n");
    }
    if nodes.next().is_some() {
        writeln!(out, "`nodes {}` lists more", skip + NODES_PER_REPLY);
    }
}

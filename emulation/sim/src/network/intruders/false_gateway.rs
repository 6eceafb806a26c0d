//! Simulates an impostor: a real gateway with the site's name, PAN id and schedule, under another
//! site key. Its operator lists every node of the site, and its serial line leads nowhere else.

use std::ops::Range;
use std::sync::Arc;

use dsme_lora::Schedule;
use micros::Instant;
use trust::{SecretKey, SoftwareCrypto};

use crate::error::RunError;
use crate::model::air::{Air, RadioOutcome};
use crate::model::random::Random;
use crate::network::gateway::GatewayBoard;
use crate::network::node::NodeBoard;
use crate::run_log::RunLog;
use crate::scenario::Scenario;

/// A gateway that tries to attract the site's nodes.
pub(crate) struct FalseGateway {
    pub radio: usize,
    gateway: GatewayBoard,
    /// When the gateway is switched on, or `Instant::NEVER` once it has been.
    on_at: Instant,
    /// When the gateway is switched off, or `Instant::NEVER` once it has been.
    off_at: Instant,
    operator_at: Instant,
    board_at: Instant,
    /// A log of its own, so that its counters are not added to those of the site's gateways.
    log: RunLog,
}

impl FalseGateway {
    pub(crate) fn new(
        radio: usize,
        active: Range<Instant>,
        scenario: &Scenario,
        schedule: Schedule,
        nodes: &[NodeBoard],
        mut random: Random,
    ) -> Self {
        let scenario = Scenario {
            site_key: SecretKey::generate(&SoftwareCrypto, &mut || random.bits()).0,
            ..scenario.clone()
        };
        let mut gateway = GatewayBoard::new(Arc::new(scenario), (0, radio), schedule, 1);
        for (index, node) in nodes.iter().enumerate() {
            gateway
                .operator
                .admit(Instant::ZERO, index, &node.board.secret);
        }
        Self {
            radio,
            gateway,
            on_at: active.start,
            off_at: active.end,
            operator_at: Instant::NEVER,
            board_at: Instant::NEVER,
            log: RunLog::default(),
        }
    }

    pub(crate) fn next_at(&self) -> Instant {
        let wire = self.operator_at.min(self.gateway.next_packet_at());
        self.on_at.min(self.off_at).min(self.board_at).min(wire)
    }

    /// Does the work that is due for the gateway and its operator.
    pub(crate) fn step(&mut self, now: Instant, air: &mut Air) -> Result<(), RunError> {
        let gateway = &mut self.gateway;
        if self.on_at <= now {
            (self.on_at, self.operator_at) = (Instant::NEVER, now);
            gateway.switch_on(now)?;
        }
        if self.off_at <= now {
            self.off_at = Instant::NEVER;
            gateway.switch_off(now, air, &mut self.log);
        }
        while let Some(packet) = gateway.pop_packet(now) {
            if gateway.operator.handle_packet(now, &packet) {
                self.operator_at = now;
            }
        }
        if self.operator_at <= now {
            let packet;
            (packet, self.operator_at) = gateway.operator.poll(now);
            if let Some(packet) = packet {
                gateway.send_from_host(now, &packet);
            }
        }
        self.run(now, air, None);
        Ok(())
    }

    /// Runs the gateway's board. `outcome` is the result of a radio operation that has just ended.
    pub(crate) fn run(&mut self, now: Instant, air: &mut Air, outcome: Option<RadioOutcome>) {
        self.board_at = self.gateway.run(now, air, outcome);
        self.gateway.take_arrivals();
    }

    /// Adds what the gateway has sent and captured to the intruders' counters.
    pub(crate) fn finish(mut self, now: Instant, log: &mut RunLog) {
        self.gateway.finish(now, &mut self.log);
        let counts = [
            ("gateway_mac", "frames_sent", "frames"),
            ("gateway", "registrations", "registrations"),
            ("gateway", "readings", "readings"),
        ];
        let read = |(part, name, renamed): (_, &str, _)| {
            let counts = self.log.counters.get(part);
            (renamed, counts.map_or(0, |counts| counts[name]))
        };
        log.count("intruders", counts.map(read));
    }
}

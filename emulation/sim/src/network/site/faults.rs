//! Applies the scenario's fault events to the parts of a site.

use icn_dsme::ResetCause;
use micros::Instant;

use super::{Site, Upstream};
use crate::error::RunError;
use crate::model::faults::{Component, FaultEvent};
use crate::network::notice::SiteEvent;

impl Site {
    /// Applies one event. A live run ignores faults of the forwarder and the sink, which are real.
    pub(super) fn apply_fault(
        &mut self,
        now: Instant,
        component: Component,
        event: FaultEvent,
    ) -> Result<(), RunError> {
        let (is_up, log) = (event == FaultEvent::Up, &mut self.log);
        match (component, &mut self.upstream) {
            (Component::Air, _) => self.air.set_jammed(!is_up),
            (Component::Gateway(index), _) => self.apply_to_gateway(now, index, event)?,
            (Component::Node(index), _) => {
                self.apply_to_node(now, index, event, ResetCause::PowerOn)?;
            }
            (Component::Wire, Upstream::External(link)) => link.set_up(is_up),
            (_, Upstream::External(_)) => return Ok(()),
            (Component::Wire, Upstream::Simulated(hosts, _)) => hosts.switch_wires(is_up),
            (Component::Sink, Upstream::Simulated(hosts, _)) => hosts.switch_sink(is_up, log),
            (Component::Forwarder, Upstream::Simulated(hosts, _)) => {
                hosts.switch_forwarder(is_up, log);
                if is_up {
                    self.upstream_restarted(now);
                }
            }
        }
        // Every board that starts with the run has an `Up` event at time zero, which is not shown.
        if now > Instant::ZERO {
            self.notify(now, component, SiteEvent::Fault(event));
        }
        Ok(())
    }

    fn apply_to_gateway(
        &mut self,
        now: Instant,
        index: usize,
        event: FaultEvent,
    ) -> Result<(), RunError> {
        let gateway = &mut self.gateways[index];
        match event {
            FaultEvent::Down => gateway.switch_off(now, &mut self.air, &mut self.log),
            FaultEvent::Replaced => gateway.board.replace(),
            FaultEvent::Renamed => {}
            FaultEvent::Up => gateway.switch_on(now)?,
            FaultEvent::Revoked => {
                let key = gateway.board.secret.clone();
                self.edit_node_lists(now, |operator| operator.revoke_gateway(&key));
            }
            FaultEvent::StuckBit(bit) => gateway.board.inject_stuck_bit(bit),
        }
        if let Upstream::Simulated(hosts, _) = &mut self.upstream {
            let gateway = &self.gateways[index];
            hosts.set_gateway_key(index, gateway.operator.managed_key(&gateway.board.secret));
        }
        self.operator_timers.set(index, now);
        self.run_gateway(now, index, None);
        Ok(())
    }

    /// Applies an event to a node. If the event boots the node, `cause` is the reset cause that its
    /// core gets.
    pub(super) fn apply_to_node(
        &mut self,
        now: Instant,
        index: usize,
        event: FaultEvent,
        cause: ResetCause,
    ) -> Result<(), RunError> {
        let node = &mut self.nodes[index];
        let leave = self.scenario.nodes[index].leave;
        let has_left = leave.is_some_and(|leave| Instant::ZERO + leave <= now);
        match event {
            FaultEvent::Down => {
                node.switch_off(now, &mut self.air, &mut self.log);
                self.restarts.set(index, Instant::NEVER);
            }
            FaultEvent::Replaced => self.replace_node(now, index),
            FaultEvent::Renamed => {
                let key = node.board.secret.clone();
                self.edit_node_lists(now, |operator| operator.rename(now, index, &key));
            }
            FaultEvent::Up if has_left => {}
            FaultEvent::Up => node.switch_on(now, &self.scenario, cause)?,
            FaultEvent::Revoked => {
                let key = node.board.secret.clone();
                self.edit_node_lists(now, |operator| operator.revoke(&key));
            }
            FaultEvent::StuckBit(bit) => node.board.inject_stuck_bit(bit),
        }
        if now >= self.scenario.readings_end(index) {
            self.nodes[index].stop_sampling();
        }
        self.run_node(now, index, None);
        Ok(())
    }

    /// Replaces a node's board, revokes the old board's key, and admits the new board.
    fn replace_node(&mut self, now: Instant, index: usize) {
        let node = &mut self.nodes[index];
        let old_key = node.board.secret.clone();
        node.replace();
        let new_key = node.board.secret.clone();
        let is_listed = self.scenario.nodes[index].is_listed;
        self.edit_node_lists(now, |operator| {
            operator.revoke(&old_key);
            if is_listed {
                operator.admit(now, index, &new_key);
            }
        });
    }
}

//! The radio of a node that runs outside the simulator, such as one built on the C library.

use dsme_lora::radio::Command;
use icn_dsme::Label;
use micros::Instant;
use trust::PublicKey;

use super::Site;
use crate::model::air::{RadioOutcome, Channel};
use crate::model::propagation::Position;

/// Near enough to be heard at every spreading factor.
const POSITION: Position = Position(100.0, 0.0);

pub struct Guest {
    pub radio: usize,
    /// Of its last operation, until that is taken.
    pub outcome: Option<RadioOutcome>,
}

impl Site {
    /// Lists the guest at every gateway, and gives it a radio.
    pub fn admit_guest(&mut self, now: Instant, name: &Label, key: PublicKey, signs: bool) {
        for (at, gateway) in self.gateways.iter_mut().enumerate() {
            gateway.operator.add_node(name.clone(), key, signs);
            self.operator_timers.set(at, now);
        }
        let (air, seed) = (&mut self.air, self.scenario.seed);
        self.guest.get_or_insert_with(|| Guest {
            radio: air.add_radio(POSITION, 0.0, seed),
            outcome: None,
        });
    }

    /// Drops what the guest's radio was doing, as a guest that has restarted needs.
    pub fn command_guest(&mut self, now: Instant, command: Command) {
        let Some(guest) = &mut self.guest else { return };
        guest.outcome = None;
        self.air.abort(now, guest.radio);
        let tuning = Channel {
            frequency_hz: command.frequency_hz,
            spreading_factor: command.spreading_factor,
            inverted: false,
        };
        let at = command.at.max(now);
        (self.air).start(now, guest.radio, at, tuning, command.operation);
    }

    pub fn interrupt_guest(&mut self, now: Instant) -> bool {
        (self.guest.as_ref()).is_some_and(|guest| self.air.interrupt(now, guest.radio))
    }

    pub fn take_guest_outcome(&mut self) -> Option<RadioOutcome> {
        self.guest.as_mut()?.outcome.take()
    }
}

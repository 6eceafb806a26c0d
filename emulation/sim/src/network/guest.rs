//! Provides the radio of the *guest*: one additional node whose code runs outside the simulator,
//! such as a node built on the C library.

use dsme_lora::radio::Command;
use micros::Instant;

use crate::model::air::{Air, Channel, RadioOutcome};
use crate::model::propagation::Position;

/// The guest is near enough to the gateway to be in range at every spreading factor.
const POSITION: Position = Position(100.0, 0.0);

/// The guest's radio. Its clock has no error.
pub(crate) struct Guest {
    radio: usize,
    /// The outcome of the radio's last operation, until it is taken.
    outcome: Option<RadioOutcome>,
}

impl Guest {
    /// Adds the guest's radio to the channel.
    pub(super) fn new(air: &mut Air, seed: u64) -> Self {
        Self {
            radio: air.add_radio(POSITION, 0.0, seed),
            outcome: None,
        }
    }

    pub(super) fn has_radio(&self, radio: usize) -> bool {
        self.radio == radio
    }

    /// Starts an operation. The previous operation is abandoned, because a guest that has
    /// restarted no longer waits for it.
    pub(crate) fn start(&mut self, now: Instant, air: &mut Air, command: Command) {
        self.outcome = None;
        air.abort(now, self.radio);
        let channel = Channel {
            frequency_hz: command.frequency_hz,
            spreading_factor: command.spreading_factor,
            inverted: false,
        };
        let at = command.at.max(now);
        air.start(now, self.radio, at, channel, command.operation);
    }

    /// Closes the receive window unless a frame is arriving, and returns whether it did.
    pub(crate) fn interrupt(&self, now: Instant, air: &mut Air) -> bool {
        air.interrupt(now, self.radio)
    }

    pub(super) fn handle_radio(&mut self, outcome: RadioOutcome) {
        self.outcome = Some(outcome);
    }

    pub(crate) fn take_outcome(&mut self) -> Option<RadioOutcome> {
        self.outcome.take()
    }
}

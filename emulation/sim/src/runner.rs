//! Steps a simulated network through virtual time, from one event to the next.

use micros::Instant;

use crate::error::RunError;
use crate::report::Report;
use crate::scenario::Scenario;

/// A run that takes more steps than this at one instant is reported as stuck. Even the largest site
/// needs far fewer.
const MAX_STEPS_PER_INSTANT: u32 = 1_000_000;

/// A network that a [`Runner`] can run: a LoRa-ICN site or the LoRaWAN model.
pub(crate) trait Simulation {
    /// Returns the time of the next event. A time in the past means at once.
    fn next_at(&mut self) -> Instant;

    /// Handles one event that is due.
    fn step(&mut self, now: Instant) -> Result<(), RunError>;

    /// Stops producing readings and measuring power. It is called once, at the scenario's
    /// `duration` or when the run is ended before that.
    fn stop_producing(&mut self, now: Instant);

    /// Ends the run and returns its results.
    fn into_report(self, now: Instant) -> Report;
}

/// A simulation with its virtual clock.
pub(crate) struct Runner<S> {
    pub simulation: S,
    now: Instant,
    /// The scenario's `duration`, or `None` once production has stopped.
    stop_at: Option<Instant>,
}

impl<S: Simulation> Runner<S> {
    pub(crate) fn new(simulation: S, scenario: &Scenario) -> Self {
        Self {
            simulation,
            now: Instant::ZERO,
            stop_at: Some(Instant::ZERO + scenario.duration),
        }
    }

    pub(crate) fn now(&self) -> Instant {
        self.now
    }

    /// Returns the time of the next event, which is never in the past.
    pub(crate) fn next_at(&mut self) -> Instant {
        self.simulation
            .next_at()
            .min(self.stop_at.unwrap_or(Instant::NEVER))
            .max(self.now)
    }

    /// Handles every event up to and including `end`.
    pub(crate) fn advance(&mut self, end: Instant) -> Result<(), RunError> {
        let mut steps = 0;
        loop {
            let next = self.next_at();
            if next > end {
                self.now = self.now.max(end);
                return Ok(());
            }
            steps = if next == self.now { steps + 1 } else { 0 };
            if steps > MAX_STEPS_PER_INSTANT {
                return Err(RunError::Stuck(next - Instant::ZERO));
            }
            self.now = next;
            match self.stop_at.take_if(|at| *at == next) {
                Some(_) => self.simulation.stop_producing(next),
                None => self.simulation.step(next)?,
            }
        }
    }

    /// Ends the run at the current time, and returns its results.
    pub(crate) fn finish(mut self) -> Report {
        if self.stop_at.is_some() {
            self.simulation.stop_producing(self.now);
        }
        self.simulation.into_report(self.now)
    }
}

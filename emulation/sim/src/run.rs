//! Drives a network through virtual time.

use micros::{Duration, Instant};

use crate::lorawan::LorawanNetwork;
use crate::network::Site;
use crate::report::Report;
use crate::scenario::{Network, Scenario, format_duration};

/// Times that a run tells its progress.
const PROGRESS_STEPS: u64 = 1000;

/// Far more than all nodes together do at one instant. Past it, time will never move on.
const MAX_STEPS_PER_INSTANT: u32 = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    pub now: Duration,
    pub end: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RunError {
    #[error(
        "the run is stuck at {}, which is a bug in LoRa-ICN; please report it with the scenario",
        format_duration(*.0)
    )]
    Stuck(Duration),
    #[error("{board} cannot start: {cause}")]
    Boot { board: String, cause: String },
    #[error("the LoRaWAN model speaks no NDN, so it cannot run live; set network = \"lora-icn\"")]
    NotLive,
}

/// A network of any kind.
pub(crate) trait Simulation {
    /// When the next thing happens. A time that has passed means now.
    fn next_at(&mut self) -> Instant;

    /// Does one thing that is due.
    fn step(&mut self, now: Instant) -> Result<(), RunError>;

    /// Called once, at the scenario's `duration`.
    fn stop_producing(&mut self, now: Instant);

    fn into_report(self, now: Instant) -> Report;
}

pub(crate) struct Runner<W> {
    pub simulation: W,
    pub now: Instant,
    /// The scenario's `duration`, until it has come.
    stop_at: Option<Instant>,
}

impl<W: Simulation> Runner<W> {
    pub fn new(world: W, scenario: &Scenario) -> Self {
        Self {
            simulation: world,
            now: Instant::ZERO,
            stop_at: Some(Instant::ZERO + scenario.duration),
        }
    }

    pub fn next_at(&mut self) -> Instant {
        self.simulation
            .next_at()
            .min(self.stop_at.unwrap_or(Instant::NEVER))
            .max(self.now)
    }

    /// Does all that is due up to `end`, and at it.
    pub fn advance(&mut self, end: Instant) -> Result<(), RunError> {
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

    pub fn finish(mut self) -> Report {
        if self.stop_at.is_some() {
            self.simulation.stop_producing(self.now);
        }
        self.simulation.into_report(self.now)
    }
}

/// Runs a scenario to its end, as fast as it will go.
pub fn run(scenario: &Scenario, progress: impl FnMut(Progress)) -> Result<Report, RunError> {
    match scenario.network {
        Network::LoraIcn(schedule) => {
            run_to_end(Site::with_hosts(scenario, schedule), scenario, progress)
        }
        Network::Lorawan => run_to_end(LorawanNetwork::new(scenario), scenario, progress),
    }
}

fn run_to_end(
    world: impl Simulation,
    scenario: &Scenario,
    mut progress: impl FnMut(Progress),
) -> Result<Report, RunError> {
    let (mut runner, end) = (Runner::new(world, scenario), scenario.end());
    for step in 1..=PROGRESS_STEPS {
        let now = end * step / PROGRESS_STEPS;
        runner.advance(Instant::ZERO + now)?;
        progress(Progress { now, end });
    }
    Ok(runner.finish())
}

//! Runs a whole scenario in virtual time, as fast as the processor allows.

use micros::{Duration, Instant};

use crate::error::RunError;
use crate::lorawan::LorawanNetwork;
use crate::network::Site;
use crate::report::Report;
use crate::runner::{Runner, Simulation};
use crate::scenario::{Network, Scenario};

/// How many times a run reports its progress.
const PROGRESS_STEPS: u64 = 1000;

/// How far a run has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// The virtual time that has been simulated.
    pub now: Duration,
    /// The virtual time at which the run ends.
    pub end: Duration,
}

/// Runs a scenario to its end, and returns the results. `progress` is called at even intervals of
/// virtual time.
pub fn run(scenario: &Scenario, progress: impl FnMut(Progress)) -> Result<Report, RunError> {
    match scenario.network {
        Network::LoraIcn(schedule) => {
            run_to_end(Site::with_hosts(scenario, schedule), scenario, progress)
        }
        Network::Lorawan => run_to_end(LorawanNetwork::new(scenario), scenario, progress),
    }
}

fn run_to_end(
    simulation: impl Simulation,
    scenario: &Scenario,
    mut progress: impl FnMut(Progress),
) -> Result<Report, RunError> {
    let (mut runner, end) = (Runner::new(simulation, scenario), scenario.end());
    for step in 1..=PROGRESS_STEPS {
        let now = end * step / PROGRESS_STEPS;
        runner.advance(Instant::ZERO + now)?;
        progress(Progress { now, end });
    }
    Ok(runner.finish())
}

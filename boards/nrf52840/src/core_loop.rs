//! The loop that runs a protocol core, the node's or the gateway's, in thread mode.

use embassy_futures::select::select;
use embassy_futures::yield_now;
use lora_icn_boot::watchdog;
use micros::{Duration, Instant};

use crate::flash::Progress;
use crate::{clock, wake};

/// The longest that the core sleeps. Each step feeds the watchdog, so this must be well within the
/// watchdog's period. Lowering it costs energy for wake-ups.
const MAX_SLEEP: Duration = Duration::from_secs(30);

/// The result of polling a protocol core once.
pub struct CoreStep {
    /// When the core wants to be polled next.
    pub deadline: Instant,
    /// How far the core's flash operation has come, if it has one.
    pub flash: Option<Progress>,
}

/// Runs a protocol core for ever.
///
/// `step` must poll the core and advance its flash operation. It is called at the core's deadline,
/// after [`wake_core`](crate::wake_core), and at once while a flash operation is making progress.
/// If the core could not be started, `step` returns `None`, and the board stays up for its shell.
pub async fn run_core(mut step: impl FnMut() -> Option<CoreStep>) -> ! {
    loop {
        let deadline = match step() {
            Some(step) => match step.flash {
                Some(Progress::Done | Progress::Partial) => Instant::ZERO,
                Some(Progress::Blocked) | None => step.deadline,
            },
            None => {
                // Normally the radio task feeds the watchdog, but it has not been started.
                watchdog::feed();
                Instant::NEVER
            }
        };
        let now = clock::now();
        if deadline <= now {
            yield_now().await;
        } else {
            let alarm = clock::until(deadline.min(now + MAX_SLEEP));
            select(wake::core_woken(), alarm).await;
        }
    }
}

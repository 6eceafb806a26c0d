//! The task that runs the node core, and the state that it shares with the shell's task.

use core::cell::RefCell;

use dsme_lora::radio::Shared;
use lora_icn_board::flash::Progress;
use lora_icn_board::{CoreStep, Led, clock};
use micros::{Duration, Instant};

use crate::network::{Network, StartError};
use crate::platform::NodePlatform;

/// How long the status LED stays in use after a reset, a keystroke or a press of the button. It is
/// dark otherwise, because it draws many times as much current as the rest of the node.
const LED_TIME: Duration = Duration::from_secs(600);

/// How long a fetch that the method `fetch` has started keeps trying.
const FETCH_LIFETIME: Duration = Duration::from_secs(600);

/// The state that the core's task and the shell's task share, through a [`RefCell`]. Neither task
/// may keep it borrowed across an `await`.
pub(crate) struct App {
    pub(crate) network: Result<Network, StartError>,
    pub(crate) platform: &'static mut NodePlatform,
    /// Lit while the MAC is synchronised, until `led_until`.
    status_led: Led,
    led_until: Instant,
}

impl App {
    pub(crate) fn new(
        network: Result<Network, StartError>,
        platform: &'static mut NodePlatform,
        status_led: Led,
    ) -> Self {
        Self {
            network,
            platform,
            status_led,
            led_until: Instant::ZERO,
        }
    }

    /// Puts the status LED into use for a while, because someone is at the board.
    pub(crate) fn handle_user_activity(&mut self) {
        self.led_until = clock::now() + LED_TIME;
        lora_icn_board::wake_core();
    }

    /// Polls the core and advances its flash operation. Returns `None` if the core did not start.
    fn step(&mut self) -> Option<CoreStep> {
        let Network { node, mac, .. } = self.network.as_mut().ok()?;
        let now = clock::now();
        let mut deadline = node.poll(now, mac, self.platform);
        if let Some(name) = self.platform.methods.take_fetch_request() {
            deadline = now;
            let started = node.fetch(now, name.as_name(), FETCH_LIFETIME, mac, self.platform);
            if started.is_err() {
                self.platform.methods.end_fetch(None);
            }
        }
        let is_lit = now < self.led_until && mac.with(|mac| mac.is_synchronised());
        self.status_led.set(is_lit);
        mac.wake_radio();
        let flash = node.flash_op().map(|op| self.platform.advance_flash(op));
        if flash == Some(Progress::Done) {
            node.flash_done();
        }
        Some(CoreStep { deadline, flash })
    }
}

#[embassy_executor::task]
pub(crate) async fn run(app: &'static RefCell<App>) {
    lora_icn_board::run_core(|| app.borrow_mut().step()).await
}

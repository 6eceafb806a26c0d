//! The task that runs the gateway core, and the state that it shares with the host link's task.

use core::cell::RefCell;

use lora_icn_board::flash::Progress;
use lora_icn_board::{CoreStep, Led, clock, radio};
use lora_icn_shell::Report;

use crate::network::{Network, StartError};
use crate::outbox;
use crate::platform::GatewayPlatform;

/// The state that the core's task and the host link's task share, through a [`RefCell`]. Neither
/// task may keep it borrowed across an `await`.
pub(crate) struct App {
    pub(crate) network: Result<Network, StartError>,
    pub(crate) platform: &'static mut GatewayPlatform,
    radio_indicator: RadioIndicator,
}

impl App {
    pub(crate) fn new(
        network: Result<Network, StartError>,
        platform: &'static mut GatewayPlatform,
        status_led: Led,
    ) -> Self {
        Self {
            network,
            platform,
            radio_indicator: RadioIndicator {
                led: status_led,
                was_failing: false,
            },
        }
    }

    /// Passes an NDN packet from the host to the core.
    #[inline(never)]
    pub(crate) fn handle_packet(&mut self, packet: &[u8]) {
        if let Ok(Network { gateway, mac, .. }) = &mut self.network {
            gateway.handle_packet(clock::now(), packet, mac, self.platform);
        }
    }

    /// Handles a restart of the host's bridge. The new bridge has no routes to the gateway, and has
    /// not requested a capture.
    pub(crate) fn handle_host_restart(&mut self) {
        if let Ok(network) = &mut self.network {
            network.gateway.handle_upstream_restart();
            network.mac.stop_capture();
        }
    }

    /// Handles the host's request for copies of the radio's frames.
    pub(crate) fn handle_capture_request(&mut self) {
        if let Ok(network) = &mut self.network {
            network.mac.start_capture(&self.platform.link);
        }
    }

    /// Polls the core and advances its flash operation. Returns `None` if the core did not start.
    fn step(&mut self) -> Option<CoreStep> {
        let Network { gateway, mac, .. } = self.network.as_mut().ok()?;
        let deadline = gateway.poll(clock::now(), mac, self.platform);
        mac.wake_radio();
        mac.forward_captured_frames(&self.platform.link);
        self.radio_indicator.update();
        let flash = gateway.flash_op().map(|op| self.platform.log.advance(op));
        if flash == Some(Progress::Done) {
            gateway.flash_done();
        }
        Some(CoreStep { deadline, flash })
    }
}

/// Shows the user whether the radio works.
struct RadioIndicator {
    /// Lit while the radio works.
    led: Led,
    was_failing: bool,
}

impl RadioIndicator {
    /// Sets the LED, and prints a line if the radio has failed or recovered since the last call.
    fn update(&mut self) {
        let failure = radio::failure();
        self.led.set(failure.is_none());
        let was_failing = core::mem::replace(&mut self.was_failing, failure.is_some());
        match failure {
            Some(error) if !was_failing => {
                Report::new(&mut outbox::queue_text).message("radio", &error);
            }
            None if was_failing => outbox::queue_text("radio: ok\n"),
            _ => {}
        }
    }
}

#[embassy_executor::task]
pub(crate) async fn run(app: &'static RefCell<App>) {
    lora_icn_board::run_core(|| app.borrow_mut().step()).await
}

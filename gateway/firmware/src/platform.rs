//! Implements the gateway core's [`Platform`] with the board's flash and the link to the host.

use ethos::Link;
use journal::flash::Flash;
use lora_icn_board::flash::FlashRegion;
use lora_icn_board::{CRYPTO, Random};
use lora_icn_gateway::{Event, Platform};
use lora_icn_shell::Report;
use static_cell::StaticCell;

use crate::outbox;

micros::counters! {
    /// Counts of faults on the serial line, beyond those that ethos counts.
    pub struct Counters {
        /// Times that bytes from the host were lost because the board was too busy to read them.
        overruns,
    }
}

/// Everything that the gateway core uses of the board, apart from the radio.
pub(crate) struct GatewayPlatform {
    pub(crate) log: FlashRegion,
    pub(crate) link: Link,
    pub(crate) counters: Counters,
    random: Random,
}

impl GatewayPlatform {
    /// Builds the platform in a static. Panics if it is called a second time.
    #[inline(never)]
    pub(crate) fn init(log: FlashRegion, random: Random, chip_id: u64) -> &'static mut Self {
        static PLATFORM: StaticCell<GatewayPlatform> = StaticCell::new();
        let [first, _, _, a, b, c, d, e] = chip_id.to_be_bytes();
        PLATFORM.init(Self {
            log,
            // The two low bits mark the Ethernet address as individual and locally administered.
            link: Link::new([first & !0b01 | 0b10, a, b, c, d, e]),
            counters: Counters::default(),
            random,
        })
    }
}

impl Flash for GatewayPlatform {
    fn pages(&self) -> u32 {
        self.log.pages()
    }

    fn read(&self, offset: u32, buffer: &mut [u8]) {
        self.log.read(offset, buffer);
    }
}

impl Platform for GatewayPlatform {
    fn random(&mut self) -> u64 {
        self.random.next_u64()
    }

    fn crypto(&self) -> &dyn trust::Crypto {
        &CRYPTO
    }

    fn send(&mut self, packet: &[u8]) -> bool {
        self.link.emit_packet(packet).is_ok_and(outbox::queue_frame)
    }

    fn handle_event(&mut self, event: Event<'_>) {
        let console = &mut outbox::queue_text;
        let mut out = Report::new(console);
        match event {
            Event::Registered { node } => writeln!(out, "{node} registered"),
            Event::Refused { node, reason } => writeln!(out, "{node} refused: {reason}"),
            Event::Expired { node } => writeln!(out, "{node} is gone"),
            Event::AccessListInstalled => writeln!(out, "a new access list is in force"),
            _ => {}
        }
    }
}

//! The board, as the gateway core sees it.

use ethos::Link;
use journal::flash::Flash;
use lora_icn_board::flash::Region;
use lora_icn_board::{Engine, Random};
use lora_icn_console::Report;
use lora_icn_gateway::Event;
use static_cell::StaticCell;

use crate::outbox;

micros::counters! {
    pub struct Counters {
        /// Times that bytes from the host were lost because the board was too busy to take them.
        overruns,
    }
}

pub struct Port {
    pub log: Region,
    pub link: Link,
    pub counters: Counters,
    random: Random,
}

impl Port {
    /// Call it once.
    #[inline(never)]
    pub fn take(log: Region, random: Random, chip_id: u64) -> &'static mut Self {
        static PORT: StaticCell<Port> = StaticCell::new();
        let [first, _, _, a, b, c, d, e] = chip_id.to_be_bytes();
        PORT.init(Self {
            log,
            // An individual, locally administered address.
            link: Link::new([first & !0b01 | 0b10, a, b, c, d, e]),
            counters: Counters::default(),
            random,
        })
    }
}

impl Flash for Port {
    fn pages(&self) -> u32 {
        self.log.pages()
    }

    fn read(&self, offset: u32, buffer: &mut [u8]) {
        self.log.read(offset, buffer);
    }
}

impl lora_icn_gateway::Port for Port {
    fn random(&mut self) -> u64 {
        self.random.next_u64()
    }

    fn crypto(&self) -> &dyn trust::Crypto {
        &Engine
    }

    fn send(&mut self, packet: &[u8]) -> bool {
        self.link.packet(packet).is_ok_and(outbox::frame)
    }

    fn event(&mut self, event: Event<'_>) {
        let console = &mut outbox::text;
        let mut out = Report::new(console);
        match event {
            Event::Registered { node } => writeln!(out, "{node} registered"),
            Event::Refused { node, reason } => writeln!(out, "{node} refused: {reason}"),
            Event::Expired { node } => writeln!(out, "{node} is gone"),
            Event::Chartered => writeln!(out, "a new charter is in force"),
            _ => {}
        }
    }
}

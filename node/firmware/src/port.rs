//! The board, as the node core sees it.

use journal::flash::{Flash, FlashOp, PAGE_SIZE};
use lora_icn_board::flash::{Progress, Region};
use lora_icn_board::update::{Bootloader, Standing};
use lora_icn_board::{Engine, Led, Random, sensors};
use lora_icn_node::{
    Boot, CallError, Event, FLASH_PAGES, Firmware, ImageHeader, Mismatch, STAGING_PAGES, Sensor,
    Target,
};

use crate::console::{self, CONFIGURED};
use crate::methods::Methods;

/// The core sees one flash: the log, then the staging region.
const LOG_SIZE: u32 = FLASH_PAGES * PAGE_SIZE;

pub struct Attached {
    pub stream: &'static str,
    pub size: u16,
    pub sensor: &'static mut dyn Sensor,
}

pub struct Port {
    log: Region,
    staging: Region,
    pub attached: Attached,
    pub methods: Methods,
    pub bootloader: Bootloader,
    random: Random,
}

impl Port {
    pub fn new(log: Region, attached: Attached, random: Random, led: Led) -> Self {
        Self {
            log,
            staging: const { Region::staging(STAGING_PAGES, FLASH_PAGES) },
            attached,
            methods: Methods::new(led),
            bootloader: Bootloader::take(),
            random,
        }
    }

    /// The running image's.
    pub fn header(&self) -> Option<ImageHeader> {
        ImageHeader::find(&self.bootloader.header::<{ ImageHeader::LEN }>())
    }

    /// As [`Region::advance`].
    pub fn advance(&mut self, mut op: FlashOp<'_>) -> Progress {
        let (place, log_end) = match &mut op {
            FlashOp::Write { offset, .. } => (offset, LOG_SIZE),
            FlashOp::Erase { page } => (page, FLASH_PAGES),
        };
        if *place < log_end {
            return self.log.advance(op);
        }
        *place -= log_end;
        self.staging.advance(op)
    }
}

impl Flash for Port {
    fn pages(&self) -> u32 {
        FLASH_PAGES + STAGING_PAGES
    }

    fn read(&self, offset: u32, buffer: &mut [u8]) {
        match offset.checked_sub(LOG_SIZE) {
            None => self.log.read(offset, buffer),
            Some(offset) => self.staging.read(offset, buffer),
        }
    }
}

impl lora_icn_node::Port for Port {
    fn sensor(&mut self, _stream: usize) -> &mut dyn Sensor {
        self.attached.sensor
    }

    fn supply_mv(&mut self) -> Option<u16> {
        Some(sensors::supply_mv())
    }

    fn random(&mut self) -> u64 {
        self.random.next_u64()
    }

    fn crypto(&self) -> &dyn trust::Crypto {
        &Engine
    }

    fn event(&mut self, event: Event<'_>) {
        match event {
            Event::Fetched { content, .. } => self.methods.end_fetch(Some(content)),
            Event::Unanswered => self.methods.end_fetch(None),
            Event::Configured {
                interval: Some(interval),
                max_delay,
            } => CONFIGURED.signal((interval, max_delay)),
            _ => {}
        }
        console::announce(&event);
    }

    fn call(
        &mut self,
        method: &str,
        argument: &[u8],
        result: &mut [u8],
    ) -> Result<usize, CallError> {
        let answer = self.methods.call(method, argument)?;
        let place = result.get_mut(..answer.len()).ok_or(CallError::Failed)?;
        place.copy_from_slice(answer);
        Ok(answer.len())
    }

    fn firmware(&self) -> Option<Firmware> {
        Some(Firmware {
            version: self.bootloader.version(),
            is_on_trial: self.bootloader.standing() == Standing::OnTrial,
        })
    }

    fn check_target(&self, target: Target) -> Result<(), Mismatch> {
        (self.header().map_or(Target::UNNAMED, |it| it.target())).check(target)
    }

    fn boot(&mut self, request: Boot) -> bool {
        match request {
            Boot::Try { len } => self.bootloader.try_staged(len),
            Boot::Keep => {
                self.bootloader.keep();
                true
            }
            Boot::Restart => lora_icn_board::reboot(),
            _ => false,
        }
    }
}

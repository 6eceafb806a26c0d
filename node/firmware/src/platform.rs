//! Implements the node core's [`Platform`] with the board's flash, sensor and bootloader.

use journal::flash::{Flash, FlashOp, PAGE_SIZE};
use lora_icn_board::flash::{FlashRegion, Progress};
use lora_icn_board::update::{Bootloader, ImageState};
use lora_icn_board::{CRYPTO, Led, Random, measure};
use lora_icn_node::{
    BootRequest, CallError, Event, FLASH_PAGES, ImageHeader, Platform, RunningFirmware,
    STAGING_PAGES, Sensor, Target, TargetMismatch,
};

use crate::methods::Methods;
use crate::notices;

/// The size of the log in bytes. The core addresses the log and the staging region as one flash,
/// with the staging region starting at this offset.
const LOG_SIZE: u32 = FLASH_PAGES * PAGE_SIZE;

/// The node's sensor and its stream.
pub(crate) struct AttachedSensor {
    pub(crate) stream: &'static str,
    /// The length of the longest value, in bytes.
    pub(crate) value_size: u16,
    pub(crate) sensor: &'static mut dyn Sensor,
}

/// Everything that the node core uses of the board, apart from the radio.
pub(crate) struct NodePlatform {
    log: FlashRegion,
    staging: FlashRegion,
    pub(crate) attached: AttachedSensor,
    pub(crate) methods: Methods,
    pub(crate) bootloader: Bootloader,
    random: Random,
}

impl NodePlatform {
    pub(crate) fn new(
        log: FlashRegion,
        attached: AttachedSensor,
        random: Random,
        user_led: Led,
    ) -> Self {
        Self {
            log,
            staging: const { FlashRegion::staging(STAGING_PAGES, FLASH_PAGES) },
            attached,
            methods: Methods::new(user_led),
            bootloader: Bootloader::read(),
            random,
        }
    }

    /// Returns the running image's header.
    pub(crate) fn image_header(&self) -> Option<ImageHeader> {
        ImageHeader::find(&self.bootloader.header::<{ ImageHeader::LEN }>())
    }

    /// Passes a flash operation to [`FlashRegion::advance`] of the region that it falls in.
    pub(crate) fn advance_flash(&mut self, mut op: FlashOp<'_>) -> Progress {
        let (position, log_end) = match &mut op {
            FlashOp::Write { offset, .. } => (offset, LOG_SIZE),
            FlashOp::Erase { page } => (page, FLASH_PAGES),
        };
        if *position < log_end {
            return self.log.advance(op);
        }
        *position -= log_end;
        self.staging.advance(op)
    }
}

impl Flash for NodePlatform {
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

impl Platform for NodePlatform {
    fn sensor(&mut self, _stream: usize) -> &mut dyn Sensor {
        self.attached.sensor
    }

    fn supply_mv(&mut self) -> Option<u16> {
        Some(measure::supply_mv())
    }

    fn random(&mut self) -> u64 {
        self.random.next_u64()
    }

    fn crypto(&self) -> &dyn trust::Crypto {
        &CRYPTO
    }

    fn handle_event(&mut self, event: Event<'_>) {
        match event {
            Event::Fetched { content, .. } => self.methods.end_fetch(Some(content)),
            Event::Unanswered => self.methods.end_fetch(None),
            _ => {}
        }
        notices::post(&event);
    }

    fn call_method(
        &mut self,
        method: &str,
        argument: &[u8],
        result: &mut [u8],
    ) -> Result<usize, CallError> {
        let answer = self.methods.call(method, argument)?;
        let result = result.get_mut(..answer.len()).ok_or(CallError::Failed)?;
        result.copy_from_slice(answer);
        Ok(answer.len())
    }

    fn firmware(&self) -> Option<RunningFirmware> {
        Some(RunningFirmware {
            version: self.bootloader.version(),
            is_on_trial: self.bootloader.image_state() == ImageState::OnTrial,
        })
    }

    fn check_target(&self, target: Target) -> Result<(), TargetMismatch> {
        let header = self.image_header();
        let own_target = header.map_or(Target::UNNAMED, |header| header.target());
        own_target.check(target)
    }

    fn request_boot(&mut self, request: BootRequest) -> bool {
        match request {
            BootRequest::TryImage { len } => self.bootloader.request_swap(len),
            BootRequest::KeepImage => {
                self.bootloader.confirm_image();
                true
            }
            BootRequest::Restart => lora_icn_board::reboot(),
            _ => false,
        }
    }
}

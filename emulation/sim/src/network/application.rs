//! What a simulated node runs besides the core: the firmware's methods, and its bootloader.

use control::image::{Header, STOCK_BOARD, STOCK_PRODUCT};
use journal::flash::{Flash, PAGE_SIZE};
use lora_icn_node::{CallError, FLASH_PAGES, RunningFirmware, TargetMismatch, Target};
use ndn::NameBuf;

/// The version that a node is flashed with.
const FIRST_VERSION: u32 = 1;

/// What a restart loses.
#[derive(Default)]
pub struct Methods {
    led: bool,
    /// To be fetched once the core has been polled.
    pub pending_fetch: Option<NameBuf>,
    pub is_fetching: bool,
    pub fetched: Option<Vec<u8>>,
}

impl Methods {
    pub fn call(
        &mut self,
        method: &str,
        argument: &[u8],
        result: &mut [u8],
    ) -> Result<usize, CallError> {
        let answer: &[u8] = match (method, argument) {
            ("led", b"on" | b"off" | b"") => {
                self.led = if argument.is_empty() {
                    self.led
                } else {
                    argument == b"on"
                };
                if self.led { b"on" } else { b"off" }
            }
            ("fetch", _) if self.is_fetching => return Err(CallError::Failed),
            ("fetch", _) => {
                let name = str::from_utf8(argument)
                    .ok()
                    .and_then(|name| name.parse().ok());
                (self.pending_fetch, self.fetched) = (Some(name.ok_or(CallError::BadArgument)?), None);
                b""
            }
            ("fetched", b"") => self.fetched.as_ref().ok_or(CallError::Failed)?,
            ("led" | "fetched", _) => return Err(CallError::BadArgument),
            _ => return Err(CallError::UnknownMethod),
        };
        let len = answer.len().min(result.len());
        result[..len].copy_from_slice(&answer[..len]);
        Ok(len)
    }
}

/// Swaps images at a start, as `embassy-boot` does. It keeps only their versions.
pub struct Bootloader {
    running: u32,
    /// The image for the next start, and its length.
    next: Option<(u32, u32)>,
    is_on_trial: bool,
}

impl Bootloader {
    pub const FLASHED: Self = Self {
        running: FIRST_VERSION,
        next: None,
        is_on_trial: false,
    };

    pub fn firmware(&self) -> RunningFirmware {
        RunningFirmware {
            version: self.running,
            is_on_trial: self.is_on_trial,
        }
    }

    pub fn try_image(&mut self, image: &[u8]) -> bool {
        self.next = Header::find(image).map(|header| (header.version, image.len() as u32));
        self.next.is_some()
    }

    pub fn keep(&mut self) {
        (self.next, self.is_on_trial) = (None, false);
    }

    /// The pages that the next start erases and writes.
    pub fn pages_to_swap(&self) -> u32 {
        self.next.map_or(0, |(_, len)| 2 * len.div_ceil(PAGE_SIZE))
    }

    pub fn start(&mut self) {
        if let Some((version, len)) = self.next.take() {
            let old = std::mem::replace(&mut self.running, version);
            self.is_on_trial = !self.is_on_trial;
            self.next = self.is_on_trial.then_some((old, len));
        }
    }
}

/// A node that the scenario gives no product or board stands for the stock one of any release, so
/// it also takes an image that names neither.
pub fn check_target(own: Option<Target>, offered: Target) -> Result<(), TargetMismatch> {
    match own {
        Some(own) => own.check(offered),
        None if offered == Target::UNNAMED => Ok(()),
        None => Target::from_names(STOCK_PRODUCT, STOCK_BOARD).check(offered),
    }
}

/// The first bytes of a node's staging region.
pub fn read_staged(flash: &dyn Flash, len: u32) -> Vec<u8> {
    let mut bytes = vec![0; len as usize];
    for (page, piece) in (FLASH_PAGES..).zip(bytes.chunks_mut(PAGE_SIZE as usize)) {
        flash.read(page * PAGE_SIZE, piece);
    }
    bytes
}

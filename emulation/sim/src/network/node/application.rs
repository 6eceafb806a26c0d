//! Stands in for what a node's firmware adds to the core: the methods that commands call, and the
//! bootloader.

use control::image::{Header, STOCK_BOARD, STOCK_PRODUCT};
use journal::flash::{Flash, PAGE_SIZE};
use lora_icn_node::{CallError, FLASH_PAGES, RunningFirmware, Target, TargetMismatch};
use ndn::NameBuf;

/// The firmware version that every node starts with.
const FIRST_VERSION: u32 = 1;

/// The methods `led`, `fetch` and `fetched`, with the state that they lose at a restart.
#[derive(Default)]
pub(crate) struct Methods {
    led: bool,
    /// The name that `fetch` was called with. The core is busy during that call, so the fetch is
    /// started once the core's `poll` has returned.
    pub pending_fetch: Option<NameBuf>,
    /// Whether a fetch that `fetch` started is in progress.
    pub is_fetching: bool,
    /// The content of the last fetch, which `fetched` returns.
    pub fetched: Option<Vec<u8>>,
}

impl Methods {
    /// Runs a method, writes as much of its answer as fits into `result`, and returns that length.
    pub(crate) fn call(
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
                (self.pending_fetch, self.fetched) =
                    (Some(name.ok_or(CallError::BadArgument)?), None);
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

/// A bootloader that swaps images at a start, as `embassy-boot` does. It stores only the images'
/// versions.
pub(crate) struct Bootloader {
    /// The version of the running image.
    running: u32,
    /// The version and length of the image that the next start swaps in.
    next: Option<(u32, u32)>,
    /// Whether the running image is swapped out again unless it is confirmed.
    is_on_trial: bool,
}

impl Bootloader {
    /// The bootloader's state on a newly flashed board.
    pub(crate) const FLASHED: Self = Self {
        running: FIRST_VERSION,
        next: None,
        is_on_trial: false,
    };

    pub(crate) fn firmware(&self) -> RunningFirmware {
        RunningFirmware {
            version: self.running,
            is_on_trial: self.is_on_trial,
        }
    }

    /// Marks an image for a trial at the next start. Returns false if the image has no header.
    pub(crate) fn try_image(&mut self, image: &[u8]) -> bool {
        self.next = Header::find(image).map(|header| (header.version, image.len() as u32));
        self.next.is_some()
    }

    /// Confirms the running image, so that the next start does not roll back.
    pub(crate) fn confirm_image(&mut self) {
        (self.next, self.is_on_trial) = (None, false);
    }

    /// Returns the number of pages that the next start erases and writes.
    pub(crate) fn pages_to_swap(&self) -> u32 {
        self.next.map_or(0, |(_, len)| 2 * len.div_ceil(PAGE_SIZE))
    }

    /// Swaps in the pending image, if there is one: a new image goes on trial, and an unconfirmed
    /// image is rolled back.
    pub(crate) fn start(&mut self) {
        if let Some((version, len)) = self.next.take() {
            let old = std::mem::replace(&mut self.running, version);
            self.is_on_trial = !self.is_on_trial;
            self.next = self.is_on_trial.then_some((old, len));
        }
    }
}

/// Checks that an image was built for the node's product and board.
///
/// `own` is `None` if the scenario gives the node neither. Such a node accepts images for the stock
/// product and board, and also images that name no product and board.
pub(crate) fn check_target(own: Option<Target>, offered: Target) -> Result<(), TargetMismatch> {
    match own {
        Some(own) => own.check(offered),
        None if offered == Target::UNNAMED => Ok(()),
        None => Target::from_names(STOCK_PRODUCT, STOCK_BOARD).check(offered),
    }
}

/// Reads the first `len` bytes of the flash region in which a node stores a downloaded object.
pub(crate) fn read_staged(flash: &dyn Flash, len: u32) -> Vec<u8> {
    let mut bytes = vec![0; len as usize];
    for (page, piece) in (FLASH_PAGES..).zip(bytes.chunks_mut(PAGE_SIZE as usize)) {
        flash.read(page * PAGE_SIZE, piece);
    }
    bytes
}

//! The interface between a node and the board or simulator that it runs on.

use control::{Target, TargetMismatch};

use crate::{Event, Sensor};

/// What a board or simulator supplies to a node: flash, sensors, entropy and cryptography.
///
/// The first [`FLASH_PAGES`](crate::FLASH_PAGES) pages of the flash hold the log. To receive files
/// and firmware, the node needs [`STAGING_PAGES`](crate::STAGING_PAGES) more.
pub trait Platform: journal::flash::Flash {
    /// Returns the sensor for `settings.streams[stream]`.
    fn sensor(&mut self, stream: usize) -> &mut dyn Sensor;

    /// Returns the supply voltage in millivolts for the health report, if the board can measure it.
    fn supply_mv(&mut self) -> Option<u16>;

    /// Returns random bits. Keys are made from them, so they must be unpredictable, and differ
    /// between boots and between boards.
    fn random(&mut self) -> u64;

    /// Returns the AES and P-256 implementation.
    fn crypto(&self) -> &dyn trust::Crypto;

    /// Passes an event to the application.
    fn handle_event(&mut self, event: Event<'_>);

    /// Runs one of the application's methods for a command, and returns the length of the result
    /// that it wrote to `result`, which has 32 bytes. It is called at most once for each command.
    fn call_method(
        &mut self,
        method: &str,
        argument: &[u8],
        result: &mut [u8],
    ) -> Result<usize, CallError> {
        let _ = (method, argument, result);
        Err(CallError::UnknownMethod)
    }

    /// Describes the running image, or returns `None` if the board cannot be updated.
    fn firmware(&self) -> Option<RunningFirmware> {
        None
    }

    /// Checks that the board can run an image built for `target`. Implement it by comparing with
    /// the [`ImageHeader`](crate::ImageHeader) of the running image. The default accepts only
    /// images that name no product and board.
    fn check_target(&self, target: Target) -> Result<(), TargetMismatch> {
        Target::UNNAMED.check(target)
    }

    /// Passes a request to the bootloader. Returns false if it cannot be carried out.
    fn request_boot(&mut self, request: BootRequest) -> bool {
        let _ = request;
        false
    }
}

/// Why [`Platform::call_method`] did not succeed. The command's sender is told which it was.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CallError {
    /// The application has no method of that name.
    #[error("there is no such method")]
    UnknownMethod,
    /// The argument is not valid for the method.
    #[error("the method does not take that argument")]
    BadArgument,
    /// The method ran, and failed.
    #[error("the method failed")]
    Failed,
}

/// Describes the firmware image that is running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RunningFirmware {
    /// The image's version. The node installs only images with a higher one.
    pub version: u32,
    /// Whether the image is still on trial. Until [`BootRequest::KeepImage`], a restart brings the
    /// old image back.
    pub is_on_trial: bool,
}

/// A request from the node to the bootloader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BootRequest {
    /// At the next start, swap in the image in the staging pages, on trial.
    TryImage {
        /// The image's length, in bytes.
        len: u32,
    },
    /// End the trial, and keep the running image.
    KeepImage,
    /// Restart now. No flash operation is under way.
    Restart,
}

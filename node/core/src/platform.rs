//! The interface between a node and the board or simulator that it runs on.

use control::{Target, TargetMismatch};
use icn_dsme::{Format, Refusal};
use micros::Duration;
use ndn::Name;

/// The error of a sensor that could not take a sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the sensor gave no value")]
pub struct SensorError;

/// The source of one stream's values.
pub trait Sensor {
    /// Returns how the values are encoded, and their unit. It is called once, at boot. Readings
    /// that were logged earlier keep the format that they were sampled with.
    fn format(&self) -> Format;

    /// Takes a sample, writes it to `value` and returns its length. `value` has the stream's
    /// [`size`](crate::Stream::size).
    ///
    /// A failed sample uses no reading number, and is counted in the node's health report.
    fn sample(&mut self, value: &mut [u8]) -> Result<usize, SensorError>;
}

/// Something that the node reports to the application, through
/// [`Platform::handle_event`](crate::Platform::handle_event).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event<'a> {
    /// A gateway has accepted the node. Renewals of the registration are not reported.
    Registered,
    /// A gateway has refused the node, which tries again later.
    Refused(Refusal),
    /// The registration has ended. The node joins again by itself, unless
    /// [`Node::leave`](crate::Node::leave) was called.
    Lost,
    /// The sensor's last value has been given a number and is being written to flash.
    ///
    /// If the power fails before [`Event::Logged`], the number may be given to another value. That
    /// is safe, since this one was never sent.
    Sampled {
        /// An index into [`Settings::streams`](crate::Settings::streams).
        stream: usize,
        /// The reading's number.
        number: u32,
    },
    /// A reading is in flash, and survives a power cut.
    Logged {
        /// An index into [`Settings::streams`](crate::Settings::streams).
        stream: usize,
        /// The reading's number.
        number: u32,
    },
    /// A sample has failed, and no reading was logged.
    SensorFailed {
        /// An index into [`Settings::streams`](crate::Settings::streams).
        stream: usize,
    },
    /// Data has arrived for a [`Node::fetch`](crate::Node::fetch). If the gateway broadcast it,
    /// another node may have requested it.
    Fetched {
        /// The Data's name.
        name: Name<'a>,
        /// The Data's Content.
        content: &'a [u8],
        /// Whether the signature leads to the site's key. In a secured site this is true for all
        /// names under the site's prefix, since other such Data is dropped. Data outside that
        /// prefix may come from anybody.
        is_verified: bool,
    },
    /// The lifetime of a [`Node::fetch`](crate::Node::fetch) has passed without Data. This is
    /// reported only in profiles where the node repeats the Interest itself.
    Unanswered,
    /// A command has changed the settings, and a gateway has accepted them. They stay in force
    /// across restarts, until the node is started with different local settings.
    Configured {
        /// The interval of the first stream.
        interval: Option<Duration>,
        /// The longest wait for a downlink slot, unless it is the default.
        max_delay: Option<Duration>,
    },
    /// A published file has arrived. It stays in the platform's flash until the next download
    /// starts.
    Received {
        /// The file's name.
        name: &'a str,
        /// Where its content starts in the platform's flash, in bytes.
        offset: u32,
        /// The length of its content, in bytes.
        len: u32,
    },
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

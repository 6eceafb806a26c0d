//! What a node needs from the board or simulator that it runs on.

use control::{TargetMismatch, Target};
use icn_dsme::{Format, Refusal};
use micros::Duration;
use ndn::Name;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the sensor gave no value")]
pub struct SensorError;

/// The source of one stream.
pub trait Sensor {
    /// What its values mean. Asked once, at boot. Older readings keep the format that they had.
    fn format(&self) -> Format;

    /// Writes a value and gives its length. `value` is as long as the stream's `size`.
    /// A failure uses no number, and is reported in the node's health.
    fn sample(&mut self, value: &mut [u8]) -> Result<usize, SensorError>;
}

/// `stream` is an index into [`crate::Settings::streams`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event<'a> {
    /// A gateway has accepted the node. A refresh is not reported.
    Registered,
    Refused(Refusal),
    /// The registration has ended. The node joins again unaided, unless it was told to leave.
    Lost,
    /// The sensor's last value has this number. After a power cut before `Logged`, the number may
    /// be given to another value: nobody has seen this one.
    Sampled {
        stream: usize,
        number: u32,
    },
    Logged {
        stream: usize,
        number: u32,
    },
    SensorFailed {
        stream: usize,
    },
    /// Data came down. If it was broadcast, another node may have asked for it.
    Fetched {
        name: Name<'a>,
        content: &'a [u8],
        /// Whether its signature leads to the site's key. In a secured site that is so for every
        /// name under the site's, since other such Data is refused. Anybody may have made the rest.
        is_verified: bool,
    },
    /// The lifetime of a [`crate::Node::fetch`] has passed. Only where the node repeats it.
    Unanswered,
    /// A command has changed the settings, and a gateway has accepted them. The log keeps them
    /// until the node is started with other settings than before.
    Configured {
        /// Of the first stream.
        interval: Option<Duration>,
        max_delay: Option<Duration>,
    },
    /// A published file lies in the port's flash, until the next object comes.
    Received {
        name: &'a str,
        offset: u32,
        len: u32,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CallError {
    #[error("there is no such method")]
    UnknownMethod,
    #[error("the method does not take that argument")]
    BadArgument,
    #[error("the method failed")]
    Failed,
}

/// The image that is running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RunningFirmware {
    pub version: u32,
    /// Until [`Boot::Keep`], the next start brings the old image back.
    pub is_on_trial: bool,
}

/// What a node asks of its bootloader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BootRequest {
    /// At the next start, swap in on trial the image that lies behind the log.
    TryImage {
        len: u32,
    },
    KeepImage,
    /// Start again now. No flash operation is under way.
    Restart,
}

/// The first [`crate::FLASH_PAGES`] of its flash are the log. Files and firmware that are sent to
/// the node need further pages: see [`crate::STAGING_PAGES`].
pub trait Platform: journal::flash::Flash {
    /// The sensor of `settings.streams[stream]`.
    fn sensor(&mut self, stream: usize) -> &mut dyn Sensor;

    fn supply_mv(&mut self) -> Option<u16>;

    /// Must be unpredictable, and differ from boot to boot and from board to board.
    fn random(&mut self) -> u64;

    fn crypto(&self) -> &dyn trust::Crypto;

    fn handle_event(&mut self, event: Event<'_>);

    /// Runs a method of the application, at most once for each command, and gives the length of
    /// its result. `result` has 32 bytes.
    fn call_method(
        &mut self,
        method: &str,
        argument: &[u8],
        result: &mut [u8],
    ) -> Result<usize, CallError> {
        let _ = (method, argument, result);
        Err(CallError::UnknownMethod)
    }

    /// None if the board cannot be updated.
    fn firmware(&self) -> Option<RunningFirmware> {
        None
    }

    /// Whether the board can run an image that is made for `target`. Compare it with the
    /// [`crate::ImageHeader`] of the running image. The default takes only images that name none.
    fn check_target(&self, target: Target) -> Result<(), TargetMismatch> {
        Target::UNNAMED.check(target)
    }

    /// False if that cannot be done.
    fn request_boot(&mut self, request: BootRequest) -> bool {
        let _ = request;
        false
    }
}

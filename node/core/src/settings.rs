//! The settings that a node is started with.

use icn_dsme::{Declaration, DeclaredStream, Label, Load, MAX_STREAMS, Mode, Profile};
use micros::Duration;
use trust::Credentials;

use crate::Platform;

/// The settings of one stream of readings.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stream {
    /// The stream's name, as in `/<site>/<node>/<stream>/<n>`.
    pub name: Label,
    /// Whether the node samples on a timer and pushes, or samples on request.
    pub mode: Mode,
    /// The time between samples of a push stream, or the expected time between requests for a pull
    /// stream.
    pub interval: Duration,
    /// Each sample is moved by a random time of up to this, earlier or later. The shifts do not
    /// accumulate.
    pub jitter: Duration,
    /// Whether to sample at exponentially distributed times with mean `interval`, in place of using
    /// `jitter`.
    pub exponential: bool,
    /// The longest value, in bytes: at most [`icn_dsme::MAX_VALUE`].
    pub size: u16,
}

impl Stream {
    /// Creates a stream without jitter.
    pub fn new(name: Label, mode: Mode, interval: Duration, size: u16) -> Self {
        Self {
            name,
            mode,
            interval,
            jitter: Duration::ZERO,
            exponential: false,
            size,
        }
    }
}

/// Everything that [`Node::new`](crate::Node::new) needs to be told.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings {
    /// The site's name. Readings that were sampled in another site stay in the log until the node
    /// returns there.
    pub site: Label,
    /// The node's name. Readings are delivered under the name that they were sampled with.
    pub name: Label,
    /// The protocol profile, which must match the gateway's.
    pub profile: Profile,
    /// The node's key and the site's public key, which a secured profile requires. The MAC's
    /// extended address must then be the one derived from the node's key.
    pub credentials: Option<Credentials>,
    /// The node's streams. The health stream is added to them automatically.
    pub streams: heapless::Vec<Stream, MAX_STREAMS>,
    /// The longest wait for a downlink slot, or `None` for the default.
    pub max_delay: Option<Duration>,
    /// The slot at which the gateway starts to search for room. It is for experiments with a fixed
    /// schedule.
    #[cfg(feature = "simulation")]
    pub first_slot: Option<u16>,
    /// How long a new image on trial has to register, before the node returns to the old image.
    pub trial_timeout: Duration,
}

/// Why a node could not start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SetupError {
    /// A stream's name, interval or size is not valid.
    #[error("give each stream its own name (not 'health'), an interval, and at most 1024 bytes")]
    Streams,
    /// A sensor's unit is not valid.
    #[error("a sensor's unit is not at most 12 bytes of printable text: shorten it")]
    Unit,
    /// The settings need code that this build leaves out.
    #[error("these settings need the `variants` feature")]
    Variant,
    /// The profile is secured, but there are no credentials.
    #[error("the node belongs to no site yet: provision it with `lora-icn site`")]
    Unprovisioned,
    /// The flash cannot be used as a log.
    #[error(transparent)]
    Flash(#[from] journal::MountError),
}

impl Settings {
    /// Creates settings with the default profile and no streams.
    pub fn new(site: Label, name: Label) -> Self {
        Self {
            site,
            name,
            profile: Profile::DEFAULT,
            credentials: None,
            streams: heapless::Vec::new(),
            max_delay: None,
            #[cfg(feature = "simulation")]
            first_slot: None,

            trial_timeout: Duration::from_secs(3600),
        }
    }

    /// Whether the settings work without the `variants` feature.
    fn is_standard(&self) -> bool {
        let profile = &self.profile;
        let switches = (profile.custody, profile.digest);
        switches == (profile.compression, profile.compression)
            && profile.mapping.indication.is_none()
            && !self.streams.iter().any(|stream| stream.exponential)
    }

    /// Validates the settings, and builds the declaration that the node registers with.
    pub(crate) fn declare(&self, platform: &mut dyn Platform) -> Result<Declaration, SetupError> {
        if !crate::EXPERIMENTS_ENABLED && !self.is_standard() {
            return Err(SetupError::Variant);
        }
        let declare = |(index, stream): (usize, &Stream)| DeclaredStream {
            name: stream.name.clone(),
            load: Load {
                mode: stream.mode,
                interval: stream.interval,
                size: stream.size,
            },
            format: platform.sensor(index).format(),
        };
        let declaration = Declaration {
            site: self.site.clone(),
            node: self.name.clone(),
            streams: self.streams.iter().enumerate().map(declare).collect(),
            max_delay: self.max_delay,
            #[cfg(feature = "simulation")]
            first_slot: self.first_slot,
            #[cfg(not(feature = "simulation"))]
            first_slot: None,
        };
        if (declaration.streams.iter()).any(|stream| !stream.format.unit.is_valid()) {
            return Err(SetupError::Unit);
        }
        let is_valid = declaration.is_valid();
        is_valid.then_some(declaration).ok_or(SetupError::Streams)
    }
}

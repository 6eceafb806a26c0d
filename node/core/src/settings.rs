//! What a node is told at boot.

use icn_dsme::{Declaration, DeclaredStream, Label, Load, MAX_STREAMS, Mode, Profile};
use micros::Duration;
use trust::Credentials;

use crate::Platform;

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stream {
    pub name: Label,
    pub mode: Mode,
    /// Between samples of a push stream; the expected time between requests for a pull stream.
    pub interval: Duration,
    /// Each sample is moved by up to this, either way. The moves do not add up.
    pub jitter: Duration,
    /// Sample at random, with `interval` as the mean, in place of `jitter`.
    pub exponential: bool,
    /// The longest value, in bytes: at most [`icn_dsme::MAX_VALUE`].
    pub size: u16,
}

impl Stream {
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

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings {
    /// Readings are delivered under the `site` and `name` that they were sampled with. Those of
    /// another site wait in the log until the node is back there.
    pub site: Label,
    pub name: Label,
    pub profile: Profile,
    /// A secured profile needs them. The MAC must then have the address of the key's identity.
    pub credentials: Option<Credentials>,
    pub streams: heapless::Vec<Stream, MAX_STREAMS>,
    /// The longest wait for a downlink slot, if not the default.
    pub max_delay: Option<Duration>,
    /// For fixed schedules: the slot at which the gateway starts to look for room.
    pub first_slot: Option<u16>,
    /// Any number that changes whenever the user stores settings. What commands have set gives way
    /// to other intervals or another `max_delay`, and with this also to the old ones typed again.
    pub revision: u32,
    /// How long an image on trial has to register, before the node goes back to the old one.
    pub trial_timeout: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SetupError {
    #[error("give each stream its own name (not 'health'), an interval, and at most 1024 bytes")]
    Streams,
    #[error("a sensor's unit is not at most 12 bytes of printable text: shorten it")]
    Unit,
    #[error("these settings need the `variants` feature")]
    Variant,
    #[error("the node belongs to no site yet: provision it with `lora-icn site`")]
    Unprovisioned,
    #[error(transparent)]
    Flash(#[from] journal::MountError),
}

impl Settings {
    /// The default profile, and no streams yet.
    pub fn new(site: Label, name: Label) -> Self {
        Self {
            site,
            name,
            profile: Profile::DEFAULT,
            credentials: None,
            streams: heapless::Vec::new(),
            max_delay: None,
            first_slot: None,
            revision: 0,
            trial_timeout: Duration::from_secs(3600),
        }
    }

    fn is_standard(&self) -> bool {
        let profile = &self.profile;
        let switches = (profile.custody, profile.digest);
        switches == (profile.compression, profile.compression)
            && profile.mapping.indication.is_none()
            && !self.streams.iter().any(|stream| stream.exponential)
    }

    pub(crate) fn declare(&self, port: &mut dyn Platform) -> Result<Declaration, SetupError> {
        if !crate::VARIANTS && !self.is_standard() {
            return Err(SetupError::Variant);
        }
        let declare = |(index, stream): (usize, &Stream)| DeclaredStream {
            name: stream.name.clone(),
            load: Load {
                mode: stream.mode,
                interval: stream.interval,
                size: stream.size,
            },
            format: port.sensor(index).format(),
        };
        let declaration = Declaration {
            site: self.site.clone(),
            node: self.name.clone(),
            streams: self.streams.iter().enumerate().map(declare).collect(),
            max_delay: self.max_delay,
            first_slot: self.first_slot,
        };
        if (declaration.streams.iter()).any(|stream| !stream.format.unit.is_valid()) {
            return Err(SetupError::Unit);
        }
        let sound = declaration.is_valid();
        sound.then_some(declaration).ok_or(SetupError::Streams)
    }
}

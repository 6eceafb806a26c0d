//! What is sent to nodes, and what that is expected to cost.

use control::erasure::Layout;
use control::feed::Survey;
use control::image::{self, ImageError};
use control::{Kind, MAX_OBJECT, Manifest};
use icn_dsme::Label;
use micros::Duration;
use trust::{SecretKey, Software};

/// An estimate allows for this share of repair, rolls and manifests: what 10 % loss takes.
const OVERHEAD_PERCENT: u64 = 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ObjectError {
    #[error("it has {0} bytes with its name, and the limit is {MAX_OBJECT}: send a smaller one")]
    TooLong(usize),
    #[error(transparent)]
    Image(#[from] ImageError),
}

#[derive(Clone, Debug)]
pub struct Object {
    pub manifest: Manifest,
    pub bytes: Vec<u8>,
}

impl Object {
    /// `version` must be above that of every file that the nodes have had.
    pub fn file(
        secret: &SecretKey,
        name: &Label,
        content: &[u8],
        version: u32,
    ) -> Result<Self, ObjectError> {
        let bytes = [content, name.as_bytes(), &[name.len() as u8]].concat();
        Self::sign(secret, Kind::File, version, bytes)
    }

    pub fn firmware(secret: &SecretKey, file: &[u8]) -> Result<Self, ObjectError> {
        Self::sign(secret, Kind::Firmware, image::check(file)?, file.into())
    }

    fn sign(
        secret: &SecretKey,
        kind: Kind,
        version: u32,
        bytes: Vec<u8>,
    ) -> Result<Self, ObjectError> {
        let manifest = Manifest::sign(&Software, secret, kind, version, &bytes);
        let manifest = manifest.ok_or(ObjectError::TooLong(bytes.len()))?;
        Ok(Self { manifest, bytes })
    }

    pub(super) fn layout(&self) -> Layout {
        Layout::of(self.manifest.len)
    }
}

/// For a tenth of the frames lost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Estimate {
    pub nodes: usize,
    /// Until the last node has the object.
    pub time: Duration,
    /// For which each node's receiver is on, and each gateway transmits.
    pub airtime: Duration,
}

impl Estimate {
    /// Adds a gateway, whose slowest node hears a beacon every `rest`.
    pub(super) fn add(&mut self, object: &Object, survey: &Survey, rest: Duration) {
        let frames = u64::from(object.layout().blocks) * (100 + OVERHEAD_PERCENT) / 100 + 4;
        let time = rest + survey.beacon_interval * 8 + survey.pace * frames;
        self.time = match survey.has_neighbours {
            true => self.time + time,
            false => self.time.max(time),
        };
        self.airtime = self.airtime.max(survey.airtime * frames);
    }
}

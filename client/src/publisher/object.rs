//! What is sent to nodes, and what that is expected to cost.

use control::erasure::Layout;
use control::feed::{Format, HeldFile, Survey};
use control::image::{self, Header, ImageError};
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
    /// The same for nodes of release 0.1.
    pub(super) manifest_v1: Manifest,
    pub bytes: Vec<u8>,
    /// An image's header.
    pub header: Option<Header>,
    /// For a file, the host's clock when it was made, in seconds since 1970.
    pub(super) made_at_s: u64,
}

impl Object {
    /// A node keeps its last file if that has a higher version than this one, unless that version
    /// is above `now_s`, the time in seconds since 1970, and so must have been a mistake.
    pub fn file(
        secret: &SecretKey,
        name: &Label,
        content: &[u8],
        version: u32,
        now_s: u64,
    ) -> Result<Self, ObjectError> {
        let bytes = [content, name.as_bytes(), &[name.len() as u8]].concat();
        Ok(Self {
            made_at_s: now_s,
            ..Self::sign(secret, Kind::File { replaces: None }, version, bytes)?
        })
    }

    pub fn firmware(secret: &SecretKey, file: &[u8]) -> Result<Self, ObjectError> {
        let header = image::check(file)?;
        let (target, version) = (header.target(), header.version);
        Ok(Self {
            header: Some(header),
            ..Self::sign(secret, Kind::Firmware { target }, version, file.into())?
        })
    }

    fn sign(
        secret: &SecretKey,
        kind: Kind,
        version: u32,
        bytes: Vec<u8>,
    ) -> Result<Self, ObjectError> {
        let too_long = ObjectError::TooLong(bytes.len());
        let manifest = Manifest::sign(&Software, secret, kind, version, &bytes).ok_or(too_long)?;
        let manifest_v1 = Manifest {
            format: Format::V1,
            ..manifest
        };
        Ok(Self {
            manifest,
            manifest_v1: manifest_v1.signed_anew(&Software, secret).ok_or(too_long)?,
            bytes,
            header: None,
            made_at_s: 0,
        })
    }

    /// A manifest of this file for a node that has refused it because of `held`. None if that
    /// file is really the newer one, `since` the object was made, or if this is an image.
    pub(super) fn replacing(
        &self,
        secret: &SecretKey,
        held: HeldFile,
        since: Duration,
    ) -> Option<Manifest> {
        let now_s = self.made_at_s + since.as_secs();
        let is_newer = held.version > self.manifest.version && u64::from(held.version) <= now_s;
        if is_newer || self.manifest.kind.is_firmware() {
            return None;
        }
        let kind = Kind::File {
            replaces: Some(held.id),
        };
        Manifest {
            kind,
            ..self.manifest
        }
        .signed_anew(&Software, secret)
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

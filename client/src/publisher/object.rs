//! The signed object that is sent to nodes, and the estimate of what sending it costs.

use control::erasure::Layout;
use control::image::{self, Header, ImageError};
use control::multicast::{FormatVersion, GatewayInfo, StoredFile};
use control::{MAX_OBJECT, Manifest, ObjectKind};
use icn_dsme::Label;
use micros::Duration;
use trust::{SecretKey, SoftwareCrypto};

/// The allowance in an estimate for repair blocks, bitmaps and manifests. It is what 10 % frame
/// loss needs.
const OVERHEAD_PERCENT: u64 = 30;

/// Why an [`Object`] could not be made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ObjectError {
    /// The object has this many bytes, which is more than a node can stage.
    #[error("it has {0} bytes with its name, and the limit is {MAX_OBJECT}: send a smaller one")]
    TooLong(usize),
    /// The file is not a valid firmware image.
    #[error(transparent)]
    Image(#[from] ImageError),
}

/// A file or firmware image, with its signed manifest.
#[derive(Clone, Debug)]
pub struct Object {
    /// The manifest: kind, version, length and digest, signed with the site's key.
    pub manifest: Manifest,
    /// The manifest in the format that nodes of release 0.1 read.
    pub(super) manifest_v1: Manifest,
    /// The bytes that are sent. A file's content is followed by its name and the name's length.
    pub bytes: Vec<u8>,
    /// The header of a firmware image, or `None` for a file.
    pub header: Option<Header>,
    /// For a file, the host's time when the object was made, in seconds since 1970.
    pub(super) made_at_s: u64,
}

impl Object {
    /// Signs a file. `now_s` is the time in seconds since 1970.
    ///
    /// A node keeps its stored file if that has a higher version than `version`. The exception is a
    /// stored version above `now_s`: read as a time, it lies in the future, so it is taken to be a
    /// mistake and is replaced.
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
            ..Self::sign(secret, ObjectKind::File { replaces: None }, version, bytes)?
        })
    }

    /// Checks and signs a firmware image. Its version and target come from its header.
    pub fn firmware(secret: &SecretKey, file: &[u8]) -> Result<Self, ObjectError> {
        let header = image::verify(file)?;
        let (target, version) = (header.target(), header.version);
        Ok(Self {
            header: Some(header),
            ..Self::sign(
                secret,
                ObjectKind::Firmware { target },
                version,
                file.into(),
            )?
        })
    }

    fn sign(
        secret: &SecretKey,
        kind: ObjectKind,
        version: u32,
        bytes: Vec<u8>,
    ) -> Result<Self, ObjectError> {
        let too_long = ObjectError::TooLong(bytes.len());
        let manifest =
            Manifest::sign(&SoftwareCrypto, secret, kind, version, &bytes).ok_or(too_long)?;
        let manifest_v1 = Manifest {
            format: FormatVersion::V1,
            ..manifest
        };
        Ok(Self {
            manifest,
            manifest_v1: manifest_v1
                .sign_again(&SoftwareCrypto, secret)
                .ok_or(too_long)?,
            bytes,
            header: None,
            made_at_s: 0,
        })
    }

    /// Returns a manifest that overrides a node's refusal of this file, by naming the node's stored
    /// file as the one to replace. `since` is the time since the object was made.
    ///
    /// Returns `None` if the stored file really is newer, or if this object is an image.
    pub(super) fn replacement_manifest(
        &self,
        secret: &SecretKey,
        stored: StoredFile,
        since: Duration,
    ) -> Option<Manifest> {
        let now_s = self.made_at_s + since.as_secs();
        let is_newer = stored.version > self.manifest.version && u64::from(stored.version) <= now_s;
        if is_newer || self.manifest.kind.is_firmware() {
            return None;
        }
        let kind = ObjectKind::File {
            replaces: Some(stored.id),
        };
        Manifest {
            kind,
            ..self.manifest
        }
        .sign_again(&SoftwareCrypto, secret)
    }

    /// Returns how the object divides into blocks.
    pub(super) fn layout(&self) -> Layout {
        Layout::for_len(self.manifest.len)
    }
}

/// The expected cost of sending an object, if a tenth of the frames are lost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TransferEstimate {
    /// The number of nodes that are invited.
    pub nodes: usize,
    /// The time until the last node has the object.
    pub time: Duration,
    /// The time for which each gateway transmits, and each node's receiver is on.
    pub airtime: Duration,
}

impl TransferEstimate {
    /// Adds a gateway whose slowest node listens to a beacon every `wake_interval`. Neighbouring
    /// gateways take turns, so their times add up.
    pub(super) fn add_gateway(
        &mut self,
        object: &Object,
        info: &GatewayInfo,
        wake_interval: Duration,
    ) {
        let frames = u64::from(object.layout().blocks) * (100 + OVERHEAD_PERCENT) / 100 + 4;
        let time = wake_interval + info.beacon_interval * 8 + info.frame_interval * frames;
        self.time = match info.has_neighbours {
            true => self.time + time,
            false => self.time.max(time),
        };
        self.airtime = self.airtime.max(info.airtime * frames);
    }
}

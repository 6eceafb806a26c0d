//! What is sent to nodes, and what that is expected to cost.

use control::erasure::Layout;
use control::multicast::{FormatVersion, StoredFile, GatewayInfo};
use control::image::{self, Header, ImageError};
use control::{ObjectKind, MAX_OBJECT, Manifest};
use icn_dsme::Label;
use micros::Duration;
use trust::{SecretKey, SoftwareCrypto};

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
            ..Self::sign(secret, ObjectKind::File { replaces: None }, version, bytes)?
        })
    }

    pub fn firmware(secret: &SecretKey, file: &[u8]) -> Result<Self, ObjectError> {
        let header = image::verify(file)?;
        let (target, version) = (header.target(), header.version);
        Ok(Self {
            header: Some(header),
            ..Self::sign(secret, ObjectKind::Firmware { target }, version, file.into())?
        })
    }

    fn sign(
        secret: &SecretKey,
        kind: ObjectKind,
        version: u32,
        bytes: Vec<u8>,
    ) -> Result<Self, ObjectError> {
        let too_long = ObjectError::TooLong(bytes.len());
        let manifest = Manifest::sign(&SoftwareCrypto, secret, kind, version, &bytes).ok_or(too_long)?;
        let manifest_v1 = Manifest {
            format: FormatVersion::V1,
            ..manifest
        };
        Ok(Self {
            manifest,
            manifest_v1: manifest_v1.sign_again(&SoftwareCrypto, secret).ok_or(too_long)?,
            bytes,
            header: None,
            made_at_s: 0,
        })
    }

    /// A manifest of this file for a node that has refused it because of `held`. None if that
    /// file is really the newer one, `since` the object was made, or if this is an image.
    pub(super) fn replacement_manifest(
        &self,
        secret: &SecretKey,
        held: StoredFile,
        since: Duration,
    ) -> Option<Manifest> {
        let now_s = self.made_at_s + since.as_secs();
        let is_newer = held.version > self.manifest.version && u64::from(held.version) <= now_s;
        if is_newer || self.manifest.kind.is_firmware() {
            return None;
        }
        let kind = ObjectKind::File {
            replaces: Some(held.id),
        };
        Manifest {
            kind,
            ..self.manifest
        }
        .sign_again(&SoftwareCrypto, secret)
    }

    pub(super) fn layout(&self) -> Layout {
        Layout::for_len(self.manifest.len)
    }
}

/// For a tenth of the frames lost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TransferEstimate {
    pub nodes: usize,
    /// Until the last node has the object.
    pub time: Duration,
    /// For which each node's receiver is on, and each gateway transmits.
    pub airtime: Duration,
}

impl TransferEstimate {
    /// Adds a gateway, whose slowest node hears a beacon every `rest`.
    pub(super) fn add_gateway(&mut self, object: &Object, survey: &GatewayInfo, rest: Duration) {
        let frames = u64::from(object.layout().blocks) * (100 + OVERHEAD_PERCENT) / 100 + 4;
        let time = rest + survey.beacon_interval * 8 + survey.frame_interval * frames;
        self.time = match survey.has_neighbours {
            true => self.time + time,
            false => self.time.max(time),
        };
        self.airtime = self.airtime.max(survey.airtime * frames);
    }
}

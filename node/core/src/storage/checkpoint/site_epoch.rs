//! The site epoch, as stored in the checkpoint.

use icn_dsme::Error;
use icn_dsme::bytes::{Reader, Writer};
use trust::PublicKey;

/// The newest site epoch that the node has verified. It is stored once the site has revoked a
/// gateway.
#[derive(Clone, Copy, Debug)]
pub(crate) struct KnownEpoch {
    epoch: u16,
    /// The first bytes of the site key that signed the epoch. A node that moves to another site
    /// starts again at epoch 0.
    anchor_prefix: [u8; 8],
}

impl KnownEpoch {
    /// The encoded length, in bytes.
    pub(super) const LEN: usize = 2 + 8;

    pub(crate) fn new(epoch: u16, anchor: &PublicKey) -> Self {
        let anchor_prefix = key_prefix(anchor);
        Self {
            epoch,
            anchor_prefix,
        }
    }

    /// Returns the epoch, unless another site key than `anchor` signed it.
    pub(crate) fn epoch_for(&self, anchor: &PublicKey) -> Option<u16> {
        (self.anchor_prefix == key_prefix(anchor)).then_some(self.epoch)
    }

    pub(super) fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        Ok(Self {
            epoch: u16::from_be_bytes(reader.array()?),
            anchor_prefix: reader.array()?,
        })
    }

    pub(super) fn write(&self, writer: &mut Writer<'_>) {
        writer
            .put(&self.epoch.to_be_bytes())
            .put(&self.anchor_prefix);
    }
}

fn key_prefix(anchor: &PublicKey) -> [u8; 8] {
    core::array::from_fn(|at| anchor.x()[at])
}

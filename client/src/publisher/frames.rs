//! Encodes the multicast messages that a gateway transmits.

use control::multicast::{RecipientBitmap, RegisteredNode};
use control::{Manifest, Message, erasure};

use super::object::Object;
use super::recipients::Recipient;
use crate::encoding::encode;

/// A bitmap has two bits for each short address.
const ADDRESSES_PER_BYTE: usize = 4;

/// An encoded multicast message.
#[derive(Debug)]
pub(super) struct Frame {
    pub bytes: Vec<u8>,
    /// True for a block, and false for a recipient bitmap or a manifest.
    pub is_block: bool,
}

/// Encodes the source or repair block with this index.
pub(super) fn block(object: &Object, index: u16) -> Frame {
    let bytes = encode_message(&Message::Block {
        tag: object.manifest.tag(),
        index,
        bytes: &erasure::encode(&object.bytes, index),
    });
    Frame {
        bytes,
        is_block: true,
    }
}

/// Encodes a bitmap of `members` that covers the short addresses up to `highest_address`, in as
/// many frames as that needs, followed by the manifests. `header` supplies the bitmap's other
/// fields.
pub(super) fn bitmap_and_manifests(
    header: RecipientBitmap<'_>,
    highest_address: u16,
    members: &[(&RegisteredNode, &Recipient)],
    manifests: &[Manifest],
) -> Vec<Frame> {
    let mut bits = vec![0; usize::from(highest_address) / ADDRESSES_PER_BYTE + 1];
    for (registered, recipient) in members {
        let address = usize::from(registered.device.0);
        let is_awaited = u8::from(recipient.awaited_since.is_some());
        let flags = RecipientBitmap::MEMBER | (RecipientBitmap::REPORT_REQUESTED * is_awaited);
        bits[address / ADDRESSES_PER_BYTE] |= flags << (address % ADDRESSES_PER_BYTE * 2);
    }
    let first_addresses = (0..=u16::MAX).step_by(RecipientBitmap::MAX_ADDRESSES);
    let pieces = bits.chunks(RecipientBitmap::MAX_ADDRESSES / ADDRESSES_PER_BYTE);
    let bitmaps = first_addresses.zip(pieces).map(|(first_address, bits)| {
        Message::RecipientBitmap(RecipientBitmap {
            first_address,
            bits,
            ..header
        })
    });
    // Manifests are sent even if every member already has the whole image, since a node forgets the
    // manifest in a power cut.
    let manifests = manifests.iter().filter(|_| !members.is_empty());
    let session = header.session;
    let manifests = manifests.map(|&manifest| Message::Manifest { session, manifest });
    Vec::from_iter(bitmaps.chain(manifests).map(|message| Frame {
        bytes: encode_message(&message),
        is_block: false,
    }))
}

pub(super) fn encode_message(message: &Message<'_>) -> Vec<u8> {
    encode(|buffer| message.emit(buffer)).expect("a multicast message fits any packet buffer")
}

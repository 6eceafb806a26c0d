//! Frame security as IEEE 802.15.4-2015 defines it: the auxiliary security header and CCM*.
//!
//! Beacons are authenticated (level 1). Every other frame is encrypted too (level 5). Both levels
//! have a tag of 32 bits.

use ccm::consts::{U4, U13};
use ccm::{AeadInOut, Ccm};

use super::{
    DESTINATION_SHIFT, Frame, Header, Reader, SECURITY_ENABLED, SOURCE_SHIFT, TYPE_BEACON, TYPE_MASK,
    Writer,
};
use crate::cipher::{Aes, Cipher, Key};
use crate::radio::FrameBytes;
use crate::service::ExtendedAddress;

/// What a link key adds to a frame: security control, frame counter and tag.
pub const LINK_KEY_OVERHEAD: usize = 1 + 4 + MIC_LEN;
/// The group key adds its index too.
pub const GROUP_KEY_OVERHEAD: usize = LINK_KEY_OVERHEAD + 1;

const MIC_LEN: usize = 4;
const LEVEL_MIC_32: u8 = 1;
const LEVEL_ENC_MIC_32: u8 = 5;
/// Key identifier mode 1. Without it, the two addresses imply the key.
const KEY_ID_MODE_INDEX: u8 = 1 << 3;

/// The secret half of what protects a frame.
#[derive(Clone, Copy)]
pub struct SecurityContext<'a> {
    pub aes: Aes,
    pub key: &'a Key,
    pub sender: ExtendedAddress,
}

impl SecurityContext<'_> {
    fn ccm(&self, counter: u32, level: u8) -> (Ccm<Cipher<'_>, U4, U13>, [u8; 13]) {
        let mut nonce = [level; 13];
        nonce[..8].copy_from_slice(&self.sender.0.to_be_bytes());
        nonce[8..12].copy_from_slice(&counter.to_be_bytes());
        (Cipher::new(self.aes, self.key).into(), nonce)
    }

    /// Protects a finished frame. The caller never uses a counter twice with one key.
    pub fn secure(&self, plain: &[u8], counter: u32, key_index: Option<u8>) -> Option<FrameBytes> {
        let mut reader = Reader(plain.split_last_chunk::<2>()?.0);
        let control = reader.u16()?;
        let level = security_level(control);
        let mut writer = Writer::default();
        writer.u16(control | SECURITY_ENABLED);
        writer.bytes(reader.bytes(addressing_len(control))?);
        writer.u8(level | key_index.map_or(0, |_| KEY_ID_MODE_INDEX));
        writer.uint(counter.into(), 4);
        writer.bytes(key_index.as_slice());
        let header_len = writer.0.len();
        writer.bytes(reader.0);
        let (clear, secret) = split_private_payload(&mut writer.0, header_len, level);
        let (ccm, nonce) = self.ccm(counter, level);
        let tag = ccm.encrypt_inout_detached(&nonce.into(), clear, secret.into());
        writer.bytes(&tag.ok()?);
        Some(writer.finish())
    }
}

fn security_level(control: u16) -> u8 {
    match control & TYPE_MASK {
        TYPE_BEACON => LEVEL_MIC_32,
        _ => LEVEL_ENC_MIC_32,
    }
}

/// The sequence number, one PAN id and the addresses.
fn addressing_len(control: u16) -> usize {
    let len = |shift: u16| [0, 0, 2, 8][usize::from(control >> shift & 3)];
    3 + len(DESTINATION_SHIFT) + len(SOURCE_SHIFT)
}

/// The part of a frame that is only authenticated, and the part that is encrypted.
fn split_private_payload(frame: &mut [u8], header_len: usize, level: u8) -> (&mut [u8], &mut [u8]) {
    frame.split_at_mut(match level {
        LEVEL_ENC_MIC_32 => header_len,
        _ => frame.len(),
    })
}

/// A protected frame whose tag has not been checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SecuredFrame<'a> {
    pub frame_counter: u32,
    /// Of the group key. A frame under a link key has none.
    pub key_index: Option<u8>,
    /// All but the FCS.
    pub bytes: &'a [u8],
    control: u16,
    header_len: u8,
}

impl<'a> SecuredFrame<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let mut reader = Reader(bytes);
        let control = reader.u16()?;
        reader.bytes(addressing_len(control))?;
        let (security, counter) = (reader.u8()?, reader.uint(4)? as u32);
        let key_index = match security & KEY_ID_MODE_INDEX {
            0 => None,
            _ => Some(reader.u8()?),
        };
        (security & !KEY_ID_MODE_INDEX == security_level(control) && reader.0.len() >= MIC_LEN).then_some(Self {
            frame_counter: counter,
            key_index,
            bytes,
            control,
            header_len: (bytes.len() - reader.0.len()) as u8,
        })
    }

    /// What the frame claims about its ends. A beacon has no such header.
    pub fn header(&self) -> Option<Header> {
        Header::parse(self.control, &mut Reader(self.bytes.get(2..)?))
    }

    /// The frame that was sealed, if the tag is right. Without a lock nothing is checked, and only
    /// a beacon can be read.
    pub fn unsecure<'b>(
        &self,
        lock: Option<SecurityContext<'_>>,
        buffer: &'b mut FrameBytes,
    ) -> Option<Frame<'b>> {
        let (covered, tag) = self.bytes.split_last_chunk::<MIC_LEN>()?;
        let (header_len, level) = (usize::from(self.header_len), security_level(self.control));
        buffer.clear();
        buffer.extend_from_slice(covered).ok()?;
        if let Some(lock) = lock {
            let (clear, secret) = split_private_payload(buffer, header_len, level);
            let (ccm, nonce) = lock.ccm(self.frame_counter, level);
            (ccm.decrypt_inout_detached(&nonce.into(), clear, secret.into(), tag.into())).ok()?;
        } else if level == LEVEL_ENC_MIC_32 {
            return None;
        }
        // The addresses move up against the payload, over the security header.
        let addressing = addressing_len(self.control);
        buffer.copy_within(2..2 + addressing, header_len - addressing);
        self.parse_unsecured(buffer)
    }

    /// The frame that [`Sealed::open`] has left in a buffer.
    pub fn parse_unsecured<'b>(&self, buffer: &'b [u8]) -> Option<Frame<'b>> {
        let start = usize::from(self.header_len) - addressing_len(self.control);
        Frame::parse_unsecured(self.control, Reader(buffer.get(start..)?))
    }
}

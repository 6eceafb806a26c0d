//! Frame security as IEEE 802.15.4-2015 defines it: the auxiliary security header and AES-CCM*.
//!
//! Beacons are only authenticated (security level 1), so that a device without keys can follow
//! them. Every other frame is also encrypted (level 5). Both levels have a message integrity code
//! (MIC) of 32 bits.

use ccm::consts::{U4, U13};
use ccm::{AeadInOut, Ccm};

use super::{
    DESTINATION_SHIFT, Frame, Header, Reader, SECURITY_ENABLED, SOURCE_SHIFT, TYPE_BEACON,
    TYPE_MASK, Writer,
};
use crate::cipher::{Aes, Cipher, Key};
use crate::radio::FrameBytes;
use crate::service::ExtendedAddress;

/// The bytes that securing with a link key adds to a frame: security control, frame counter and
/// MIC.
pub(crate) const LINK_KEY_OVERHEAD: usize = 1 + 4 + MIC_LEN;
/// The bytes that securing with the group key adds: one more, for the key index.
pub(crate) const GROUP_KEY_OVERHEAD: usize = LINK_KEY_OVERHEAD + KEY_INDEX_LEN;
/// The length of the key index, by which a secured broadcast is longer than other frames.
pub(crate) const KEY_INDEX_LEN: usize = 1;

const MIC_LEN: usize = 4;
const LEVEL_MIC_32: u8 = 1;
const LEVEL_ENC_MIC_32: u8 = 5;
/// Key identifier mode 1: a key index follows. In mode 0 the two addresses imply the key.
const KEY_ID_MODE_INDEX: u8 = 1 << 3;

/// What is needed to secure or unsecure the frames of one sender under one key.
#[derive(Clone, Copy)]
pub struct SecurityContext<'a> {
    /// The block cipher.
    pub aes: Aes,
    /// The link key or the group key.
    pub key: &'a Key,
    /// The sender's extended address, which is part of the nonce.
    pub sender: ExtendedAddress,
}

impl SecurityContext<'_> {
    /// Returns the cipher and the nonce: sender, frame counter and security level.
    fn ccm(&self, frame_counter: u32, level: u8) -> (Ccm<Cipher<'_>, U4, U13>, [u8; 13]) {
        let mut nonce = [level; 13];
        nonce[..8].copy_from_slice(&self.sender.0.to_be_bytes());
        nonce[8..12].copy_from_slice(&frame_counter.to_be_bytes());
        (Cipher::new(self.aes, self.key).into(), nonce)
    }

    /// Secures a complete unsecured frame. `key_index` is given for the group key.
    ///
    /// The caller must never use a frame counter twice with one key.
    pub(crate) fn secure(
        &self,
        plain: &[u8],
        frame_counter: u32,
        key_index: Option<u8>,
    ) -> Option<FrameBytes> {
        let mut reader = Reader(plain.split_last_chunk::<2>()?.0);
        let control = reader.u16()?;
        let level = security_level(control);
        let mut writer = Writer::default();
        writer.u16(control | SECURITY_ENABLED);
        writer.bytes(reader.bytes(addressing_len(control))?);
        writer.u8(level | key_index.map_or(0, |_| KEY_ID_MODE_INDEX));
        writer.uint(frame_counter.into(), 4);
        writer.bytes(key_index.as_slice());
        let header_len = writer.0.len();
        writer.bytes(reader.0);
        let (clear, secret) = split_private_payload(&mut writer.0, header_len, level);
        let (ccm, nonce) = self.ccm(frame_counter, level);
        let mic = ccm.encrypt_inout_detached(&nonce.into(), clear, secret.into());
        writer.bytes(&mic.ok()?);
        Some(writer.finish())
    }
}

fn security_level(control: u16) -> u8 {
    match control & TYPE_MASK {
        TYPE_BEACON => LEVEL_MIC_32,
        _ => LEVEL_ENC_MIC_32,
    }
}

/// Returns the length of the sequence number, one PAN ID and the addresses.
fn addressing_len(control: u16) -> usize {
    let len = |shift: u16| [0, 0, 2, 8][usize::from(control >> shift & 3)];
    3 + len(DESTINATION_SHIFT) + len(SOURCE_SHIFT)
}

/// Splits a frame into the part that is only authenticated and the part that is also encrypted.
fn split_private_payload(frame: &mut [u8], header_len: usize, level: u8) -> (&mut [u8], &mut [u8]) {
    frame.split_at_mut(match level {
        LEVEL_ENC_MIC_32 => header_len,
        _ => frame.len(),
    })
}

/// A secured frame whose MIC has not been checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SecuredFrame<'a> {
    /// The sender's frame counter.
    pub frame_counter: u32,
    /// The index of the group key, or `None` for a frame under a link key.
    pub key_index: Option<u8>,
    /// The whole frame without its FCS.
    pub bytes: &'a [u8],
    control: u16,
    /// The length up to the end of the auxiliary security header.
    header_len: u8,
}

impl<'a> SecuredFrame<'a> {
    /// Parses the headers of a frame without its FCS.
    pub(crate) fn parse(bytes: &'a [u8]) -> Option<Self> {
        let mut reader = Reader(bytes);
        let control = reader.u16()?;
        reader.bytes(addressing_len(control))?;
        let (security, frame_counter) = (reader.u8()?, reader.uint(4)? as u32);
        let key_index = match security & KEY_ID_MODE_INDEX {
            0 => None,
            _ => Some(reader.u8()?),
        };
        (security & !KEY_ID_MODE_INDEX == security_level(control) && reader.0.len() >= MIC_LEN)
            .then_some(Self {
                frame_counter,
                key_index,
                bytes,
                control,
                header_len: (bytes.len() - reader.0.len()) as u8,
            })
    }

    /// Returns the unauthenticated header, or `None` for a beacon.
    pub fn header(&self) -> Option<Header> {
        Header::parse(self.control, &mut Reader(self.bytes.get(2..)?))
    }

    /// Checks the MIC, decrypts the frame into `buffer` and parses it.
    ///
    /// Without a context nothing is checked, and only a beacon can be read.
    pub fn unsecure<'b>(
        &self,
        context: Option<SecurityContext<'_>>,
        buffer: &'b mut FrameBytes,
    ) -> Option<Frame<'b>> {
        let (covered, mic) = self.bytes.split_last_chunk::<MIC_LEN>()?;
        let (header_len, level) = (usize::from(self.header_len), security_level(self.control));
        buffer.clear();
        buffer.extend_from_slice(covered).ok()?;
        if let Some(context) = context {
            let (clear, secret) = split_private_payload(buffer, header_len, level);
            let (ccm, nonce) = context.ccm(self.frame_counter, level);
            (ccm.decrypt_inout_detached(&nonce.into(), clear, secret.into(), mic.into())).ok()?;
        } else if level == LEVEL_ENC_MIC_32 {
            return None;
        }
        // Move the addressing fields up to the payload, over the auxiliary security header.
        let addressing = addressing_len(self.control);
        buffer.copy_within(2..2 + addressing, header_len - addressing);
        self.parse_unsecured(buffer)
    }

    /// Parses the frame that [`SecuredFrame::unsecure`] has left in `buffer`.
    pub fn parse_unsecured<'b>(&self, buffer: &'b [u8]) -> Option<Frame<'b>> {
        let start = usize::from(self.header_len) - addressing_len(self.control);
        Frame::parse_unsecured(self.control, Reader(buffer.get(start..)?))
    }
}

//! Parses and builds MAC frames as an intruder without keys would.
//!
//! The layouts are those of `docs/reference/mac.md`. No code is shared with the MAC, so that a
//! mistake there is not repeated here.

use crc::{CRC_16_KERMIT, Crc};
use dsme_lora::radio::FrameBytes;

const FCS: Crc<u16> = Crc::<u16>::new(&CRC_16_KERMIT);

// The frame types of IEEE 802.15.4.
pub(crate) const BEACON: u16 = 0;
pub(crate) const DATA: u16 = 1;
pub(crate) const ACK: u16 = 2;
pub(crate) const COMMAND: u16 = 3;

// Bits of the frame control field.
const SECURITY: u16 = 1 << 3;
const ACK_REQUEST: u16 = 1 << 5;
const PAN_COMPRESSION: u16 = 1 << 6;
const VERSION_2: u16 = 2 << 12;
/// The bit of the security control field that announces a key index.
const HAS_KEY_INDEX: u8 = 1 << 3;

/// The gateway's short address.
const GATEWAY: [u8; 2] = [0, 0];
/// The body of an association request, which starts with its command id.
pub(crate) const ASSOCIATION_REQUEST: [u8; 5] = [0x13, 0x90, 0, 0, 0];
/// The command id of an association response.
const ASSOCIATION_RESPONSE: u8 = 0x14;

/// The number of bytes between a beacon's PAN descriptor and its elements.
const BEACON_FIELDS: usize = 2 + 7;
/// The bit in the last of those bytes that announces a two-byte symbol duration.
const HAS_SYMBOL: u8 = 0x80;
/// The id of the beacon element with the acknowledgement bitmap.
const ACKS_ELEMENT: u8 = 1;

/// The fields of a MAC frame, without the FCS.
#[derive(Clone, Copy)]
pub(crate) struct FrameFields<'a> {
    control: u16,
    pub sequence: u8,
    pub pan: [u8; 2],
    pub to: &'a [u8],
    pub from: &'a [u8],
    /// The auxiliary security header. It is empty in an unsecured frame, as is `tag`.
    security: &'a [u8],
    body: &'a [u8],
    tag: &'a [u8],
}

/// A security header and an authentication tag that were made up without the key.
pub(crate) struct ForgedSecurity {
    header: Vec<u8>,
    tag: [u8; 4],
}

impl<'a> FrameFields<'a> {
    /// Splits a frame into its fields, or returns `None` if it is too short.
    pub(crate) fn parse(frame: &'a [u8]) -> Option<Self> {
        let (&[low, high, sequence, pan @ ..], mut rest) =
            without_fcs(frame).split_first_chunk::<5>()?;
        let control = u16::from_le_bytes([low, high]);
        let mut address =
            |shift: u16| rest.split_off(..[0, 0, 2, 8][usize::from(control >> shift & 3)]);
        let (to, from) = (address(10)?, address(14)?);
        let (security, tag) = match control & SECURITY {
            0 => (0, 0),
            _ => (5 + usize::from(rest.first()? & HAS_KEY_INDEX != 0), 4),
        };
        let security = rest.split_off(..security)?;
        let (body, tag) = rest.split_at(rest.len().checked_sub(tag)?);
        Some(Self {
            control,
            sequence,
            pan,
            to,
            from,
            security,
            body,
            tag,
        })
    }

    /// Builds an unsecured frame to the gateway that requests an acknowledgement.
    pub(crate) fn for_gateway(
        kind: u16,
        pan: [u8; 2],
        from: &'a [u8],
        sequence: u8,
        body: &'a [u8],
    ) -> Self {
        Self {
            control: control(kind, &GATEWAY, from) | ACK_REQUEST,
            sequence,
            pan,
            to: &GATEWAY,
            from,
            security: &[],
            body,
            tag: &[],
        }
    }

    /// Returns the frame type.
    pub(crate) fn kind(&self) -> u16 {
        self.control & 7
    }

    pub(crate) fn wants_ack(&self) -> bool {
        self.control & ACK_REQUEST != 0
    }

    /// Returns the short address that this frame grants, if it is a successful, unsecured
    /// association response.
    pub(crate) fn granted_address(&self) -> Option<[u8; 2]> {
        match (self.kind(), self.security, self.body) {
            (COMMAND, [], &[ASSOCIATION_RESPONSE, low, high, 0, ..]) => Some([low, high]),
            _ => None,
        }
    }

    /// Imitates this frame's security fields, if it has any. The frame counter is so high that a
    /// receiver which accepted it would reject every genuine frame afterwards.
    pub(crate) fn forge_security(&self, tag: u32) -> Option<ForgedSecurity> {
        let mut header = self.security.to_vec();
        header
            .get_mut(1..5)?
            .copy_from_slice(&(u32::MAX - 1).to_le_bytes());
        let tag = tag.to_le_bytes();
        Some(ForgedSecurity { header, tag })
    }

    /// Builds the acknowledgement that the gateway would send for this frame.
    pub(crate) fn acknowledgement(&self, security: Option<&ForgedSecurity>) -> Option<FrameBytes> {
        let ack = FrameFields {
            control: control(ACK, self.from, &GATEWAY),
            to: self.from,
            from: &GATEWAY,
            body: &[],
            ..*self
        };
        ack.with_security(security).emit()
    }

    /// Builds a copy of this beacon whose only element is a bitmap that acknowledges every slot.
    /// `slots` is the number of slots.
    pub(crate) fn acknowledging_all(
        &self,
        slots: usize,
        security: Option<&ForgedSecurity>,
    ) -> Option<FrameBytes> {
        let descriptor = 2 + usize::from(self.body.first()? & 0x7f);
        let fields = descriptor + BEACON_FIELDS;
        let symbol = 2 * usize::from(self.body.get(fields - 1)? & HAS_SYMBOL != 0);
        let mut body = self.body.get(..fields + symbol)?.to_vec();
        let bytes = slots.div_ceil(8);
        body.extend([ACKS_ELEMENT, bytes as u8]);
        body.resize(body.len() + bytes, 0xff);
        let body = &body;
        FrameFields { body, ..*self }.with_security(security).emit()
    }

    /// Replaces the frame's security fields, or removes them if `security` is `None`.
    fn with_security(self, security: Option<&'a ForgedSecurity>) -> Self {
        Self {
            control: self.control & !SECURITY | security.map_or(0, |_| SECURITY),
            security: security.map_or(&[], |security| &security.header),
            tag: security.map_or(&[], |security| &security.tag),
            ..self
        }
    }

    /// Returns the frame with its FCS, or `None` if it is too long.
    pub(crate) fn emit(&self) -> Option<FrameBytes> {
        let start = [&self.control.to_le_bytes()[..], &[self.sequence], &self.pan].concat();
        with_fcs(
            &[
                &start,
                self.to,
                self.from,
                self.security,
                self.body,
                self.tag,
            ]
            .concat(),
        )
    }
}

/// Returns the frame control field for a frame of this type between these addresses.
fn control(kind: u16, to: &[u8], from: &[u8]) -> u16 {
    let mode = |address: &[u8]| if address.len() == 2 { 2 } else { 3 };
    kind | VERSION_2 | PAN_COMPRESSION | mode(to) << 10 | mode(from) << 14
}

fn without_fcs(frame: &[u8]) -> &[u8] {
    &frame[..frame.len().saturating_sub(2)]
}

fn with_fcs(covered: &[u8]) -> Option<FrameBytes> {
    FrameBytes::from_slice(&[covered, &FCS.checksum(covered).to_le_bytes()].concat()).ok()
}

/// Flips the bit that `choice` selects. Returns `None` if there are no bytes.
pub(crate) fn flip_bit(bytes: &mut [u8], choice: u64) -> Option<()> {
    let bit = choice.checked_rem(8 * bytes.len() as u64)?;
    bytes[bit as usize / 8] ^= 1 << (bit % 8);
    Some(())
}

/// Returns the frame with one bit flipped and a valid FCS.
pub(crate) fn altered(frame: &[u8], choice: u64) -> Option<FrameBytes> {
    let mut covered = without_fcs(frame).to_vec();
    flip_bit(&mut covered, choice)?;
    with_fcs(&covered)
}

/// Returns an unreadable frame of the same length.
pub(crate) fn noise(frame: &[u8]) -> Option<FrameBytes> {
    FrameBytes::from_slice(&vec![0xff; frame.len()]).ok()
}

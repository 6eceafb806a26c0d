//! The enhanced beacon: the standard's DSME PAN descriptor, followed by this MAC's own payload.
//!
//! The payload has some fixed fields and then a list of type-length-value [`Element`]s.

use micros::Duration;

use super::{
    DESTINATION_SHIFT, FRAME_PENDING, IES_PRESENT, MODE_SHORT, PAN_ID_COMPRESSION, Reader,
    SOURCE_SHIFT, TYPE_BEACON, VERSION_2, Writer, flag,
};
use crate::radio::FrameBytes;
use crate::service::{ShortAddress, SiteStatus};
pub use crate::superframe::HoppingSpec;
use crate::superframe::SuperframeConfig;

/// Returns the length of an unsecured beacon without pending addresses and elements, FCS included.
pub(crate) fn base_len(config: &SuperframeConfig) -> usize {
    42 + 2 * usize::from(config.symbol != DEFAULT_SYMBOL)
}

/// The length of an element's type and length fields.
pub(crate) const ELEMENT_HEADER: usize = 2;
/// The bytes that an [`Element::Payload`] needs besides the payload.
pub(crate) const PAYLOAD_OVERHEAD: usize = ELEMENT_HEADER + 2;
/// The length of an [`Element::Rekey`].
pub(crate) const REKEY_LEN: usize = ELEMENT_HEADER + 3;
/// The maximum number of pending addresses in a beacon.
pub(crate) const MAX_PENDING_ADDRESSES: usize = 7;

/// The first byte of the beacon payload. The low four bits are the version, 1. The high four bits
/// distinguish the payload from those of ZigBee and Thread.
const PAYLOAD_FORMAT: u8 = 0xd1;
const FRAME_CONTROL: u16 = TYPE_BEACON | VERSION_2 | IES_PRESENT | MODE_SHORT << SOURCE_SHIFT;
/// The bits of the Frame Control field that determine where a beacon's fields lie.
const LAYOUT_MASK: u16 =
    IES_PRESENT | PAN_ID_COMPRESSION | 3 << DESTINATION_SHIFT | 3 << SOURCE_SHIFT;
/// The header information element (IE) that holds the DSME PAN descriptor.
const DESCRIPTOR_IE: u16 = 0x1c << 7;
const DESCRIPTOR_LEN: usize = 22;
/// The Header Termination 2 IE, after which a plain payload follows.
const TERMINATION_IE: u16 = 0x7f << 7;
// Subfields of the Superframe Specification field.
const FINAL_CAP_SLOT: u16 = 8 << 8;
const PAN_COORDINATOR: u16 = 1 << 14;
const ASSOCIATION_PERMIT: u16 = 1 << 15;
// Subfields of the DSME Superframe Specification field.
const CHANNEL_HOPPING: u8 = 1 << 4;
const CAP_REDUCTION: u8 = 1 << 6;

/// The MAC symbol length that applies when a beacon carries none.
const DEFAULT_SYMBOL: Duration = Duration::from_millis(1);
/// The bit of the timestamp's top byte that is set when a MAC symbol length follows that byte.
const HAS_SYMBOL: u8 = 1 << 7;

const ELEMENT_ACKS: u8 = 1;
const ELEMENT_EXPELLED: u8 = 2;
const ELEMENT_PAYLOAD: u8 = 3;
const ELEMENT_REKEY: u8 = 4;
const ELEMENT_SITE_STATUS: u8 = 5;

/// Returns the length of the elements that every beacon must have room for: a full bitmap of
/// `ack_bits` bits, and one expelled device.
pub(crate) const fn essential_len(ack_bits: usize) -> usize {
    ELEMENT_HEADER + ack_bits.div_ceil(8) + ELEMENT_HEADER + 2
}

/// An enhanced beacon.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Beacon<'a> {
    /// The coordinator's PAN ID.
    pub pan_id: u16,
    /// A number that the coordinator draws at each start, by which devices notice a restart.
    pub epoch: u16,
    /// The number of beacon intervals since the coordinator's start. Its low byte is the sequence
    /// number.
    pub number: u32,
    /// The superframe parameters. The spreading factor and `secured` are not sent, and parse as 0
    /// and false.
    pub config: SuperframeConfig,
    /// The channel hopping parameters.
    pub hopping: HoppingSpec,
    /// Whether devices may request association.
    pub association_permit: bool,
    /// Whether a broadcast follows in the CAP.
    pub broadcast_pending: bool,
    /// The beacon's start in microseconds: Unix time if it is 2^48 or more, else network time.
    pub timestamp: u64,
    /// The short addresses for which the coordinator holds indirect frames, two bytes each.
    pub pending_addresses: &'a [u8],
    /// The encoded elements. [`Beacon::elements`] parses them.
    pub elements: &'a [u8],
}

/// An optional item of a beacon's payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element<'a> {
    /// An acknowledgement bit for each GTS of the beacon interval that has just ended, without
    /// trailing zero bytes.
    Acks(&'a [u8]),
    /// Short addresses that are no longer associated, two bytes each.
    Expelled(&'a [u8]),
    /// An upper-layer payload, and the device or broadcast address that it is for.
    Payload(ShortAddress, &'a [u8]),
    /// The announcement of a new group key.
    Rekey {
        /// The new key's index.
        index: u8,
        /// How many beacons from now the key comes into force.
        beacons: u16,
    },
    /// The site epoch and the state of the backhaul.
    SiteStatus(SiteStatus),
}

impl Element<'_> {
    /// Appends the element unless `elements` would then be longer than `room`. Returns whether it
    /// did.
    pub(crate) fn append(self, elements: &mut FrameBytes, room: usize) -> bool {
        let (address, rekey, bits);
        let (kind, head, value): (_, &[u8], _) = match self {
            Self::Acks(bitmap) => (ELEMENT_ACKS, &[], bitmap),
            Self::Expelled(addresses) => (ELEMENT_EXPELLED, &[], addresses),
            Self::Payload(to, payload) => {
                address = to.0.to_le_bytes();
                (ELEMENT_PAYLOAD, &address, payload)
            }
            Self::Rekey { index, beacons } => {
                rekey = [index, beacons as u8, (beacons >> 8) as u8];
                (ELEMENT_REKEY, &[], &rekey[..])
            }
            Self::SiteStatus(status) => {
                bits = (status.epoch << 1 | u16::from(status.backhaul_down)).to_le_bytes();
                (
                    ELEMENT_SITE_STATUS,
                    &[],
                    &bits[..1 + usize::from(bits[1] != 0)],
                )
            }
        };
        let len = head.len() + value.len();
        elements.len() + ELEMENT_HEADER + len <= room
            && [&[kind, len as u8], head, value]
                .iter()
                .all(|part| elements.extend_from_slice(part).is_ok())
    }
}

/// Returns whether an encoded list of short addresses contains an address.
pub(crate) fn contains_address(addresses: &[u8], short: ShortAddress) -> bool {
    addresses.as_chunks().0.contains(&short.0.to_le_bytes())
}

impl<'a> Beacon<'a> {
    pub(super) fn parse(control: u16, mut reader: Reader<'a>) -> Option<Self> {
        let (sequence, pan_id, source) = (reader.u8()?, reader.u16()?, reader.u16()?);
        let ie = reader.u16()?;
        let mut descriptor = Reader(reader.bytes(usize::from(ie & 0x7f))?);
        let superframe = descriptor.u16()?;
        let counts = descriptor.u8()?;
        let pending_addresses = descriptor.bytes(2 * usize::from(counts & 7))?;
        descriptor.bytes(8 * usize::from(counts >> 4 & 7))?;
        let dsme = descriptor.u8()?;
        let (timestamp, _offset) = (descriptor.uint(6)?, descriptor.u16()?);
        let (sd_index, bitmap_len) = (descriptor.u16()?, descriptor.u16()?);
        descriptor.bytes(bitmap_len.into())?;
        let (hopping_sequence, bsn) = (descriptor.u8()?, descriptor.u8()?);
        let channel_offset = descriptor.u16()?;
        let understood = control & LAYOUT_MASK == FRAME_CONTROL & LAYOUT_MASK
            && source == ShortAddress::COORDINATOR.0
            && ie & !0x7f == DESCRIPTOR_IE
            && dsme & CHANNEL_HOPPING != 0
            && sd_index <= HoppingSpec::MAX_SD_INDEX
            && hopping_sequence == 0
            && reader.u16()? == TERMINATION_IE
            && reader.u8()? == PAYLOAD_FORMAT;
        let (epoch, number, top) = (reader.u16()?, reader.uint(3)? as u32, reader.u8()?);
        let beacon = Self {
            pan_id,
            config: SuperframeConfig {
                symbol: match top & HAS_SYMBOL {
                    0 => DEFAULT_SYMBOL,
                    _ => Duration::from_micros(reader.uint(2)?),
                },
                so: superframe as u8 >> 4,
                mo: dsme & 0xf,
                bo: superframe as u8 & 0xf,
                cap_reduction: dsme & CAP_REDUCTION != 0,
                spreading_factor: 0,
                secured: false,
            },
            epoch,
            number: number << 8 | u32::from(sequence),
            timestamp: u64::from(top & !HAS_SYMBOL) << 48 | timestamp,
            hopping: HoppingSpec {
                channel_offset,
                sd_index: sd_index as u8,
                bsn_offset: bsn.wrapping_sub(sequence),
            },
            association_permit: superframe & ASSOCIATION_PERMIT != 0,
            broadcast_pending: control & FRAME_PENDING != 0,
            pending_addresses,
            elements: reader.0,
        };
        while !reader.0.is_empty() {
            next_element(&mut reader)?;
        }
        understood.then_some(beacon)
    }

    /// Encodes the beacon without security, FCS included.
    pub(crate) fn emit(&self) -> FrameBytes {
        let SuperframeConfig { so, mo, bo, .. } = self.config;
        let mut writer = Writer::default();
        writer.u16(FRAME_CONTROL | flag(self.broadcast_pending, FRAME_PENDING));
        writer.u8(self.number as u8);
        writer.u16(self.pan_id);
        writer.u16(ShortAddress::COORDINATOR.0);
        writer.u16(DESCRIPTOR_IE | (DESCRIPTOR_LEN + self.pending_addresses.len()) as u16);
        let permit = flag(self.association_permit, ASSOCIATION_PERMIT);
        writer.u16(u16::from(so << 4 | bo) | FINAL_CAP_SLOT | PAN_COORDINATOR | permit);
        writer.u8(self.pending_addresses.len() as u8 / 2);
        writer.bytes(self.pending_addresses);
        writer.u8(mo | CHANNEL_HOPPING | (u8::from(self.config.cap_reduction) * CAP_REDUCTION));
        writer.uint(self.timestamp, 6);
        // A timestamp offset of 0, the SD index, and a one-byte beacon bitmap with that slot set.
        let slot = self.hopping.sd_index;
        writer.bytes(&[0, 0, slot, 0, 1, 0, 1 << slot]);
        // Hopping sequence 0, which is the region's, and the PAN coordinator's BSN.
        writer.bytes(&[0, (self.number as u8).wrapping_add(self.hopping.bsn_offset)]);
        writer.u16(self.hopping.channel_offset);
        // The bitmap of channel offsets is empty.
        writer.u8(0);
        writer.u16(TERMINATION_IE);
        writer.u8(PAYLOAD_FORMAT);
        writer.u16(self.epoch);
        writer.uint(u64::from(self.number >> 8), 3);
        let has_symbol = self.config.symbol != DEFAULT_SYMBOL;
        writer.u8((self.timestamp >> 48) as u8 | (u8::from(has_symbol) * HAS_SYMBOL));
        writer.uint(self.config.symbol.as_micros(), 2 * usize::from(has_symbol));
        writer.bytes(self.elements);
        writer.finish()
    }

    /// Returns the Unix time of the beacon's start in microseconds, if the beacon carries it.
    pub fn utc(&self) -> Option<u64> {
        (self.timestamp >> 48 != 0).then_some(self.timestamp)
    }

    /// Returns the site status, or its default if the beacon has no such element.
    pub fn site_status(&self) -> SiteStatus {
        let status = self.elements().find_map(|element| match element {
            Element::SiteStatus(status) => Some(status),
            _ => None,
        });
        status.unwrap_or_default()
    }

    /// Parses the elements, and skips those of unknown types.
    pub fn elements(&self) -> impl Iterator<Item = Element<'a>> + use<'a> {
        let mut reader = Reader(self.elements);
        core::iter::from_fn(move || next_element(&mut reader)).filter_map(|(kind, mut value)| {
            match kind {
                ELEMENT_ACKS => Some(Element::Acks(value.0)),
                ELEMENT_EXPELLED => Some(Element::Expelled(value.0)),
                ELEMENT_PAYLOAD => Some(Element::Payload(ShortAddress(value.u16()?), value.0)),
                ELEMENT_REKEY => Some(Element::Rekey {
                    index: value.u8()?,
                    beacons: value.u16()?,
                }),
                ELEMENT_SITE_STATUS => {
                    let bits = u16::from_le_bytes([value.u8()?, value.u8().unwrap_or(0)]);
                    Some(Element::SiteStatus(SiteStatus {
                        epoch: bits >> 1,
                        backhaul_down: bits & 1 == 1,
                    }))
                }
                _ => None,
            }
        })
    }
}

fn next_element<'a>(reader: &mut Reader<'a>) -> Option<(u8, Reader<'a>)> {
    let (kind, len) = (reader.u8()?, reader.u8()?);
    Some((kind, Reader(reader.bytes(len.into())?)))
}

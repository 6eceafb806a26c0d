//! The enhanced beacon: a DSME PAN descriptor, then this MAC's own payload.

use micros::Duration;

use super::{
    DESTINATION_SHIFT, IES_PRESENT, MODE_SHORT, PAN_ID_COMPRESSION, FRAME_PENDING, Reader, SOURCE_SHIFT,
    TYPE_BEACON, VERSION_2, Writer, flag,
};
use crate::placement::HoppingSpec;
use crate::radio::FrameBytes;
use crate::schedule::SuperframeConfig;
use crate::service::{ShortAddress, SiteStatus};

/// An open beacon without pending addresses and elements, FCS included.
pub fn base_len(orders: &SuperframeConfig) -> usize {
    42 + 2 * usize::from(orders.symbol != DEFAULT_SYMBOL)
}

/// The type and length of an element.
pub const ELEMENT_HEADER: usize = 2;
/// What a payload costs beyond its own bytes.
pub const PAYLOAD_OVERHEAD: usize = ELEMENT_HEADER + 2;
/// The announcement of a new group key.
pub const REKEY_LEN: usize = ELEMENT_HEADER + 3;
pub const MAX_PENDING_ADDRESSES: usize = 7;

/// Version 1 of the payload. The high half keeps it apart from ZigBee's and Thread's beacons.
const PAYLOAD_FORMAT: u8 = 0xd1;
const FRAME_CONTROL: u16 = TYPE_BEACON | VERSION_2 | IES_PRESENT | MODE_SHORT << SOURCE_SHIFT;
const LAYOUT_MASK: u16 = IES_PRESENT | PAN_ID_COMPRESSION | 3 << DESTINATION_SHIFT | 3 << SOURCE_SHIFT;
const DESCRIPTOR_IE: u16 = 0x1c << 7;
const DESCRIPTOR_LEN: usize = 22;
/// Header termination 2: a plain payload follows.
const TERMINATION_IE: u16 = 0x7f << 7;
const FINAL_CAP_SLOT: u16 = 8 << 8;
const PAN_COORDINATOR: u16 = 1 << 14;
const ASSOCIATION_PERMIT: u16 = 1 << 15;
const CHANNEL_HOPPING: u8 = 1 << 4;
const CAP_REDUCTION: u8 = 1 << 6;

/// Any other symbol follows the timestamp's top byte, which then has this bit set.
const DEFAULT_SYMBOL: Duration = Duration::from_millis(1);
const HAS_SYMBOL: u8 = 1 << 7;

const ELEMENT_ACKS: u8 = 1;
const ELEMENT_EXPELLED: u8 = 2;
const ELEMENT_PAYLOAD: u8 = 3;
const ELEMENT_REKEY: u8 = 4;
const ELEMENT_SITE_STATUS: u8 = 5;

/// The length of the elements for a full bitmap of `ack_bits` and one expelled device.
pub const fn essential_len(ack_bits: usize) -> usize {
    ELEMENT_HEADER + ack_bits.div_ceil(8) + ELEMENT_HEADER + 2
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Beacon<'a> {
    pub pan_id: u16,
    pub epoch: u16,
    /// Counts beacon intervals from the coordinator's start.
    pub number: u32,
    /// The orders. The spreading factor and `secured` are not sent, and read as 0 and false.
    pub config: SuperframeConfig,
    pub hopping: HoppingSpec,
    pub association_permit: bool,
    /// A broadcast follows in the CAP.
    pub broadcast_pending: bool,
    /// The beacon's start in microseconds: Unix time if it is 2^48 or more, else network time.
    pub timestamp: u64,
    /// Short addresses for which frames are held.
    pub pending_addresses: &'a [u8],
    pub elements: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element<'a> {
    /// A bit for each GTS of the interval that has just ended, without trailing zero bytes.
    Acks(&'a [u8]),
    /// Short addresses that are no longer associated.
    Expelled(&'a [u8]),
    Payload(ShortAddress, &'a [u8]),
    /// The group key with this index comes into force so many beacons from now.
    Rekey {
        index: u8,
        beacons: u16,
    },
    SiteStatus(SiteStatus),
}

impl Element<'_> {
    /// Appends the element if `elements` then holds at most `room` bytes.
    pub fn append(self, elements: &mut FrameBytes, room: usize) -> bool {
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
                (ELEMENT_SITE_STATUS, &[], &bits[..1 + usize::from(bits[1] != 0)])
            }
        };
        let len = head.len() + value.len();
        elements.len() + ELEMENT_HEADER + len <= room
            && [&[kind, len as u8], head, value]
                .iter()
                .all(|part| elements.extend_from_slice(part).is_ok())
    }
}

/// Whether a list of short addresses holds `short`.
pub fn contains_address(addresses: &[u8], short: ShortAddress) -> bool {
    addresses.as_chunks().0.contains(&short.0.to_le_bytes())
}

impl<'a> Beacon<'a> {
    pub(super) fn parse(control: u16, mut reader: Reader<'a>) -> Option<Self> {
        let (sequence, pan, source) = (reader.u8()?, reader.u16()?, reader.u16()?);
        let ie = reader.u16()?;
        let mut descriptor = Reader(reader.bytes(usize::from(ie & 0x7f))?);
        let superframe = descriptor.u16()?;
        let counts = descriptor.u8()?;
        let pending = descriptor.bytes(2 * usize::from(counts & 7))?;
        descriptor.bytes(8 * usize::from(counts >> 4 & 7))?;
        let dsme = descriptor.u8()?;
        let (timestamp, _offset) = (descriptor.uint(6)?, descriptor.u16()?);
        let (beacon_slot, bitmap_len) = (descriptor.u16()?, descriptor.u16()?);
        descriptor.bytes(bitmap_len.into())?;
        let (hopping_sequence, bsn) = (descriptor.u8()?, descriptor.u8()?);
        let channel_offset = descriptor.u16()?;
        let understood = control & LAYOUT_MASK == FRAME_CONTROL & LAYOUT_MASK
            && source == ShortAddress::COORDINATOR.0
            && ie & !0x7f == DESCRIPTOR_IE
            && dsme & CHANNEL_HOPPING != 0
            && beacon_slot <= HoppingSpec::MAX_SD_INDEX
            && hopping_sequence == 0
            && reader.u16()? == TERMINATION_IE
            && reader.u8()? == PAYLOAD_FORMAT;
        let (epoch, number, top) = (reader.u16()?, reader.uint(3)? as u32, reader.u8()?);
        let beacon = Self {
            pan_id: pan,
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
                channel_offset: channel_offset,
                sd_index: beacon_slot as u8,
                bsn_offset: bsn.wrapping_sub(sequence),
            },
            association_permit: superframe & ASSOCIATION_PERMIT != 0,
            broadcast_pending: control & FRAME_PENDING != 0,
            pending_addresses: pending,
            elements: reader.0,
        };
        while !reader.0.is_empty() {
            next_element(&mut reader)?;
        }
        understood.then_some(beacon)
    }

    pub fn emit(&self) -> FrameBytes {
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
        // No offset; the beacon slot, and a bitmap of one byte in which that slot is taken.
        let slot = self.hopping.sd_index;
        writer.bytes(&[0, 0, slot, 0, 1, 0, 1 << slot]);
        writer.bytes(&[0, (self.number as u8).wrapping_add(self.hopping.bsn_offset)]);
        writer.u16(self.hopping.channel_offset);
        // No bitmap of channel offsets.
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

    pub fn utc(&self) -> Option<u64> {
        (self.timestamp >> 48 != 0).then_some(self.timestamp)
    }

    /// The default, if the beacon has no such element.
    pub fn site_status(&self) -> SiteStatus {
        let status = self.elements().find_map(|element| match element {
            Element::SiteStatus(status) => Some(status),
            _ => None,
        });
        status.unwrap_or_default()
    }

    /// The elements of known types.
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

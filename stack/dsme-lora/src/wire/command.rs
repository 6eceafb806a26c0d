//! The MAC command frames of DSME association and GTS management.

use super::{Reader, Writer};
use crate::service::ShortAddress;

/// The length of the longest unsecured command frame, FCS included.
pub(crate) const MAX_COMMAND_LEN: usize = 28;

// Command IDs.
const DISASSOCIATION: u8 = 0x03;
const DATA_REQUEST: u8 = 0x04;
const ASSOCIATION_REQUEST: u8 = 0x13;
const ASSOCIATION_RESPONSE: u8 = 0x14;
const GTS_REQUEST: u8 = 0x15;
const GTS_RESPONSE: u8 = 0x16;
const GTS_NOTIFY: u8 = 0x17;

/// The Capability Information field of a battery device that asks for a short address and does not
/// poll for the response.
const CAPABILITY: u8 = 0x90;
/// The association status that refuses a device.
const PAN_AT_CAPACITY: u8 = 1;
/// The only disassociation reason that is sent.
const DEVICE_WISHES_TO_LEAVE: u8 = 2;

/// The content of a MAC command frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MacCommand {
    /// A device asks to join the PAN (DSME Association Request).
    AssociationRequest,
    /// The coordinator answers with the device's short address, or `None` to refuse it (DSME
    /// Association Response).
    AssociationResponse(Option<ShortAddress>),
    /// A device leaves the PAN (Disassociation Notification).
    Disassociation,
    /// A device asks for its indirect frames, or only for an acknowledgement.
    DataRequest,
    /// A device asks to allocate or deallocate a GTS.
    GtsRequest(GtsDescriptor),
    /// The coordinator broadcasts its answer to a GTS request.
    GtsResponse {
        /// The device that asked.
        device: ShortAddress,
        /// The GTS that it asked about.
        gts: GtsDescriptor,
        /// Whether the status is success.
        granted: bool,
    },
    /// A device broadcasts that its GTS request has been granted.
    GtsNotify(GtsDescriptor),
}

/// The direction of a GTS.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the device to the coordinator.
    Uplink,
    /// From the coordinator to the device.
    Downlink,
}

/// The GTS that a request, response or notify is about, and what is to be done with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GtsDescriptor {
    /// Whether the GTS is to be allocated or deallocated.
    pub allocate: bool,
    /// The direction of the GTS.
    pub direction: Direction,
    /// The superframe within the multi-superframe, from 0.
    pub superframe_id: u16,
    /// The GTS's position among those of its superframe, below 16.
    pub slot_id: u8,
}

impl GtsDescriptor {
    /// Parses any of the three GTS commands, and also returns whether its status is success. They
    /// differ only in four bytes between the management field and the slot allocation bitmap.
    fn parse(mut reader: Reader<'_>) -> Option<(Self, bool)> {
        let management = reader.u8()?;
        reader.bytes(4)?;
        let (units, superframe_id, bitmap) = (reader.u8()?, reader.u16()?, reader.u16()?);
        let gts = Self {
            allocate: management & 7 == 1,
            direction: match management & 8 {
                0 => Direction::Uplink,
                _ => Direction::Downlink,
            },
            superframe_id,
            slot_id: bitmap.trailing_zeros() as u8,
        };
        (management & 7 <= 1 && units == 1 && bitmap.is_power_of_two())
            .then_some((gts, management >> 5 == 0))
    }

    fn emit(self, writer: &mut Writer, success: bool, middle: [u8; 4]) {
        let receive = self.direction == Direction::Downlink;
        writer.u8(u8::from(self.allocate) | u8::from(receive) << 3 | u8::from(!success) << 5);
        writer.bytes(&middle);
        writer.u8(1);
        writer.u16(self.superframe_id);
        writer.u16(1 << self.slot_id);
    }
}

impl MacCommand {
    pub(super) fn parse(mut reader: Reader<'_>) -> Option<Self> {
        Some(match reader.u8()? {
            ASSOCIATION_REQUEST => reader.bytes(4).map(|_| Self::AssociationRequest)?,
            ASSOCIATION_RESPONSE => {
                let (short, status) = (ShortAddress(reader.u16()?), reader.u8()?);
                let usable = status == 0 && (1..0xfffe).contains(&short.0);
                Self::AssociationResponse(usable.then_some(short))
            }
            DISASSOCIATION => reader.u8().map(|_| Self::Disassociation)?,
            DATA_REQUEST => Self::DataRequest,
            GTS_REQUEST => Self::GtsRequest(GtsDescriptor::parse(reader)?.0),
            GTS_RESPONSE => {
                let (gts, granted) = GtsDescriptor::parse(reader)?;
                reader.u8()?;
                Self::GtsResponse {
                    device: ShortAddress(reader.u16()?),
                    gts,
                    granted,
                }
            }
            GTS_NOTIFY => Self::GtsNotify(GtsDescriptor::parse(reader)?.0),
            _ => return None,
        })
    }

    pub(super) fn emit(self, writer: &mut Writer) {
        match self {
            Self::AssociationRequest => {
                writer.bytes(&[ASSOCIATION_REQUEST, CAPABILITY, 0, 0, 0]);
            }
            Self::AssociationResponse(short) => {
                writer.u8(ASSOCIATION_RESPONSE);
                writer.u16(short.unwrap_or(ShortAddress::BROADCAST).0);
                // The status, then an empty hopping sequence, which means that the region's
                // applies.
                writer.bytes(&[short.map_or(PAN_AT_CAPACITY, |_| 0), 0]);
            }
            Self::Disassociation => writer.bytes(&[DISASSOCIATION, DEVICE_WISHES_TO_LEAVE]),
            Self::DataRequest => writer.u8(DATA_REQUEST),
            Self::GtsRequest(gts) => {
                let [low, high] = gts.superframe_id.to_le_bytes();
                writer.u8(GTS_REQUEST);
                gts.emit(writer, true, [1, low, high, gts.slot_id]);
            }
            Self::GtsResponse {
                device,
                gts,
                granted,
            } => {
                let [low, high] = device.0.to_le_bytes();
                writer.u8(GTS_RESPONSE);
                gts.emit(writer, granted, [low, high, 0, 0]);
            }
            Self::GtsNotify(gts) => {
                writer.u8(GTS_NOTIFY);
                gts.emit(writer, true, [0; 4]);
            }
        }
    }
}

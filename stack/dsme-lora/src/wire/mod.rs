//! The IEEE 802.15.4-2015 frame formats that this MAC uses. All fields are little-endian.
//!
//! This module holds no state and no procedure. Its parsers are public for tools that decode
//! captures, such as `lora-icn decode`. A node or gateway does not need them.

pub mod beacon;
pub mod command;
pub mod security;

use crc::{CRC_16_KERMIT, Crc, NoTable};

use crate::radio::FrameBytes;
use crate::service::{ExtendedAddress, ShortAddress};
use beacon::Beacon;
use command::MacCommand;
use security::SecuredFrame;

/// The length of the header and FCS of a frame between short addresses. An acknowledgement has
/// nothing else.
pub(crate) const DATA_OVERHEAD: usize = 11;
/// The length of the longest unsecured acknowledgement, which is one to an extended address.
pub(crate) const MAX_ACK_LEN: usize = DATA_OVERHEAD + 6;

const FCS: Crc<u16, NoTable> = Crc::<u16, NoTable>::new(&CRC_16_KERMIT);

// The subfields of the Frame Control field.
const TYPE_MASK: u16 = 0b111;
const TYPE_BEACON: u16 = 0;
const TYPE_DATA: u16 = 1;
const TYPE_ACK: u16 = 2;
const TYPE_COMMAND: u16 = 3;
const SECURITY_ENABLED: u16 = 1 << 3;
const FRAME_PENDING: u16 = 1 << 4;
const ACK_REQUEST: u16 = 1 << 5;
const PAN_ID_COMPRESSION: u16 = 1 << 6;
const SEQUENCE_SUPPRESSION: u16 = 1 << 8;
const IES_PRESENT: u16 = 1 << 9;
const VERSION_MASK: u16 = 3 << 12;
const VERSION_2: u16 = 2 << 12;
const DESTINATION_SHIFT: u16 = 10;
const SOURCE_SHIFT: u16 = 14;
const MODE_SHORT: u16 = 2;
const MODE_EXTENDED: u16 = 3;

/// A source or destination address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Address {
    /// An address assigned at association.
    Short(ShortAddress),
    /// An EUI-64.
    Extended(ExtendedAddress),
}

impl Address {
    /// The coordinator's short address.
    pub const COORDINATOR: Self = Self::Short(ShortAddress::COORDINATOR);
    /// The short address of all devices.
    pub const BROADCAST: Self = Self::Short(ShortAddress::BROADCAST);

    fn mode(self) -> u16 {
        match self {
            Self::Short(_) => MODE_SHORT,
            Self::Extended(_) => MODE_EXTENDED,
        }
    }

    fn parse(mode: u16, reader: &mut Reader<'_>) -> Option<Self> {
        match mode & 3 {
            MODE_SHORT => Some(Self::Short(ShortAddress(reader.u16()?))),
            MODE_EXTENDED => Some(Self::Extended(ExtendedAddress(reader.uint(8)?))),
            _ => None,
        }
    }

    fn emit(self, writer: &mut Writer) {
        match self {
            Self::Short(short) => writer.u16(short.0),
            Self::Extended(extended) => writer.uint(extended.0, 8),
        }
    }
}

/// The MAC header of any frame but a beacon.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// The destination PAN ID. The source PAN ID is never sent.
    pub pan_id: u16,
    /// The receiver.
    pub destination: Address,
    /// The sender.
    pub source: Address,
    /// The sequence number, which an acknowledgement repeats.
    pub sequence: u8,
    /// Whether the receiver must acknowledge the frame.
    pub ack_request: bool,
    /// Whether the sender has more frames for this receiver.
    pub frame_pending: bool,
}

/// The type and content of a frame that has a [`Header`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Body<'a> {
    /// A data frame with its payload.
    Data(&'a [u8]),
    /// An enhanced acknowledgement (Enh-Ack).
    Ack,
    /// A MAC command frame.
    Command(MacCommand),
}

/// A parsed frame, which borrows from the received bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Frame<'a> {
    /// An enhanced beacon.
    Beacon(Beacon<'a>),
    /// A data, acknowledgement or command frame.
    Addressed(Header, Body<'a>),
    /// A frame of any type that still has to be unsecured.
    Secured(SecuredFrame<'a>),
}

impl<'a> Frame<'a> {
    /// Checks the FCS and parses a frame. Returns `None` if it is damaged or in a form that this
    /// MAC does not use.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (covered, fcs) = bytes.split_last_chunk()?;
        if bytes.len() > crate::radio::MAX_FRAME
            || FCS.checksum(covered) != u16::from_le_bytes(*fcs)
        {
            return None;
        }
        let mut reader = Reader(covered);
        let control = reader.u16()?;
        if control & (VERSION_MASK | SEQUENCE_SUPPRESSION) != VERSION_2 {
            return None;
        }
        match control & SECURITY_ENABLED {
            0 => Self::parse_unsecured(control, reader),
            _ => SecuredFrame::parse(covered).map(Self::Secured),
        }
    }

    fn parse_unsecured(control: u16, mut reader: Reader<'a>) -> Option<Self> {
        if control & TYPE_MASK == TYPE_BEACON {
            return Beacon::parse(control, reader).map(Self::Beacon);
        }
        let header = Header::parse(control, &mut reader)?;
        let body = match control & TYPE_MASK {
            TYPE_DATA => Body::Data(reader.0),
            TYPE_ACK => Body::Ack,
            TYPE_COMMAND => Body::Command(MacCommand::parse(reader)?),
            _ => return None,
        };
        Some(Self::Addressed(header, body))
    }
}

impl Header {
    /// Creates a header with neither an acknowledgement request nor the frame pending bit.
    pub(crate) fn new(pan_id: u16, source: Address, destination: Address, sequence: u8) -> Self {
        Self {
            pan_id,
            destination,
            source,
            sequence,
            ack_request: false,
            frame_pending: false,
        }
    }

    fn parse(control: u16, reader: &mut Reader<'_>) -> Option<Self> {
        let header = Self {
            sequence: reader.u8()?,
            pan_id: reader.u16()?,
            destination: Address::parse(control >> DESTINATION_SHIFT, reader)?,
            source: Address::parse(control >> SOURCE_SHIFT, reader)?,
            ack_request: control & ACK_REQUEST != 0,
            frame_pending: control & FRAME_PENDING != 0,
        };
        (control & (PAN_ID_COMPRESSION | IES_PRESENT) == header.pan_id_compression())
            .then_some(header)
    }

    /// Returns the setting of PAN ID Compression that leaves only the destination PAN ID.
    fn pan_id_compression(&self) -> u16 {
        flag(
            self.destination.mode() == MODE_SHORT || self.source.mode() == MODE_SHORT,
            PAN_ID_COMPRESSION,
        )
    }

    /// Encodes an unsecured frame with this header and `body`, FCS included.
    pub fn emit(&self, body: Body<'_>) -> FrameBytes {
        let kind = match body {
            Body::Data(_) => TYPE_DATA,
            Body::Ack => TYPE_ACK,
            Body::Command(_) => TYPE_COMMAND,
        };
        let mut writer = Writer::default();
        writer.u16(
            kind | VERSION_2
                | self.pan_id_compression()
                | flag(self.frame_pending, FRAME_PENDING)
                | flag(self.ack_request, ACK_REQUEST)
                | self.destination.mode() << DESTINATION_SHIFT
                | self.source.mode() << SOURCE_SHIFT,
        );
        writer.u8(self.sequence);
        writer.u16(self.pan_id);
        self.destination.emit(&mut writer);
        self.source.emit(&mut writer);
        match body {
            Body::Data(payload) => writer.bytes(payload),
            Body::Ack => {}
            Body::Command(command) => command.emit(&mut writer),
        }
        writer.finish()
    }
}

fn flag(set: bool, bit: u16) -> u16 {
    if set { bit } else { 0 }
}

/// A cursor over the bytes that are still to be parsed.
#[derive(Clone, Copy)]
struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn bytes(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }

    fn uint(&mut self, len: usize) -> Option<u64> {
        let bytes = self.bytes(len)?.iter().rev();
        Some(bytes.fold(0, |value, &byte| value << 8 | u64::from(byte)))
    }

    #[cfg_attr(target_os = "none", inline(never))]
    fn u8(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    fn u16(&mut self) -> Option<u16> {
        self.uint(2).map(|value| value as u16)
    }
}

/// A frame being encoded. Callers check lengths first, since bytes that do not fit are left out.
#[derive(Default)]
struct Writer(FrameBytes);

impl Writer {
    fn bytes(&mut self, bytes: &[u8]) {
        let fitted = self.0.extend_from_slice(bytes);
        debug_assert!(fitted.is_ok());
    }

    fn uint(&mut self, value: u64, len: usize) {
        self.bytes(&value.to_le_bytes()[..len]);
    }

    fn u8(&mut self, value: u8) {
        self.bytes(&[value]);
    }

    fn u16(&mut self, value: u16) {
        self.bytes(&value.to_le_bytes());
    }

    fn finish(mut self) -> FrameBytes {
        self.u16(FCS.checksum(&self.0));
        self.0
    }
}

#[cfg(test)]
mod tests;

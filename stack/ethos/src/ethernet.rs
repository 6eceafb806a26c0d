//! NDN packets in Ethernet frames.

/// A MAC address.
pub type Address = [u8; 6];

/// The length of an Ethernet header: destination, source and EtherType.
pub const HEADER_LEN: usize = 14;

/// NDN's EtherType, and the one that CCN-lite uses on Unix.
const ETHER_TYPES: [u16; 2] = [0x8624, 0x0801];

/// The multicast group of NDN forwarders.
pub const GROUP: Address = [0x01, 0x00, 0x5e, 0x00, 0x17, 0xaa];

/// How to address frames to the other end of a link. Replies use the form that the other end used
/// last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peer {
    destination: Address,
    ether_type: u16,
}

impl Peer {
    /// The addressing to use before any frame has been received: NDN's group and EtherType.
    pub const UNKNOWN: Self = Self {
        destination: GROUP,
        ether_type: ETHER_TYPES[0],
    };

    /// Builds the header of a frame from `source` to this peer.
    pub fn header(&self, source: Address) -> [u8; HEADER_LEN] {
        let mut header = [0; HEADER_LEN];
        header[..6].copy_from_slice(&self.destination);
        header[6..12].copy_from_slice(&source);
        header[12..].copy_from_slice(&self.ether_type.to_be_bytes());
        header
    }
}

/// Why a frame holds no NDN packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParseError {
    /// The frame is too short for a header, or has another EtherType.
    NotNdn,
    /// The frame ends before its NDN packet does.
    Truncated,
}

/// An Ethernet frame that holds a complete NDN packet.
#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    bytes: &'a [u8],
    /// The offset at which the packet ends and any padding starts.
    end: usize,
    sender: Peer,
}

impl<'a> Frame<'a> {
    /// Parses the Ethernet header and the NDN packet's outer length.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, ParseError> {
        let (to, rest) = bytes.split_first_chunk::<6>().ok_or(ParseError::NotNdn)?;
        let (from, rest) = rest.split_first_chunk::<6>().ok_or(ParseError::NotNdn)?;
        let (ether_type, payload) = rest.split_first_chunk().ok_or(ParseError::NotNdn)?;
        let ether_type = u16::from_be_bytes(*ether_type);
        if !ETHER_TYPES.contains(&ether_type) {
            return Err(ParseError::NotNdn);
        }
        // The packet's TLV type takes one octet. Its TLV length takes one or three, since no frame
        // is long enough to need the longer forms.
        let len = match *payload {
            [_, len @ 0..=252, ..] => 2 + usize::from(len),
            [_, 253, high, low, ..] => 4 + usize::from(u16::from_be_bytes([high, low])),
            _ => return Err(ParseError::Truncated),
        };
        if len > payload.len() {
            return Err(ParseError::Truncated);
        }
        Ok(Self {
            bytes,
            end: HEADER_LEN + len,
            sender: Peer {
                destination: if is_group(to) { *to } else { *from },
                ether_type,
            },
        })
    }

    /// Returns how to address a reply: to the same group if the frame went to one, and otherwise to
    /// its source.
    pub fn sender(&self) -> Peer {
        self.sender
    }

    /// Whether another station sent the frame to `station` or to a group.
    pub fn is_for(&self, station: Address) -> bool {
        let (to, from) = (&self.bytes[..6], &self.bytes[6..12]);
        from != station && (to == station || is_group(to))
    }

    /// Returns the NDN packet, without padding.
    pub fn packet(&self) -> &'a [u8] {
        &self.bytes[HEADER_LEN..self.end]
    }

    /// Returns the header and the packet, without padding.
    pub(crate) fn unpadded(&self) -> &'a [u8] {
        &self.bytes[..self.end]
    }

    pub(crate) fn padding(&self) -> &'a [u8] {
        &self.bytes[self.end..]
    }
}

fn is_group(address: &[u8]) -> bool {
    address[0] & 1 == 1
}

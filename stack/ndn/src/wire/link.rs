//! The link layer. A packet travels either bare or inside an NDNLPv2 LpPacket.

use super::data::Data;
use super::interest::Interest;
use super::name::Name;
use super::tlv::{self, Reader};
use super::{Error, types};

/// The longest PIT token, in bytes.
pub(crate) const MAX_PIT_TOKEN: usize = 32;

/// The reason in a Nack, which returns an Interest downstream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NackReason {
    /// The upstream is overloaded.
    Congestion,
    /// The Interest's nonce has been seen before.
    Duplicate,
    /// The upstream has no route for the name.
    NoRoute,
    /// The Nack has no reason, or one that this crate does not know.
    Unspecified,
}

impl NackReason {
    /// Returns the value of the NackReason element.
    pub const fn code(self) -> u64 {
        match self {
            Self::Unspecified => 0,
            Self::Congestion => 50,
            Self::Duplicate => 100,
            Self::NoRoute => 150,
        }
    }

    fn parse(nack: &[u8]) -> Result<Self, Error> {
        let [code] = tlv::fields(nack, &[types::NACK_REASON])?;
        let code = tlv::optional_uint(code)?;
        let known = [Self::Congestion, Self::Duplicate, Self::NoRoute];
        let reason = known.into_iter().find(|reason| Some(reason.code()) == code);
        Ok(reason.unwrap_or(Self::Unspecified))
    }
}

impl core::fmt::Display for NackReason {
    fn fmt(&self, f: &mut core::fmt::Formatter) -> core::fmt::Result {
        f.write_str(match self {
            Self::Congestion => "congestion",
            Self::Duplicate => "duplicate",
            Self::NoRoute => "no route",
            Self::Unspecified => "no reason given",
        })
    }
}

/// A network-layer packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packet<'a> {
    /// A request for Data.
    Interest(Interest<'a>),
    /// The answer to an Interest.
    Data(Data<'a>),
}

impl<'a> Packet<'a> {
    /// Parses the bare Interest or Data at the front of `bytes`.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        match Reader::new(bytes).next().ok_or(Error::Truncated)??.0 {
            types::INTEREST => Interest::parse(bytes).map(Self::Interest),
            _ => Data::parse(bytes).map(Self::Data),
        }
    }

    /// Returns the packet's name.
    pub fn name(&self) -> Name<'a> {
        match self {
            Self::Interest(interest) => interest.name,
            Self::Data(data) => data.name,
        }
    }

    /// Returns the bytes that were parsed, without padding.
    pub fn wire(&self) -> &'a [u8] {
        match self {
            Self::Interest(interest) => interest.wire(),
            Self::Data(data) => data.wire(),
        }
    }
}

/// A packet as it arrived on a link, with its link headers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Frame<'a> {
    /// The parsed Interest or Data.
    pub packet: Packet<'a>,
    /// The bytes of that packet, without the LpPacket around it.
    pub wire: &'a [u8],
    /// If set, the frame is a Nack, and `packet` is the Interest that it returns.
    pub nack: Option<NackReason>,
    /// A token that must be returned with the answer to this Interest.
    pub pit_token: Option<&'a [u8]>,
    /// Whether the sender asks that this Data not be cached.
    pub no_cache: bool,
    /// Whether the packet came inside an LpPacket.
    pub wrapped: bool,
}

impl<'a> Frame<'a> {
    /// Parses a bare packet or an LpPacket, and ignores any padding after it.
    ///
    /// An idle LpPacket gives [`Error::Idle`], and one fragment of several gives
    /// [`Error::Fragment`].
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        let (types::LP_PACKET, fields) = Reader::new(bytes).next().ok_or(Error::Truncated)?? else {
            return Self::bare(bytes);
        };
        let (mut fragment, mut nack, mut pit_token, mut no_cache) = (None, None, None, false);
        for field in Reader::new(fields) {
            let (kind, value) = field?;
            match kind {
                _ if fragment.is_some() => return Err(Error::Unexpected(kind)),
                types::FRAGMENT => fragment = Some(value),
                types::FRAG_INDEX if tlv::uint(value)? > 0 => return Err(Error::Fragment),
                types::FRAG_COUNT if tlv::uint(value)? > 1 => return Err(Error::Fragment),
                types::SEQUENCE | types::FRAG_INDEX | types::FRAG_COUNT => {}
                types::PIT_TOKEN if (1..=MAX_PIT_TOKEN).contains(&value.len()) => {
                    pit_token = Some(value);
                }
                types::PIT_TOKEN => return Err(Error::BadValue(kind)),
                types::NACK => nack = Some(NackReason::parse(value)?),
                // NoCache is the only policy that NDNLPv2 defines.
                types::CACHE_POLICY => no_cache = true,
                // NDNLPv2 lets a receiver ignore unknown fields of these types.
                800..=959 if kind % 4 == 0 => {}
                _ => return Err(Error::Unexpected(kind)),
            }
        }
        let bare = Self::bare(fragment.filter(|f| !f.is_empty()).ok_or(Error::Idle)?)?;
        if nack.is_some() && matches!(bare.packet, Packet::Data(_)) {
            return Err(Error::Unexpected(types::NACK));
        }
        Ok(Self {
            nack,
            pit_token,
            no_cache,
            wrapped: true,
            ..bare
        })
    }

    fn bare(bytes: &'a [u8]) -> Result<Self, Error> {
        let packet = Packet::parse(bytes)?;
        Ok(Self {
            packet,
            wire: packet.wire(),
            nack: None,
            pit_token: None,
            no_cache: false,
            wrapped: false,
        })
    }

    /// The most that [`Frame::emit`] adds to a packet, in bytes.
    pub const MAX_OVERHEAD: usize = 4 + (2 + MAX_PIT_TOKEN) + 9 + 4;

    /// Encodes a bare `packet` for a link. It is wrapped in an LpPacket only if there is a Nack or
    /// a PIT token to carry.
    pub fn emit<'b>(
        packet: &[u8],
        nack: Option<NackReason>,
        pit_token: Option<&[u8]>,
        buffer: &'b mut [u8],
    ) -> Result<&'b [u8], Error> {
        let mut writer = tlv::Writer::new(buffer);
        if nack.is_none() && pit_token.is_none() {
            writer.raw(packet);
            return writer.finish();
        }
        writer.nested(types::LP_PACKET, |writer| {
            if let Some(token) = pit_token {
                writer.put(types::PIT_TOKEN, token);
            }
            if let Some(reason) = nack {
                let code = Some(reason.code()).filter(|&code| code != 0);
                writer.nested(types::NACK, |w| {
                    w.put_optional_uint(types::NACK_REASON, code)
                });
            }
            writer.put(types::FRAGMENT, packet);
        });
        writer.finish()
    }
}

//! The packet formats. Nothing here keeps state.

pub(crate) mod data;
pub(crate) mod interest;
pub(crate) mod link;
pub(crate) mod name;
pub(crate) mod signature;
pub mod tlv;
pub(crate) mod uri;

/// The largest packet that NDN software accepts, in bytes.
pub const MAX_PACKET: usize = 8800;

/// Why a packet could not be read or written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The bytes end in the middle of a TLV element.
    #[error("the packet ends in the middle of an element")]
    Truncated,
    /// A TLV type or length is not in its shortest form, or exceeds 32 bits.
    #[error("a type or length is not in its shortest form, or does not fit 32 bits")]
    BadNumber,
    /// A NonNegativeInteger has an invalid length.
    #[error("an integer is not 1, 2, 4 or 8 bytes long")]
    BadInteger,
    /// The element of this type has an invalid value.
    #[error("the element of type {0} has a value of the wrong length or form")]
    BadValue(u32),
    /// An element of this type is unknown or out of order, and is critical.
    #[error("the element of type {0} is unknown or out of place, and may not be skipped")]
    Unexpected(u32),
    /// The required element of this type is absent.
    #[error("the required element of type {0} is missing")]
    Missing(u32),
    /// An LpPacket has no Fragment.
    #[error("the link packet is idle: it carries no Interest or Data")]
    Idle,
    /// An LpPacket is one of several fragments, which this crate does not reassemble.
    #[error("the link packet is one fragment of several; use TCP or a Unix socket instead")]
    Fragment,
    /// The packet or name exceeds its buffer or [`MAX_PACKET`].
    #[error("the packet or name is too long")]
    TooLong,
    /// The [`SigningKey`](crate::SigningKey) failed.
    #[error("the key could not make a signature")]
    Signing,
}

/// TLV type numbers, under the specifications' names.
pub(crate) mod types {
    pub(crate) const INTEREST: u32 = 5;
    pub(crate) const DATA: u32 = 6;
    pub(crate) const NAME: u32 = 7;
    /// From packet format v0.2, which CCN-lite still sends.
    pub(crate) const SELECTORS: u32 = 9;
    pub(crate) const NONCE: u32 = 10;
    pub(crate) const INTEREST_LIFETIME: u32 = 12;
    pub(crate) const MUST_BE_FRESH: u32 = 18;
    pub(crate) const META_INFO: u32 = 20;
    pub(crate) const CONTENT: u32 = 21;
    pub(crate) const SIGNATURE_INFO: u32 = 22;
    pub(crate) const SIGNATURE_VALUE: u32 = 23;
    pub(crate) const CONTENT_TYPE: u32 = 24;
    pub(crate) const FRESHNESS_PERIOD: u32 = 25;
    pub(crate) const FINAL_BLOCK_ID: u32 = 26;
    pub(crate) const SIGNATURE_TYPE: u32 = 27;
    pub(crate) const KEY_LOCATOR: u32 = 28;
    pub(crate) const KEY_DIGEST: u32 = 29;
    pub(crate) const FORWARDING_HINT: u32 = 30;
    pub(crate) const CAN_BE_PREFIX: u32 = 33;
    pub(crate) const HOP_LIMIT: u32 = 34;
    pub(crate) const APPLICATION_PARAMETERS: u32 = 36;
    pub(crate) const SIGNATURE_NONCE: u32 = 38;
    pub(crate) const SIGNATURE_TIME: u32 = 40;
    pub(crate) const SIGNATURE_SEQ_NUM: u32 = 42;
    pub(crate) const INTEREST_SIGNATURE_INFO: u32 = 44;
    pub(crate) const INTEREST_SIGNATURE_VALUE: u32 = 46;
    pub(crate) const FRAGMENT: u32 = 80;
    pub(crate) const SEQUENCE: u32 = 81;
    pub(crate) const FRAG_INDEX: u32 = 82;
    pub(crate) const FRAG_COUNT: u32 = 83;
    pub(crate) const PIT_TOKEN: u32 = 98;
    pub(crate) const LP_PACKET: u32 = 100;
    pub(crate) const VALIDITY_PERIOD: u32 = 253;
    pub(crate) const NACK: u32 = 800;
    pub(crate) const NACK_REASON: u32 = 801;
    pub(crate) const CACHE_POLICY: u32 = 820;
}

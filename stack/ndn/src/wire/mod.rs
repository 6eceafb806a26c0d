//! The packet formats. Nothing here keeps state.

pub mod data;
pub mod interest;
pub mod link;
pub mod name;
pub mod signature;
pub mod tlv;
pub mod uri;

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
    pub const INTEREST: u32 = 5;
    pub const DATA: u32 = 6;
    pub const NAME: u32 = 7;
    /// From packet format v0.2, which CCN-lite still sends.
    pub const SELECTORS: u32 = 9;
    pub const NONCE: u32 = 10;
    pub const INTEREST_LIFETIME: u32 = 12;
    pub const MUST_BE_FRESH: u32 = 18;
    pub const META_INFO: u32 = 20;
    pub const CONTENT: u32 = 21;
    pub const SIGNATURE_INFO: u32 = 22;
    pub const SIGNATURE_VALUE: u32 = 23;
    pub const CONTENT_TYPE: u32 = 24;
    pub const FRESHNESS_PERIOD: u32 = 25;
    pub const FINAL_BLOCK_ID: u32 = 26;
    pub const SIGNATURE_TYPE: u32 = 27;
    pub const KEY_LOCATOR: u32 = 28;
    pub const KEY_DIGEST: u32 = 29;
    pub const FORWARDING_HINT: u32 = 30;
    pub const CAN_BE_PREFIX: u32 = 33;
    pub const HOP_LIMIT: u32 = 34;
    pub const APPLICATION_PARAMETERS: u32 = 36;
    pub const SIGNATURE_NONCE: u32 = 38;
    pub const SIGNATURE_TIME: u32 = 40;
    pub const SIGNATURE_SEQ_NUM: u32 = 42;
    pub const INTEREST_SIGNATURE_INFO: u32 = 44;
    pub const INTEREST_SIGNATURE_VALUE: u32 = 46;
    pub const FRAGMENT: u32 = 80;
    pub const SEQUENCE: u32 = 81;
    pub const FRAG_INDEX: u32 = 82;
    pub const FRAG_COUNT: u32 = 83;
    pub const PIT_TOKEN: u32 = 98;
    pub const LP_PACKET: u32 = 100;
    pub const VALIDITY_PERIOD: u32 = 253;
    pub const NACK: u32 = 800;
    pub const NACK_REASON: u32 = 801;
    pub const CACHE_POLICY: u32 = 820;
}

//! The entries that follow a charter's header. An entry's first octet is its kind, and also its
//! version.

use icn_dsme::bytes::{Reader, Writer};
use icn_dsme::{Error, Label};

use super::{Digest, NumberRange};
use crate::{Identity, PublicKey, Signature};

const REVOKED: u8 = 0;
const NODE: u8 = 1;
const SIGNING: u8 = 2;
const PREVIOUS_NAME: u8 = 3;
const DIGESTS: u8 = 4;
const END: u8 = 5;
const REVOKED_GATEWAY: u8 = 6;

/// Added to the kind of an entry whose range is not 0. The range then follows the kind.
const HAS_RANGE: u8 = 0x10;

/// The most digests in one entry. They take no more room than a node that signs.
pub const DIGESTS_PER_ENTRY: usize = 28;

/// How much of the site's list can be read back from a charter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Completeness {
    /// Some revocations were left out. A node that is not listed is refused all the same.
    Partial = 0,
    /// Every revocation is there, but not every name.
    AllRevocations = 1,
    Complete = 2,
}

/// Entries come in the order of these variants. Nodes that sign come first of all, since the
/// gateway looks one up for each of its readings.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entry {
    Node {
        identity: Identity,
        name: Label,
        range: NumberRange,
        /// If it signs its own readings: its key, and the signature of its certificate.
        certified: Option<(PublicKey, Signature)>,
    },
    /// These come right after the nodes that sign. None is ever left out, since the site epoch and
    /// the sink key follow from them.
    RevokedGateway(Identity),
    Revoked(Identity),
    /// A board that used to have a name. If it is still listed, it may deliver what it sampled then.
    PreviousName {
        identity: Identity,
        name: Label,
        range: NumberRange,
    },
    /// Nodes that share a bucket and a range. These entries are sorted by bucket.
    Digests {
        bucket: u8,
        range: NumberRange,
        digests: heapless::Vec<Digest, DIGESTS_PER_ENTRY>,
    },
    /// The site key's signature of [`signed_text`]. Only a host that reads the list back checks it,
    /// because a gateway takes a charter only in commands that the site has signed.
    End {
        completeness: Completeness,
        signature: Signature,
    },
}

/// What the site signs to end a charter: a phrase that no other use has, and all of the charter
/// before the signature.
pub fn signed_bytes(unsigned: &[u8]) -> [&[u8]; 2] {
    [b"LoRa-ICN charter 2", unsigned]
}

impl Entry {
    pub const MAX_LEN: usize = 1 + 3 + 16 + 1 + Label::MAX_LEN + 33 + 64;

    /// The board that this entry lists or revokes.
    pub fn identity(&self) -> Option<Identity> {
        match self {
            Self::Node { identity, .. }
            | Self::Revoked(identity)
            | Self::RevokedGateway(identity) => Some(*identity),
            _ => None,
        }
    }

    pub fn write(&self, writer: &mut Writer<'_>) {
        let mut start = |kind, range: &NumberRange| match range.0 {
            0 => _ = writer.byte(kind),
            range => _ = writer.byte(kind | HAS_RANGE).number(range),
        };
        match self {
            Self::Node {
                identity,
                name,
                range,
                certified,
            } => {
                start(certified.map_or(NODE, |_| SIGNING), range);
                writer.put(&identity.0).counted(name.as_bytes());
                if let Some((key, signature)) = certified {
                    writer.put(&key.0).put(&signature.0);
                }
            }
            Self::RevokedGateway(identity) => _ = writer.byte(REVOKED_GATEWAY).put(&identity.0),
            Self::Revoked(identity) => _ = writer.byte(REVOKED).put(&identity.0),
            Self::PreviousName {
                identity,
                name,
                range,
            } => {
                start(PREVIOUS_NAME, range);
                writer.put(&identity.0).counted(name.as_bytes());
            }
            Self::Digests {
                bucket,
                range,
                digests,
            } => {
                start(DIGESTS, range);
                writer.byte(*bucket).byte(digests.len() as u8);
                writer.put(digests.as_flattened());
            }
            Self::End { completeness: extent, signature } => {
                writer.byte(END).byte(*extent as u8).put(&signature.0);
            }
        }
    }

    pub fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        let first = reader.byte()?;
        let range = NumberRange(match first & HAS_RANGE {
            0 => 0,
            _ => reader.number()?,
        });
        Ok(match first & !HAS_RANGE {
            REVOKED_GATEWAY => Self::RevokedGateway(Identity(reader.array()?)),
            REVOKED => Self::Revoked(Identity(reader.array()?)),
            kind @ (NODE | SIGNING | PREVIOUS_NAME) => {
                let identity = Identity(reader.array()?);
                let name = Label::from_bytes(reader.counted()?)?;
                let certified = match kind {
                    SIGNING => Some((PublicKey(reader.array()?), Signature(reader.array()?))),
                    _ => None,
                };
                match kind {
                    PREVIOUS_NAME => Self::PreviousName {
                        identity,
                        name,
                        range,
                    },
                    _ => Self::Node {
                        identity,
                        name,
                        range,
                        certified,
                    },
                }
            }
            DIGESTS => {
                let ([bucket, count], mut digests) = (reader.array()?, heapless::Vec::new());
                for _ in 0..count {
                    let added = digests.push(reader.array()?);
                    added.map_err(|_| Error::Malformed)?;
                }
                Self::Digests {
                    bucket,
                    range,
                    digests,
                }
            }
            END => Self::End {
                completeness: match reader.byte()? {
                    2 => Completeness::Complete,
                    1 => Completeness::AllRevocations,
                    _ => Completeness::Partial,
                },
                signature: Signature(reader.array()?),
            },
            _ => return Err(Error::UnsupportedVersion),
        })
    }
}

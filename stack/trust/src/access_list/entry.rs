//! The entries that follow the header of an access list.

use icn_dsme::bytes::{Reader, Writer};
use icn_dsme::{Error, Label};

use super::{Digest, NumberRange};
use crate::{Identity, PublicKey, Signature};

// The first octet of an entry gives its kind. A new version of an entry takes a new kind.
const REVOKED: u8 = 0;
const NODE: u8 = 1;
const SIGNING: u8 = 2;
const PREVIOUS_NAME: u8 = 3;
const DIGESTS: u8 = 4;
const END: u8 = 5;
const REVOKED_GATEWAY: u8 = 6;

/// This bit is set in the kind of an entry whose [`NumberRange`] is not 0. The range then follows
/// the kind.
const HAS_RANGE: u8 = 0x10;

/// The most digests in one entry. That many take no more room than the entry of a node that signs.
pub const DIGESTS_PER_ENTRY: usize = 28;

/// How much of the site's node list can be recovered from an access list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Completeness {
    /// Some revocations were left out. The gateway still refuses those nodes, since they are not
    /// listed.
    Partial = 0,
    /// Every revocation is included, but some names are not.
    AllRevocations = 1,
    /// The whole node list is included.
    Complete = 2,
}

/// One entry of an access list.
///
/// The entries of nodes that sign come first, because the gateway looks one up for each of their
/// readings. Revoked gateways follow, then the other nodes, then the remaining variants in the
/// order given here.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entry {
    /// A node that may join.
    Node {
        /// The identity of the node's board.
        identity: Identity,
        /// The name that the board must use.
        name: Label,
        /// The reading numbers that the board uses under that name.
        range: NumberRange,
        /// If the node signs its own readings, its public key and the signature of its certificate.
        certified: Option<(PublicKey, Signature)>,
    },
    /// A revoked gateway. These entries are never left out, since the site epoch and the sink key
    /// are derived from them.
    RevokedGateway(Identity),
    /// A revoked node.
    Revoked(Identity),
    /// A name that a board used to have. A board that is still admitted may deliver the readings
    /// that it sampled under that name.
    PreviousName {
        /// The identity of the board.
        identity: Identity,
        /// The previous name.
        name: Label,
        /// The reading numbers that the board used under that name.
        range: NumberRange,
    },
    /// Nodes that may join, given only as digests. These entries are sorted by bucket.
    Digests {
        /// The [bucket](super::bucket_of) of all these nodes' addresses.
        bucket: u8,
        /// The reading numbers that all these nodes use.
        range: NumberRange,
        /// One digest for each node.
        digests: heapless::Vec<Digest, DIGESTS_PER_ENTRY>,
    },
    /// The last entry.
    End {
        /// How much of the site's node list the entries hold.
        completeness: Completeness,
        /// The site key's signature of [`signed_bytes`]. Only a host that reads the list back
        /// checks it. A gateway need not, because it receives the list in commands that the site
        /// has signed.
        signature: Signature,
    },
}

/// Returns what the site signs to end an access list: a domain separation string, and all bytes of
/// the list before the signature.
pub fn signed_bytes(unsigned: &[u8]) -> [&[u8]; 2] {
    // "charter" means the access list. The string is part of the signed format, so it must not
    // change.
    [b"LoRa-ICN charter 2", unsigned]
}

impl Entry {
    /// The most bytes that [`Entry::write`] writes.
    pub const MAX_LEN: usize = 1 + 3 + 16 + 1 + Label::MAX_LEN + 33 + 64;

    /// Returns the identity of the board that this entry admits or revokes, if it names one.
    pub fn identity(&self) -> Option<Identity> {
        match self {
            Self::Node { identity, .. }
            | Self::Revoked(identity)
            | Self::RevokedGateway(identity) => Some(*identity),
            _ => None,
        }
    }

    /// Appends the entry to an access list.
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
            Self::End {
                completeness,
                signature,
            } => {
                writer.byte(END).byte(*completeness as u8).put(&signature.0);
            }
        }
    }

    /// Reads the next entry of an access list.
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

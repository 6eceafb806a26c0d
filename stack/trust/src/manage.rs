//! The commands that manage a gateway over NDN, under `/<site>/<gateway>/_manage`.
//!
//! A command is an Interest signed with the site's key. Its SignatureSeqNum must be the gateway's
//! next sequence number, which starts at a random value at each boot. So no command runs twice, and
//! no clock is needed. Anybody may fetch the [`Status`].

use icn_dsme::bytes::{Reader, Writer};
use icn_dsme::{Error, Label, name_from_words, strip_words};
use ndn::{Interest, Name, NameBuf, Signer, SigningKey};

use crate::PublicKey;

const MANAGE: &str = "_manage";
const STATUS: &str = "status";
const COMMAND: &str = "command";
const VERSION: u8 = 1;

// The code of each command.
const WRITE: u8 = 0;
const COMMIT: u8 = 1;
const READ: u8 = 2;
const LIST_CANDIDATES: u8 = 3;
const LIST_NODES: u8 = 4;
const MULTICAST: u8 = 5;

/// The last octet of a status, if the gateway can read signed access lists.
const SIGNED_ACCESS_LISTS: u8 = 2;

/// The size of the pieces in which an access list is written and read, in bytes.
pub const CHUNK_LEN: usize = 512;

/// How many unlisted nodes a gateway remembers for [`Command::ListCandidates`]. A further one
/// replaces the oldest.
pub const MAX_CANDIDATES: usize = 16;

/// Whether `name` is under the `_manage` prefix of any gateway.
pub fn is_management(name: Name<'_>) -> bool {
    strip_words(name.suffix(2), &[MANAGE]).is_some()
}

/// Whether `name` requests a gateway's [`Status`].
pub fn is_status(name: Name<'_>) -> bool {
    strip_words(name.suffix(2), &[MANAGE, STATUS]).is_some()
}

/// Builds the name that requests a gateway's [`Status`]. `unique` must be fresh for each request,
/// so that no cache answers.
pub fn status_name(site: &str, gateway: &str, unique: u64) -> Result<NameBuf, Error> {
    let mut name = name_from_words(&[site, gateway, MANAGE, STATUS])?;
    name.push_decimal(unique)?;
    Ok(name)
}

/// A management command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Command<'a> {
    /// Writes one piece of a new access list. Pieces must be sent in order, and offset 0 starts
    /// over.
    Write {
        /// The position of the piece in the list.
        offset: u32,
        /// The piece, which has [`CHUNK_LEN`] bytes unless it is the last.
        bytes: &'a [u8],
    },
    /// Puts the written access list into force, if it has this length and digest.
    Commit {
        /// The length of the whole list, in bytes.
        len: u32,
        /// The SHA-256 of the whole list.
        digest: [u8; 32],
    },
    /// Reads one piece of the access list in force.
    Read {
        /// The position of the piece in the list.
        offset: u32,
    },
    /// Lists, as [`JoinCandidate`]s, the nodes that tried to join and are not listed under the name
    /// that they gave.
    ListCandidates,
    /// Lists the registered nodes, as many as fit the reply.
    ListNodes {
        /// The lowest short address to include.
        from: u16,
    },
    /// Queues frames for multicast, and sets what beacons announce for the next minute.
    Multicast {
        /// The sender's encoded `control::multicast::Reservation` of the gateway, which holds the
        /// announcement for beacons. An empty announcement ends the session.
        reservation: &'a [u8],
        /// The frames to broadcast, each preceded by its length.
        frames: &'a [u8],
    },
}

impl<'a> Command<'a> {
    /// Parses a command's ApplicationParameters. The caller checks the signature and the sequence
    /// number.
    pub fn parse(parameters: &'a [u8]) -> Result<Self, Error> {
        let mut reader = Reader::new(parameters);
        reader.version(VERSION)?;
        Ok(match reader.byte()? {
            WRITE => Self::Write {
                offset: reader.number()?,
                bytes: reader.rest(),
            },
            COMMIT => Self::Commit {
                len: reader.number()?,
                digest: reader.array()?,
            },
            READ => Self::Read {
                offset: reader.number()?,
            },
            LIST_CANDIDATES => Self::ListCandidates,
            LIST_NODES => Self::ListNodes {
                from: reader.number()?,
            },
            MULTICAST => Self::Multicast {
                reservation: reader.counted()?,
                frames: reader.rest(),
            },
            _ => return Err(Error::UnsupportedVersion),
        })
    }

    /// Encodes the command as an Interest signed with the site's `key`. `sequence` comes from the
    /// gateway's last [`Reply`].
    pub fn emit<'b>(
        &self,
        [site, gateway]: [&str; 2],
        sequence: u64,
        nonce: u32,
        key: &dyn SigningKey,
        buffer: &'b mut [u8],
    ) -> Result<&'b [u8], Error> {
        let mut parameters = [0; CHUNK_LEN + 8];
        let mut writer = Writer::new(&mut parameters);
        writer.byte(VERSION);
        match *self {
            Self::Write { offset, bytes } => writer.byte(WRITE).number(offset).put(bytes),
            Self::Commit { len, digest } => writer.byte(COMMIT).number(len).put(&digest),
            Self::Read { offset } => writer.byte(READ).number(offset),
            Self::ListCandidates => writer.byte(LIST_CANDIDATES),
            Self::ListNodes { from } => writer.byte(LIST_NODES).number(from),
            Self::Multicast {
                reservation,
                frames,
            } => writer.byte(MULTICAST).counted(reservation).put(frames),
        };
        let name: NameBuf = name_from_words(&[site, gateway, MANAGE, COMMAND])?;
        let mut interest = Interest::new(name.as_name());
        interest.nonce = Some(nonce.to_be_bytes());
        interest.lifetime = Some(ndn::RttEstimator::LIFETIME);
        interest.parameters = Some(writer.finish()?);
        let mut info = key.info();
        // The signature nonce changes the name, which keeps a cached reply from answering a retry.
        let nonce = nonce.to_be_bytes();
        (info.sequence, info.nonce) = (Some(sequence), Some(&nonce[..]));
        Ok(interest.emit_signed(Signer::Key(key), &info, buffer)?)
    }
}

/// Why a gateway did not carry out a command. The codes are fixed, because they travel on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Failure {
    /// The site's key did not sign the command.
    #[error("the gateway trusts another site key: certify it again over its serial port")]
    Unauthorised = 1,
    /// The command does not have the gateway's next sequence number.
    #[error("the command is not fresh: send it again with the sequence number of this reply")]
    StaleSequence = 2,
    /// A flash operation is in progress.
    #[error("the gateway is writing to its flash: send the command again")]
    Busy = 3,
    /// The pieces of the access list were out of order, or do not match the length and digest.
    #[error("the access list's pieces are out of order or damaged: write it again from the start")]
    Incomplete = 4,
    /// The access list was made for another gateway.
    #[error("the access list was made for another key or name: certify the gateway again")]
    WrongGateway = 5,
    /// The access list has fewer revocations than the one in force.
    #[error("the gateway knows of more revocations than this list: bring the list up to date")]
    Outdated = 6,
    /// The command could not be parsed.
    #[error("the command is malformed, or from a newer release: update the gateway")]
    Malformed = 7,
    /// Another sender has reserved the gateway for a multicast session.
    #[error("the gateway is sending another object: wait until a minute after that has ended")]
    MulticastBusy = 8,
}

/// The Content of every management reply. The gateway's key signs the Data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reply<'a> {
    /// The sequence number that the next command must carry.
    pub sequence: u64,
    /// The body of the reply, whose format depends on the command, or the reason for failure.
    pub outcome: Result<&'a [u8], Failure>,
}

impl<'a> Reply<'a> {
    /// The longest encoded reply, in bytes.
    pub const MAX_LEN: usize = 10 + MAX_CANDIDATES * JoinCandidate::MAX_LEN;

    /// Parses the Content of a reply. An unknown failure code is read as [`Failure::Malformed`].
    pub fn parse(content: &'a [u8]) -> Result<Self, Error> {
        let mut reader = Reader::new(content);
        reader.version(VERSION)?;
        let sequence = u64::from_be_bytes(reader.array()?);
        let outcome = match reader.byte()? {
            0 => Ok(reader.rest()),
            1 => Err(Failure::Unauthorised),
            2 => Err(Failure::StaleSequence),
            3 => Err(Failure::Busy),
            4 => Err(Failure::Incomplete),
            5 => Err(Failure::WrongGateway),
            6 => Err(Failure::Outdated),
            8 => Err(Failure::MulticastBusy),
            _ => Err(Failure::Malformed),
        };
        Ok(Self { sequence, outcome })
    }

    /// Writes the reply. The body is the last field, so a caller may leave it empty and append it
    /// afterwards.
    pub fn write(&self, writer: &mut Writer<'_>) {
        writer.byte(VERSION).put(&self.sequence.to_be_bytes());
        match self.outcome {
            Ok(body) => writer.byte(0).put(body),
            Err(failure) => writer.byte(failure as u8),
        };
    }
}

/// The body of the reply to [`status_name`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    /// The gateway's public key.
    pub key: PublicKey,
    /// The access list in force, if the gateway has one.
    pub access_list: Option<AccessListSummary>,
    /// False for the firmware of release 0.1, which cannot read the kinds of entry that were added
    /// later.
    pub reads_signed_access_lists: bool,
}

/// Identifies the access list that a gateway has in force.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AccessListSummary {
    /// The list's length, in bytes.
    pub len: u32,
    /// The list's SHA-256.
    pub digest: [u8; 32],
    /// The count of revocations in the list's header.
    pub revocations: u32,
}

impl Status {
    /// Parses the body of a reply.
    pub fn parse(body: &[u8]) -> Result<Self, Error> {
        let mut reader = Reader::new(body);
        let key = PublicKey(reader.array()?);
        let access_list = match reader.optional()? {
            None => None,
            Some(len) => Some(AccessListSummary {
                len,
                digest: reader.array()?,
                revocations: reader.number()?,
            }),
        };
        Ok(Self {
            key,
            access_list,
            reads_signed_access_lists: reader
                .byte()
                .is_ok_and(|format| format >= SIGNED_ACCESS_LISTS),
        })
    }

    /// Writes the status as the body of a reply.
    pub fn write(&self, writer: &mut Writer<'_>) {
        writer
            .put(&self.key.0)
            .optional(self.access_list.map(|it| it.len));
        if let Some(access_list) = self.access_list {
            writer
                .put(&access_list.digest)
                .number(access_list.revocations);
        }
        if self.reads_signed_access_lists {
            writer.byte(SIGNED_ACCESS_LISTS);
        }
    }
}

/// A node that has proved in a handshake that it holds a key, and has not been admitted yet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JoinCandidate {
    /// The node's public key.
    pub key: PublicKey,
    /// The name that the node gave for itself.
    pub name: Label,
}

impl JoinCandidate {
    /// The most bytes that [`JoinCandidate::write`] writes.
    pub const MAX_LEN: usize = 33 + 1 + Label::MAX_LEN;

    /// Reads the next candidate from the reply to [`Command::ListCandidates`].
    pub fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        Ok(Self {
            key: PublicKey(reader.array()?),
            name: Label::from_bytes(reader.counted()?)?,
        })
    }

    /// Appends the candidate to that reply.
    pub fn write(&self, writer: &mut Writer<'_>) {
        writer.put(&self.key.0).counted(self.name.as_bytes());
    }
}

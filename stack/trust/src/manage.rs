//! Managing a gateway over the network, under `/<site>/<gateway>/_manage`.
//!
//! A command is an Interest that the site's key has signed. Its SignatureSeqNum must be the
//! gateway's next, which starts at random with each boot, so no command runs twice and none needs
//! a clock. Anybody may ask for the [`Status`].

use icn_dsme::bytes::{Reader, Writer};
use icn_dsme::{Error, Label, strip_words, name_from_words};
use ndn::{Interest, Name, NameBuf, Signer, SigningKey};

use crate::PublicKey;

const MANAGE: &str = "_manage";
const STATUS: &str = "status";
const COMMAND: &str = "command";
const VERSION: u8 = 1;

/// The last octet of a status, which says what charters the gateway can read.
const SIGNED_ACCESS_LISTS: u8 = 2;

/// A charter is written and read in pieces of this size.
pub const CHUNK_LEN: usize = 512;

/// How many unlisted nodes a gateway remembers. A further one pushes the oldest out.
pub const MAX_CANDIDATES: usize = 16;

/// Whether a name is under some gateway's `_manage`.
pub fn is_management(name: Name<'_>) -> bool {
    strip_words(name.suffix(2), &[MANAGE]).is_some()
}

/// Whether a name under `_manage` asks for the status.
pub fn is_status(name: Name<'_>) -> bool {
    strip_words(name.suffix(2), &[MANAGE, STATUS]).is_some()
}

/// `unique` must be fresh for each request.
pub fn status_name(site: &str, gateway: &str, unique: u64) -> Result<NameBuf, Error> {
    let mut name = name_from_words(&[site, gateway, MANAGE, STATUS])?;
    name.push_decimal(unique)?;
    Ok(name)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Command<'a> {
    /// A piece of a new charter. Pieces go in order, and offset 0 starts over.
    Write { offset: u32, bytes: &'a [u8] },
    /// Puts what has been written into force, if it has this length and SHA-256.
    Commit { len: u32, digest: [u8; 32] },
    /// A piece of the charter in force.
    Read { offset: u32 },
    /// The nodes that asked to join and are not listed, as [`Applicant`]s.
    ListCandidates,
    /// The registered nodes from this short address on, as many as fit the reply.
    ListNodes { from: u16 },
    /// Frames to broadcast, each behind its length, and what beacons are to carry for the next
    /// minute. An empty announcement ends that.
    Multicast {
        announcement: &'a [u8],
        frames: &'a [u8],
    },
}

impl<'a> Command<'a> {
    /// Reads a command's ApplicationParameters.
    pub fn parse(parameters: &'a [u8]) -> Result<Self, Error> {
        let mut reader = Reader::new(parameters);
        reader.version(VERSION)?;
        Ok(match reader.byte()? {
            0 => Self::Write {
                offset: reader.number()?,
                bytes: reader.rest(),
            },
            1 => Self::Commit {
                len: reader.number()?,
                digest: reader.array()?,
            },
            2 => Self::Read {
                offset: reader.number()?,
            },
            3 => Self::ListCandidates,
            4 => Self::ListNodes {
                from: reader.number()?,
            },
            5 => Self::Multicast {
                announcement: reader.counted()?,
                frames: reader.rest(),
            },
            _ => return Err(Error::UnsupportedVersion),
        })
    }

    /// Encodes the signed Interest.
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
            Self::Write { offset, bytes } => writer.byte(0).number(offset).put(bytes),
            Self::Commit { len, digest } => writer.byte(1).number(len).put(&digest),
            Self::Read { offset } => writer.byte(2).number(offset),
            Self::ListCandidates => writer.byte(3),
            Self::ListNodes { from } => writer.byte(4).number(from),
            Self::Multicast {
                announcement,
                frames,
            } => writer.byte(5).counted(announcement).put(frames),
        };
        let name: NameBuf = name_from_words(&[site, gateway, MANAGE, COMMAND])?;
        let mut interest = Interest::new(name.as_name());
        interest.nonce = Some(nonce.to_be_bytes());
        interest.lifetime = Some(ndn::RttEstimator::LIFETIME);
        interest.parameters = Some(writer.finish()?);
        let mut info = key.info();
        // The nonce keeps a cached reply from answering a second try.
        let nonce = nonce.to_be_bytes();
        (info.sequence, info.nonce) = (Some(sequence), Some(&nonce[..]));
        Ok(interest.emit_signed(Signer::Key(key), &info, buffer)?)
    }
}

/// Why a command was not carried out. The codes are fixed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Failure {
    #[error("the gateway trusts another site key: certify it again over its serial port")]
    Unauthorised = 1,
    #[error("the command is not fresh: send it again with the sequence number of this reply")]
    StaleSequence = 2,
    #[error("the gateway is writing to its flash: send the command again")]
    Busy = 3,
    #[error("the charter's pieces are out of order or damaged: write it again from the start")]
    Incomplete = 4,
    #[error("the charter was made for another key or name: certify the gateway again")]
    WrongGateway = 5,
    #[error("the gateway knows of more revocations than this list: bring the list up to date")]
    Outdated = 6,
    #[error("the command is malformed, or from a newer release: update the gateway")]
    Malformed = 7,
    #[error("the gateway is sending another object: wait until a minute after that has ended")]
    MulticastBusy = 8,
}

/// The Content of every reply. The gateway's key signs it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reply<'a> {
    /// What the next command must carry.
    pub sequence: u64,
    pub outcome: Result<&'a [u8], Failure>,
}

impl<'a> Reply<'a> {
    pub const MAX_LEN: usize = 10 + MAX_CANDIDATES * JoinCandidate::MAX_LEN;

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
    pub key: PublicKey,
    pub access_list: Option<AccessListSummary>,
    /// False for the first release's firmware, which knows no entry that came later.
    pub reads_signed_access_lists: bool,
}

/// Of the charter in force.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AccessListSummary {
    pub len: u32,
    pub digest: [u8; 32],
    pub revocations: u32,
}

impl Status {
    pub fn parse(body: &[u8]) -> Result<Self, Error> {
        let mut reader = Reader::new(body);
        let key = PublicKey(reader.array()?);
        let charter = match reader.optional()? {
            None => None,
            Some(len) => Some(AccessListSummary {
                len,
                digest: reader.array()?,
                revocations: reader.number()?,
            }),
        };
        Ok(Self {
            key,
            access_list: charter,
            reads_signed_access_lists: reader.byte().is_ok_and(|format| format >= SIGNED_ACCESS_LISTS),
        })
    }

    pub fn write(&self, writer: &mut Writer<'_>) {
        writer
            .put(&self.key.0)
            .optional(self.access_list.map(|it| it.len));
        if let Some(charter) = self.access_list {
            writer.put(&charter.digest).number(charter.revocations);
        }
        if self.reads_signed_access_lists {
            writer.byte(SIGNED_ACCESS_LISTS);
        }
    }
}

/// A node that has proved that it holds a key, and is not listed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JoinCandidate {
    pub key: PublicKey,
    /// The name that it gave itself.
    pub name: Label,
}

impl JoinCandidate {
    pub const MAX_LEN: usize = 33 + 1 + Label::MAX_LEN;

    pub fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        Ok(Self {
            key: PublicKey(reader.array()?),
            name: Label::from_bytes(reader.counted()?)?,
        })
    }

    pub fn write(&self, writer: &mut Writer<'_>) {
        writer.put(&self.key.0).counted(self.name.as_bytes());
    }
}

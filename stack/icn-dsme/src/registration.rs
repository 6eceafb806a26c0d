//! Registration: an Interest and its Data in the CAP, always compressed.
//!
//! The request is cut into name components of 15 bytes, the longest that ICNLoWPAN compresses.
//! As ApplicationParameters it would need a 32-byte digest in the reply's name.

use dsme_lora::{GroupKey, GtsAllocation};
use micros::Duration;
use ndn::{Data, Name, NameBuf, Signer};

use crate::bytes::{Reader, Writer};
use crate::lowpan::{self, Contexts};
use crate::notice::LOCALHOP;
use crate::{Declaration, Error, Refusal, StreamId, strip_words, name_from_words, push_words};

pub(crate) const PREFIX: [&str; 2] = [LOCALHOP, "join"];
const VERSION: u8 = 1;
const MAX_BYTES: usize = 13 + 5 * StreamId::COUNT + Declaration::MAX_LEN;

/// The longest [`Request`], on the air or as an Interest.
pub const MAX_REQUEST: usize = lowpan::MAX_NAME + 16;

/// The longest reply, on the air.
pub const MAX_REPLY: usize = 144;

/// Whether `name` belongs to a registration.
pub fn is_registration(name: Name<'_>) -> bool {
    strip_words(name, &PREFIX).is_some()
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    /// [`crate::Profile::flags`].
    pub profile: u8,
    /// Random, and kept for as long as the node's numbering is.
    pub log: u32,
    /// The next number of each stream by [`StreamId`]; none if the node has never registered.
    pub next: Option<[u32; StreamId::COUNT]>,
    pub declaration: Declaration,
    /// How many commands the node has taken, modulo 2¹⁶. None without security, and from the
    /// firmware of release 0.1.
    pub commands: Option<u16>,
    /// The newest site epoch that the node knows of.
    pub site_epoch: u16,
}

impl Request {
    pub fn parse(name: Name<'_>) -> Result<Self, Error> {
        let mut bytes = [0; MAX_BYTES];
        let mut writer = Writer::new(&mut bytes);
        for piece in strip_words(name, &PREFIX).ok_or(Error::Malformed)?.components() {
            writer.put(piece.value);
        }
        let mut reader = Reader::new(writer.finish()?);
        reader.version(VERSION)?;
        let (profile, log) = (reader.byte()?, u32::from_be_bytes(reader.array()?));
        let declaration = Declaration::read(&mut reader)?;
        let mut next = (reader.byte()? != 0).then_some([0; StreamId::COUNT]);
        if let Some(next) = &mut next {
            for id in declaration.ids() {
                next[id.index()] = reader.number()?;
            }
        }
        Ok(Self {
            profile,
            log,
            next,
            declaration,
            site_epoch: match reader.rest() {
                [] => 0,
                _ => reader.number()?,
            },
            commands: match reader.rest() {
                [] => None,
                _ => Some(reader.number()?),
            },
        })
    }

    /// Encodes it for the air.
    pub fn emit<'b>(&self, buffer: &'b mut [u8]) -> Result<&'b [u8], Error> {
        let mut writer = Writer::new(buffer);
        writer
            .put(&[VERSION, self.profile])
            .put(&self.log.to_be_bytes());
        self.declaration.write(&mut writer);
        writer.byte(self.next.is_some().into());
        if let Some(next) = &self.next {
            for id in self.declaration.ids() {
                writer.number(next[id.index()]);
            }
        }
        if self.site_epoch != 0 || self.commands.is_some() {
            writer.number(self.site_epoch);
        }
        if let Some(commands) = self.commands {
            writer.number(commands);
        }
        let name = &mut NameBuf::<{ lowpan::MAX_NAME }>::new();
        push_words(name, &PREFIX)?;
        for piece in writer.finish()?.chunks(lowpan::MAX_COMPONENT) {
            name.push_generic(piece)?;
        }
        lowpan::emit_bare_interest(name.as_name(), buffer)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grant {
    /// The registration ends this long after the gateway last heard the node.
    pub lifetime: Duration,
    /// Where a node that has never registered starts numbering.
    pub first_number: u32,
    pub allocation: GtsAllocation,
    /// Whether the node is to sign its readings.
    pub signs: bool,
    /// The group key that beacons have announced.
    pub next_key: Option<GroupKey>,
    /// Set if the request gave an older site epoch than the gateway's.
    pub epoch_notice: Option<EpochNotice>,
}

/// The site's word that it has revoked so many gateways.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EpochNotice {
    pub epoch: u16,
    /// The r and s of the site key's ECDSA.
    pub signature: [u8; 64],
}

impl EpochNotice {
    pub fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        Ok(Self {
            epoch: u16::from_be_bytes(reader.array()?),
            signature: reader.array()?,
        })
    }

    pub fn write(&self, writer: &mut Writer<'_>) {
        writer.put(&self.epoch.to_be_bytes()).put(&self.signature);
    }
}

/// What the gateway replies.
pub type Reply = Result<Grant, Refusal>;

/// Reads the Content of a reply.
pub fn parse_reply(content: &[u8]) -> Result<Reply, Error> {
    let mut reader = Reader::new(content);
    reader.version(VERSION)?;
    if let Some(code) = reader.optional()? {
        return Ok(Err(Refusal::from_code(code)));
    }
    Ok(Ok(Grant {
        lifetime: Duration::from_secs(reader.number()?),
        first_number: reader.number()?,
        allocation: GtsAllocation::from_bytes(reader.counted()?).ok_or(Error::Malformed)?,
        signs: reader.byte()? != 0,
        next_key: match reader.byte()? {
            0 => None,
            index => Some(GroupKey {
                index,
                key: reader.array()?,
            }),
        },
        epoch_notice: match reader.rest() {
            [] => None,
            _ => Some(EpochNotice::read(&mut reader)?),
        },
    }))
}

/// Encodes a reply for the air, where a HopID stands for its name.
pub fn emit_reply<'b>(reply: &Reply, buffer: &'b mut [u8]) -> Result<&'b [u8], Error> {
    let mut content = [0; 128];
    let mut writer = Writer::new(&mut content);
    writer
        .byte(VERSION)
        .optional(reply.err().map(|refusal| refusal as u8));
    if let Ok(grant) = reply {
        writer
            .number(grant.lifetime.as_secs())
            .number(grant.first_number)
            .counted(&grant.allocation.to_bytes())
            .byte(grant.signs.into());
        match grant.next_key {
            Some(next) => writer.byte(next.index).put(&next.key),
            None => writer.byte(0),
        };
        if let Some(notice) = &grant.epoch_notice {
            notice.write(&mut writer);
        }
    }
    let name: NameBuf<16> = name_from_words(&PREFIX)?;
    let mut wire = [0; 176];
    let wire = Data::new(name.as_name(), writer.finish()?).emit(Signer::Empty, &mut wire)?;
    lowpan::emit_data(wire, Some(Contexts::None), buffer)
}

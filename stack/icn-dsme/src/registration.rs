//! Registration, by which a node declares its streams and is granted slots.
//!
//! The [`Request`] is an Interest and the [`Reply`] its Data. Both travel in the CAP and are always
//! compressed. The request is split into name components of 15 bytes, the longest that ICNLoWPAN
//! compresses. Carrying it as ApplicationParameters would add a 32-byte digest to the reply's name.

use dsme_lora::{GroupKey, GtsAllocation};
use micros::Duration;
use ndn::{Data, Name, NameBuf, Signer};

use crate::bytes::{Reader, Writer};
use crate::lowpan::{self, Contexts};
use crate::names::{JOIN_PREFIX, push_words};
use crate::{Declaration, Error, Refusal, StreamId, name_from_words, strip_words};

const VERSION: u8 = 1;
/// The most bytes that the fields of a request take, before they are split into components.
const MAX_BYTES: usize = 13 + 5 * StreamId::COUNT + Declaration::MAX_LEN;

/// The longest [`Request`] in bytes, whether compressed or as an NDN Interest.
pub const MAX_REQUEST: usize = lowpan::MAX_NAME + 16;

/// The longest compressed [`Reply`], in bytes.
pub const MAX_REPLY: usize = 144;

/// Whether `name` is under `/localhop/join`.
pub fn is_registration(name: Name<'_>) -> bool {
    strip_words(name, &JOIN_PREFIX).is_some()
}

/// A node's request to register with a gateway.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    /// The node's [`Profile::flags`](crate::Profile::flags), which must equal the gateway's.
    pub profile: u8,
    /// The random id of the node's log. It changes only when the node loses its reading numbers.
    pub log: u32,
    /// The next number of each stream, by [`StreamId`], or `None` if the node has never registered.
    pub next: Option<[u32; StreamId::COUNT]>,
    /// The node's names and streams.
    pub declaration: Declaration,
    /// How many commands the node has accepted, modulo 2¹⁶. It is `None` without security, and from
    /// the firmware of release 0.1.
    pub commands: Option<u16>,
    /// The newest site epoch that the node has verified.
    pub site_epoch: u16,
}

impl Request {
    /// Parses the name of a registration Interest.
    pub fn parse(name: Name<'_>) -> Result<Self, Error> {
        let mut bytes = [0; MAX_BYTES];
        let mut writer = Writer::new(&mut bytes);
        for piece in strip_words(name, &JOIN_PREFIX)
            .ok_or(Error::Malformed)?
            .components()
        {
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

    /// Encodes the request as a compressed Interest.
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
        push_words(name, &JOIN_PREFIX)?;
        for piece in writer.finish()?.chunks(lowpan::MAX_COMPONENT) {
            name.push_generic(piece)?;
        }
        lowpan::emit_bare_interest(name.as_name(), buffer)
    }
}

/// The terms on which a gateway accepts a registration.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grant {
    /// The registration expires this long after the gateway last received a frame from the node.
    pub lifetime: Duration,
    /// The number at which a node that has never registered starts its readings.
    pub first_number: u32,
    /// The slots that the node may use.
    pub allocation: GtsAllocation,
    /// Whether the node must sign its own readings.
    pub signs: bool,
    /// The next group key, if beacons have announced a change of key.
    pub next_key: Option<GroupKey>,
    /// Proof of the current site epoch, if the request gave an older one.
    pub epoch_notice: Option<EpochNotice>,
}

/// The site's signed announcement of a new site epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EpochNotice {
    /// The site epoch, which is the number of gateways that the site has revoked.
    pub epoch: u16,
    /// The site key's ECDSA signature, as r and s.
    pub signature: [u8; 64],
}

impl EpochNotice {
    /// Reads a notice without checking its signature.
    pub fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        Ok(Self {
            epoch: u16::from_be_bytes(reader.array()?),
            signature: reader.array()?,
        })
    }

    /// Writes the epoch and the signature.
    pub fn write(&self, writer: &mut Writer<'_>) {
        writer.put(&self.epoch.to_be_bytes()).put(&self.signature);
    }
}

/// A gateway's reply to a [`Request`].
pub type Reply = Result<Grant, Refusal>;

/// Parses the Content of a reply.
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

/// Encodes a reply as compressed Data, in which a HopID replaces the name.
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
    let name: NameBuf<16> = name_from_words(&JOIN_PREFIX)?;
    let mut wire = [0; 176];
    let wire = Data::new(name.as_name(), writer.finish()?).emit(Signer::Empty, &mut wire)?;
    lowpan::emit_data(wire, Some(Contexts::None), buffer)
}

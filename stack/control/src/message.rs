//! The encoding of commands and multicast sessions on the air.

use dsme_lora::ShortAddress;
use icn_dsme::Error;
use icn_dsme::bytes::{Reader, Writer};

use crate::erasure::{BLOCK_LEN, Block};
use crate::multicast::{FormatVersion, RecipientBitmap, Report};
use crate::{Call, Manifest, Response};

/// Page 14 of 6LoWPAN, as for ICNLoWPAN. RFC 9139 leaves the dispatches `A0` to `AF` unassigned;
/// another version of a message would take another.
const PAGE: u8 = 0xFE;

/// A message between a gateway and its nodes about a command or a multicast session.
///
/// A message fills a whole frame payload or reassembled packet, with two exceptions. A `Call` may
/// share its frame with Interests, and a `CommandPending` with Interests or others of its kind.
///
/// The dispatches are `A0` to `AF`, which RFC 9139 leaves unassigned. A new version of a message
/// takes a new dispatch.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Message<'a> {
    /// From the gateway: a command.
    Call(Call<'a>),
    /// From the gateway: this node should fetch its call, which is too long for the node's slot or
    /// would have to share it.
    CommandPending(ShortAddress),
    /// From a node, in the CAP: a request for its pending call.
    FetchCommand,
    /// From a node, in the CAP: the answer to a call.
    Response(Response),
    /// In beacons: a multicast session is in progress.
    Announcement {
        /// The random id of the session.
        session: u16,
    },
    /// Broadcast: the nodes that the session is for.
    RecipientBitmap(RecipientBitmap<'a>),
    /// Broadcast: the description of the session's object.
    Manifest {
        /// The random id of the session.
        session: u16,
        /// The signed description.
        manifest: Manifest,
    },
    /// Broadcast: one source or repair block of an object.
    Block {
        /// The object's [`Manifest::tag`].
        tag: u16,
        /// The block's index in the object's [`Layout`](crate::erasure::Layout).
        index: u16,
        /// The block itself.
        bytes: &'a Block,
    },
    /// From a node, in the CAP: its progress in a session.
    Report(Report),
}

impl<'a> Message<'a> {
    /// The longest message that is broadcast in a multicast session, in bytes.
    pub const MAX_MULTICAST_LEN: usize = 6 + BLOCK_LEN;

    /// Parses the first message of a payload. Returns `None` if the payload starts with another
    /// dispatch.
    pub fn parse(mut payload: &'a [u8]) -> Option<Result<Self, Error>> {
        Self::parse_front(&mut payload)
    }

    /// Like [`Message::parse`], but also advances `payload` past the message.
    pub fn parse_front(payload: &mut &'a [u8]) -> Option<Result<Self, Error>> {
        let [PAGE, dispatch @ 0xA0..=0xAF, body @ ..] = *payload else {
            return None;
        };
        let reader = &mut Reader::new(body);
        let message = Self::read(*dispatch, reader);
        *payload = reader.rest();
        Some(message)
    }

    fn read(dispatch: u8, reader: &mut Reader<'a>) -> Result<Self, Error> {
        let short = |reader: &mut Reader<'_>| reader.array().map(u16::from_be_bytes);
        let format = match dispatch {
            0xA9 | 0xAA => FormatVersion::V1,
            _ => FormatVersion::V2,
        };
        Ok(match dispatch {
            0xA2 => Self::FetchCommand,
            0xA4 => Self::Call(Call::read(reader)?),
            0xA5 => Self::CommandPending(ShortAddress(short(reader)?)),
            0xA6 => Self::Response(Response::read(reader)?),
            0xA8 => Self::Announcement {
                session: short(reader)?,
            },
            0xA9 | 0xAD => Self::RecipientBitmap(RecipientBitmap {
                format,
                session: short(reader)?,
                spread_s: short(reader)?,
                restart_s: short(reader)?,
                first_address: short(reader)?,
                installer: match format {
                    FormatVersion::V1 => RecipientBitmap::EVERYBODY,
                    FormatVersion::V2 => short(reader)?,
                },
                bits: reader.take(reader.rest().len())?,
            }),
            0xAA | 0xAE => Self::Manifest {
                session: short(reader)?,
                manifest: Manifest::read(format, reader)?,
            },
            0xAB => Self::Block {
                tag: short(reader)?,
                index: short(reader)?,
                bytes: reader
                    .take(BLOCK_LEN)?
                    .try_into()
                    .or(Err(Error::Malformed))?,
            },
            0xAC => Self::Report(Report::read(reader)?),
            _ => return Err(Error::UnsupportedVersion),
        })
    }

    /// Encodes the message. This is always inlined, so that firmware links only the code for the
    /// variants that it sends.
    #[inline(always)]
    pub fn emit<'b>(&self, buffer: &'b mut [u8]) -> Result<&'b [u8], Error> {
        let mut writer = Writer::new(buffer);
        let mut start = |dispatch: u8, shorts: &[u16]| {
            writer.put(&[PAGE, dispatch]);
            shorts
                .iter()
                .for_each(|it| _ = writer.put(&it.to_be_bytes()));
        };
        match self {
            Self::Call(call) => {
                start(0xA4, &[]);
                call.write(&mut writer);
            }
            Self::CommandPending(device) => start(0xA5, &[device.0]),
            Self::FetchCommand => start(0xA2, &[]),
            Self::Response(response) => {
                start(0xA6, &[]);
                response.write(&mut writer);
            }
            Self::Announcement { session } => start(0xA8, &[*session]),
            Self::RecipientBitmap(it) => {
                let fields = [
                    it.session,
                    it.spread_s,
                    it.restart_s,
                    it.first_address,
                    it.installer,
                ];
                match it.format {
                    FormatVersion::V1 => start(0xA9, &fields[..4]),
                    FormatVersion::V2 => start(0xAD, &fields),
                }
                writer.put(it.bits);
            }
            Self::Manifest { session, manifest } => {
                match manifest.format {
                    FormatVersion::V1 => start(0xAA, &[*session]),
                    FormatVersion::V2 => start(0xAE, &[*session]),
                }
                manifest.write(&mut writer);
            }
            Self::Block { tag, index, bytes } => {
                start(0xAB, &[*tag, *index]);
                writer.put(*bytes);
            }
            Self::Report(report) => {
                start(0xAC, &[]);
                report.write(&mut writer);
            }
        }
        writer.finish()
    }
}

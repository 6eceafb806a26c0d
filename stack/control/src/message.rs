//! The encoding of commands and multicast sessions on the air.

use dsme_lora::ShortAddress;
use icn_dsme::Error;
use icn_dsme::bytes::{Reader, Writer};
use icn_dsme::lowpan::PAGE;

use crate::erasure::{BLOCK_LEN, Block};
use crate::multicast::{FormatVersion, RecipientBitmap, Report};
use crate::{Call, Manifest, Response};

// The dispatch of each message. Release 0.1 used `A0`, `A1` and `A3`, which must not be reused.
const FETCH_COMMAND: u8 = 0xA2;
const CALL: u8 = 0xA4;
const COMMAND_PENDING: u8 = 0xA5;
const RESPONSE: u8 = 0xA6;
const ANNOUNCEMENT: u8 = 0xA8;
const RECIPIENT_BITMAP_V1: u8 = 0xA9;
const MANIFEST_V1: u8 = 0xAA;
const BLOCK: u8 = 0xAB;
const REPORT: u8 = 0xAC;
const RECIPIENT_BITMAP_V2: u8 = 0xAD;
const MANIFEST_V2: u8 = 0xAE;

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
        let read_u16 = |reader: &mut Reader<'_>| reader.array().map(u16::from_be_bytes);
        let format = match dispatch {
            RECIPIENT_BITMAP_V1 | MANIFEST_V1 => FormatVersion::V1,
            _ => FormatVersion::V2,
        };
        Ok(match dispatch {
            FETCH_COMMAND => Self::FetchCommand,
            CALL => Self::Call(Call::read(reader)?),
            COMMAND_PENDING => Self::CommandPending(ShortAddress(read_u16(reader)?)),
            RESPONSE => Self::Response(Response::read(reader)?),
            ANNOUNCEMENT => Self::Announcement {
                session: read_u16(reader)?,
            },
            RECIPIENT_BITMAP_V1 | RECIPIENT_BITMAP_V2 => Self::RecipientBitmap(RecipientBitmap {
                format,
                session: read_u16(reader)?,
                spread_s: read_u16(reader)?,
                restart_s: read_u16(reader)?,
                first_address: read_u16(reader)?,
                installer: match format {
                    FormatVersion::V1 => RecipientBitmap::EVERYBODY,
                    FormatVersion::V2 => read_u16(reader)?,
                },
                bits: reader.take(reader.rest().len())?,
            }),
            MANIFEST_V1 | MANIFEST_V2 => Self::Manifest {
                session: read_u16(reader)?,
                manifest: Manifest::read(format, reader)?,
            },
            BLOCK => Self::Block {
                tag: read_u16(reader)?,
                index: read_u16(reader)?,
                bytes: reader
                    .take(BLOCK_LEN)?
                    .try_into()
                    .or(Err(Error::Malformed))?,
            },
            REPORT => Self::Report(Report::read(reader)?),
            _ => return Err(Error::UnsupportedVersion),
        })
    }

    /// Encodes the message. This is always inlined, so that firmware links only the code for the
    /// variants that it sends.
    #[inline(always)]
    pub fn emit<'b>(&self, buffer: &'b mut [u8]) -> Result<&'b [u8], Error> {
        let mut writer = Writer::new(buffer);
        let mut start = |dispatch: u8, fields: &[u16]| {
            writer.put(&[PAGE, dispatch]);
            fields
                .iter()
                .for_each(|it| _ = writer.put(&it.to_be_bytes()));
        };
        match self {
            Self::Call(call) => {
                start(CALL, &[]);
                call.write(&mut writer);
            }
            Self::CommandPending(device) => start(COMMAND_PENDING, &[device.0]),
            Self::FetchCommand => start(FETCH_COMMAND, &[]),
            Self::Response(response) => {
                start(RESPONSE, &[]);
                response.write(&mut writer);
            }
            Self::Announcement { session } => start(ANNOUNCEMENT, &[*session]),
            Self::RecipientBitmap(it) => {
                let fields = [
                    it.session,
                    it.spread_s,
                    it.restart_s,
                    it.first_address,
                    it.installer,
                ];
                match it.format {
                    FormatVersion::V1 => start(RECIPIENT_BITMAP_V1, &fields[..4]),
                    FormatVersion::V2 => start(RECIPIENT_BITMAP_V2, &fields),
                }
                writer.put(it.bits);
            }
            Self::Manifest { session, manifest } => {
                match manifest.format {
                    FormatVersion::V1 => start(MANIFEST_V1, &[*session]),
                    FormatVersion::V2 => start(MANIFEST_V2, &[*session]),
                }
                manifest.write(&mut writer);
            }
            Self::Block { tag, index, bytes } => {
                start(BLOCK, &[*tag, *index]);
                writer.put(*bytes);
            }
            Self::Report(report) => {
                start(REPORT, &[]);
                report.write(&mut writer);
            }
        }
        writer.finish()
    }
}

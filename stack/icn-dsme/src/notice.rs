//! Notices: Interests that cross one radio hop and are not answered with Data.
//!
//! The name is `/localhop/<verb>/<stream id>/<number>/<argument>`. Like a registration, a notice is
//! compressed under every profile.

use core::ops::Range;

use ndn::{Name, NameBuf};

use crate::names::{LOCALHOP, push_words};
use crate::{Error, Refusal, StreamId, lowpan, strip_words};

const HAVE: &str = "have";
const REFUSE: &str = "refuse";
const RESEND: &str = "resend";

/// The longest encoded notice, in bytes.
pub const MAX_NOTICE: usize = 48;

/// A one-way message about readings, between a node and its gateway.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Notice {
    /// From a node: a reading exists and can be fetched. This is the paper's Indication.
    Have {
        /// The stream of the reading.
        stream: StreamId,
        /// The number of the reading.
        number: u32,
    },
    /// From a node: it will not send a reading that it was asked for.
    Refuse {
        /// The stream that was asked for.
        stream: StreamId,
        /// The number that was asked for.
        number: u32,
        /// Why the node will not send the reading.
        reason: Refusal,
    },
    /// From the gateway: the sink lacks these readings, so the node should send them again.
    Resend {
        /// The stream that has the gap.
        stream: StreamId,
        /// The numbers of the missing readings.
        numbers: Range<u32>,
    },
}

impl Notice {
    /// Parses the name of an Interest. Returns `None` if it is not a valid notice.
    pub fn parse(name: Name<'_>) -> Option<Self> {
        let mut components = strip_words(name, &[LOCALHOP])?.components();
        let verb = components.next()?.value;
        let mut next = || u32::try_from(components.next()?.as_decimal()?).ok();
        let id = next().filter(|&id| id < StreamId::COUNT as u32)?;
        let (stream, number, argument) = (StreamId::from_bits(id as u8), next()?, next()?);
        if verb == HAVE.as_bytes() {
            Some(Self::Have { stream, number })
        } else if verb == REFUSE.as_bytes() {
            let reason = Refusal::from_code(argument.try_into().unwrap_or_default());
            Some(Self::Refuse {
                stream,
                number,
                reason,
            })
        } else {
            let numbers = number..number.checked_add(argument)?;
            (verb == RESEND.as_bytes()).then_some(Self::Resend { stream, numbers })
        }
    }

    /// Encodes the notice as a compressed Interest.
    pub fn emit<'b>(&self, buffer: &'b mut [u8]) -> Result<&'b [u8], Error> {
        let (verb, stream, number, argument) = match self {
            Self::Have { stream, number } => (HAVE, stream, *number, 0),
            Self::Refuse {
                stream,
                number,
                reason,
            } => (REFUSE, stream, *number, *reason as u32),
            Self::Resend { stream, numbers } => {
                (RESEND, stream, numbers.start, numbers.len() as u32)
            }
        };
        let name: &mut NameBuf = &mut NameBuf::new();
        push_words(name, &[LOCALHOP, verb])?;
        for number in [stream.index() as u32, number, argument] {
            name.push_decimal(number.into())?;
        }
        lowpan::emit_bare_interest(name.as_name(), buffer)
    }
}

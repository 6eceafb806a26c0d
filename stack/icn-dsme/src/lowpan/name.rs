//! Compressed names (RFC 9139, 5.2), and the contexts that stand for their prefixes (8.1).

use ndn::{Name, NameBuf};

use crate::bytes::{Reader, Writer};
use crate::notice::LOCALHOP;
use crate::{Declaration, Error, StreamId, strip_words, push_words, registration};

/// A length is one nibble.
pub(crate) const MAX_COMPONENT: usize = 15;

/// The longest name that is expanded: that of the longest registration.
pub const MAX_NAME: usize = 352;

const SITE: u8 = 1;
const NODE: u8 = 2;
const FIRST_STREAM: u8 = 3;
const LAST_STREAM: u8 = FIRST_STREAM + StreamId::COUNT as u8 - 1;
const ONE_HOP: u8 = 126;
const JOIN: u8 = 127;

/// The HopID of a registration, the one Interest whose Data leaves out the name.
const JOIN_HOP: u8 = 1;

/// Set on a context id that another follows.
const CHAINED: u8 = 0x80;

/// What both ends of a link know. `/localhop` and `/localhop/join` are always known.
#[derive(Clone, Copy, Debug)]
pub enum Contexts<'a> {
    None,
    /// For a broadcast.
    Site(&'a str),
    /// Between a registered node and its gateway.
    Node(&'a Declaration),
}

impl<'a> Contexts<'a> {
    fn prefix(self, id: u8) -> Option<heapless::Vec<&'a str, 3>> {
        let words: &[&str] = match (id, self) {
            (ONE_HOP, _) => &[LOCALHOP],
            (JOIN, _) => &registration::PREFIX,
            (SITE, Self::Site(site)) => &[site],
            (SITE, Self::Node(node)) => &[&node.site],
            (NODE, Self::Node(node)) => &[&node.site, &node.node],
            (FIRST_STREAM..=LAST_STREAM, Self::Node(node)) => {
                let stream = node.stream_name(StreamId::from_bits(id - FIRST_STREAM))?;
                &[&node.site, &node.node, stream]
            }
            _ => return None,
        };
        words.try_into().ok()
    }
}

/// What stands for the start of a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ElidedPrefix {
    Root,
    Context(u8),
    /// The pending registration's name.
    HopId,
}

impl ElidedPrefix {
    /// The longest start that `name` has, and the rest.
    pub(super) fn longest_in<'n>(
        name: Name<'n>,
        contexts: Contexts<'_>,
        is_data: bool,
    ) -> (Self, Name<'n>) {
        if is_data && registration::is_registration(name) {
            return (Self::HopId, Name::ROOT);
        }
        let mut longest_first = [JOIN, ONE_HOP]
            .into_iter()
            .chain((SITE..=LAST_STREAM).rev());
        longest_first
            .find_map(|id| Some((Self::Context(id), strip_words(name, &contexts.prefix(id)?)?)))
            .unwrap_or((Self::Root, name))
    }

    /// The first id is always the HopID, or 0.
    pub(super) fn write(self, writer: &mut Writer<'_>) {
        match self {
            Self::Root => writer,
            Self::Context(JOIN) => writer.put(&[CHAINED | JOIN_HOP, JOIN]),
            Self::Context(id) => writer.put(&[CHAINED, id]),
            Self::HopId => writer.byte(JOIN_HOP),
        };
    }

    pub(super) fn read(reader: &mut Reader<'_>, is_data: bool) -> Result<Self, Error> {
        let first = reader.byte()?;
        let hop = if is_data { first & !CHAINED } else { 0 };
        match (hop, first & CHAINED != 0) {
            (0, false) => Ok(Self::Root),
            (0, true) => Ok(Self::Context(reader.byte()?)),
            (JOIN_HOP, false) => Ok(Self::HopId),
            _ => Err(Error::UnknownContext),
        }
    }
}

/// Fails unless every component is generic and 1 to 15 bytes long.
pub(super) fn compress(name: Name<'_>, writer: &mut Writer<'_>) -> Result<(), Error> {
    let mut components = name.components();
    let mut next = || match components.next().map(|component| component.as_generic()) {
        None => Ok(&[][..]),
        Some(Some(value)) if (1..=MAX_COMPONENT).contains(&value.len()) => Ok(value),
        Some(_) => Err(Error::Malformed),
    };
    loop {
        let (first, second) = (next()?, next()?);
        let lengths = (first.len() << 4 | second.len()) as u8;
        writer.byte(lengths).put(first).put(second);
        if second.is_empty() {
            return Ok(());
        }
    }
}

pub(super) fn decompress(
    start: ElidedPrefix,
    contexts: Contexts<'_>,
    reader: &mut Reader<'_>,
    name: &mut NameBuf<MAX_NAME>,
) -> Result<(), Error> {
    let prefix = match start {
        ElidedPrefix::Root => Some(heapless::Vec::new()),
        ElidedPrefix::Context(id) => contexts.prefix(id),
        ElidedPrefix::HopId => contexts.prefix(JOIN),
    };
    *name = NameBuf::new();
    push_words(name, &prefix.ok_or(Error::UnknownContext)?)?;
    decompress_onto(name, reader)
}

pub(super) fn decompress_onto(
    name: &mut NameBuf<MAX_NAME>,
    reader: &mut Reader<'_>,
) -> Result<(), Error> {
    loop {
        let lengths = reader.byte()?;
        for length in [lengths >> 4, lengths & 0xF] {
            if length == 0 {
                return Ok(());
            }
            name.push_generic(reader.take(length.into())?)?;
        }
    }
}

/// A name that has no context: a hint, or a key's name.
pub(super) fn decompress_without_context(reader: &mut Reader<'_>) -> Result<NameBuf<MAX_NAME>, Error> {
    let mut name = NameBuf::new();
    decompress_onto(&mut name, reader).map(|()| name)
}

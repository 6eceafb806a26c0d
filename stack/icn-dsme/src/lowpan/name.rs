//! Name compression (RFC 9139, 5.2), and the contexts that replace a name's prefix (8.1).

use ndn::{Name, NameBuf};

use crate::bytes::{Reader, Writer};
use crate::names::{JOIN_PREFIX, LOCALHOP, push_words};
use crate::{Declaration, Error, StreamId, strip_words};

/// The longest component that can be compressed, since its length takes four bits.
pub(crate) const MAX_COMPONENT: usize = 15;

/// The longest name that can be decompressed, in encoded bytes. It is that of the longest
/// registration.
pub const MAX_NAME: usize = 352;

// The context identifiers.
const SITE: u8 = 1;
const NODE: u8 = 2;
const FIRST_STREAM: u8 = 3;
const LAST_STREAM: u8 = FIRST_STREAM + StreamId::COUNT as u8 - 1;
const ONE_HOP: u8 = 126;
const JOIN: u8 = 127;

/// The HopID of a registration. A HopID lets Data refer to its Interest instead of repeating the
/// name, and only the reply to a registration does so.
const JOIN_HOP: u8 = 1;

/// This bit is set in a context identifier if another follows.
const CHAINED: u8 = 0x80;

/// The prefixes that both ends of a link know, and so can replace by a context identifier.
///
/// `/localhop` and `/localhop/join` are always known.
#[derive(Clone, Copy, Debug)]
pub enum Contexts<'a> {
    /// Only the prefixes that are always known.
    None,
    /// The site's name as well. A broadcast can rely on no more than this.
    Site(&'a str),
    /// The site, node and stream prefixes of a declaration, between a registered node and its
    /// gateway.
    Node(&'a Declaration),
}

impl<'a> Contexts<'a> {
    /// Returns the components that the context `id` stands for.
    fn prefix(self, id: u8) -> Option<heapless::Vec<&'a str, 3>> {
        let words: &[&str] = match (id, self) {
            (ONE_HOP, _) => &[LOCALHOP],
            (JOIN, _) => &JOIN_PREFIX,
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

/// The prefix that is omitted from a compressed name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ElidedPrefix {
    /// Nothing is omitted.
    Root,
    /// The prefix of the context with this identifier is omitted.
    Context(u8),
    /// The whole name is omitted, because the Data answers the pending registration.
    HopId,
}

impl ElidedPrefix {
    /// Finds the longest prefix of `name` that can be omitted, and returns it with the rest of the
    /// name.
    pub(super) fn longest_in<'n>(
        name: Name<'n>,
        contexts: Contexts<'_>,
        is_data: bool,
    ) -> (Self, Name<'n>) {
        if is_data && strip_words(name, &JOIN_PREFIX).is_some() {
            return (Self::HopId, Name::ROOT);
        }
        let mut longest_first = [JOIN, ONE_HOP]
            .into_iter()
            .chain((SITE..=LAST_STREAM).rev());
        longest_first
            .find_map(|id| Some((Self::Context(id), strip_words(name, &contexts.prefix(id)?)?)))
            .unwrap_or((Self::Root, name))
    }

    /// Writes the context identifiers. The first is always the HopID, which is 0 if unused.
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

/// Writes a name with two component lengths in each length octet. Fails unless every component is
/// generic and 1 to 15 bytes long.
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

/// Replaces `name` by the omitted prefix followed by the compressed components in `reader`.
pub(super) fn decompress(
    elided: ElidedPrefix,
    contexts: Contexts<'_>,
    reader: &mut Reader<'_>,
    name: &mut NameBuf<MAX_NAME>,
) -> Result<(), Error> {
    let prefix = match elided {
        ElidedPrefix::Root => Some(heapless::Vec::new()),
        ElidedPrefix::Context(id) => contexts.prefix(id),
        ElidedPrefix::HopId => contexts.prefix(JOIN),
    };
    *name = NameBuf::new();
    push_words(name, &prefix.ok_or(Error::UnknownContext)?)?;
    decompress_onto(name, reader)
}

/// Reads compressed components and appends them to `name`.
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

/// Reads a compressed name that never uses a context: a forwarding hint or a key name.
pub(super) fn decompress_without_context(
    reader: &mut Reader<'_>,
) -> Result<NameBuf<MAX_NAME>, Error> {
    let mut name = NameBuf::new();
    decompress_onto(&mut name, reader).map(|()| name)
}

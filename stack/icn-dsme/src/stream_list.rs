//! A gateway's paged list of its nodes' streams and their newest reading numbers.
//!
//! The list lets an application follow readings by name without taking custody of them. It is not
//! signed, because it only tells what to fetch, and each reading has its own signature.

use ndn::{Name, NameBuf};

use crate::bytes::{Reader, Writer};
use crate::{Error, Label, label, name_from_words, strip_words};

const STREAMS: &str = "_streams";

/// Builds `/<site>/<gateway>/_streams/<page>/<unique>`. The first page is 0, and each page's
/// [`Header`] gives the next.
pub fn name(site: &str, gateway: &str, page: u16, unique: u64) -> Result<NameBuf, Error> {
    let mut name = name_from_words(&[site, gateway, STREAMS])?;
    name.push_decimal(page.into())?;
    name.push_decimal(unique)?;
    Ok(name)
}

/// Returns the page number if `name` requests a page of this gateway's list.
pub fn parse_name(name: Name<'_>, site: &str, gateway: &str) -> Option<u16> {
    let rest = strip_words(name, &[site, gateway, STREAMS])?;
    rest.get(0)?.as_decimal()?.try_into().ok()
}

/// The start of a page's Content. [`Entry`]s fill the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// The number of the next page, or 0 on the last page.
    pub next_page: u16,
    /// An upper bound on the number of nodes on all pages together.
    pub nodes: u16,
}

impl Header {
    /// The encoded length, in bytes.
    pub const LEN: usize = 4;

    /// Encodes both fields in order, big-endian.
    pub fn to_bytes(self) -> [u8; Self::LEN] {
        (u32::from(self.next_page) << 16 | u32::from(self.nodes)).to_be_bytes()
    }

    /// Reads the header from the start of a page.
    pub fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        Ok(Self {
            next_page: u16::from_be_bytes(reader.array()?),
            nodes: u16::from_be_bytes(reader.array()?),
        })
    }
}

/// One stream in the list, with a bitmap of which of its last 32 readings the gateway has received.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry<'a> {
    /// The label of the node or gateway that produces the stream.
    pub node: &'a str,
    /// The stream's label.
    pub stream: &'a str,
    /// One more than the highest number that is known to exist.
    pub next: u32,
    /// Bit `i` is set if the gateway has received reading `next - 1 - i`.
    pub received: u32,
}

impl<'a> Entry<'a> {
    /// The most bytes that one entry takes.
    pub const MAX_LEN: usize = 2 * (1 + Label::MAX_LEN) + 2 * 5;

    /// Appends the entry to a page.
    pub fn write(&self, writer: &mut Writer<'_>) {
        writer
            .counted(self.node.as_bytes())
            .counted(self.stream.as_bytes());
        writer.number(self.next).number(self.received);
    }

    /// Reads the next entry of a page.
    pub fn read(reader: &mut Reader<'a>) -> Result<Self, Error> {
        Ok(Self {
            node: label::validate(reader.counted()?)?,
            stream: label::validate(reader.counted()?)?,
            next: reader.number()?,
            received: reader.number()?,
        })
    }

    /// Iterates over the numbers of the received readings, lowest first.
    pub fn numbers(&self) -> impl Iterator<Item = u32> + use<> {
        let (next, received) = (self.next, self.received);
        let bits = (0..u32::BITS)
            .rev()
            .filter(move |bit| received >> bit & 1 == 1);
        bits.filter_map(move |bit| next.checked_sub(bit + 1))
    }
}

//! A gateway's list of its nodes' streams and their newest readings, in pages.
//!
//! With it an application can follow readings by name, without taking custody of them. The list is
//! not signed: it only says what to fetch, and each reading has its own signature.

use ndn::{Name, NameBuf};

use crate::bytes::{Reader, Writer};
use crate::{Error, Label, strip_words, label, name_from_words};

const STREAMS: &str = "_streams";

/// `/<site>/<gateway>/_streams/<page>/<unique>`. The first page is 0, and names the next.
pub fn name(site: &str, gateway: &str, page: u16, unique: u64) -> Result<NameBuf, Error> {
    let mut name = name_from_words(&[site, gateway, STREAMS])?;
    name.push_decimal(page.into())?;
    name.push_decimal(unique)?;
    Ok(name)
}

/// The page that a [`name`] asks this gateway for.
pub fn parse_name(name: Name<'_>, site: &str, gateway: &str) -> Option<u16> {
    let rest = strip_words(name, &[site, gateway, STREAMS])?;
    rest.get(0)?.as_decimal()?.try_into().ok()
}

/// The start of a page's Content. Entries follow it to the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// The page that follows, or 0 after the last.
    pub next_page: u16,
    /// At most this many nodes are on all the pages together.
    pub nodes: u16,
}

impl Header {
    pub const LEN: usize = 4;

    pub fn to_bytes(self) -> [u8; Self::LEN] {
        (u32::from(self.next_page) << 16 | u32::from(self.nodes)).to_be_bytes()
    }

    pub fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        Ok(Self {
            next_page: u16::from_be_bytes(reader.array()?),
            nodes: u16::from_be_bytes(reader.array()?),
        })
    }
}

/// Which of a stream's last 32 readings the gateway has received.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry<'a> {
    pub node: &'a str,
    pub stream: &'a str,
    /// One more than the highest number that is known to exist.
    pub next: u32,
    /// Bit `i` stands for the number `next - 1 - i`.
    pub received: u32,
}

impl<'a> Entry<'a> {
    /// The most bytes that one entry takes.
    pub const MAX_LEN: usize = 2 * (1 + Label::MAX_LEN) + 2 * 5;

    pub fn write(&self, writer: &mut Writer<'_>) {
        writer
            .counted(self.node.as_bytes())
            .counted(self.stream.as_bytes());
        writer.number(self.next).number(self.received);
    }

    pub fn read(reader: &mut Reader<'a>) -> Result<Self, Error> {
        Ok(Self {
            node: label::validate(reader.counted()?)?,
            stream: label::validate(reader.counted()?)?,
            next: reader.number()?,
            received: reader.number()?,
        })
    }

    /// The numbers of the readings received, lowest first.
    pub fn numbers(&self) -> impl Iterator<Item = u32> + use<> {
        let (next, received) = (self.next, self.received);
        let bits = (0..u32::BITS)
            .rev()
            .filter(move |bit| received >> bit & 1 == 1);
        bits.filter_map(move |bit| next.checked_sub(bit + 1))
    }
}

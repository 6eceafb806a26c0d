//! The query by which a gateway learns from its sink which reading numbers a node name has used.
//! The gateway needs this before it tells a node with blank flash where to start numbering.
//!
//! The reply's Content is a big-endian `u32`: one more than the highest number that the sink holds
//! of any of the node's streams, or 0 if it holds none.

use ndn::{Name, NameBuf};

use crate::names::push_words;
use crate::{Error, Label, strip_words};

const NUMBERS: &str = "numbers";

/// The fields of the name `/<sink>/numbers/<site>/<node>/<log>`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NumberingQuery {
    /// The node's site.
    pub site: Label,
    /// The node name whose numbers are wanted.
    pub node: Label,
    /// The random id of the blank node's log. It makes the name unique, so no cached reply can
    /// match.
    pub log: u32,
}

impl NumberingQuery {
    /// Builds the query's name under the `sink` prefix.
    pub fn name(&self, sink: Name<'_>) -> Result<NameBuf, Error> {
        let mut name = NameBuf::try_from(sink)?;
        push_words(&mut name, &[NUMBERS, &self.site, &self.node])?;
        name.push_decimal(self.log.into())?;
        Ok(name)
    }

    /// Parses a name. Returns `None` unless it is a query under the `sink` prefix.
    pub fn parse(name: Name<'_>, sink: Name<'_>) -> Option<Self> {
        let log = Self::parse_log_id(name, sink)?;
        let label = |at| Label::from_bytes(name.get(sink.len() + at)?.value).ok();
        Some(Self {
            site: label(1)?,
            node: label(2)?,
            log,
        })
    }

    /// Parses only the log id from a query's name. That is enough for a gateway to match a reply to
    /// its query.
    pub fn parse_log_id(name: Name<'_>, sink: Name<'_>) -> Option<u32> {
        let rest = strip_words(name.strip_prefix(sink)?, &[NUMBERS])?;
        let log = rest.get(2).filter(|_| rest.len() == 3)?.as_decimal()?;
        log.try_into().ok()
    }
}

//! A gateway's question to its sink before a blank node starts: which numbers has this name used?
//!
//! The reply's Content is a big-endian `u32`: one more than the highest number that the sink holds
//! of any of the node's streams, or 0 if it holds none.

use ndn::{Name, NameBuf};

use crate::{Error, Label, strip_words, push_words};

const NUMBERS: &str = "numbers";

/// `/<sink>/numbers/<site>/<node>/<log>`
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NumberingQuery {
    pub site: Label,
    pub node: Label,
    /// The random id of the blank node's log, which no earlier reply can have in its name.
    pub log: u32,
}

impl NumberingQuery {
    pub fn name(&self, sink: Name<'_>) -> Result<NameBuf, Error> {
        let mut name = NameBuf::try_from(sink)?;
        push_words(&mut name, &[NUMBERS, &self.site, &self.node])?;
        name.push_decimal(self.log.into())?;
        Ok(name)
    }

    pub fn parse(name: Name<'_>, sink: Name<'_>) -> Option<Self> {
        let log = Self::parse_log_id(name, sink)?;
        let label = |at| Label::from_bytes(name.get(sink.len() + at)?.value).ok();
        Some(Self {
            site: label(1)?,
            node: label(2)?,
            log,
        })
    }

    /// The log id in a question's name, which is all that a gateway needs to know its reply.
    pub fn parse_log_id(name: Name<'_>, sink: Name<'_>) -> Option<u32> {
        let rest = strip_words(name.strip_prefix(sink)?, &[NUMBERS])?;
        let log = rest.get(2).filter(|_| rest.len() == 3)?.as_decimal()?;
        log.try_into().ok()
    }
}

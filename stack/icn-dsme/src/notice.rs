//! Interests that cross one radio hop and get no Data of their own.

use core::ops::Range;

use ndn::{Name, NameBuf};

use crate::{Error, after, label, name_of};

pub(crate) const LOCALHOP: &str = "localhop";
const HAVE: &str = "have";
const RESEND: &str = "resend";

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Notice<'a> {
    /// `/localhop/have/<stream>/<n>`, from a node: a Data indication.
    Have { stream: &'a str, number: u32 },
    /// `/localhop/resend/<stream>/<first>/<count>`, to a node.
    Resend {
        stream: &'a str,
        numbers: Range<u32>,
    },
}

impl<'a> Notice<'a> {
    pub fn parse(name: Name<'a>) -> Option<Self> {
        let name = after(name, &[LOCALHOP])?;
        let number = |index| u32::try_from(name.get(index)?.as_decimal()?).ok();
        let (stream, first) = (label::at(name, 1)?, number(2)?);
        match (label::at(name, 0)?, name.len()) {
            (HAVE, 3) => Some(Self::Have {
                stream,
                number: first,
            }),
            (RESEND, 4) => Some(Self::Resend {
                stream,
                numbers: first..first.checked_add(number(3)?)?,
            }),
            _ => None,
        }
    }

    pub fn name(&self) -> Result<NameBuf, Error> {
        let (verb, stream, first, count) = match self {
            Self::Have { stream, number } => (HAVE, stream, *number, None),
            Self::Resend { stream, numbers } => {
                (RESEND, stream, numbers.start, Some(numbers.len()))
            }
        };
        let mut name = name_of(&[LOCALHOP, verb, stream])?;
        name.push_decimal(first.into())?;
        if let Some(count) = count {
            name.push_decimal(count as u64)?;
        }
        Ok(name)
    }
}

//! The list of refused nodes in a gateway's health report.
//!
//! A refused node cannot send a report of its own, so this is all that the collector learns about
//! it.

use dsme_lora::ExtendedAddress;

use crate::bytes::Reader;
use crate::{Error, Label, Refusal};

/// A node whose handshake or registration was refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RefusedNode {
    /// The node's EUI-64.
    pub address: ExtendedAddress,
    /// Why the node was refused.
    pub reason: Refusal,
    /// The name that the node gave for itself.
    pub claimed_name: Label,
}

/// A list of [`RefusedNode`]s, kept in encoded form, with room for about twelve.
///
/// When the list is full, further refusals are left out. They are reported when their nodes next
/// try to join.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RefusedNodes(heapless::Vec<u8, { Self::MAX_LEN }>);

impl RefusedNodes {
    /// The most bytes that the entries take.
    pub const MAX_LEN: usize = 180;

    /// Adds an entry, unless the list is too full for it.
    #[inline(never)]
    pub fn push(&mut self, address: ExtendedAddress, reason: Refusal, claimed_name: &str) {
        let before = self.0.len();
        let lengths = [reason as u8, claimed_name.len() as u8];
        for part in [
            &address.0.to_be_bytes()[..],
            &lengths,
            claimed_name.as_bytes(),
        ] {
            if self.0.extend_from_slice(part).is_err() {
                return self.0.truncate(before);
            }
        }
    }

    /// Iterates over the entries, and stops at the first that is malformed.
    pub fn iter(&self) -> impl Iterator<Item = RefusedNode> {
        let mut reader = Reader::new(&self.0);
        core::iter::from_fn(move || {
            Some(RefusedNode {
                address: ExtendedAddress(u64::from_be_bytes(reader.array().ok()?)),
                reason: Refusal::from_code(reader.byte().ok()?),
                claimed_name: Label::from_bytes(reader.counted().ok()?).ok()?,
            })
        })
    }

    /// Reads the list from a report. A report that ends before the list has an empty one.
    pub(crate) fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        if reader.rest().is_empty() {
            return Ok(Self::default());
        }
        let entries = heapless::Vec::from_slice(reader.counted()?);
        entries.map(Self).map_err(|_| Error::Malformed)
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_that_does_not_fit_is_left_out_whole() {
        let mut refused = RefusedNodes::default();
        for address in 0..20 {
            refused.push(ExtendedAddress(address), Refusal::WrongName, "greenhouse");
        }
        assert!(refused.iter().map(|it| it.address.0).eq(0..9));
        assert!(
            (refused.iter())
                .all(|it| it.reason == Refusal::WrongName
                    && it.claimed_name.as_str() == "greenhouse")
        );
    }
}

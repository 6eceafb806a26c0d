//! The nodes that a gateway has refused, as its health report lists them. A refused node sends no
//! report of its own, so this is all that the collector learns of it.

use dsme_lora::ExtendedAddress;

use crate::bytes::Reader;
use crate::{Error, Label, Refusal};

/// One refusal of a handshake or a registration.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RefusedNode {
    pub address: ExtendedAddress,
    pub reason: Refusal,
    /// The name that the node gave itself.
    pub claimed_name: Label,
}

/// Refusals in their encoded form, with room for about twelve. A further one is left out, and is
/// reported when its node next tries to join.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RefusedNodes(heapless::Vec<u8, { Self::MAX_LEN }>);

impl RefusedNodes {
    /// The most bytes that the entries take.
    pub const MAX_LEN: usize = 180;

    #[inline(never)]
    pub fn push(&mut self, address: ExtendedAddress, reason: Refusal, claims: &str) {
        let before = self.0.len();
        let lengths = [reason as u8, claims.len() as u8];
        for part in [&address.0.to_be_bytes()[..], &lengths, claims.as_bytes()] {
            if self.0.extend_from_slice(part).is_err() {
                return self.0.truncate(before);
            }
        }
    }

    /// The entries, up to the first that is malformed.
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

    /// Reads the end of a report, which is empty if no node was refused.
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
                .all(|it| it.reason == Refusal::WrongName && it.claimed_name.as_str() == "greenhouse")
        );
    }
}

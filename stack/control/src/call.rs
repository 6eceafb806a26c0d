//! A command for one node, and what became of it.

use dsme_lora::Extended;
use icn_dsme::bytes::{Reader, Writer};
use icn_dsme::{Error, Label};
use trust::{Crypto, PublicKey, SecretKey, Signature};

pub const MAX_ARGUMENT: usize = 512;
pub const MAX_RESULT: usize = 32;

/// A method and its argument, under the site key's signature. The signature also covers the
/// node's address, so no other board obeys it, even under the same name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call<'a> {
    /// A node obeys only a number above all that it has obeyed.
    pub sequence: u64,
    pub method: Label,
    pub argument: &'a [u8],
    pub signature: Signature,
}

impl<'a> Call<'a> {
    /// The longest as a [`crate::Message`].
    pub const MAX: usize = 2 + 10 + 1 + Label::MAX + 64 + 2 + MAX_ARGUMENT;

    pub fn sign(
        crypto: &dyn Crypto,
        secret: &SecretKey,
        node: Extended,
        sequence: u64,
        method: Label,
        argument: &'a [u8],
    ) -> Option<Self> {
        let mut call = Self {
            sequence,
            method,
            argument,
            signature: Signature([0; 64]),
        };
        call.signature = call.with_text(node, &mut |text| crypto.sign(secret, text))?;
        Some(call)
    }

    pub fn is_signed(&self, crypto: &dyn Crypto, anchor: &PublicKey, node: Extended) -> bool {
        self.with_text(node, &mut |text| {
            crypto.verify(anchor, text, &self.signature)
        })
    }

    fn with_text<R>(&self, node: Extended, with: &mut dyn FnMut(&[&[u8]]) -> R) -> R {
        with(&[
            b"LoRa-ICN call 1",
            &node.0.to_be_bytes(),
            &self.sequence.to_be_bytes(),
            &[self.method.len() as u8],
            self.method.as_bytes(),
            self.argument,
        ])
    }

    pub(crate) fn read(reader: &mut Reader<'a>) -> Result<Self, Error> {
        let call = Self {
            sequence: reader.number()?,
            method: Label::from_bytes(reader.counted()?)?,
            signature: Signature(reader.array()?),
            argument: reader.counted()?,
        };
        (call.argument.len() <= MAX_ARGUMENT)
            .then_some(call)
            .ok_or(Error::TooLong)
    }

    pub(crate) fn write(&self, writer: &mut Writer<'_>) {
        writer
            .number(self.sequence)
            .counted(self.method.as_bytes())
            .put(&self.signature.0)
            .counted(self.argument);
    }
}

crate::codes! {
    /// A node's word on a command.
    Outcome {
        Other "the node gave an answer that this release does not know: update lora-icn",
        1 Applied "applied",
        2 UnknownMethod "the node has no such method: check its name",
        3 BadArgument "the method does not take that argument: check it",
        4 Failed "the method failed on the node",
        5 Interrupted "the node restarted while it ran the command, which may have had its effect: check, and send it again if not",
        6 Superseded "the node has obeyed a later command, and no longer knows of this one",
        7 Unauthorised "the node trusts another site key: provision it again",
    }
}

/// The last that a node knows of a command.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Return {
    pub sequence: u64,
    pub outcome: Outcome,
    /// The method's; if superseded, the latest sequence number in 8 octets.
    pub result: heapless::Vec<u8, MAX_RESULT, u8>,
}

impl Return {
    pub const MAX: usize = 10 + 2 + MAX_RESULT;

    pub fn new(sequence: u64, outcome: Outcome, result: &[u8]) -> Self {
        Self {
            sequence,
            outcome,
            result: heapless::Vec::from_slice(result).unwrap_or_default(),
        }
    }

    pub fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        Ok(Self {
            sequence: reader.number()?,
            outcome: Outcome::from_code(reader.byte()?),
            result: heapless::Vec::from_slice(reader.counted()?).or(Err(Error::TooLong))?,
        })
    }

    pub fn write(&self, writer: &mut Writer<'_>) {
        writer
            .number(self.sequence)
            .byte(self.outcome as u8)
            .counted(&self.result);
    }
}

//! A signed command for one node, and the node's answer.

use dsme_lora::ExtendedAddress;
use icn_dsme::bytes::{Reader, Writer};
use icn_dsme::{Error, Label};
use micros::Duration;
use trust::{Crypto, PublicKey, SecretKey, Signature, sha256};

use crate::codes::codes;

/// The longest argument of a method, in bytes.
pub const MAX_ARGUMENT: usize = 512;
/// The longest result of a method, in bytes.
pub const MAX_RESULT: usize = 32;

/// The board that a call is for. The signature covers these fields, although the call does not
/// carry them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Recipient {
    /// The board's EUI-64. No other board accepts the call, even under the same name.
    pub node: ExtendedAddress,
    /// The epoch of the node's gateway, which identifies the network time that the deadline refers
    /// to.
    pub epoch: u16,
}

/// The conditions under which a call may run. None of them depends on a wall clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Validity {
    /// A random number that the gateway draws for each command. The gateway sends the call only
    /// while it still holds that command.
    pub nonce: u32,
    /// How many commands the node has accepted, modulo 2¹⁶. The node accepts the call only at this
    /// count, so no call runs twice.
    pub count: u16,
    /// The second of network time from which the node refuses the call.
    pub deadline_s: u32,
}

impl Validity {
    const MAX_LEN: usize = 4 + 3 + 5;

    /// The deadline of an *inquiry*: a call that has always expired, so it cannot run and only asks
    /// whether its command has already run.
    pub const INQUIRY_DEADLINE: u32 = 0;

    /// Whether the deadline has been reached.
    pub fn has_expired(&self, network_time: Duration) -> bool {
        network_time >= Duration::from_secs(self.deadline_s.into())
    }

    pub(crate) fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        Ok(Self {
            nonce: u32::from_be_bytes(reader.array()?),
            count: reader.number()?,
            deadline_s: reader.number()?,
        })
    }

    pub(crate) fn write(&self, writer: &mut Writer<'_>) {
        (writer.put(&self.nonce.to_be_bytes()))
            .number(self.count)
            .number(self.deadline_s);
    }
}

/// Identifies a command. A command is sent as one or more [`Call`]s, which all have its id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CommandId {
    /// The operator's number for the command.
    pub sequence: u64,
    /// The first four bytes of the SHA-256 of the method and its argument.
    pub digest: [u8; 4],
}

impl CommandId {
    /// Computes the id of a command.
    pub fn new(sequence: u64, method: &str, argument: &[u8]) -> Self {
        let [a, b, c, d, ..] = sha256(&[&[method.len() as u8], method.as_bytes(), argument]);
        Self {
            sequence,
            digest: [a, b, c, d],
        }
    }
}

/// One attempt at a command: a method and its argument, signed with the site's key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call<'a> {
    /// The operator's number for the command. It identifies the command, and implies no order.
    pub sequence: u64,
    /// The conditions under which the node may run the call.
    pub validity: Validity,
    /// The name of the method.
    pub method: Label,
    /// The method's argument, of up to [`MAX_ARGUMENT`] bytes.
    pub argument: &'a [u8],
    /// The site key's signature of the other fields and the [`Recipient`].
    pub signature: Signature,
}

impl<'a> Call<'a> {
    /// The longest call in bytes, when encoded as a [`crate::Message`].
    pub const MAX_LEN: usize =
        2 + 10 + Validity::MAX_LEN + 1 + Label::MAX_LEN + 64 + 2 + MAX_ARGUMENT;

    /// Builds a call and signs it with the site's `secret` key. Returns `None` if the key is
    /// invalid.
    pub fn sign(
        crypto: &dyn Crypto,
        secret: &SecretKey,
        (recipient, validity): (Recipient, Validity),
        sequence: u64,
        method: Label,
        argument: &'a [u8],
    ) -> Option<Self> {
        let mut call = Self {
            sequence,
            validity,
            method,
            argument,
            signature: Signature([0; 64]),
        };
        call.signature =
            call.with_signed_bytes(recipient, &mut |parts| crypto.sign(secret, parts))?;
        Some(call)
    }

    /// Whether the site's key, `anchor`, signed this call for `recipient`.
    pub fn has_valid_signature(
        &self,
        crypto: &dyn Crypto,
        anchor: &PublicKey,
        recipient: Recipient,
    ) -> bool {
        self.with_signed_bytes(recipient, &mut |parts| {
            crypto.verify(anchor, parts, &self.signature)
        })
    }

    /// Returns the id of the command that this call attempts.
    pub fn id(&self) -> CommandId {
        CommandId::new(self.sequence, &self.method, self.argument)
    }

    /// Passes the bytes that the signature covers to `with`.
    fn with_signed_bytes<R>(&self, recipient: Recipient, with: &mut dyn FnMut(&[&[u8]]) -> R) -> R {
        let buffer = &mut [0; 10 + 10 + Validity::MAX_LEN + 1 + Label::MAX_LEN];
        let mut head = Writer::new(buffer);
        (head.put(&recipient.node.0.to_be_bytes())).put(&recipient.epoch.to_be_bytes());
        self.write_head(&mut head);
        let head = head.finish().unwrap_or_default();
        with(&[b"LoRa-ICN call 2", head, self.argument])
    }

    pub(crate) fn read(reader: &mut Reader<'a>) -> Result<Self, Error> {
        let call = Self {
            sequence: reader.number()?,
            validity: Validity::read(reader)?,
            method: Label::from_bytes(reader.counted()?)?,
            signature: Signature(reader.array()?),
            argument: reader.counted()?,
        };
        (call.argument.len() <= MAX_ARGUMENT)
            .then_some(call)
            .ok_or(Error::TooLong)
    }

    /// Writes the fields that precede the signature.
    fn write_head(&self, writer: &mut Writer<'_>) {
        self.validity.write(writer.number(self.sequence));
        writer.counted(self.method.as_bytes());
    }

    pub(crate) fn write(&self, writer: &mut Writer<'_>) {
        self.write_head(writer);
        writer.put(&self.signature.0).counted(self.argument);
    }
}

codes! {
    /// The outcome of a command, as the node reports it.
    Outcome {
        Other "the node gave an answer that this release does not know: update lora-icn",
        1 Applied "applied",
        2 UnknownMethod "the node has no such method: check its name",
        3 BadArgument "the method does not take that argument: check it",
        4 Failed "the method failed on the node",
        5 Interrupted "the node restarted while it ran the command, which may have had its effect: check, and send it again if not",
        6 Superseded "another command reached the node first, so this one did not run: send it again if it is still wanted",
        7 Unauthorised "the board that answered is not the one that the command was signed for",
        8 Expired "its lifetime was over, and it did not run",
        9 Forgotten "the node has taken so many commands since that it cannot tell whether this one ran",
        10 Reverted "the gateway could not carry the new setting, so the node went back to its old one: raise interval or max_delay",
        11 Pending "the node has stored the setting, and no gateway has accepted it yet",
    }
}

/// A node's answer to a command: the outcome and the method's result.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Return {
    /// The [`Call::sequence`] of the command.
    pub sequence: u64,
    /// Whether the command ran, or why it did not.
    pub outcome: Outcome,
    /// The method's result.
    pub result: heapless::Vec<u8, MAX_RESULT, u8>,
}

impl Return {
    /// The most bytes that [`Return::write`] writes.
    pub const MAX_LEN: usize = 10 + 2 + MAX_RESULT;

    /// Makes an answer. A `result` longer than [`MAX_RESULT`] is replaced by an empty one.
    pub fn new(sequence: u64, outcome: Outcome, result: &[u8]) -> Self {
        Self {
            sequence,
            outcome,
            result: heapless::Vec::from_slice(result).unwrap_or_default(),
        }
    }

    /// Reads an answer from a message or a flash record.
    pub fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        Ok(Self {
            sequence: reader.number()?,
            outcome: Outcome::from_code(reader.byte()?),
            result: heapless::Vec::from_slice(reader.counted()?).or(Err(Error::TooLong))?,
        })
    }

    /// Writes the answer to a message or a flash record.
    pub fn write(&self, writer: &mut Writer<'_>) {
        writer
            .number(self.sequence)
            .byte(self.outcome as u8)
            .counted(&self.result);
    }
}

/// The message in which a node sends a [`Return`] to the gateway.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Response {
    /// The validity of the call that is being answered.
    pub validity: Validity,
    /// How many commands the node has accepted by now, modulo 2¹⁶.
    pub count: u16,
    /// The node's answer.
    pub answer: Return,
}

impl Response {
    /// The longest response in bytes, when encoded as a [`crate::Message`].
    pub const MAX_LEN: usize = 2 + Validity::MAX_LEN + 3 + Return::MAX_LEN;

    pub(crate) fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        Ok(Self {
            validity: Validity::read(reader)?,
            count: reader.number()?,
            answer: Return::read(reader)?,
        })
    }

    pub(crate) fn write(&self, writer: &mut Writer<'_>) {
        self.validity.write(writer);
        self.answer.write(writer.number(self.count));
    }
}

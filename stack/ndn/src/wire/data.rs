//! Data packets.

use core::ops::RangeInclusive;

use micros::Duration;

use super::name::{Component, Name};
use super::signature::{Signature, SignatureInfo, Signer, sha256};
use super::tlv::{self, Reader, Writer};
use super::{Error, types};

/// The standard values of ContentType.
pub mod content_type {
    /// An ordinary payload, which is the default.
    pub const BLOB: u64 = 0;
    /// A public key.
    pub const KEY: u64 = 2;
    /// An application-level Nack.
    pub const NACK: u64 = 3;
}

/// The types that NDN leaves to applications in MetaInfo.
const APPLICATION_TYPES: RangeInclusive<u32> = 128..=252;

/// A Data packet, parsed or about to be emitted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Data<'a> {
    /// The packet's name.
    pub name: Name<'a>,
    /// One of [`content_type`], or an application's own value.
    pub content_type: u64,
    /// The FreshnessPeriod, which is encoded in whole milliseconds.
    pub freshness: Option<Duration>,
    /// The FinalBlockId: the last name component of the final segment.
    pub final_block_id: Option<Component<'a>>,
    /// Encoded application-defined elements at the end of MetaInfo. Use even types from 128 to 252,
    /// because some libraries refuse a packet with an unknown odd type.
    pub app_meta: &'a [u8],
    /// The packet's Content.
    pub content: &'a [u8],
    signature: Signature<'a>,
    wire: &'a [u8],
}

impl<'a> Data<'a> {
    /// Makes an unsigned packet with ContentType BLOB and no other MetaInfo.
    pub fn new(name: Name<'a>, content: &'a [u8]) -> Self {
        Self {
            name,
            content,
            ..Self::default()
        }
    }

    /// Parses the Data packet at the front of `bytes`, without checking its signature.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        const ORDER: [u32; 5] = [
            types::NAME,
            types::META_INFO,
            types::CONTENT,
            types::SIGNATURE_INFO,
            types::SIGNATURE_VALUE,
        ];
        let (wire, body) = tlv::packet(bytes, types::DATA)?;
        let name = Name::parse(Reader::new(body).expect(types::NAME)?)?;
        let [_, meta, content, info, value] = tlv::fields(body, &ORDER)?;
        let info = info.ok_or(Error::Missing(types::SIGNATURE_INFO))?;
        let value = value.ok_or(Error::Missing(types::SIGNATURE_VALUE))?;
        let mut data = Self {
            signature: Signature {
                info: SignatureInfo::parse(info)?,
                value,
                covered: [&body[..tlv::start_of(body, value)], &[]],
            },
            wire,
            ..Self::new(name, content.unwrap_or_default())
        };
        data.parse_meta(meta.unwrap_or_default())?;
        Ok(data)
    }

    fn parse_meta(&mut self, meta: &'a [u8]) -> Result<(), Error> {
        let mut reader = Reader::new(meta);
        let mut last = 0;
        self.app_meta = meta;
        while let Some((kind, value)) = reader.next().transpose()? {
            match kind {
                types::CONTENT_TYPE if kind > last => self.content_type = tlv::uint(value)?,
                types::FRESHNESS_PERIOD if kind > last => {
                    self.freshness = Some(Duration::from_millis(tlv::uint(value)?));
                }
                types::FINAL_BLOCK_ID if kind > last => {
                    self.final_block_id = Name::parse(value)?.get(0);
                }
                _ if APPLICATION_TYPES.contains(&kind) || !tlv::is_critical(kind) => continue,
                _ => return Err(Error::Unexpected(kind)),
            }
            last = kind;
            self.app_meta = reader.rest();
        }
        Ok(())
    }

    /// Encodes and signs the packet. ContentType 0 and an empty MetaInfo are left out.
    pub fn emit<'b>(&self, signer: Signer, buffer: &'b mut [u8]) -> Result<&'b [u8], Error> {
        let mut writer = tlv::packet_writer(buffer);
        writer.nested(types::DATA, |writer| {
            let start = writer.written().len();
            self.write_signed_portion(&signer.info(), writer);
            signer.append(types::SIGNATURE_VALUE, &[], start, writer);
        });
        writer.finish()
    }

    /// Encodes only the bytes to be signed, for a signature that is made asynchronously.
    /// [`Data::assemble`] then completes the packet.
    pub fn emit_unsigned<'b>(
        &self,
        info: &SignatureInfo,
        buffer: &'b mut [u8],
    ) -> Result<&'b [u8], Error> {
        let mut writer = Writer::new(buffer);
        self.write_signed_portion(info, &mut writer);
        writer.finish()
    }

    /// Makes a packet from the result of [`Data::emit_unsigned`] and its signature.
    pub fn assemble<'b>(
        signed_portion: &[u8],
        signature: &[u8],
        buffer: &'b mut [u8],
    ) -> Result<&'b [u8], Error> {
        let mut writer = tlv::packet_writer(buffer);
        writer.nested(types::DATA, |writer| {
            writer.raw(signed_portion);
            writer.put(types::SIGNATURE_VALUE, signature);
        });
        writer.finish()
    }

    fn write_signed_portion(&self, info: &SignatureInfo, writer: &mut Writer) {
        writer.put(types::NAME, self.name.as_bytes());
        let content_type = Some(self.content_type).filter(|&kind| kind != content_type::BLOB);
        if content_type.is_some()
            || self.freshness.is_some()
            || self.final_block_id.is_some()
            || !self.app_meta.is_empty()
        {
            writer.nested(types::META_INFO, |writer| {
                writer.put_optional_uint(types::CONTENT_TYPE, content_type);
                let freshness = self.freshness.map(Duration::as_millis);
                writer.put_optional_uint(types::FRESHNESS_PERIOD, freshness);
                if let Some(Component { kind, value }) = self.final_block_id {
                    writer.nested(types::FINAL_BLOCK_ID, |id| id.put(kind.into(), value));
                }
                writer.raw(self.app_meta);
            });
        }
        writer.put(types::CONTENT, self.content);
        info.write(types::SIGNATURE_INFO, writer);
    }

    /// Returns the bytes that were parsed, without padding. They are empty for a packet from
    /// [`Data::new`].
    pub fn wire(&self) -> &'a [u8] {
        self.wire
    }

    /// Returns the signature of a parsed packet.
    pub fn signature(&self) -> &Signature<'a> {
        &self.signature
    }

    /// Returns the bytes that the signature covers, from the Name to the SignatureInfo.
    pub fn signed_portion(&self) -> &'a [u8] {
        self.signature.covered[0]
    }

    /// Whether the packet has a DigestSha256, and that digest is correct.
    pub fn has_valid_digest(&self) -> bool {
        self.signature.is_valid_digest()
    }

    /// Whether the packet has a DigestSha256 that is wrong. Empty signatures and other signature
    /// types are not checked.
    pub fn is_damaged(&self) -> bool {
        self.signature.is_wrong_digest()
    }

    /// Returns the SHA-256 of the whole packet. An Interest can append it to the name to request
    /// exactly this packet.
    pub fn implicit_digest(&self) -> [u8; 32] {
        sha256(&[self.wire])
    }
}

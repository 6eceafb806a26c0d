//! Interest packets.

use micros::Duration;

use super::data::Data;
use super::name::{Component, Name};
use super::signature::{Signature, SignatureInfo, Signer, sha256};
use super::tlv::{self, Reader, Writer};
use super::{Error, types};

const DIGEST_LEN: usize = 32;
/// The elements of an Interest in their required order, up to the first that the parameters digest
/// covers.
const ORDER: [u32; 9] = [
    types::NAME,
    types::SELECTORS,
    types::CAN_BE_PREFIX,
    types::MUST_BE_FRESH,
    types::FORWARDING_HINT,
    types::NONCE,
    types::INTEREST_LIFETIME,
    types::HOP_LIMIT,
    types::APPLICATION_PARAMETERS,
];

/// An Interest packet, parsed or about to be emitted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Interest<'a> {
    /// The requested name. In a parsed packet with parameters, it ends in the parameters digest.
    pub name: Name<'a>,
    /// Whether Data with a longer name satisfies the Interest.
    pub can_be_prefix: bool,
    /// Whether a cache may answer only with Data that is still fresh.
    pub must_be_fresh: bool,
    /// The first name of the ForwardingHint.
    pub forwarding_hint: Option<Name<'a>>,
    /// The Nonce, by which forwarders detect loops.
    pub nonce: Option<[u8; 4]>,
    /// The InterestLifetime, which is encoded in whole milliseconds.
    pub lifetime: Option<Duration>,
    /// How many more hops the Interest may be forwarded.
    pub hop_limit: Option<u8>,
    /// The ApplicationParameters.
    pub parameters: Option<&'a [u8]>,
    /// The encoded names of the ForwardingHint.
    hints: &'a [u8],
    /// The bytes from ApplicationParameters to the end, which the parameters digest covers.
    tail: &'a [u8],
    has_selectors: bool,
    wire: &'a [u8],
}

impl<'a> Interest<'a> {
    /// The lifetime of an Interest that has no InterestLifetime.
    pub const DEFAULT_LIFETIME: Duration = Duration::from_secs(4);

    /// Makes an Interest that has only a name.
    pub fn new(name: Name<'a>) -> Self {
        Self {
            name,
            ..Self::default()
        }
    }

    /// Parses the Interest at the front of `bytes`, without checking its parameters digest or
    /// signature.
    ///
    /// Of the Selectors that CCN-lite sends, MustBeFresh is kept and the others are ignored.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        let (wire, body) = tlv::packet(bytes, types::INTEREST)?;
        let name = Name::parse(Reader::new(body).expect(types::NAME)?)?;
        let [
            _,
            selectors,
            prefix,
            fresh,
            hints,
            nonce,
            lifetime,
            hops,
            parameters,
        ] = tlv::fields(body, &ORDER)?;
        let mut interest = Self {
            name,
            can_be_prefix: prefix.is_some(),
            must_be_fresh: fresh.is_some(),
            forwarding_hint: None,
            nonce: sized(nonce, types::NONCE)?,
            lifetime: tlv::optional_uint(lifetime)?.map(Duration::from_millis),
            hop_limit: sized(hops, types::HOP_LIMIT)?.map(|[hops]| hops),
            parameters,
            hints: hints.unwrap_or_default(),
            tail: parameters.map_or(&[], |value| &body[tlv::start_of(body, value)..]),
            has_selectors: selectors.is_some(),
            wire,
        };
        for selector in Reader::new(selectors.unwrap_or_default()) {
            interest.must_be_fresh |= selector?.0 == types::MUST_BE_FRESH;
        }
        for hint in Reader::new(interest.hints) {
            match hint? {
                (types::NAME, name) => {
                    _ = interest.forwarding_hint.get_or_insert(Name::parse(name)?)
                }
                (kind, _) if tlv::is_critical(kind) => return Err(Error::Unexpected(kind)),
                _ => {}
            }
        }
        Ok(interest)
    }

    /// Encodes the Interest without a signature. If it has parameters, their digest is appended to
    /// the name.
    pub fn emit<'b>(&self, buffer: &'b mut [u8]) -> Result<&'b [u8], Error> {
        self.emit_with(self.parameters, buffer, &|_, _, _| {})
    }

    /// Encodes a signed Interest. `info` is [`Signer::info`], extended with whichever of nonce,
    /// time and sequence number the verifier requires.
    pub fn emit_signed<'b>(
        &self,
        signer: Signer,
        info: &SignatureInfo,
        buffer: &'b mut [u8],
    ) -> Result<&'b [u8], Error> {
        let parameters = self.parameters.unwrap_or_default();
        self.emit_with(Some(parameters), buffer, &|name, start, writer| {
            info.write(types::INTEREST_SIGNATURE_INFO, writer);
            signer.append(
                types::INTEREST_SIGNATURE_VALUE,
                name.as_bytes(),
                start,
                writer,
            );
        })
    }

    /// Encodes the Interest, and calls `sign` after the parameters. `sign` receives the name
    /// without its digest, and the offset of the parameters in the writer.
    fn emit_with<'b>(
        &self,
        parameters: Option<&[u8]>,
        buffer: &'b mut [u8],
        sign: &dyn Fn(Name, usize, &mut Writer),
    ) -> Result<&'b [u8], Error> {
        let name = self.name_without_digest();
        // These offsets count from the end, so they stay valid when the outer length is inserted.
        let (mut after_name, mut tail) = (0, 0);
        let mut writer = tlv::packet_writer(buffer);
        writer.nested(types::INTEREST, |writer| {
            writer.nested(types::NAME, |writer| {
                writer.raw(name.as_bytes());
                if parameters.is_some() {
                    writer.put(Component::PARAMETERS_DIGEST.into(), &[0; DIGEST_LEN]);
                }
            });
            let name_end = writer.written().len();
            self.write_forwarding_fields(writer, |writer| {
                if let Some(hint) = self.forwarding_hint {
                    writer.nested(types::FORWARDING_HINT, |writer| {
                        writer.put(types::NAME, hint.as_bytes());
                    });
                }
            });
            if let Some(parameters) = parameters {
                let start = writer.written().len();
                writer.put(types::APPLICATION_PARAMETERS, parameters);
                sign(name, start, writer);
                tail = writer.written().len() - start;
                after_name = writer.written().len() - name_end;
            }
        });
        let wire = writer.finish_mut()?;
        if parameters.is_some() {
            let digest = sha256(&[&wire[wire.len() - tail..]]);
            let name_end = wire.len() - after_name;
            wire[name_end - DIGEST_LEN..name_end].copy_from_slice(&digest);
        }
        Ok(wire)
    }

    /// Encodes a parsed Interest for the next hop: with `nonce`, a HopLimit lower by one, and no
    /// Selectors. Unknown elements are kept.
    pub(crate) fn relay<'b>(
        &self,
        nonce: [u8; 4],
        buffer: &'b mut [u8],
    ) -> Result<&'b [u8], Error> {
        let body = Reader::new(self.wire).expect(types::INTEREST)?;
        let head = Reader::new(&body[..body.len() - self.tail.len()]);
        let next = Self {
            nonce: Some(nonce),
            hop_limit: self.hop_limit.map(|hops| hops.saturating_sub(1)),
            ..*self
        };
        let mut writer = tlv::packet_writer(buffer);
        writer.nested(types::INTEREST, |writer| {
            writer.put(types::NAME, self.name.as_bytes());
            next.write_forwarding_fields(writer, |writer| {
                if !self.hints.is_empty() {
                    writer.put(types::FORWARDING_HINT, self.hints);
                }
            });
            for (kind, value) in head.flatten().filter(|(kind, _)| !ORDER.contains(kind)) {
                writer.put(kind, value);
            }
            writer.raw(self.tail);
        });
        writer.finish()
    }

    /// Writes the elements between the name and the parameters.
    fn write_forwarding_fields(&self, writer: &mut Writer, write_hint: impl FnOnce(&mut Writer)) {
        if self.can_be_prefix {
            writer.put(types::CAN_BE_PREFIX, &[]);
        }
        if self.must_be_fresh {
            writer.put(types::MUST_BE_FRESH, &[]);
        }
        write_hint(writer);
        if let Some(nonce) = self.nonce {
            writer.put(types::NONCE, &nonce);
        }
        let lifetime = self.lifetime.map(Duration::as_millis);
        writer.put_optional_uint(types::INTEREST_LIFETIME, lifetime);
        writer.put_optional_uint(types::HOP_LIMIT, self.hop_limit.map(u64::from));
    }

    /// Returns the bytes that were parsed, without padding. They are empty for a packet from
    /// [`Interest::new`].
    pub fn wire(&self) -> &'a [u8] {
        self.wire
    }

    /// Returns the name as the sender chose it, before the parameters digest was appended.
    pub fn name_without_digest(&self) -> Name<'a> {
        self.name.split_last_of(Component::PARAMETERS_DIGEST).0
    }

    /// Iterates over every name in the ForwardingHint of a parsed packet.
    pub fn forwarding_hints(&self) -> impl Iterator<Item = Name<'a>> + use<'a> {
        Reader::new(self.hints)
            .flatten()
            .filter(|&(kind, _)| kind == types::NAME)
            .flat_map(|(_, name)| Name::parse(name))
    }

    /// Whether the Interest had the Selectors of packet format v0.2, which only CCN-lite still
    /// sends.
    pub(crate) fn has_selectors(&self) -> bool {
        self.has_selectors
    }

    /// Whether the Interest has one of the two forms that CCN-lite sends: with Selectors, or with
    /// only a name and a nonce. Other software may also send the second form.
    #[cfg(feature = "alloc")]
    pub(crate) fn looks_like_ccn_lite(&self) -> bool {
        let minimal = Self {
            nonce: self.nonce,
            wire: self.wire,
            ..Self::new(self.name)
        };
        self.has_selectors || self.nonce.is_some() && *self == minimal
    }

    /// Whether a parsed packet's name disagrees with its parameters: their digest is wrong,
    /// missing, repeated, or present without them.
    pub fn is_damaged(&self) -> bool {
        let mut digests = self.name.components().filter_map(|component| {
            (component.kind == Component::PARAMETERS_DIGEST).then_some(component.value)
        });
        let expected = self.parameters.map(|_| sha256(&[self.tail]));
        digests.next() != expected.as_ref().map(|digest| &digest[..]) || digests.next().is_some()
    }

    /// Returns the signature of a parsed packet, if it has a well-formed one.
    pub fn signature(&self) -> Option<Signature<'a>> {
        const ORDER: [u32; 2] = [
            types::INTEREST_SIGNATURE_INFO,
            types::INTEREST_SIGNATURE_VALUE,
        ];
        let [info, value] = tlv::fields(self.tail, &ORDER).ok()?;
        let value = value?;
        let signed_tail = &self.tail[..tlv::start_of(self.tail, value)];
        Some(Signature {
            info: SignatureInfo::parse(info?).ok()?,
            value,
            covered: [self.name_without_digest().as_bytes(), signed_tail],
        })
    }

    /// Whether `data` satisfies this Interest. MustBeFresh concerns only caches, so it is ignored
    /// here.
    pub fn matches(&self, data: &Data) -> bool {
        match self.name.split_last_of(Component::IMPLICIT_DIGEST) {
            (name, Some(digest)) => name == data.name && digest == data.implicit_digest(),
            (name, None) if self.can_be_prefix => data.name.starts_with(name),
            (name, None) => name == data.name,
        }
    }
}

/// Converts the value of an optional element of type `kind` that must be `N` bytes long.
fn sized<const N: usize>(value: Option<&[u8]>, kind: u32) -> Result<Option<[u8; N]>, Error> {
    value
        .map(|value| value.try_into().map_err(|_| Error::BadValue(kind)))
        .transpose()
}

//! NDN certificates. The site's key signs all of them, including its own.
//!
//! A certificate can be rebuilt from its subject, key and signature, so a gateway stores only
//! those.

use icn_dsme::{Error, StreamName, name_from_words};
use micros::Duration;
use ndn::{Component, Data, Name, SignatureInfo, Signer, SigningKey, content_type};

use crate::{CertificateName, Crypto, KeyId, PublicKey};

const KEY: &str = "KEY";
/// The component `v=1`.
const VERSION: Component<'static> = Component {
    kind: 54,
    value: &[1],
};
const FRESHNESS: Duration = Duration::from_secs(3600);

/// The encoded NotBefore and NotAfter: from 1970 to 9999. A board may not know the date, so
/// certificates never expire and are revoked instead.
const VALIDITY: &[u8] = b"\xfd\x00\xfe\x0f19700101T000000\xfd\x00\xff\x0f99991231T235959";

/// The bytes of a P-256 SubjectPublicKeyInfo (RFC 5480) that precede the coordinates.
const KEY_INFO: &[u8; 27] = b"\x30\x59\x30\x13\x06\x07\x2a\x86\x48\xce\x3d\x02\x01\
    \x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07\x03\x42\x00\x04";

/// The owner of a key, which determines what the key may sign.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role<'a> {
    /// The site's key, which signs certificates and management commands.
    Site,
    /// The key of the named gateway, which signs readings, WAITs and refusals for the whole site.
    Gateway(&'a str),
    /// The key of the named node, which signs only that node's readings.
    Node(&'a str),
}

impl<'a> Role<'a> {
    /// Builds the name of the certificate of the key `id`: `/<site>/KEY/<id>/self/v=1` for the
    /// site, and otherwise `/<site>/<name>/KEY/<id>/<gateway or node>/v=1`.
    pub fn certificate_name(self, site: &str, id: &KeyId) -> Result<CertificateName, Error> {
        let (mut name, issuer): (CertificateName, _) = match self {
            Self::Site => (name_from_words(&[site, KEY])?, "self"),
            Self::Gateway(name) => (name_from_words(&[site, name, KEY])?, "gateway"),
            Self::Node(name) => (name_from_words(&[site, name, KEY])?, "node"),
        };
        name.push_generic(id)?;
        name.push_generic(issuer.as_bytes())?;
        name.push(VERSION)?;
        Ok(name)
    }

    /// Parses the name of a certificate into its site, role and key id.
    pub fn parse(name: Name<'a>) -> Option<(&'a str, Self, KeyId)> {
        let text = |at| str::from_utf8(name.get(at)?.as_generic()?).ok();
        let issuer = name.len().checked_sub(2)?;
        let role = match text(issuer)? {
            "self" => Self::Site,
            "gateway" => Self::Gateway(text(1)?),
            _ => Self::Node(text(1)?),
        };
        let (site, id) = (
            text(0)?,
            name.get(issuer.checked_sub(1)?)?.value.try_into().ok()?,
        );
        (role.certificate_name(site, &id).ok()?.as_name() == name).then_some((site, role, id))
    }

    /// Whether a key of this role may sign Data called `name`. The caller checks that the name is
    /// in the key's own site.
    pub fn may_sign(self, name: Name<'_>) -> bool {
        let is_certificate = Role::parse(name).is_some();
        match self {
            Self::Site => is_certificate,
            Self::Gateway(_) => !is_certificate,
            Self::Node(own) => {
                StreamName::parse_with_selector(name).is_some_and(|(it, _)| it.node == own)
            }
        }
    }

    /// If `name` is `<certificate name>/<unique>`, returns the certificate's name.
    ///
    /// No cache can answer such a name. A gateway answers it with the certificate inside a wrapper.
    pub fn parse_uncacheable_name(name: Name<'a>) -> Option<Name<'a>> {
        let certificate = name.prefix(name.len().checked_sub(1)?);
        Self::parse(certificate).map(|_| certificate)
    }

    /// If `name` is under a `KEY` prefix, returns its second component: the name of the board that
    /// owns the key, or `KEY` for the site's key.
    pub fn key_owner(name: Name<'a>) -> Option<&'a [u8]> {
        let is_key = |at| name.get(at) == Some(Component::generic(KEY.as_bytes()));
        name.get(1)?.as_generic().filter(|_| is_key(1) || is_key(2))
    }
}

/// The site's statement that a public key has a role.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Certificate<'a> {
    /// The site's name.
    pub site: &'a str,
    /// The owner of the key.
    pub role: Role<'a>,
    /// The certified key.
    pub key: PublicKey,
}

impl<'a> Certificate<'a> {
    /// The most bytes that [`Certificate::emit`] writes.
    pub const MAX_LEN: usize = 448;

    /// Builds the certificate's name.
    pub fn name(&self) -> Result<CertificateName, Error> {
        self.role
            .certificate_name(self.site, &self.key.identity().key_id())
    }

    /// Parses a Data packet as a certificate. The caller checks its signature against the site's
    /// key.
    pub fn parse(data: &Data<'a>) -> Option<Self> {
        let (site, role, id) = Role::parse(data.name)?;
        let (x, y) = data.content.strip_prefix(KEY_INFO)?.split_first_chunk()?;
        let key = PublicKey::from_x(x, y.last()? & 1 == 1);
        let is_valid = data.content_type == content_type::KEY && y.len() == 32;
        (is_valid && key.identity().key_id() == id).then_some(Self { site, role, key })
    }

    /// Encodes the certificate as a Data packet that `issuer` signs.
    pub fn emit<'b>(
        &self,
        crypto: &dyn Crypto,
        issuer: &dyn SigningKey,
        buffer: &'b mut [u8],
    ) -> Result<&'b [u8], Error> {
        let mut content = [0; KEY_INFO.len() + 64];
        let (head, point) = content.split_at_mut(KEY_INFO.len());
        head.copy_from_slice(KEY_INFO);
        point.copy_from_slice(&crypto.decompress(&self.key).ok_or(Error::Malformed)?);
        let name = self.name()?;
        let mut data = Data::new(name.as_name(), &content);
        (data.content_type, data.freshness) = (content_type::KEY, Some(FRESHNESS));
        Ok(data.emit(Signer::Key(&WithValidity(issuer)), buffer)?)
    }
}

/// Wraps a signing key, to add the ValidityPeriod that a certificate needs to its SignatureInfo.
struct WithValidity<'a>(&'a dyn SigningKey);

impl SigningKey for WithValidity<'_> {
    fn info(&self) -> SignatureInfo<'_> {
        let mut info = self.0.info();
        info.validity = Some(VALIDITY);
        info
    }

    fn sign(&self, parts: &[&[u8]], signature: &mut [u8]) -> Option<usize> {
        self.0.sign(parts, signature)
    }
}

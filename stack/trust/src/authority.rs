//! What the holder of a site's key does with it.

use crate::charter::{DigestKey, Header, signed_text};
use crate::crypto::derive;
use crate::handshake::voucher_text;
use crate::{Certificate, Crypto, PublicKey, Role, SecretKey, Signatory, Signature, SinkKey};

/// Everything that it makes is deterministic. Each gives `None` for a name that is too long, or a
/// key that is not on the curve.
pub struct Authority<'a> {
    crypto: &'a dyn Crypto,
    site: &'a str,
    secret: &'a SecretKey,
    key: PublicKey,
}

impl<'a> Authority<'a> {
    pub fn new(crypto: &'a dyn Crypto, site: &'a str, secret: &'a SecretKey) -> Option<Self> {
        Some(Self {
            crypto,
            site,
            secret,
            key: crypto.public_key(secret)?,
        })
    }

    /// The key that every board and consumer of the site trusts.
    pub fn anchor(&self) -> PublicKey {
        self.key
    }

    pub fn signatory(&self) -> Option<Signatory<'a>> {
        let locator = Role::Site.locator(self.site, &self.key.identity().key_id());
        Some(Signatory::new(self.crypto, self.secret, locator.ok()?))
    }

    pub fn sink_key(&self) -> SinkKey {
        SinkKey(derive(&self.secret.0, &[b"LoRa-ICN sink 1"]))
    }

    /// The signature of a key's certificate.
    pub fn certify(&self, role: Role<'_>, key: PublicKey) -> Option<Signature> {
        let (site, signatory) = (self.site, self.signatory()?);
        let certificate = Certificate { site, role, key };
        (certificate.emit(self.crypto, &signatory, &mut [0; Certificate::MAX])).ok()?;
        signatory.last()
    }

    /// The key of the digests in the charter of the gateway that has this key.
    pub fn digest_key(&self, gateway: &PublicKey) -> Option<DigestKey> {
        DigestKey::agree(self.crypto, self.secret, gateway)
    }

    /// The signature that ends a charter, given all that comes before it.
    pub fn sign_charter(&self, unsigned: &[u8]) -> Option<Signature> {
        self.crypto.sign(self.secret, &signed_text(unsigned))
    }

    /// The start of a gateway's charter.
    pub fn header(&self, gateway: &str, key: PublicKey, revocations: u32) -> Option<Header> {
        let ephemeral = SecretKey(derive(&self.secret.0, &[b"LoRa-ICN wrapping 1", &key.0]));
        Some(Header {
            revocations,
            site_signature: self.certify(Role::Site, self.key)?,
            gateway_signature: self.certify(Role::Gateway(gateway), key)?,
            voucher: self
                .crypto
                .sign(self.secret, &voucher_text(self.site, &key))?,
            sink_key: crate::charter::wrap(self.crypto, &ephemeral, &key, &self.sink_key())?,
        })
    }
}

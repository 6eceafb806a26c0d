//! What the holder of a site's key does with it.

use dsme_lora::SiteStatus;
use icn_dsme::registration::EpochNotice;

use crate::access_list::{DigestKey, Header, signed_bytes};
use crate::crypto::derive;
use crate::epoch::{SiteEpoch, notice_signed_bytes, voucher_signed_bytes};
use crate::{
    Certificate, Crypto, Identity, PublicKey, Role, SecretKey, EcdsaSigner, Signature, SinkKey,
    sha256,
};

/// Everything that it makes is deterministic. Each gives `None` for a name that is too long, or a
/// key that is not on the curve.
pub struct SiteAuthority<'a> {
    crypto: &'a dyn Crypto,
    site: &'a str,
    secret: &'a SecretKey,
    key: PublicKey,
    /// How many gateways the site has revoked, and a hash of their identities if there are any.
    epoch: u16,
    revoked: Option<[u8; 32]>,
}

impl<'a> SiteAuthority<'a> {
    /// The authority of a site that has revoked no gateway.
    pub fn new(crypto: &'a dyn Crypto, site: &'a str, secret: &'a SecretKey) -> Option<Self> {
        Some(Self {
            crypto,
            site,
            secret,
            key: crypto.public_key(secret)?,
            epoch: 0,
            revoked: None,
        })
    }

    /// The same authority once it has revoked just these gateways, given in rising order.
    ///
    /// The sink key follows from their identities and not from their number, so two copies of a
    /// site's list that have revoked different gateways never share it.
    pub fn after_revoking<'i>(&self, gateways: impl IntoIterator<Item = &'i Identity>) -> Self {
        let (mut epoch, mut revoked) = (0, None::<[u8; 32]>);
        for identity in gateways {
            epoch = SiteStatus::MAX_EPOCH.min(epoch + 1);
            revoked = Some(sha256(&[&revoked.unwrap_or_default(), &identity.0]));
        }
        Self {
            epoch,
            revoked,
            ..*self
        }
    }

    /// Derives a secret that changes whenever a gateway is revoked.
    fn derive_for_epoch(&self, phrase: &[u8], subject: &[u8]) -> [u8; 32] {
        let revoked = self.revoked.as_slice().as_flattened();
        derive(&self.secret.0, &[phrase, subject, revoked])
    }

    /// The key that every board and consumer of the site trusts.
    pub fn anchor(&self) -> PublicKey {
        self.key
    }

    pub fn signer(&self) -> Option<EcdsaSigner<'a>> {
        let locator = Role::Site.certificate_name(self.site, &self.key.identity().key_id());
        Some(EcdsaSigner::new(self.crypto, self.secret, locator.ok()?))
    }

    pub fn sink_key(&self) -> SinkKey {
        SinkKey(self.derive_for_epoch(b"LoRa-ICN sink 1", &[]))
    }

    /// The signature of a key's certificate.
    pub fn certify(&self, role: Role<'_>, key: PublicKey) -> Option<Signature> {
        let (site, signatory) = (self.site, self.signer()?);
        let certificate = Certificate { site, role, key };
        (certificate.emit(self.crypto, &signatory, &mut [0; Certificate::MAX_LEN])).ok()?;
        signatory.last_signature()
    }

    /// The key of the digests in the charter of the gateway that has this key.
    pub fn digest_key(&self, gateway: &PublicKey) -> Option<DigestKey> {
        DigestKey::agree(self.crypto, self.secret, gateway)
    }

    /// The signature that ends a charter, given all that comes before it.
    pub fn sign_access_list(&self, unsigned: &[u8]) -> Option<Signature> {
        self.crypto.sign(self.secret, &signed_bytes(unsigned))
    }

    /// The start of a gateway's charter.
    pub fn access_list_header(&self, gateway: &str, key: PublicKey, revocations: u32) -> Option<Header> {
        // The wrapping has a fixed nonce, so each sink key needs an ephemeral key of its own.
        let ephemeral = SecretKey(self.derive_for_epoch(b"LoRa-ICN wrapping 1", &key.0));
        let (site, number) = (self.site, self.epoch.to_be_bytes());
        let sign = |text: &[&[u8]]| self.crypto.sign(self.secret, text);
        let epoch = match self.epoch {
            0 => None,
            epoch => Some(SiteEpoch {
                notice: EpochNotice {
                    epoch,
                    signature: sign(&notice_signed_bytes(site, &number))?.0,
                },
                voucher: sign(&voucher_signed_bytes(site, &key, &number))?,
            }),
        };
        Some(Header {
            revocations,
            site_signature: self.certify(Role::Site, self.key)?,
            gateway_signature: self.certify(Role::Gateway(gateway), key)?,
            voucher: sign(&voucher_signed_bytes(site, &key, &[]))?,
            epoch,
            sink_key: crate::access_list::wrap_sink_key(self.crypto, &ephemeral, &key, &self.sink_key())?,
        })
    }
}

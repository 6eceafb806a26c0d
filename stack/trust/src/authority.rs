//! Everything that is signed with a site's secret key or derived from it.

use dsme_lora::SiteStatus;
use icn_dsme::registration::EpochNotice;

use crate::access_list::{DigestKey, Header, signed_bytes};
use crate::epoch::{SiteEpoch, notice_signed_bytes, voucher_signed_bytes};
use crate::symmetric::derive;
use crate::{
    Certificate, Crypto, EcdsaSigner, Identity, PublicKey, Role, SecretKey, Signature, SinkKey,
    sha256,
};

/// The holder of a site's secret key, which certifies boards and signs access lists.
///
/// All results are deterministic. A method returns `None` if a name is too long or a key is not on
/// the curve.
pub struct SiteAuthority<'a> {
    crypto: &'a dyn Crypto,
    site: &'a str,
    secret: &'a SecretKey,
    key: PublicKey,
    /// The site epoch: how many gateways the site has revoked.
    epoch: u16,
    /// A hash of the revoked gateways' identities, if there are any.
    revoked: Option<[u8; 32]>,
}

impl<'a> SiteAuthority<'a> {
    /// Makes the authority of a site that has revoked no gateway.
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

    /// Returns the same authority with exactly these gateways revoked. They must be given in
    /// ascending order.
    ///
    /// The sink key is derived from their identities, not from their count. Two copies of a site's
    /// node list that have revoked different gateways therefore never share a sink key.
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
    fn derive_for_epoch(&self, label: &[u8], subject: &[u8]) -> [u8; 32] {
        let revoked = self.revoked.as_slice().as_flattened();
        derive(&self.secret.0, &[label, subject, revoked])
    }

    /// Returns the site's public key, which is the trust anchor of every board and consumer.
    pub fn anchor(&self) -> PublicKey {
        self.key
    }

    /// Returns a signer of NDN packets that uses the site's key.
    pub fn signer(&self) -> Option<EcdsaSigner<'a>> {
        let locator = Role::Site.certificate_name(self.site, &self.key.identity().key_id());
        Some(EcdsaSigner::new(self.crypto, self.secret, locator.ok()?))
    }

    /// Derives the key that the site's gateways share with its sink in the current site epoch.
    pub fn sink_key(&self) -> SinkKey {
        SinkKey(self.derive_for_epoch(b"LoRa-ICN sink 1", &[]))
    }

    /// Signs a certificate for `key` in this role, and returns only the signature. The rest of the
    /// [`Certificate`] can be rebuilt from the arguments.
    pub fn certify(&self, role: Role<'_>, key: PublicKey) -> Option<Signature> {
        let (site, signer) = (self.site, self.signer()?);
        let certificate = Certificate { site, role, key };
        (certificate.emit(self.crypto, &signer, &mut [0; Certificate::MAX_LEN])).ok()?;
        signer.last_signature()
    }

    /// Derives the key of the digests in the access list of the gateway that has this public key.
    pub fn digest_key(&self, gateway: &PublicKey) -> Option<DigestKey> {
        DigestKey::agree(self.crypto, self.secret, gateway)
    }

    /// Returns the signature that ends an access list, given all the bytes before it.
    pub fn sign_access_list(&self, unsigned: &[u8]) -> Option<Signature> {
        self.crypto.sign(self.secret, &signed_bytes(unsigned))
    }

    /// Builds the header of the access list for the gateway with this name and key. `revocations`
    /// is the number of boards that the site has ever revoked.
    pub fn access_list_header(
        &self,
        gateway: &str,
        key: PublicKey,
        revocations: u32,
    ) -> Option<Header> {
        // Key wrapping uses a fixed nonce, so each sink key needs an ephemeral key of its own.
        let ephemeral = SecretKey(self.derive_for_epoch(b"LoRa-ICN wrapping 1", &key.0));
        let (site, number) = (self.site, self.epoch.to_be_bytes());
        let sign = |parts: &[&[u8]]| self.crypto.sign(self.secret, parts);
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
            wrapped_sink_key: crate::access_list::wrap_sink_key(
                self.crypto,
                &ephemeral,
                &key,
                &self.sink_key(),
            )?,
        })
    }
}

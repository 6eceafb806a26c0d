//! Verifies that Data of the node's own site has a signature that leads to the site's key.

use ndn::{Data, KeyLocator, Name};
use trust::{Certificate, CertificateName, Crypto, PublicKey, Role, sha256};

/// How many certified keys are cached: enough for a gateway and one node that signs. A further key
/// evicts the oldest, whose certificate is fetched again when needed.
const MAX_KEYS: usize = 2;

/// The result of [`Verifier::check`].
pub(super) enum Verdict {
    Valid,
    Refused,
    /// The Data can be verified once the certificate with this name has been fetched.
    NeedsCertificate(CertificateName),
}

/// The start of the SHA-256 of a certificate's name. That name determines what the key may sign.
type NameDigest = [u8; 16];

/// A cache of keys whose certificates have been verified.
#[derive(Debug, Default)]
pub(super) struct Verifier {
    keys: heapless::HistoryBuf<(NameDigest, PublicKey), MAX_KEYS>,
}

fn digest(name: Name<'_>) -> NameDigest {
    let digest = sha256(&[name.as_bytes()]);
    digest.first_chunk().copied().unwrap_or_default()
}

impl Verifier {
    /// Verifies Data whose name is under the site's prefix. If it is a valid certificate, its key
    /// is cached.
    #[inline(never)]
    pub(super) fn check(
        &mut self,
        crypto: &dyn Crypto,
        anchor: &PublicKey,
        data: &Data<'_>,
    ) -> Verdict {
        let Some(KeyLocator::Name(locator)) = data.signature().info.key else {
            return Verdict::Refused;
        };
        let Some((_, role, _)) =
            Role::parse(locator).filter(|_| locator.get(0) == data.name.get(0))
        else {
            return Verdict::Refused;
        };
        if !role.may_sign(data.name) {
            return Verdict::Refused;
        }
        let wanted = digest(locator);
        let key = match self.keys.iter().find(|(name, _)| *name == wanted) {
            _ if role == Role::Site => anchor,
            Some((_, key)) => key,
            None => {
                return locator
                    .try_into()
                    .map_or(Verdict::Refused, Verdict::NeedsCertificate);
            }
        };
        if !key.has_signed(crypto, data.signature()) {
            return Verdict::Refused;
        }
        if let Some(certificate) = Certificate::parse(data) {
            self.keys.write((digest(data.name), certificate.key));
        }
        Verdict::Valid
    }
}

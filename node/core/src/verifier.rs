//! Checking that Data of the node's own site bears a signature that leads to the site's key.

use ndn::{Data, KeyLocator, Name};
use trust::{Certificate, Crypto, CertificateName, PublicKey, Role, sha256};

/// Certified keys that are remembered: enough for a gateway and a node that signs. A further one
/// pushes the oldest out, whose certificate is fetched again when it is needed.
const MAX_KEYS: usize = 2;

pub(crate) enum Verdict {
    Valid,
    Refused,
    /// It can be judged once the certificate of this name has been fetched.
    NeedsCertificate(CertificateName),
}

/// The start of the SHA-256 of a certificate's name, which says what the key may sign.
type NameDigest = [u8; 16];

#[derive(Debug, Default)]
pub(crate) struct Verifier {
    keys: heapless::HistoryBuf<(NameDigest, PublicKey), MAX_KEYS>,
}

fn digest(name: Name<'_>) -> NameDigest {
    let digest = sha256(&[name.as_bytes()]);
    digest.first_chunk().copied().unwrap_or_default()
}

impl Verifier {
    /// Judges Data whose name is under the site's. A genuine certificate is remembered.
    #[inline(never)]
    pub(crate) fn check(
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

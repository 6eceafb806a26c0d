//! The rules by which Data is accepted, and the reasons for rejecting it.

use std::collections::BTreeSet;

use icn_dsme::StreamName;
use ndn::{Data, KeyLocator, Name};
use trust::{KeyId, PublicKey, Role};

/// The rules by which Data is accepted.
///
/// The default accepts unsigned Data, and accepts whatever site key the network supplies.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TrustPolicy {
    /// The site's public key. If it is set, all Data needs a signature that leads to it.
    pub anchor: Option<PublicKey>,
    /// The nodes that sign their own readings, so that a gateway's signature is not accepted for
    /// them.
    pub signing_nodes: BTreeSet<String>,
    /// The keys of revoked gateways and nodes. Their certificates still verify, so they have to be
    /// listed.
    pub revoked: BTreeSet<KeyId>,
}

impl TrustPolicy {
    /// Creates a policy that requires a signature leading to this site key.
    pub fn anchored(anchor: PublicKey) -> Self {
        Self {
            anchor: Some(anchor),
            ..Self::default()
        }
    }

    /// Returns why the lists of revoked keys and signing nodes forbid Data from its signer, if they
    /// do.
    ///
    /// The signature itself is not checked. Unlike other reasons to reject Data, this one can
    /// change when the lists do.
    pub fn violation(&self, data: &Data<'_>) -> Option<VerifyError> {
        let (_, role, id) = Role::parse(locator(data)?)?;
        match role {
            Role::Gateway(_) if self.revoked.contains(&id) => {
                return Some(VerifyError::RevokedGateway);
            }
            Role::Node(_) if self.revoked.contains(&id) => return Some(VerifyError::RevokedNode),
            _ => {}
        }
        let (stream, _) = StreamName::parse_with_selector(data.name)?;
        let must_sign = self.signing_nodes.contains(stream.node);
        (must_sign && matches!(role, Role::Gateway(_))).then_some(VerifyError::NotSignedByNode)
    }
}

/// Why Data failed verification.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum VerifyError {
    /// The Data has no ECDSA signature that names a certificate.
    #[error("no key has signed the Data: the gateway may be false, or use the paper profile")]
    Unsigned,
    /// The signature does not match the Data.
    #[error("the Data's signature is wrong: it was altered on the way")]
    BadSignature,
    /// The signer's certificate failed verification.
    #[error("the Data's certificate does not lead to the site's key: check which site is given")]
    OtherSite,
    /// The signer's role does not cover the Data's name.
    #[error("the key that signed the Data may not sign that name")]
    UnauthorizedSigner,
    /// A gateway has signed a reading of a node that signs its own.
    #[error("a gateway signed the reading, but the site's list says that its node signs")]
    NotSignedByNode,
    /// The signer is a revoked gateway.
    #[error("the gateway that signed the Data has been revoked: disconnect it from the network")]
    RevokedGateway,
    /// The signer is a revoked node.
    #[error("the node that signed the reading has been revoked")]
    RevokedNode,
}

/// Returns the certificate name in the Data's KeyLocator.
pub(super) fn locator<'a>(data: &Data<'a>) -> Option<Name<'a>> {
    match data.signature().info.key? {
        KeyLocator::Name(name) => Some(name),
        KeyLocator::Digest(_) => None,
    }
}

//! The signatures of readings.
//!
//! A node that signs sends only the signature's r and s. The gateway builds the Data around them,
//! both to verify the signature and to serve the reading. It signs all other readings itself.

use dsme_lora::ExtendedAddress;
use icn_dsme::batch::SIGNATURE_LEN;
use icn_dsme::{MAX_SIGNED_PACKET, Reading};
use ndn::{Data, Signer};
use trust::access_list::Entry;
use trust::{KeyId, Presigned, Role, Signature};

use super::identity::GatewayIdentity;
use crate::context::Context;

/// Writes the Data of a reading, with its node's signature if that is given and otherwise with the
/// gateway's.
///
/// The gateway also signs if the node's key has since left the access list, because nobody could
/// fetch that key's certificate any more.
pub(crate) fn emit<'b>(
    cx: &Context<'_>,
    gateway: &GatewayIdentity,
    reading: &Reading<'_>,
    node_signature: Option<(KeyId, &[u8; SIGNATURE_LEN])>,
    buffer: &'b mut [u8],
) -> Option<&'b [u8]> {
    let is_listed = |key_id: &KeyId| {
        gateway.access_list().is_some_and(|list| {
            (list.signing_nodes(cx.platform)).any(|(_, key, _)| key.identity().key_id() == *key_id)
        })
    };
    match node_signature.filter(|(key_id, _)| is_listed(key_id)) {
        Some((key_id, signature)) => emit_presigned(reading, &key_id, signature, buffer),
        None => gateway.with_signer(cx, |signer| reading.emit(signer, buffer).ok()),
    }
}

/// Verifies that the node at `address` has signed a reading. If so, returns the id of its key.
#[inline(never)]
pub(crate) fn verify(
    cx: &Context<'_>,
    gateway: &GatewayIdentity,
    address: ExtendedAddress,
    reading: &Reading<'_>,
    signature: &[u8; SIGNATURE_LEN],
) -> Option<KeyId> {
    let Entry::Node {
        identity,
        certified: Some((key, _)),
        ..
    } = gateway.access_list()?.find(cx.platform, address)?
    else {
        return None;
    };
    let (key_id, buffer) = (identity.key_id(), &mut [0; MAX_SIGNED_PACKET]);
    let data = Data::parse(emit_presigned(reading, &key_id, signature, buffer)?).ok()?;
    key.has_signed(cx.platform.crypto(), data.signature())
        .then_some(key_id)
}

/// Writes the Data of a reading with a signature that its node has made.
fn emit_presigned<'b>(
    reading: &Reading<'_>,
    key_id: &KeyId,
    signature: &[u8; SIGNATURE_LEN],
    buffer: &'b mut [u8],
) -> Option<&'b [u8]> {
    let role = Role::Node(reading.node);
    let presigned = Presigned {
        locator: role.certificate_name(reading.site, key_id).ok()?,
        signature: Signature(*signature),
    };
    reading.emit(Signer::Key(&presigned), buffer).ok()
}

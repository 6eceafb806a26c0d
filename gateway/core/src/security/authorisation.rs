//! Looks up what the access list allows a node. The list has either a full entry for the node, with
//! its identity and name, or only a digest of those.

use dsme_lora::ExtendedAddress;
use icn_dsme::{Label, Refusal};
use ndn::{Data, KeyLocator};
use trust::access_list::{Digest, Entry, NumberRange};
use trust::{Identity, Role};

use super::identity::GatewayIdentity;
use crate::context::Context;

/// The terms on which a node may register under a name.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Permit {
    /// Whether the node must sign its readings.
    pub signs: bool,
    /// The lowest reading number at which the node may start, if it is blank.
    pub first_number: u32,
}

/// Decides whether the node with this address may register under a name. Without security, any
/// node may.
#[inline(never)]
pub(crate) fn permit(
    cx: &Context<'_>,
    gateway: &GatewayIdentity,
    address: ExtendedAddress,
    node: &Label,
) -> Result<Permit, Refusal> {
    if !gateway.is_secured() {
        return Ok(Permit::default());
    }
    let (signs, range) = match full_entry(cx, gateway, address) {
        Some(Entry::Node {
            name,
            range,
            certified,
            ..
        }) if name == *node => (certified.is_some(), range),
        Some(Entry::Node { .. }) => return Err(Refusal::WrongName),
        Some(_) => return Err(Refusal::Revoked),
        None => {
            let range = range_by_digest(cx, gateway, address, node);
            (false, range.ok_or(Refusal::Unlisted)?)
        }
    };
    Ok(Permit {
        signs,
        first_number: range.start(),
    })
}

/// If a node used to have this name, returns the end of the reading numbers that it may still
/// deliver under it. Higher numbers belong to the boards that took the name later.
pub(crate) fn previous_name_limit(
    cx: &Context<'_>,
    gateway: &GatewayIdentity,
    address: ExtendedAddress,
    node: &Label,
) -> Option<u32> {
    let entries = gateway.access_list()?.entries(cx.platform);
    let ends = entries.filter_map(|entry| match entry {
        Entry::PreviousName {
            identity,
            name,
            range,
        } if identity.address() == address && name == *node => Some(range.end()),
        _ => None,
    });
    ends.max()
}

/// Decides whether a node that has proved its identity may have link keys. If so, returns the input
/// from which its resumption key is derived.
#[inline(never)]
pub(crate) fn admit(
    cx: &Context<'_>,
    gateway: &GatewayIdentity,
    node: Identity,
    name: &Label,
) -> Result<Identity, Refusal> {
    match full_entry(cx, gateway, node.address()).filter(|entry| entry.identity() == Some(node)) {
        Some(Entry::Node { .. }) => Ok(node),
        Some(_) => Err(Refusal::Revoked),
        None => admit_by_digest(cx, gateway, node, name).ok_or(Refusal::Unlisted),
    }
}

/// Does what [`admit`] does, but looks only among the list's digests.
pub(crate) fn admit_by_digest(
    cx: &Context<'_>,
    gateway: &GatewayIdentity,
    node: Identity,
    name: &Label,
) -> Option<Identity> {
    let digest = gateway.digests()?.find_identity(cx.platform, node, name)?;
    Some(resumption_input(node.address(), &digest))
}

/// Calls `accepts` with each input from which the resumption key of the node at `address` may have
/// been derived, until it returns true. A node that has left the list has no such input, and so
/// cannot resume.
#[inline(never)]
pub(crate) fn find_resumption_input(
    cx: &Context<'_>,
    gateway: &GatewayIdentity,
    address: ExtendedAddress,
    accepts: &mut dyn FnMut(Identity) -> bool,
) {
    match (full_entry(cx, gateway, address), gateway.digests()) {
        (Some(Entry::Node { identity, .. }), _) => _ = accepts(identity),
        (None, Some(digests)) => {
            let accepts = &mut |digest: &Digest| accepts(resumption_input(address, digest));
            digests.find(cx.platform, address, accepts);
        }
        _ => {}
    }
}

/// Returns the range of reading numbers of a node that a digest lists under this name.
pub(crate) fn range_by_digest(
    cx: &Context<'_>,
    gateway: &GatewayIdentity,
    address: ExtendedAddress,
    name: &Label,
) -> Option<NumberRange> {
    gateway.digests()?.find_name(cx.platform, address, name)
}

/// Returns whether Data names a revoked key as its signer. Nodes have no list of revoked keys, so
/// the gateway must not pass such Data on to them.
#[inline(never)]
pub(crate) fn is_signer_revoked(
    cx: &Context<'_>,
    gateway: &GatewayIdentity,
    data: &Data<'_>,
) -> bool {
    let (Some(KeyLocator::Name(locator)), Some(list)) =
        (data.signature().info.key, gateway.access_list())
    else {
        return false;
    };
    Role::parse(locator).is_some_and(|(_, _, id)| {
        list.entries(cx.platform).any(|entry| {
            matches!(entry, Entry::Revoked(it) | Entry::RevokedGateway(it) if it.key_id() == id)
        })
    })
}

/// Returns the full entry that lists or revokes a device.
fn full_entry(
    cx: &Context<'_>,
    gateway: &GatewayIdentity,
    address: ExtendedAddress,
) -> Option<Entry> {
    gateway.access_list()?.find(cx.platform, address)
}

/// Returns the input for the resumption key of a node that a digest lists. Its identity cannot
/// serve, because neither the list nor a request to resume contains it.
fn resumption_input(address: ExtendedAddress, digest: &Digest) -> Identity {
    let mut input = [0; 16];
    input[..8].copy_from_slice(&address.0.to_be_bytes());
    input[8..13].copy_from_slice(digest);
    Identity(input)
}

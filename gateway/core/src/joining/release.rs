//! Ends registrations: when a node leaves, stays silent for too long, or is dropped from the access
//! list. A released name's readings stay in the store.

use dsme_lora::ShortAddress;
use icn_dsme::Declaration;
use micros::{Duration, count};
use trust::access_list::Entry;

use crate::context::Context;
use crate::custody::{NodeTable, Store};
use crate::limits::MAX_NODES;
use crate::platform::Event;
use crate::security::{GatewayIdentity, authorisation};

/// After a revocation, the group key changes this much later, plus a little for each node.
/// Meanwhile every node must receive a beacon and fetch the new key, or else it has to join again.
const ROTATION_DELAY: Duration = Duration::from_secs(30 * 60);
const ROTATION_DELAY_PER_NODE: Duration = Duration::from_secs(4);

/// A name that has been freed. The caller must drop whatever other parts hold about its node.
#[must_use]
pub(crate) struct ReleasedName {
    pub index: u16,
    /// The short address whose registration has ended. A name that was only reserved may have none.
    pub device: Option<ShortAddress>,
}

/// Releases the name of a device that has left, if it had one.
pub(crate) fn release_device(
    cx: &mut Context<'_>,
    store: &mut Store<'_>,
    device: ShortAddress,
) -> Option<ReleasedName> {
    let index = store.nodes().index_of(device)?;
    Some(release(cx, store, index))
}

/// Expels a node and releases its name, if its registration or reservation has run out.
pub(crate) fn expire_if_due(
    cx: &mut Context<'_>,
    store: &mut Store<'_>,
    index: u16,
) -> Option<ReleasedName> {
    let node = Some(&store.nodes()[index]).filter(|node| node.has_expired(cx.seconds()))?;
    if let Some(device) = node.device() {
        cx.mac(|mac| mac.expel(device));
    }
    Some(release(cx, store, index))
}

/// Expels every device that the access list no longer admits on the terms that it registered under.
pub(crate) fn expel_unlisted(
    cx: &mut Context<'_>,
    store: &mut Store<'_>,
    gateway: &GatewayIdentity,
    on_release: &mut dyn FnMut(ReleasedName),
) {
    let listed = find_listed_in_full(cx, store, gateway);
    for device in (1..=MAX_NODES as u16).map(ShortAddress) {
        if listed.contains(device) || is_listed_by_digest(cx, store, gateway, device) {
            continue;
        }
        cx.mac(|mac| mac.expel(device));
        if let Some(released) = release_device(cx, store, device) {
            on_release(released);
        }
    }
}

/// Schedules a change of the group key, because a revoked node knows the current one.
pub(crate) fn rotate_group_key(cx: &mut Context<'_>, nodes: &NodeTable<'_>) {
    let delay = ROTATION_DELAY + ROTATION_DELAY_PER_NODE * nodes.registered().count() as u64;
    cx.mac(|mac| mac.rotate_group_key(delay));
}

/// Frees a name and withdraws its route.
#[inline(never)]
pub(super) fn release(cx: &mut Context<'_>, store: &mut Store<'_>, index: u16) -> ReleasedName {
    let device = store.nodes_mut().free(index);
    let Some(old) = store.registration(cx.platform, index) else {
        return ReleasedName {
            index,
            device: None,
        };
    };
    let Declaration { site, node, .. } = &old.declaration;
    // A node that has registered again with other streams has the same name at a newer index. In
    // that case the route is still needed.
    let newest = store.find_node(cx.platform, site, node);
    if newest.is_some_and(|newest| newest.owner == old.owner) {
        store.nodes_mut().withdraw_route(index);
    }
    if device.is_some() {
        count(&mut cx.counters.expired);
        cx.platform.handle_event(Event::Expired { node });
    }
    ReleasedName { index, device }
}

/// A set of short addresses, with one bit for each.
struct DeviceSet([u8; MAX_NODES / 8 + 1]);

impl DeviceSet {
    fn insert(&mut self, ShortAddress(device): ShortAddress) {
        if let Some(bits) = self.0.get_mut(usize::from(device / 8)) {
            *bits |= 1 << (device % 8);
        }
    }

    fn contains(&self, ShortAddress(device): ShortAddress) -> bool {
        (self.0.get(usize::from(device / 8))).is_some_and(|bits| bits >> (device % 8) & 1 == 1)
    }
}

/// Returns the associated devices that have a full entry in the access list, as opposed to a
/// digest. A device is left out if it has registered under another name, or if the entry changes
/// whether it must sign. The list is read only once, however many devices there are.
#[inline(never)]
fn find_listed_in_full(
    cx: &mut Context<'_>,
    store: &Store<'_>,
    gateway: &GatewayIdentity,
) -> DeviceSet {
    let (flash, mut listed) = (&*cx.platform, DeviceSet([0; _]));
    for entry in (gateway.access_list().into_iter()).flat_map(|list| list.entries(flash)) {
        if let Entry::Node {
            identity,
            name,
            certified,
            ..
        } = entry
            && let Some(device) =
                (cx.coordinator).with(|mac| mac.short_address_of(identity.address()))
            && store.nodes().index_of(device).is_none_or(|index| {
                let registration = store.registration(flash, index);
                registration.is_some_and(|it| it.declaration.node == name)
                    && store.nodes()[index].signs() == certified.is_some()
            })
        {
            listed.insert(device);
        }
    }
    listed
}

/// Returns whether a digest lists a device under the name that it has registered with.
#[inline(never)]
fn is_listed_by_digest(
    cx: &Context<'_>,
    store: &Store<'_>,
    gateway: &GatewayIdentity,
    device: ShortAddress,
) -> bool {
    let nodes = store.nodes();
    (nodes
        .index_of(device)
        .filter(|&index| !nodes[index].signs()))
    .and_then(|index| store.registration(cx.platform, index))
    .and_then(|it| authorisation::range_by_digest(cx, gateway, it.address, &it.declaration.node))
    .is_some()
}

//! Records the nodes that were refused, so that the site's operator can find them and add them to
//! the access list.

use dsme_lora::ExtendedAddress;
use icn_dsme::{Refusal, RefusedNodes};
use trust::PublicKey;
use trust::access_list::Entry;
use trust::manage::{JoinCandidate, MAX_CANDIDATES};

use crate::context::Context;
use crate::platform::Event;
use crate::security::{GatewayIdentity, authorisation};

/// The refusals since the last health report, and the *candidates*: nodes that the operator may
/// want to add to the access list.
#[derive(Default)]
pub(crate) struct RefusalLog {
    /// The nodes that have proved their identity, but are not listed under the name that they
    /// claim. The oldest comes first, and is dropped when the list is full.
    candidates: heapless::Vec<JoinCandidate, MAX_CANDIDATES>,
    unreported: RefusedNodes,
}

impl RefusalLog {
    /// Returns the candidates, oldest first.
    pub(crate) fn candidates(&self) -> &[JoinCandidate] {
        &self.candidates
    }

    /// Returns the refusals since the last call, for a health report.
    pub(crate) fn take_unreported(&mut self) -> RefusedNodes {
        core::mem::take(&mut self.unreported)
    }

    /// Drops the candidates that a new access list admits or revokes.
    pub(crate) fn remove_listed(&mut self, cx: &Context<'_>, gateway: &GatewayIdentity) {
        let list = gateway
            .access_list()
            .filter(|_| !self.candidates.is_empty());
        for entry in list.into_iter().flat_map(|list| list.entries(cx.platform)) {
            self.candidates.retain(|it| {
                Some(it.key.identity()) != entry.identity()
                    || matches!(&entry, Entry::Node { name, .. } if *name != it.name)
            });
        }
        self.candidates.retain(|it| {
            authorisation::admit_by_digest(cx, gateway, it.key.identity(), &it.name).is_none()
        });
    }

    /// Reports a refusal to the platform now, and to the sink in the next health report.
    pub(super) fn record(
        &mut self,
        cx: &mut Context<'_>,
        address: ExtendedAddress,
        node: &str,
        reason: Refusal,
    ) {
        cx.platform.handle_event(Event::Refused { node, reason });
        self.unreported.push(address, reason, node);
    }

    pub(super) fn add_candidate(&mut self, candidate: JoinCandidate) {
        if self.candidates.is_full() {
            self.candidates.remove(0);
        }
        self.candidates.extend([candidate]);
    }

    pub(super) fn remove_candidate_by_key(&mut self, key: &PublicKey) {
        self.candidates.retain(|it| it.key != *key);
    }

    pub(super) fn remove_candidate_by_address(&mut self, address: ExtendedAddress) {
        (self.candidates).retain(|it| it.key.identity().address() != address);
    }
}

//! Finds nodes whose own name differs from their name in the node list, so that they cannot join.
//!
//! Only the gateways see the name that a node claims. A gateway's report of that name never changes
//! the node list by itself; the operator must confirm it with `site admit`.

use std::collections::BTreeMap;

use icn_dsme::Label;
use lora_icn_client::{ManagementJob, ManagementOutcome};
use lora_icn_site::Site;
use tracing::warn;
use trust::Identity;

use super::GatewayTransport;

/// Returns the name that each waiting node claims. A gateway that does not answer is skipped.
pub(crate) async fn claimed_names(
    site: &Site,
    transport: &mut GatewayTransport,
) -> BTreeMap<Identity, Label> {
    let jobs = site
        .gateways
        .keys()
        .map(|it| (it.clone(), ManagementJob::ListWaiting));
    let mut claims = BTreeMap::new();
    for (_, outcome) in transport.run(site, jobs).await {
        if let Ok(ManagementOutcome::Waiting(candidates)) = outcome {
            claims.extend(
                candidates
                    .into_iter()
                    .map(|it| (it.key.identity(), it.name)),
            );
        }
    }
    claims
}

/// Warns of each node in the node list that is asking to join under another name.
pub(crate) async fn warn_of_misnamed(site: &Site, transport: &mut GatewayTransport) {
    for (identity, claim) in claimed_names(site, transport).await {
        if let Some(name) = site.node_list.name_of(&identity).filter(|it| **it != claim) {
            warn!(
                "{name} calls itself {claim}, and cannot join until the two names agree. Either \
                 give it the listed name with `lora-icn site provision`, or list {identity} as \
                 {claim} with `lora-icn site admit`"
            );
        }
    }
}

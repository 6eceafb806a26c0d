//! Tests of a revoked gateway whose altered firmware announces a false site epoch.

use icn_dsme::Mode;
use lora_icn_client::{ManageError, ManagementJob, NodeList};
use trust::manage::Failure;

use crate::bench::{SITE_KEY, Site, authority, credentials, key_of, node};
use crate::security::node_list;

/// The board numbers of two gateways.
const STOLEN: u64 = 0;
const SPARE: u64 = 9;

impl Site {
    fn give_list(&mut self, board: u64, list: &NodeList) -> Result<(), ManageError> {
        let access_list = list
            .access_list(&authority(), "gw", key_of(board).1)
            .unwrap();
        self.manage(SITE_KEY, ManagementJob::InstallAccessList(access_list))
            .0
            .map(drop)
    }

    /// Makes a board the only gateway on the air, and returns whether n1 then registers with it.
    fn is_joined(&mut self, board: u64, list: &NodeList) -> bool {
        self.settings.credentials = credentials(board);
        self.replace_gateway();
        self.give_list(board, list).unwrap();
        self.run(1200);
        self.gateway.counters().registrations > 0
    }
}

#[test]
fn a_node_refuses_a_revoked_gateway_whose_beacons_claim_the_new_epoch() {
    let old = node_list(&[(1, "n1", false)]);
    let mut new = old.clone();
    new.revoke_gateway(key_of(STOLEN).1.identity());
    let settings = || node("n1", Mode::Push, &["t"], 1);
    let mut site = Site::secured(&old);
    site.switch_on(1, settings());
    site.claimed_epoch = Some(1);
    assert!(site.is_joined(STOLEN, &old));
    assert!(site.is_joined(SPARE, &new));

    site.switch_on(1, settings());
    assert!(!site.is_joined(STOLEN, &old));
    assert!(
        site.station(1)
            .node
            .as_ref()
            .unwrap()
            .counters()
            .false_gateways
            > 0
    );
    assert_eq!(site.gateway.counters().resumptions, 0);
    assert!(site.is_joined(SPARE, &new));
}

#[test]
fn a_gateway_takes_no_list_from_an_earlier_epoch_and_a_revoked_one_is_made_none() {
    let (mut old, other) = (NodeList::default(), key_of(SPARE).1);
    old.revoke(other.identity());
    let mut new = old.clone();
    new.revoke_gateway(other.identity());
    let mut site = Site::secured(&new);
    site.reboot();
    assert_eq!(site.give_list(0, &old), Err(Failure::Outdated.into()));
    assert!(new.access_list(&authority(), "gw", other).is_err());
}

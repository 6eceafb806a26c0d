//! Tests of the access list, of management commands, and of signed readings.

use dsme_lora::{ChannelAccess, ShortAddress};
use icn_dsme::{Mode, Refusal, registration};
use lora_icn_client::{
    AccessListPart, ManageError, ManagementJob, ManagementOutcome, Manager, NodeEntry, NodeList,
};
use micros::Instant;
use trust::manage::Failure;
use trust::{Identity, SecretKey};

use crate::bench::{SITE_KEY, Site, authority, key_of, node};
use crate::{Reply, is_consecutive};

pub(crate) fn node_list(nodes: &[(u64, &str, bool)]) -> NodeList {
    let mut node_list = NodeList::default();
    for &(board, name, signs) in nodes {
        let key = key_of(board).1;
        let entry = NodeEntry {
            identity: key.identity(),
            key: Some(key),
            signs,
        };
        node_list.admit(name.parse().unwrap(), entry).unwrap();
    }
    node_list
}

fn access_list(node_list: &NodeList) -> Vec<u8> {
    node_list
        .access_list(&authority(), "gw", key_of(0).1)
        .unwrap()
}

impl Site {
    pub(crate) fn secured(node_list: &NodeList) -> Self {
        let mut site = Self::new(32, |settings| settings.profile.secured = true);
        assert_eq!(
            site.install(node_list),
            Ok(ManagementOutcome::Installed { changed: true })
        );
        site
    }

    pub(crate) fn install(
        &mut self,
        node_list: &NodeList,
    ) -> Result<ManagementOutcome, ManageError> {
        self.manage(
            SITE_KEY,
            ManagementJob::InstallAccessList(access_list(node_list)),
        )
        .0
    }

    /// Runs a management job, and returns its result with the Interests that it sent.
    pub(crate) fn manage(
        &mut self,
        key: SecretKey,
        job: ManagementJob,
    ) -> (Result<ManagementOutcome, ManageError>, Vec<Vec<u8>>) {
        let secret = &self.settings.credentials.as_ref().unwrap().secret;
        let public = trust::Crypto::public_key(&trust::SoftwareCrypto, secret).unwrap();
        let gateway = ("gw".parse().unwrap(), public);
        let mut manager = Manager::new("lora".parse().unwrap(), key, gateway, job, 1);
        let (mut now, mut sent) = (Instant::ZERO, Vec::new());
        loop {
            let due = manager.poll(now);
            if let Some(result) = manager.poll_result() {
                return (result, sent);
            }
            let Some(packet) = manager.poll_transmit() else {
                now = due;
                continue;
            };
            self.deliver(&packet);
            sent.push(packet);
            self.replies
                .drain(..)
                .for_each(|reply| _ = manager.handle_packet(now, &reply));
        }
    }

    fn installed_list(&mut self) -> NodeList {
        let Ok(ManagementOutcome::AccessList(Some(bytes))) =
            self.manage(SITE_KEY, ManagementJob::ReadAccessList).0
        else {
            panic!("no access list");
        };
        AccessListPart::verified(&bytes, &authority().anchor())
            .unwrap()
            .list
    }
}

#[test]
fn a_node_waits_until_it_is_listed_and_keeps_to_the_listed_name() {
    let mut site = Site::secured(&node_list(&[(2, "n2", false)]));
    site.switch_on(1, node("n1", Mode::Push, &["t"], 1));
    site.run(300);
    site.switch_on(2, node("n1", Mode::Push, &["t"], 1));
    site.run(300);
    assert_eq!(site.station(1).board.refusals, [Refusal::Unlisted]);
    assert_eq!(site.station(2).board.refusals, [Refusal::WrongName]);
    let Ok(ManagementOutcome::Waiting(waiting)) =
        site.manage(SITE_KEY, ManagementJob::ListWaiting).0
    else {
        panic!("no list");
    };
    assert!(
        waiting
            .iter()
            .map(|it| (it.key, &*it.name))
            .eq([(key_of(1).1, "n1"), (key_of(2).1, "n1")])
    );
    assert!(site.collected.is_empty());

    site.install(&node_list(&[(1, "n1", false), (2, "n2", false)]))
        .unwrap();
    site.run(1800);
    assert!(is_consecutive(&site.numbers("/lora/n1/t"), 0, 15));
    // The board that claims the wrong name goes on waiting.
    assert_eq!(site.gateway.status(site.now).waiting, 1);
}

#[test]
fn only_a_fresh_command_from_the_site_key_with_a_current_access_list_has_effect() {
    let old = node_list(&[(1, "n1", false)]);
    let mut site = Site::secured(&NodeList::default());
    let (_, recorded) = site.manage(
        SITE_KEY,
        ManagementJob::InstallAccessList(access_list(&old)),
    );
    let new = node_list(&[(2, "n2", true)]);
    site.install(&new).unwrap();
    for _ in 0..2 {
        recorded.iter().for_each(|packet| site.deliver(packet));
        assert_eq!(site.gateway.counters().refused_commands, 2);
        site.reboot();
    }
    let refused = |failure| Err(ManageError::Refused(failure));
    let stranger = site
        .manage(
            key_of(9).0,
            ManagementJob::InstallAccessList(access_list(&old)),
        )
        .0;
    assert_eq!(stranger, refused(Failure::Unauthorised));
    for (name, board) in [("other", 0), ("gw", 9)] {
        let foreign = old
            .access_list(&authority(), name, key_of(board).1)
            .unwrap();
        assert_eq!(
            site.manage(SITE_KEY, ManagementJob::InstallAccessList(foreign))
                .0,
            refused(Failure::WrongGateway)
        );
    }
    assert_eq!(site.installed_list(), new);
    assert_eq!(
        site.install(&new),
        Ok(ManagementOutcome::Installed { changed: false })
    );

    let mut revoking = new.clone();
    revoking.revoke(key_of(1).1.identity());
    site.install(&revoking).unwrap();
    site.reboot();
    assert_eq!(site.install(&old), refused(Failure::Outdated));
}

#[test]
fn a_power_cut_at_any_point_leaves_the_old_access_list_or_the_new() {
    let old = node_list(&[(1, "n1", true)]);
    let mut new = old.clone();
    (0..250).for_each(|n| _ = new.revoke(Identity([n; 16])));
    for operations in 0.. {
        let mut site = Site::secured(&NodeList::default());
        site.install(&old).unwrap();
        site.board.operations_left = operations;
        let is_installed = site.install(&new).is_ok();
        site.board.operations_left = usize::MAX;
        site.reboot();
        assert_eq!(
            &site.installed_list(),
            if is_installed { &new } else { &old }
        );
        if is_installed {
            return assert!(operations > 10);
        }
    }
}

#[test]
fn a_node_that_is_listed_as_signing_must_sign() {
    let mut site = Site::secured(&node_list(&[(1, "n1", false)]));
    site.switch_on(1, node("n1", Mode::Push, &["t"], 1));
    site.run(600);
    site.install(&node_list(&[(1, "n1", true)])).unwrap();
    site.run(1200);
    assert!(is_consecutive(&site.numbers("/lora/n1/t"), 0, 25));
    site.deliver(
        ndn::Interest::new("/lora/n1/t/20".parse::<ndn::NameBuf>().unwrap().as_name())
            .emit(&mut [0; 99])
            .unwrap(),
    );
    let reply = site.replies.pop().unwrap();
    let data = ndn::Data::parse(&reply).unwrap();
    assert!(
        key_of(1)
            .1
            .has_signed(&trust::SoftwareCrypto, data.signature())
    );

    // Reading 99 of the first stream, with no timestamp: unsigned, and wrongly signed.
    site.station(1).node = None;
    for batch in [
        vec![0x0C, 99, 0, 7],
        [vec![0x2C, 99, 0, 7], vec![1; 64]].concat(),
    ] {
        site.station(1)
            .mac
            .send(ChannelAccess::Slot, &batch)
            .unwrap();
        site.run(124);
    }
    assert_eq!(site.gateway.counters().unsigned_readings, 2);
    assert!(!site.collected.contains_key("/lora/n1/t/99"));
}

#[test]
fn a_reply_to_a_registration_counts_only_under_the_nodes_own_key() {
    let mut site = Site::secured(&node_list(&[(1, "n1", false)]));
    site.switch_on(1, node("n1", Mode::Push, &["t"], 1));
    site.run(300);
    let buffer = &mut [0; 80];
    let reply = registration::emit_reply(&Err(Refusal::Revoked), buffer).unwrap();
    for (to, access, expected) in [
        (ShortAddress::BROADCAST, ChannelAccess::Beacon, None),
        (ShortAddress(1), ChannelAccess::Beacon, None),
        (ShortAddress(1), ChannelAccess::Slot, Some(Refusal::Revoked)),
    ] {
        // An idle node sleeps through some beacons.
        for _ in 0..4 {
            site.mac.send(to, access, reply).unwrap();
            site.run(31);
        }
        let node = site.station(1).node.as_ref().unwrap();
        assert_eq!(node.status().refusal, expected);
        assert!(node.counters().malformed > 0);
    }
}

#[test]
fn the_longest_value_under_the_longest_names_is_signed_and_served() {
    let (name, stream) = ("n".repeat(32), "s".repeat(32));
    let mut site = Site::secured(&node_list(&[(1, &name, true)]));
    let mut settings = node(&name, Mode::Push, &[&stream], 1024);
    settings.streams[0].interval = micros::Duration::from_secs(1800);
    site.switch_on(1, settings);
    site.run(4000);
    let reading = format!("/lora/{name}/{stream}/0");
    assert_eq!(site.collected[&reading], [0; 1024]);
    let replies = site.express(&format!("/lora/{name}/_ask/{stream}/0/{}", u64::MAX));
    let is_offered = |reply: &Reply| matches!(reply, Reply::Reading(name, _) | Reply::Wait(name, _) if *name == reading);
    assert!(replies.iter().any(is_offered), "{replies:?}");
}

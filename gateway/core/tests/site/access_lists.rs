//! Tests of where a name's boards start numbering, and of access lists too long to name every node.

use icn_dsme::{Mode, Refusal};
use lora_icn_client::{ManagementJob, NodeEntry, NodeList};
use trust::{Identity, sha256};

use crate::bench::{SITE_KEY, Site, key_of, node};
use crate::is_consecutive;
use crate::security::node_list;

/// An access list that release 0.1 made for the keys of this bench.
/// It lists board 1 as `n1`, and revokes board 2.
const RELEASED_ACCESS_LIST: &[u8] = include_bytes!("access-list-1.bin");

fn identity(board: u64) -> Identity {
    key_of(board).1.identity()
}

fn list(node_list: &mut NodeList, name: &str, identity: Identity) {
    let node = NodeEntry {
        identity,
        key: None,
        signs: false,
    };
    node_list.remove(&identity);
    node_list.admit(name.parse().unwrap(), node).unwrap();
}

/// Returns a node list with these nodes, and with enough others to make 8,192.
fn crowded(nodes: &[(u64, &str, bool)]) -> NodeList {
    let mut node_list = node_list(nodes);
    for other in nodes.len()..8192 {
        let identity = Identity(*sha256(&[&other.to_be_bytes()]).first_chunk().unwrap());
        list(
            &mut node_list,
            &format!("north-field.soil-probe-{other}"),
            identity,
        );
    }
    node_list
}

impl Site {
    fn start(&mut self, board: u64, name: &str) {
        self.switch_on(board, node(name, Mode::Push, &["t"], 1));
        self.station(board).board.sensor = Some(board as u8 * 50);
    }

    fn numbers_from(&self, stream: &str, first: u32) -> Vec<u32> {
        let mut numbers = self.numbers(stream);
        numbers.retain(|number| (first..first + 1_000_000).contains(number));
        numbers
    }
}

#[test]
fn a_long_list_admits_its_nodes_under_their_names_and_nobody_else() {
    let nodes = [(1, "n1", false), (2, "n2", false), (3, "n3", true)];
    let mut site = Site::secured(&crowded(&nodes));
    for (board, name) in [(1, "n1"), (2, "n1"), (3, "n3"), (4, "n2")] {
        site.start(board, name);
        site.run(200);
    }
    site.run(300);
    assert!(is_consecutive(&site.numbers("/lora/n1/t"), 0, 10));
    assert!(is_consecutive(&site.numbers("/lora/n3/t"), 0, 5));
    for board in [2, 4] {
        assert_eq!(site.station(board).board.refusals[0], Refusal::Unlisted);
    }

    // A node that has its keys cannot register under another's name either.
    site.start(1, "n2");
    site.run(300);
    assert_eq!(site.station(1).board.refusals, [Refusal::Unlisted]);
    assert!(site.numbers("/lora/n2/t").is_empty());
}

#[test]
fn a_long_list_keeps_its_nodes_across_changes_and_restarts_but_not_a_revoked_one() {
    let mut node_list = crowded(&[(1, "n1", false), (2, "n2", false)]);
    let mut site = Site::secured(&node_list);
    for (board, name) in [(1, "n1"), (2, "n2")] {
        site.start(board, name);
        site.run(200);
    }
    // So many are revoked that the access list has no room to name board 2.
    (0..2000u128).for_each(|it| _ = node_list.revoke(Identity(it.to_be_bytes())));
    node_list.revoke(identity(2));
    list(&mut node_list, "n2", identity(3));
    site.install(&node_list).unwrap();
    assert_eq!(site.gateway.status(site.now).nodes, 1);
    site.start(3, "n2");
    site.run(600);
    assert!(is_consecutive(
        &site.numbers_from("/lora/n2/t", 100_000_000),
        100_000_000,
        5
    ));

    site.reboot();
    site.run(1500);
    let counters = site.gateway.counters();
    assert_eq!((counters.handshakes, counters.resumptions), (0, 2));
    assert_eq!(site.station(2).board.refusals[0], Refusal::Unlisted);
    assert!(is_consecutive(&site.numbers("/lora/n1/t"), 0, 35));
}

#[test]
fn a_list_of_the_release_stays_in_force_until_a_long_one_replaces_it() {
    let mut site = Site::secured(&NodeList::default());
    let installed = site.manage(
        SITE_KEY,
        ManagementJob::InstallAccessList(RELEASED_ACCESS_LIST.into()),
    );
    installed.0.unwrap();
    let mut new = crowded(&[(1, "n1", false)]);
    new.revoke(identity(2));
    site.board.operations_left = 50;
    assert!(site.install(&new).is_err());
    site.board.operations_left = usize::MAX;
    site.reboot();
    for (board, name) in [(1, "n1"), (2, "n2")] {
        site.start(board, name);
        site.run(200);
    }
    assert_eq!(site.station(2).board.refusals, [Refusal::Revoked]);
    site.install(&new).unwrap();
    site.run(600);
    assert!(is_consecutive(&site.numbers("/lora/n1/t"), 0, 12));
    assert_eq!(site.gateway.counters().registrations, 1);
}

#[test]
fn boards_that_swap_names_at_a_spare_gateway_repeat_no_number() {
    let mut node_list = node_list(&[(1, "a", false), (2, "b", false)]);
    let mut site = Site::secured(&node_list);
    for (board, name) in [(1, "a"), (2, "b")] {
        site.start(board, name);
        site.run(300);
    }
    list(&mut node_list, "other", identity(1));
    list(&mut node_list, "a", identity(2));
    list(&mut node_list, "b", identity(1));
    site.replace_gateway();
    site.install(&node_list).unwrap();
    for (board, name) in [(1, "b"), (2, "a")] {
        site.start(board, name);
        site.run(400);
    }
    for stream in ["/lora/a/t", "/lora/b/t"] {
        for first in [0, 100_000_000] {
            assert!(
                is_consecutive(&site.numbers_from(stream, first), first, 2),
                "{stream} {first}"
            );
        }
    }
}

#[test]
fn a_board_that_lost_its_log_starts_above_what_the_sink_holds() {
    let node_list = node_list(&[(1, "n1", false)]);
    let mut site = Site::secured(&node_list);
    site.start(1, "n1");
    site.run(600);
    site.station(1).board.erase();
    site.tells_time = true;
    site.replace_gateway();
    site.install(&node_list).unwrap();
    site.start(1, "n1");
    site.run(600);
    for first in [0, 1_000_000] {
        assert!(is_consecutive(
            &site.numbers_from("/lora/n1/t", first),
            first,
            5
        ));
    }
}

#[test]
fn a_blank_node_waits_for_a_late_answer_while_other_nodes_deliver() {
    let mut site = Site::standard();
    site.tells_time = true;
    for (board, name) in [(1, "n1"), (3, "n3")] {
        site.start(board, name);
        site.run(300);
    }
    assert_eq!(site.gateway.counters().deferred_registrations, 0);
    site.stations.remove(&1);
    site.replace_gateway();
    site.run(1500);
    let readings = site.gateway.counters().readings;

    site.collecting = false;
    site.start(2, "n1");
    site.run(150);
    let counters = site.gateway.counters();
    assert_eq!((counters.registrations, counters.intake_full), (1, 0));
    assert!(counters.deferred_registrations > 0);
    assert!(counters.readings >= readings + 2);

    site.collecting = true;
    site.run(900);
    assert_eq!(site.gateway.counters().unanswered_numbers, 0);
    for first in [0, 1_000_000] {
        assert!(is_consecutive(
            &site.numbers_from("/lora/n1/t", first),
            first,
            5
        ));
    }
}

#[test]
fn a_sink_that_has_fallen_silent_keeps_no_node_from_joining() {
    let mut site = Site::standard();
    site.tells_time = true;
    site.run(10);
    site.collecting = false;
    site.start(1, "n1");
    site.run(600);
    let counters = site.gateway.counters();
    assert_eq!(
        (counters.registrations, counters.unanswered_numbers),
        (1, 1)
    );

    // The next node does not wait at all.
    site.start(2, "n2");
    site.run(120);
    assert_eq!(site.gateway.counters().registrations, 2);
}

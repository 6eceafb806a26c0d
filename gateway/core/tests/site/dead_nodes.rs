//! Tests that requests to dead nodes do not take table entries or slots from live ones.

use icn_dsme::Mode;
use micros::Duration;

use crate::Reply;
use crate::bench::{Site, node};

fn ask(site: &mut Site, node: u64, number: u32) -> Reply {
    let unique = site.now.as_micros();
    let name = format!("/lora/n{node}/_ask/temp/{number}/{unique}");
    site.express(&name).pop().unwrap()
}

#[test]
fn requests_to_dead_nodes_do_not_fill_the_table() {
    let (mut site, healthy) = (Site::standard(), 42);
    for index in 1..=healthy {
        let mut settings = node(&format!("n{index}"), Mode::Pull, &["temp"], 1);
        settings.streams[0].interval = Duration::from_secs(600);
        settings.max_delay = Some(Duration::from_secs(130));
        site.switch_on(index, settings);
    }
    while site.gateway.status(site.now).nodes < healthy as u32 {
        site.run(60);
    }
    site.stations.retain(|&index, _| index == healthy);
    for _ in 0..8 {
        site.run(60);
        for (index, number) in (1..healthy).flat_map(|index| [0, 1, 2, 3].map(|n| (index, n))) {
            ask(&mut site, index, number);
        }
    }
    let reply = ask(&mut site, healthy, 0);
    assert!(matches!(reply, Reply::Wait(..)), "{reply:?}");
    site.run(270);
    assert_eq!(site.numbers(&format!("/lora/n{healthy}/temp")), [0]);
}

#[test]
fn requests_to_a_dead_node_leave_a_shared_slot_to_the_others() {
    let wait = |is_dead_asked: bool| {
        let mut site = Site::standard();
        for index in [1, 2] {
            let mut settings = node(&format!("n{index}"), Mode::Push, &["temp"], 1);
            settings.max_delay = Some(Duration::from_secs(300));
            site.switch_on(index, settings);
        }
        site.run(900);
        // The new gateway has to ask the nodes for their first readings.
        site.replace_gateway();
        site.run(900);
        site.stations.remove(&1);
        for _ in 0..15 {
            if is_dead_asked {
                assert!(matches!(ask(&mut site, 1, 0), Reply::Wait(..)));
            }
            site.run(60);
        }
        [0, 1].map(|number| {
            site.run(140);
            ask(&mut site, 2, number)
        })
    };
    let alone = wait(false);
    assert!(matches!(alone[0], Reply::Wait(..)), "{alone:?}");
    assert_eq!(wait(true), alone);
}

//! Compares the packet sizes that a plan calculates with against the frames of a run.

use std::collections::BTreeSet;

use capacity::PacketSizes;
use dsme_lora::radio::MAX_FRAME;
use micros::Duration;

use crate::{scenario, simulate};

/// The frame type of IEEE 802.15.4 for data, in the low bits of the first byte.
const DATA_FRAME: u8 = 1;

/// The payload lengths of the data frames that a node of the typical age sends and receives.
struct Observed {
    planned: PacketSizes,
    uplink: BTreeSet<usize>,
    downlink: BTreeSet<usize>,
}

fn observe(overrides: &str) -> Observed {
    let overrides = format!("nodes.count=1 duration=9h {overrides}");
    let scenario = scenario(&overrides).unwrap();
    let (site, schedule) = (scenario.capacity_model(), scenario.schedule().unwrap());
    // The longest payload leaves room for a key index, which only secured broadcasts carry.
    let mac_overhead = MAX_FRAME - schedule.max_payload() - usize::from(site.profile.secured);
    let report = simulate(&overrides);
    let lengths = |is_downlink| {
        let frames = report.frames().filter(|frame| {
            frame.start > Duration::from_secs(7 * 3600)
                && frame.bytes[0] & 0b111 == DATA_FRAME
                && (frame.frequency_hz == site.region.common_channel_hz) == is_downlink
        });
        frames
            .map(|frame| frame.bytes.len() - mac_overhead)
            .collect()
    };
    Observed {
        planned: PacketSizes::new(&site.profile, site.nodes[0].payload, site.nodes[0].signs),
        uplink: lengths(false),
        downlink: lengths(true),
    }
}

#[test]
fn readings_and_interests_have_the_planned_sizes() {
    for overrides in [
        "protocol.security=false",
        "nodes.sign=node nodes.payload=20",
        "profile=paper",
        "profile=paper protocol.digest=true",
        "profile=paper protocol.compression=true",
        "protocol.security=false protocol.compression=false",
    ] {
        let Observed {
            planned,
            uplink,
            downlink,
        } = observe(&format!("nodes.mode=pull {overrides}"));
        assert!(
            uplink.contains(&planned.reading),
            "{planned:?} {uplink:?}: {overrides}"
        );
        assert!(
            downlink.contains(&planned.interest),
            "{planned:?} {downlink:?}: {overrides}"
        );
    }
}

#[test]
fn batches_have_the_planned_sizes() {
    // Readings come more often than slots, so they share frames.
    let Observed {
        planned, uplink, ..
    } = observe("protocol.security=false nodes.interval=20s");
    let of_two = planned.reading + planned.batch_entry_overhead + 4;
    assert!(uplink.contains(&of_two), "{planned:?} {uplink:?}");
}

#[test]
fn health_reports_have_the_planned_size() {
    // At this interval the reports fall between the readings, and take frames of their own.
    let Observed {
        planned, uplink, ..
    } = observe("protocol.security=false nodes.interval=97s");
    assert!(
        uplink.contains(&planned.health_report),
        "{planned:?} {uplink:?}"
    );
}

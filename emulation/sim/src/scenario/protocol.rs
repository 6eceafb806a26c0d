//! `[protocol]`, `[mapping]` and `[mac]`, which change a profile's values, and `[lorawan]`.

use dsme_lora::{AllocationMode, ChannelAccess, Params, RxWindowMode};
use icn_dsme::{Mapping, Profile, WaitPolicy};

use super::error::problem;
use super::keys::Keys;
use super::nodes::{NodeMode, NodeSpec};
use super::values::{choice, duration, or_word, switch, whole};
use crate::model::lorawan::LorawanConfig;

/// The paper calls the slots the contention-free period.
const UP: [(&str, ChannelAccess); 3] = [
    ("slot", ChannelAccess::Slot),
    ("cfp", ChannelAccess::Slot),
    ("cap", ChannelAccess::Cap),
];
const DOWN: [(&str, ChannelAccess); 5] = [
    UP[0],
    UP[1],
    UP[2],
    ("beacon", ChannelAccess::Beacon),
    ("indirect", ChannelAccess::Indirect),
];

pub fn read(keys: &mut Keys, mut profile: Profile, nodes: &[NodeSpec]) -> Profile {
    keys.section("protocol", |keys| {
        keys.set("compression", &mut profile.compression, switch);
        keys.set("custody", &mut profile.custody, switch);
        keys.set("digest", &mut profile.digest, switch);
        keys.set("security", &mut profile.secured, switch);
        if let Some(wait) = keys.get("wait", or_word("estimated", duration)) {
            profile.wait = wait.map_or(WaitPolicy::Estimated, WaitPolicy::Constant);
        }
    });
    if let Some(node) = nodes
        .iter()
        .find(|node| node.signs && !(profile.secured && profile.uses_batches()))
    {
        let cause = "a node signs only with protocol.security, custody and compression on";
        keys.refuse(
            &node.key_path("sign"),
            problem(cause, "use the default profile, or remove it"),
        );
    }
    let nodes_fetch = nodes.iter().any(|node| node.mode == NodeMode::Fetch);
    profile.mapping = keys.section("mapping", |keys| {
        mapping(keys, profile.mapping, nodes_fetch, profile.custody)
    });
    profile.mac = keys.section("mac", |keys| mac(keys, &profile));
    profile
}

fn mapping(keys: &mut Keys, mut mapping: Mapping, nodes_fetch: bool, custody: bool) -> Mapping {
    keys.set("interest_down", &mut mapping.interest_down, choice(&DOWN));
    keys.set("data_up", &mut mapping.data_up, choice(&UP));
    keys.set(
        "indication",
        &mut mapping.indication,
        or_word("off", choice(&UP)),
    );
    let interest_up = keys.get("interest_up", choice(&UP));
    keys.set("broadcast_data", &mut mapping.broadcast_data, switch);
    let usual = if mapping.broadcast_data {
        ChannelAccess::Beacon
    } else {
        mapping.data_down
    };
    let data_down = keys.get("data_down", choice(&DOWN));
    mapping.data_down = data_down.unwrap_or(usual);
    // The product fetches on demand, unless one of chapter 5's mappings is asked for.
    let is_mapped = !custody || interest_up.or(data_down).is_some() || mapping.broadcast_data;
    mapping.interest_up =
        (nodes_fetch && is_mapped).then(|| interest_up.unwrap_or(ChannelAccess::Slot));
    if mapping.broadcast_data && mapping.data_down == ChannelAccess::Slot {
        let remedy = "use \"beacon\", \"indirect\" or \"cap\", or set broadcast_data = false";
        keys.refuse(
            "data_down",
            problem("a slot cannot carry a broadcast", remedy),
        );
    }
    mapping
}

fn mac(keys: &mut Keys, profile: &Profile) -> Params {
    let (mut mac, mapping) = (profile.mac, profile.mapping);
    keys.set(
        "windows",
        &mut mac.windows,
        choice(&[
            ("measured", RxWindowMode::Measured),
            ("whole-slot", RxWindowMode::WholeSlot),
        ]),
    );
    let allocations = [
        ("negotiated", AllocationMode::Negotiated),
        ("fixed", AllocationMode::Fixed),
    ];
    keys.set("allocation", &mut mac.allocation, choice(&allocations));
    keys.set("duty_limit", &mut mac.duty_limit, switch);

    let goes_down = |access| {
        mapping.interest_down == access
            || (mapping.interest_up.is_some() && mapping.data_down == access)
    };
    for (key, field, is_needed, by) in [
        (
            "beacon_acks",
            &mut mac.beacon_acks,
            profile.custody && mapping.data_up == ChannelAccess::Slot,
            "protocol.custody",
        ),
        (
            "indirect",
            &mut mac.indirect,
            goes_down(ChannelAccess::Beacon) || goes_down(ChannelAccess::Indirect),
            "[mapping]",
        ),
        (
            "listen_in_cap",
            &mut mac.listen_in_cap,
            goes_down(ChannelAccess::Cap),
            "[mapping]",
        ),
    ] {
        *field = keys.get(key, switch).unwrap_or(*field || is_needed);
        if is_needed && !*field {
            keys.refuse(
                key,
                problem(
                    format!("{by} needs it"),
                    format!("remove it, or change {by}"),
                ),
            );
        }
    }

    let csma = &mut mac.csma;
    keys.set("min_be", &mut csma.min_be, whole(0..=15));
    keys.set("max_be", &mut csma.max_be, whole(0..=15));
    keys.set("max_backoffs", &mut csma.max_backoffs, whole(0..=100));
    keys.set("max_retries", &mut csma.max_retries, whole(0..=100));
    keys.set(
        "contention_window",
        &mut csma.contention_window,
        whole(1..=100),
    );
    if csma.min_be > csma.max_be {
        let cause = format!("{} is above max_be, which is {}", csma.min_be, csma.max_be);
        keys.refuse("min_be", problem(cause, "lower it, or raise max_be"));
    }
    mac
}

pub fn lorawan(keys: &mut Keys) -> LorawanConfig {
    let mut lorawan = LorawanConfig::new(dsme_lora::region::DEFAULT);
    keys.set("confirmed", &mut lorawan.confirmed, switch);
    lorawan.channels = keys
        .get("channels", whole(1..=lorawan.channels as u8))
        .map_or(lorawan.channels, usize::from);
    keys.set("attempts", &mut lorawan.attempts, whole(1..=15));
    keys.set("rx2_sf", &mut lorawan.rx2_spreading_factor, whole(7..=12));
    lorawan
}

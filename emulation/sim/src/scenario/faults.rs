//! `[[faults]]`.

use icn_dsme::Label;
use micros::{Duration, Instant};
use toml::Value;

use super::error::{Problem, problem};
use super::keys::Keys;
use super::renames::{MAX_RENAMES, Rename, Renames};
use super::values::{at_least, choice, duration, node_list, text};
use super::{GatewaySpec, NodeSpec, NodeMode, GatewayInstance, gateways};
use crate::model::flash::StuckBit;
use crate::model::faults::{FaultEvent, FaultTimeline, Component};
use crate::model::wall_clock::{WallClock, WallClocks};

/// Over all faults, repeats and nodes.
const MAX_OUTAGES: u64 = 1_000_000;

#[derive(Clone, Copy, PartialEq)]
enum Effect {
    Off,
    Replace,
    Revoke,
    StepClock,
    Rename,
    SpoilBit,
}

/// A host whose clock can step.
#[derive(Clone, Copy)]
enum Host {
    Collector,
    Operator,
}

const HOSTS: [(&str, Host); 2] = [("collector", Host::Collector), ("operator", Host::Operator)];

const BAD_BITS: [(&str, StuckBit); 2] = [
    ("written", StuckBit::AfterWrite),
    ("unwritten", StuckBit::BeforeWrite),
];

/// The part that each kind of fault strikes (`None`: nodes), and how.
const KINDS: &[(&str, (Option<Component>, Effect))] = &[
    ("gateway-off", (Some(Component::Gateway(0)), Effect::Off)),
    ("gateway-replace", (Some(Component::Gateway(0)), Effect::Replace)),
    ("node-off", (None, Effect::Off)),
    ("node-replace", (None, Effect::Replace)),
    ("revoke", (None, Effect::Revoke)),
    ("node-rename", (None, Effect::Rename)),
    ("flash-bit", (None, Effect::SpoilBit)),
    ("wire-down", (Some(Component::Wire), Effect::Off)),
    ("jam", (Some(Component::Air), Effect::Off)),
    ("forwarder-off", (Some(Component::Forwarder), Effect::Off)),
    ("sink-off", (Some(Component::Sink), Effect::Off)),
    ("clock-step", (Some(Component::Sink), Effect::StepClock)),
];

/// The faults, and each board's first start.
pub fn read(
    keys: &mut Keys,
    length: Duration,
    (gateway, stations): (&GatewaySpec, &[GatewayInstance]),
    (nodes, stream): (&[NodeSpec], &Label),
) -> (FaultTimeline, WallClocks, Renames) {
    let at = |time| Instant::ZERO + time;
    let mut changes = Vec::from_iter(stations.iter().enumerate().map(|(index, station)| {
        (
            at(station.start.unwrap_or(gateway.start)),
            FaultEvent::Up,
            Component::Gateway(index),
        )
    }));
    changes.extend(
        nodes
            .iter()
            .enumerate()
            .map(|(index, node)| (at(node.start), FaultEvent::Up, Component::Node(index))),
    );
    let (mut outages, mut steps) = (0, [Vec::new(), Vec::new()]);
    let mut renamed = Vec::new();
    keys.list("faults", |keys| {
        let Some(fault) = read_table(keys, nodes, stations.len()) else {
            return;
        };
        // One that starts after `duration` happens once, if the run lasts that long.
        let repeats = fault.every.map_or(1, |every| {
            (length - fault.at)
                .as_micros()
                .div_ceil(every.as_micros())
                .max(1)
        });
        outages += repeats * fault.parts.len() as u64;
        if outages > MAX_OUTAGES {
            let cause = format!("this makes {outages} outages, and the limit is {MAX_OUTAGES}");
            return keys.refuse(
                "every",
                problem(cause, "repeat it less often, or on fewer nodes"),
            );
        }
        for repeat in 0..repeats {
            let start = at(fault.at) + fault.every.unwrap_or_default() * repeat;
            if let Some((host, by)) = fault.step {
                steps[host as usize].extend([(start, by), (start + fault.lasts, -by)]);
                continue;
            }
            for &part in &fault.parts {
                if fault.effect == Effect::Revoke {
                    changes.push((start, FaultEvent::Revoked, part));
                    continue;
                }
                if fault.effect == Effect::SpoilBit {
                    let bits = BAD_BITS.into_iter().map(|(_, bit)| bit);
                    let bits = bits.filter(|&bit| fault.bit.is_none_or(|chosen| chosen == bit));
                    changes.extend(bits.map(|bit| (start, FaultEvent::StuckBit(bit), part)));
                    continue;
                }
                if let (Some(rename), Component::Node(node)) = (&fault.rename, part) {
                    changes.push((start, FaultEvent::Renamed, part));
                    renamed.push(((start, node), rename.for_repeat(repeat)));
                }
                changes.extend([
                    (start, FaultEvent::Down, part),
                    (start + fault.lasts, FaultEvent::Up, part),
                ]);
                let replaces = fault.effect == Effect::Replace;
                changes.extend(replaces.then_some((start, FaultEvent::Replaced, part)));
            }
        }
    });
    let [collector, operator] = steps.map(WallClock::new);
    let clocks = WallClocks {
        collector,
        operator,
    };
    let mut renames = Renames::none(nodes.len(), stream);
    if let Err(problem) = add_renames(&mut renames, renamed, stations) {
        keys.refuse("faults", problem);
    }
    (FaultTimeline::new(changes), clocks, renames)
}

fn add_renames(
    renames: &mut Renames,
    mut changes: Vec<((Instant, usize), Rename)>,
    stations: &[GatewayInstance],
) -> Result<(), Problem> {
    if changes.len() > MAX_RENAMES {
        let cause = format!(
            "they make {} renames, and the limit is {MAX_RENAMES}",
            changes.len()
        );
        return Err(problem(cause, "rename less often, or fewer nodes"));
    }
    changes.sort_by_key(|(when, _)| *when);
    let reserved = Vec::from_iter(stations.iter().map(|it| &*it.name).chain(["sink"]));
    (changes.iter()).try_for_each(|(when, rename)| renames.add(*when, rename, &reserved))
}

struct Fault {
    parts: Vec<Component>,
    effect: Effect,
    at: Duration,
    lasts: Duration,
    every: Option<Duration>,
    /// Whose clock jumps, and by how many microseconds ahead.
    step: Option<(Host, i64)>,
    rename: Option<Rename>,
    /// Which bit becomes stuck, if not one of each kind.
    bit: Option<StuckBit>,
}

/// A duration that may have a sign, in microseconds.
fn signed_duration(value: &Value) -> Result<i64, Problem> {
    let text = text(value);
    let size = duration(&text.trim_start_matches(['+', '-']).into())?.as_micros() as i64;
    Ok(if text.starts_with('-') { -size } else { size })
}

fn read_table(keys: &mut Keys, specs: &[NodeSpec], gateway_count: usize) -> Option<Fault> {
    let node_count = specs.len();
    let kind = keys.require("kind", "gateway-off", choice(KINDS));
    let at = keys.require("at", "2h", duration);
    let lasts = keys.get("for", duration);
    let every = keys.get("every", at_least(Duration::from_secs(1)));
    let mut nodes = keys.get("nodes", node_list(node_count));
    let gateways = keys.get("gateways", gateways::list(gateway_count));
    let step = kind
        .filter(|&(_, effect)| effect == Effect::StepClock)
        .and_then(|_| {
            let host = keys.get("host", choice(&HOSTS)).unwrap_or(Host::Collector);
            Some((host, keys.require("by", "-1d", signed_duration)?))
        });
    let is = |wanted| kind.is_some_and(|(_, effect)| effect == wanted);
    let rename = is(Effect::Rename).then(|| Rename::read(keys));
    let bit = is(Effect::SpoilBit).then(|| keys.get("bit", choice(&BAD_BITS)));
    let ((part, effect), at) = (kind?, at?);
    if effect == Effect::Rename {
        let pushes =
            |node: &usize| specs[*node].mode == NodeMode::Push && specs[*node].impersonates.is_none();
        let chosen = nodes.get_or_insert_with(|| (0..node_count).filter(pushes).collect());
        if !chosen.iter().all(pushes) {
            let cause = "only a node that pushes under its own name can be renamed";
            keys.refuse("nodes", problem(cause, "leave the others out"));
        }
    }
    if effect == Effect::SpoilBit && lasts.is_some() {
        keys.refuse("for", problem("a stuck bit stays stuck", "remove it"));
    }
    if let Some(key) = (lasts.and(Some("for")).or(every.and(Some("every"))))
        && effect == Effect::Revoke
    {
        keys.refuse(key, problem("a revocation is for good", "remove it"));
    }
    let lasts = lasts.unwrap_or(
        if matches!(effect, Effect::Replace | Effect::Rename | Effect::SpoilBit) {
            Duration::ZERO
        } else {
            Duration::MAX
        },
    );
    if every.is_some_and(|every| every <= lasts) {
        keys.refuse(
            "every",
            problem(
                "the fault would never end",
                "give a `for` that is shorter than `every`",
            ),
        );
    }
    if part.is_some() && nodes.is_some() {
        keys.refuse(
            "nodes",
            problem(
                "this kind of fault does not strike nodes",
                "remove it, or use kind = \"node-off\"",
            ),
        );
    }
    if gateways.is_some()
        && part != Some(Component::Gateway(0))
        && effect != Effect::SpoilBit
        && effect != Effect::Revoke
    {
        let remedy = "remove it, or use kind = \"gateway-off\"";
        keys.refuse(
            "gateways",
            problem("this kind of fault does not strike gateways", remedy),
        );
    }
    let boards = |chosen: Option<Vec<usize>>, count, part: fn(usize) -> Component| {
        let chosen = chosen.unwrap_or_else(|| (0..count).collect());
        chosen.into_iter().map(part).collect()
    };
    Some(Fault {
        parts: match part {
            None if effect == Effect::SpoilBit => {
                // With neither list, it strikes every board.
                let none = (nodes.is_some() || gateways.is_some()).then(Vec::new);
                let nodes: Vec<_> = boards(nodes.or(none.clone()), node_count, Component::Node);
                [
                    nodes,
                    boards(gateways.or(none), gateway_count, Component::Gateway),
                ]
                .concat()
            }
            None if gateways.is_some() => {
                let nodes = nodes.into_iter().flatten().map(Component::Node);
                let gateways = gateways.into_iter().flatten().map(Component::Gateway);
                nodes.chain(gateways).collect()
            }
            None => boards(nodes, node_count, Component::Node),
            Some(Component::Gateway(_)) => boards(gateways, gateway_count, Component::Gateway),
            Some(part) => vec![part],
        },
        effect,
        at,
        lasts,
        every,
        step,
        rename,
        bit: bit.flatten(),
    })
}

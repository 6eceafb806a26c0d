//! Turns a [`ScenarioFile`] into a [`Scenario`]: fills in the defaults, and checks the rules that
//! span several sections.

use std::path::Path;

use icn_dsme::{HEALTH_STREAM, Label, Profile};
use micros::{Duration, Instant};

use super::error::{ScenarioError, required};
use super::faults::{self, FaultContext};
use super::file::{NetworkName, ProfileName, ScenarioFile};
use super::nodes::{self, NodeMode, NodeSpec, Nodes};
use super::{CONTENT_PREFIX, Network, SITE_KEY, Scenario, gateways, intruders, operator_tasks};
use crate::model::lorawan;

/// The most readings of a run, and the most bytes of their values. Every reading and frame stays
/// in memory until the run ends.
const MAX_READINGS: u64 = 10_000_000;
const MAX_READING_BYTES: u64 = 500_000_000;

/// Resolves a file that lies in `folder`.
pub(super) fn resolve(file: &ScenarioFile, folder: &Path) -> Result<Scenario, ScenarioError> {
    let mut scenario = resolve_sections(file, folder)?;
    check_size(&scenario)?;
    check_operator_tasks(&scenario, file.network)?;
    match file.network {
        NetworkName::LoraIcn => {
            // The estimate of flash wear assumes that every node's readings arrive.
            let all_in_range = (scenario.node_groups().iter())
                .all(|group| scenario.link_margin_db(group, scenario.spreading_factor) >= 0.0);
            let is_paper = file.profile == ProfileName::Paper;
            let site = scenario.capacity_model();
            let schedule =
                (file.schedule).resolve(&site, &scenario.nodes, is_paper, all_in_range)?;
            scenario.network = Network::LoraIcn(schedule);
        }
        NetworkName::Lorawan => check_lorawan(&scenario)?,
    }
    Ok(scenario)
}

/// Resolves everything except the schedule, which depends on all the rest.
fn resolve_sections(file: &ScenarioFile, folder: &Path) -> Result<Scenario, ScenarioError> {
    let is_paper = file.profile == ProfileName::Paper;
    let duration = required(file.duration, "duration", "24h")?;
    let drain = file.drain.unwrap_or(Duration::from_secs(600));
    if file.warm_up >= duration {
        let remedy = "shorten it, or lengthen `duration`, which includes it";
        return Err(ScenarioError::new(
            "warm_up",
            "it leaves no time for readings",
            remedy,
        ));
    }
    let (site, stream) = (site_name(file)?, stream_name(file)?);
    let region = file.radio.region;
    let gateway_instances = gateways::resolve(&file.gateways, region)?;
    let Nodes {
        specs: nodes,
        recordings,
    } = nodes::resolve(&file.nodes, gateway_instances.len(), folder)?;
    let profile = resolve_profile(file, &nodes)?;
    let best_drift_ppm = nodes
        .iter()
        .map(|node| node.crystal.drift_ppm)
        .reduce(f64::min);
    let gateway = (file.gateway).resolve(is_paper, best_drift_ppm.unwrap_or_default());
    file.schedule.validate()?;
    let context = FaultContext {
        duration,
        nodes: &nodes,
        gateways: &gateway_instances,
        gateway_start: gateway.start,
        stream: &stream,
    };
    let faults = faults::resolve(&file.faults, &context)?;
    Ok(Scenario {
        // For LoRa-ICN, `resolve` replaces this once it has chosen the schedule.
        network: Network::Lorawan,
        profile_name: file.profile.as_str(),
        profile,
        duration,
        drain,
        warm_up_end: Instant::ZERO + file.warm_up,
        seed: file.seed.unwrap_or(1),
        site,
        site_key: SITE_KEY,
        region,
        spreading_factor: file.radio.sf,
        propagation: file.radio.resolve(),
        wire: file.wire.resolve(),
        energy: file.energy.resolve(),
        lorawan: file.lorawan.resolve(region)?,
        consumer: file.consumer.resolve(is_paper),
        forwarder: file.forwarder.resolve(is_paper),
        faults: faults.timeline,
        clocks: faults.clocks,
        renames: faults.renames,
        intruders: intruders::resolve(&file.intruders, duration + drain)?,
        commands: operator_tasks::resolve_commands(&file.commands, duration, nodes.len())?,
        updates: operator_tasks::resolve_updates(&file.updates, nodes.len())?,
        gateway,
        gateway_instances,
        nodes,
        recordings,
        sensor_factory: None,
    })
}

fn label_or(given: &Option<Label>, default: &str) -> Label {
    (given.clone()).unwrap_or_else(|| default.parse().expect("a valid label"))
}

fn site_name(file: &ScenarioFile) -> Result<Label, ScenarioError> {
    let site = label_or(&file.site, "lora");
    // NDN forwarders reserve `/localhost` and `/localhop`.
    if site.as_str() == CONTENT_PREFIX || site.starts_with("localho") {
        let remedy = "choose another, as in \"lora\"";
        return Err(ScenarioError::new("site", "this name is reserved", remedy));
    }
    Ok(site)
}

fn stream_name(file: &ScenarioFile) -> Result<Label, ScenarioError> {
    let stream = label_or(&file.stream, "temp");
    if stream.as_str() == HEALTH_STREAM {
        let remedy = "choose another, as in \"temp\"";
        return Err(ScenarioError::new(
            "stream",
            "nodes report on themselves there",
            remedy,
        ));
    }
    Ok(stream)
}

/// Applies `[protocol]`, `[mapping]` and `[mac]` to the profile. Each depends on those before it.
fn resolve_profile(file: &ScenarioFile, nodes: &[NodeSpec]) -> Result<Profile, ScenarioError> {
    let mut profile = file.protocol.resolve(file.profile.profile());
    let can_sign = profile.secured && profile.uses_batches();
    if let Some(node) = nodes.iter().find(|node| node.signs && !can_sign) {
        return Err(ScenarioError::new(
            node.key_path("sign"),
            "a node signs only with protocol.security, custody and compression on",
            "use the default profile, or remove it",
        ));
    }
    let has_fetch_nodes = nodes.iter().any(|node| node.mode == NodeMode::Fetch);
    profile.mapping = file.mapping.resolve(&profile, has_fetch_nodes)?;
    profile.mac = file.mac.resolve(&profile)?;
    Ok(profile)
}

/// Checks that the run's readings fit in memory.
fn check_size(scenario: &Scenario) -> Result<(), ScenarioError> {
    let count = |node: &NodeSpec| scenario.duration.as_micros() / node.traffic.interval.as_micros();
    let size = |node: &NodeSpec| count(node) * u64::from(node.payload);
    let readings: u64 = scenario.nodes.iter().map(count).sum();
    let bytes: u64 = scenario.nodes.iter().map(size).sum();
    if readings > MAX_READINGS || bytes > MAX_READING_BYTES {
        let cause = format!(
            "the run would make {readings} readings of {bytes} bytes in all, and the limits are \
             {MAX_READINGS} and {MAX_READING_BYTES}"
        );
        let remedy = "shorten it, or use fewer nodes or longer intervals";
        return Err(ScenarioError::new("duration", cause, remedy));
    }
    Ok(())
}

/// Checks that the network can carry commands and updates, if there are any.
fn check_operator_tasks(scenario: &Scenario, network: NetworkName) -> Result<(), ScenarioError> {
    let profile = &scenario.profile;
    let key = match (&scenario.commands[..], &scenario.updates[..]) {
        _ if network == NetworkName::LoraIcn && profile.secured && profile.custody => return Ok(()),
        ([], []) => return Ok(()),
        ([], _) => "updates",
        _ => "commands",
    };
    let remedy = "remove them, or use the default network and profile";
    Err(ScenarioError::new(
        key,
        "they need a site's key, and custody",
        remedy,
    ))
}

/// Checks that the scenario uses only what the LoRaWAN model has.
fn check_lorawan(scenario: &Scenario) -> Result<(), ScenarioError> {
    if scenario.has_unauthorized_parties() {
        let cause = "the LoRaWAN model has no list of nodes and no keys";
        let remedy = "remove [[intruders]], `listed`, `claims` and faults that revoke";
        return Err(ScenarioError::new("network", cause, remedy));
    }
    if scenario.faults.needs_flash() {
        let remedy = "remove the faults node-rename and flash-bit";
        return Err(ScenarioError::new(
            "network",
            "the LoRaWAN model has no flash",
            remedy,
        ));
    }
    if scenario.gateway_instances.len() > 1 {
        let remedy = "keep one [[gateways]] table, or use network = \"lora-icn\"";
        return Err(ScenarioError::new(
            "gateways",
            "the LoRaWAN model has one gateway",
            remedy,
        ));
    }
    let sf = scenario.spreading_factor;
    let max_payload = lorawan::max_payload(scenario.region, sf);
    for node in &scenario.nodes {
        if node.mode != NodeMode::Push {
            let cause = "LoRaWAN class A nodes can only push";
            let remedy = "use \"push\", or network = \"lora-icn\"";
            return Err(ScenarioError::new(node.key_path("mode"), cause, remedy));
        }
        if usize::from(node.payload) > max_payload {
            let cause = format!("the LoRaWAN model carries {max_payload} bytes at SF{sf}");
            return Err(ScenarioError::new(
                node.key_path("payload"),
                cause,
                "lower it",
            ));
        }
    }
    Ok(())
}

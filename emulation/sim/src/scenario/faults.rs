//! The list `[[faults]]`, and its expansion into a timeline of events.

use icn_dsme::{HEALTH_STREAM, Label, Unit};
use micros::{Duration, Instant};
use serde::Deserialize;
use toml::Value;

use super::error::{Problem, ScenarioError, for_each_table, required};
use super::gateways::GatewayInstance;
use super::names::{NodeNames, gateway_index};
use super::nodes::{NodeMode, NodeSpec};
use super::renames::{Rename, Renames, parse_label};
use super::syntax::{
    Keyword, Name, OneOrMany, SECOND, SignedTime, Syntax, Text, Time, TimeFrom, UnitName, text,
};
use crate::model::faults::{Component, FaultEvent, FaultTimeline};
use crate::model::flash::StuckBit;
use crate::model::wall_clock::{WallClock, WallClocks};

/// The most outages of a scenario, counted over all faults, repeats and boards.
const MAX_OUTAGES: u64 = 1_000_000;

/// The most renames of a scenario, counted in the same way.
const MAX_RENAMES: usize = 10_000;

/// `[[faults]]`: one fault, which may be repeated and may affect several boards.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct FaultTable {
    /// What happens. Required.
    #[serde(with = "Keyword::<FaultKind>")]
    kind: Option<FaultKind>,
    /// When the fault starts. Required.
    #[serde(with = "Time")]
    at: Option<Duration>,
    /// How long the fault lasts. The default is the rest of the run, or no time for a replacement
    /// or a rename.
    #[serde(rename = "for", with = "Time")]
    length: Option<Duration>,
    /// Repeats the fault at this interval until `duration`.
    #[serde(with = "TimeFrom::<SECOND>")]
    every: Option<Duration>,
    /// The nodes that the fault affects. Without `nodes` and `gateways` it affects all boards that
    /// its kind applies to, except that `revoke` then affects only the nodes.
    nodes: Option<NodeNames>,
    /// The gateways that the fault affects.
    #[serde(with = "OneOrMany::<Name>")]
    gateways: Option<Vec<Label>>,

    /// For `clock-step`: whose clock jumps. The default is the collector's.
    #[serde(with = "Keyword::<Host>")]
    host: Option<Host>,
    /// For `clock-step`: how far the clock jumps ahead, in microseconds. Required there.
    #[serde(with = "SignedTime")]
    by: Option<i64>,

    /// For `node-rename`: the new name, in which `*` stands for the node's original name.
    #[serde(with = "Text")]
    name: Option<String>,
    /// For `node-rename`: the new name of the stream.
    #[serde(with = "NewStream")]
    stream: Option<Label>,
    /// For `node-rename`: the new unit of the values.
    #[serde(with = "UnitName")]
    unit: Option<Unit>,
    /// For `node-rename`: the new power of ten of the values.
    #[serde(with = "PowerOfTen")]
    scale: Option<i8>,

    /// For `flash-bit`: where the stuck bit lies. The default is one bit of each kind.
    #[serde(with = "Keyword::<BitLocation>")]
    bit: Option<BitLocation>,
}

/// The values of the key `kind`.
#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum FaultKind {
    /// A gateway loses power.
    GatewayOff,
    /// A gateway is destroyed, and a blank spare takes over.
    GatewayReplace,
    /// A node loses power.
    NodeOff,
    /// A node is destroyed, and a blank spare takes over.
    NodeReplace,
    /// A board's key is revoked permanently.
    Revoke,
    /// A push node restarts with another name, stream or format.
    NodeRename,
    /// A bit of a board's journal becomes stuck permanently.
    FlashBit,
    /// Every wired link drops all packets.
    WireDown,
    /// The channel is jammed, so no radio receives anything.
    Jam,
    /// The forwarder stops, and restarts without its tables.
    ForwarderOff,
    /// The sink stops, and restarts with what it has stored.
    SinkOff,
    /// A host's time of day jumps, and jumps back at the fault's end.
    ClockStep,
}

impl FaultKind {
    fn strikes_nodes(self) -> bool {
        use FaultKind::*;
        matches!(self, NodeOff | NodeReplace | NodeRename | Revoke | FlashBit)
    }

    fn strikes_gateways(self) -> bool {
        use FaultKind::*;
        matches!(self, GatewayOff | GatewayReplace | Revoke | FlashBit)
    }

    /// Returns how long the fault lasts if the key `for` is left out.
    fn default_length(self) -> Duration {
        use FaultKind::*;
        match self {
            GatewayReplace | NodeReplace | NodeRename | FlashBit => Duration::ZERO,
            _ => Duration::MAX,
        }
    }
}

/// The values of the key `host`.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Host {
    Collector,
    Operator,
}

/// The values of the key `bit`.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum BitLocation {
    /// The bit lies in one of the last writes.
    Written,
    /// The bit lies in the next write.
    Unwritten,
}

/// The syntax of a stream's new name.
struct NewStream;

impl Syntax for NewStream {
    type Output = Label;

    fn parse(value: &Value) -> Result<Label, Problem> {
        match parse_label(&text(value))? {
            stream if &*stream == HEALTH_STREAM => {
                Err(Problem::new("every node has it", "choose another"))
            }
            stream => Ok(stream),
        }
    }
}

/// The syntax of a format's exponent.
struct PowerOfTen;

impl Syntax for PowerOfTen {
    type Output = i8;

    fn parse(value: &Value) -> Result<i8, Problem> {
        let remedy = "give a power of ten from -128 to 127";
        (text(value).parse()).map_err(|cause| Problem::new(cause, remedy))
    }
}

/// The parts of the scenario that faults refer to.
pub(super) struct FaultContext<'a> {
    /// Faults are repeated until this time.
    pub duration: Duration,
    pub nodes: &'a [NodeSpec],
    pub gateways: &'a [GatewayInstance],
    /// When a gateway is switched on, unless it has a time of its own.
    pub gateway_start: Duration,
    /// The name that every node's stream has before any rename.
    pub stream: &'a Label,
}

/// The effects of all faults on a run.
pub(super) struct Faults {
    /// The fault events, together with the event that first switches each board on.
    pub timeline: FaultTimeline,
    pub clocks: WallClocks,
    pub renames: Renames,
}

/// Expands the tables into one event for each repeat and each affected component.
pub(super) fn resolve(
    tables: &[FaultTable],
    context: &FaultContext<'_>,
) -> Result<Faults, ScenarioError> {
    let mut expansion = Expansion::default();
    expansion.add_first_starts(context);
    for_each_table("faults", tables, |table| {
        expansion.add_table(table, context)
    })?;
    let renames = build_renames(expansion.renames, context);
    Ok(Faults {
        renames: renames.map_err(|problem| problem.at("faults"))?,
        timeline: FaultTimeline::new(expansion.events),
        clocks: WallClocks {
            collector: WallClock::new(expansion.collector_steps),
            operator: WallClock::new(expansion.operator_steps),
        },
    })
}

impl FaultTable {
    /// Checks that the keys suit each other and the fault's kind.
    fn validate(&self, kind: FaultKind) -> Result<(), ScenarioError> {
        let refuse = |key, cause, remedy| Err(ScenarioError::new(key, cause, remedy));
        let special_keys = [
            ("host", self.host.is_some(), FaultKind::ClockStep),
            ("by", self.by.is_some(), FaultKind::ClockStep),
            ("name", self.name.is_some(), FaultKind::NodeRename),
            ("stream", self.stream.is_some(), FaultKind::NodeRename),
            ("unit", self.unit.is_some(), FaultKind::NodeRename),
            ("scale", self.scale.is_some(), FaultKind::NodeRename),
            ("bit", self.bit.is_some(), FaultKind::FlashBit),
        ];
        for (key, is_given, its_kind) in special_keys {
            if is_given && kind != its_kind {
                return refuse(key, "it means nothing to this kind of fault", "remove it");
            }
        }
        match (kind, self.length, self.every) {
            (FaultKind::ClockStep, ..) => _ = required(self.by, "by", "-1d")?,
            (FaultKind::FlashBit, Some(_), _) => {
                return refuse("for", "a stuck bit stays stuck", "remove it");
            }
            (FaultKind::Revoke, Some(_), _) => {
                return refuse("for", "a revocation is for good", "remove it");
            }
            (FaultKind::Revoke, _, Some(_)) => {
                return refuse("every", "a revocation is for good", "remove it");
            }
            _ => {}
        }
        if self.every.is_some_and(|every| every <= self.length(kind)) {
            let remedy = "give a `for` that is shorter than `every`";
            return refuse("every", "the fault would never end", remedy);
        }
        if self.nodes.is_some() && !kind.strikes_nodes() {
            let remedy = "remove it, or use kind = \"node-off\"";
            return refuse("nodes", "this kind of fault does not strike nodes", remedy);
        }
        if self.gateways.is_some() && !kind.strikes_gateways() {
            let remedy = "remove it, or use kind = \"gateway-off\"";
            return refuse(
                "gateways",
                "this kind of fault does not strike gateways",
                remedy,
            );
        }
        Ok(())
    }

    fn length(&self, kind: FaultKind) -> Duration {
        self.length.unwrap_or(kind.default_length())
    }

    /// Returns the components that the fault affects: the named boards, or else its kind's default.
    fn targets(
        &self,
        kind: FaultKind,
        context: &FaultContext<'_>,
    ) -> Result<Vec<Component>, ScenarioError> {
        if self.nodes.is_none() && self.gateways.is_none() {
            return Ok(default_targets(kind, context));
        }
        let mut targets = Vec::new();
        if let Some(names) = &self.nodes {
            let nodes = names.resolve(context.nodes.len())?;
            let is_renamable = |&node: &usize| can_be_renamed(&context.nodes[node]);
            if kind == FaultKind::NodeRename && !nodes.iter().all(is_renamable) {
                let cause = "only a node that pushes under its own name can be renamed";
                return Err(ScenarioError::new("nodes", cause, "leave the others out"));
            }
            targets.extend(nodes.into_iter().map(Component::Node));
        }
        for name in self.gateways.iter().flatten() {
            let index = gateway_index(name, context.gateways.len());
            targets.push(Component::Gateway(index.map_err(|it| it.at("gateways"))?));
        }
        Ok(targets)
    }

    fn rename(&self) -> Rename {
        Rename {
            name: self.name.clone(),
            stream: self.stream.clone(),
            unit: self.unit,
            scale: self.scale,
        }
    }

    fn stuck_bits(&self) -> &'static [StuckBit] {
        match self.bit {
            Some(BitLocation::Written) => &[StuckBit::AfterWrite],
            Some(BitLocation::Unwritten) => &[StuckBit::BeforeWrite],
            None => &[StuckBit::AfterWrite, StuckBit::BeforeWrite],
        }
    }
}

fn can_be_renamed(node: &NodeSpec) -> bool {
    node.mode == NodeMode::Push && node.impersonates.is_none()
}

/// Returns the components that a fault affects if it names no boards. A clock step ignores its
/// component, but needs exactly one to be expanded once.
fn default_targets(kind: FaultKind, context: &FaultContext<'_>) -> Vec<Component> {
    use FaultKind::*;
    let nodes = 0..context.nodes.len();
    let gateways = (0..context.gateways.len()).map(Component::Gateway);
    match kind {
        GatewayOff | GatewayReplace => gateways.collect(),
        NodeOff | NodeReplace | Revoke => nodes.map(Component::Node).collect(),
        NodeRename => {
            let renamable = nodes.filter(|&node| can_be_renamed(&context.nodes[node]));
            renamable.map(Component::Node).collect()
        }
        FlashBit => nodes.map(Component::Node).chain(gateways).collect(),
        WireDown => vec![Component::Wire],
        Jam => vec![Component::Air],
        ForwarderOff => vec![Component::Forwarder],
        SinkOff | ClockStep => vec![Component::Sink],
    }
}

/// The events of the tables that have been expanded so far, in no particular order.
#[derive(Default)]
struct Expansion {
    events: Vec<(Instant, FaultEvent, Component)>,
    /// Each step of a clock is its time and the microseconds by which the clock jumps ahead.
    collector_steps: Vec<(Instant, i64)>,
    operator_steps: Vec<(Instant, i64)>,
    /// Each rename is its time, the node's index and the change.
    renames: Vec<(Instant, usize, Rename)>,
    /// The count that [`MAX_OUTAGES`] limits.
    outages: u64,
}

impl Expansion {
    fn add_first_starts(&mut self, context: &FaultContext<'_>) {
        let mut switch_on = |board, after| {
            self.events
                .push((Instant::ZERO + after, FaultEvent::Up, board));
        };
        for (index, gateway) in context.gateways.iter().enumerate() {
            switch_on(
                Component::Gateway(index),
                gateway.start.unwrap_or(context.gateway_start),
            );
        }
        for (index, node) in context.nodes.iter().enumerate() {
            switch_on(Component::Node(index), node.start);
        }
    }

    fn add_table(
        &mut self,
        table: &FaultTable,
        context: &FaultContext<'_>,
    ) -> Result<(), ScenarioError> {
        let kind = required(table.kind, "kind", "gateway-off")?;
        let first = required(table.at, "at", "2h")?;
        let targets = table.targets(kind, context)?;
        table.validate(kind)?;

        // A fault that starts after `duration` happens once, if the run lasts that long.
        let remaining = (context.duration - first).as_micros();
        let repeats = (table.every).map_or(1, |every| remaining.div_ceil(every.as_micros()).max(1));
        self.outages += repeats * targets.len() as u64;
        if self.outages > MAX_OUTAGES {
            return Err(ScenarioError::new(
                "every",
                format!(
                    "this makes {} outages, and the limit is {MAX_OUTAGES}",
                    self.outages
                ),
                "repeat it less often, or on fewer nodes",
            ));
        }
        for repeat in 0..repeats {
            let start = Instant::ZERO + first + table.every.unwrap_or_default() * repeat;
            for &target in &targets {
                self.add_occurrence(table, kind, target, start, repeat);
            }
        }
        Ok(())
    }

    /// Adds the events of one repeat of a fault on one component.
    fn add_occurrence(
        &mut self,
        table: &FaultTable,
        kind: FaultKind,
        target: Component,
        start: Instant,
        repeat: u64,
    ) {
        let end = start + table.length(kind);
        let at_start = |event| (start, event, target);
        let outage = [at_start(FaultEvent::Down), (end, FaultEvent::Up, target)];
        match (kind, target) {
            (FaultKind::ClockStep, _) => {
                let steps = match table.host.unwrap_or(Host::Collector) {
                    Host::Collector => &mut self.collector_steps,
                    Host::Operator => &mut self.operator_steps,
                };
                let by = table.by.unwrap_or_default();
                steps.extend([(start, by), (end, -by)]);
            }
            (FaultKind::Revoke, _) => self.events.push(at_start(FaultEvent::Revoked)),
            (FaultKind::FlashBit, _) => {
                let bits = table.stuck_bits().iter().copied();
                self.events
                    .extend(bits.map(FaultEvent::StuckBit).map(at_start));
            }
            (FaultKind::NodeRename, Component::Node(node)) => {
                self.renames
                    .push((start, node, table.rename().for_repeat(repeat)));
                self.events.push(at_start(FaultEvent::Renamed));
                self.events.extend(outage);
            }
            (FaultKind::GatewayReplace | FaultKind::NodeReplace, _) => {
                self.events.push(at_start(FaultEvent::Replaced));
                self.events.extend(outage);
            }
            _ => self.events.extend(outage),
        }
    }
}

/// Applies the renames in the order of their times, and checks that no node takes the name of
/// another node, a gateway or the sink.
fn build_renames(
    mut changes: Vec<(Instant, usize, Rename)>,
    context: &FaultContext<'_>,
) -> Result<Renames, Problem> {
    if changes.len() > MAX_RENAMES {
        let cause = format!(
            "they make {} renames, and the limit is {MAX_RENAMES}",
            changes.len()
        );
        return Err(Problem::new(cause, "rename less often, or fewer nodes"));
    }
    changes.sort_by_key(|&(at, node, _)| (at, node));
    let reserved = Vec::from_iter(context.gateways.iter().map(|it| &*it.name).chain(["sink"]));
    let mut renames = Renames::new(context.nodes.len(), context.stream);
    for (at, node, rename) in &changes {
        renames.add(*at, *node, rename, &reserved)?;
    }
    Ok(renames)
}

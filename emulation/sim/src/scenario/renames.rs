//! The names and formats that `node-rename` faults give to nodes.

use icn_dsme::{Format, HEALTH_STREAM, Label, Unit};
use micros::Instant;
use toml::Value;

use super::error::{Problem, problem};
use super::keys::Keys;
use super::values::text;
use super::{Scenario, nodes};

/// Over all faults, repeats and nodes.
pub const MAX_RENAMES: usize = 10_000;

/// What one fault changes. The rest stays as it is.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rename {
    /// A `*` stands for the node's first name.
    name: Option<String>,
    stream: Option<Label>,
    unit: Option<Unit>,
    scale: Option<i8>,
}

impl Rename {
    pub fn read(keys: &mut Keys) -> Self {
        let stream = |value: &Value| match label(&text(value))? {
            stream if &*stream == HEALTH_STREAM => Err(problem("every node has it", "choose another")),
            stream => Ok(stream),
        };
        let unit = |value: &Value| (text(value).parse()).map_err(|it| problem(it, "shorten it"));
        let scale = |value: &Value| {
            let remedy = "give a power of ten from -128 to 127";
            (text(value).parse()).map_err(|error| problem(error, remedy))
        };
        Self {
            name: keys.get("name", |value| Ok(text(value))),
            stream: keys.get("stream", stream),
            unit: keys.get("unit", unit),
            scale: keys.get("scale", scale),
        }
    }

    /// Without any key, a node gets a new name each time: `n1-2`, `n1-3` and so on.
    pub fn for_repeat(&self, repeat: u64) -> Self {
        let mut rename = self.clone();
        if rename == Self::default() {
            rename.name = Some(format!("*-{}", repeat + 2));
        }
        rename
    }
}

fn label(text: &str) -> Result<Label, Problem> {
    (text.parse()).map_err(|error| problem(format!("{text:?} is not a name"), error))
}

/// The readings that one node makes under one name and stream name.
#[derive(Clone, Debug, PartialEq)]
pub struct Series {
    pub node: usize,
    pub name: Label,
    pub stream: Label,
}

/// What a node starts with from some time on.
#[derive(Clone, Copy, Debug)]
pub struct NodeNaming {
    /// An index into [`Renames::series`].
    pub series: usize,
    unit: Option<Unit>,
    scale: Option<i8>,
}

impl NodeNaming {
    /// The format that the node declares in place of its sensor's.
    pub fn format(&self, sensor: Format) -> Format {
        Format {
            unit: self.unit.unwrap_or(sensor.unit),
            scale: self.scale.unwrap_or(sensor.scale),
            ..sensor
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Renames {
    /// Each node's first one lies at the node's own index.
    pub series: Vec<Series>,
    /// For each node, in the order of time.
    changes: Vec<Vec<(Instant, NodeNaming)>>,
}

impl Renames {
    pub fn none(nodes: usize, stream: &Label) -> Self {
        let first = |node| Series {
            node,
            name: Scenario::node_name(node)
                .parse()
                .expect("the simulator's own names are labels"),
            stream: stream.clone(),
        };
        Self {
            series: (0..nodes).map(first).collect(),
            changes: vec![Vec::new(); nodes],
        }
    }

    /// Changes must be added in the order of time. `reserved` are the names of gateways and hosts.
    pub fn add(
        &mut self,
        (at, node): (Instant, usize),
        rename: &Rename,
        reserved: &[&str],
    ) -> Result<(), Problem> {
        let before = self.naming_at(node, at);
        let mut series = self.series[before.series].clone();
        if let Some(name) = &rename.name {
            series.name = label(&name.replace('*', &Scenario::node_name(node)))?;
        }
        series.stream = rename.stream.clone().unwrap_or(series.stream);
        let is_anothers = self.node_of(&series.name).is_some_and(|it| it != node);
        if is_anothers || reserved.contains(&&*series.name) {
            let cause = format!("something else has the name {}", series.name);
            return Err(problem(
                cause,
                "use * for each node's first name, as in \"*-new\"",
            ));
        }
        let known = self.series_of(&series.name, &series.stream);
        let naming = NodeNaming {
            series: known.unwrap_or(self.series.len()),
            unit: rename.unit.or(before.unit),
            scale: rename.scale.or(before.scale),
        };
        self.series.extend(known.is_none().then_some(series));
        self.changes[node].push((at, naming));
        Ok(())
    }

    pub fn naming_at(&self, node: usize, now: Instant) -> NodeNaming {
        let last = self.changes[node].iter().rfind(|(at, _)| *at <= now);
        let first = NodeNaming {
            series: node,
            unit: None,
            scale: None,
        };
        last.map_or(first, |(_, naming)| *naming)
    }

    pub fn name_at(&self, node: usize, now: Instant) -> &Label {
        &self.series[self.naming_at(node, now).series].name
    }

    pub fn node_of(&self, name: &str) -> Option<usize> {
        let later = || Some(self.later().find(|(_, it)| &*it.name == name)?.1.node);
        nodes::index(name, self.changes.len()).or_else(later)
    }

    pub fn series_of(&self, name: &str, stream: &str) -> Option<usize> {
        let first = nodes::index(name, self.changes.len()).map(|node| (node, &self.series[node]));
        let mut all = first.into_iter().chain(self.later());
        Some(
            all.find(|(_, it)| (&*it.name, &*it.stream) == (name, stream))?
                .0,
        )
    }

    fn later(&self) -> impl Iterator<Item = (usize, &Series)> {
        self.series.iter().enumerate().skip(self.changes.len())
    }
}

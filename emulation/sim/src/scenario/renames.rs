//! Tracks the names and formats that `node-rename` faults give to nodes over time.

use icn_dsme::{Format, Label, Unit};
use micros::Instant;

use super::error::Problem;
use super::names::{node_index, node_name};

/// What one `node-rename` fault changes. A field that is `None` stays as it is.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Rename {
    /// The new node name, in which `*` stands for the node's original name.
    pub name: Option<String>,
    pub stream: Option<Label>,
    pub unit: Option<Unit>,
    pub scale: Option<i8>,
}

impl Rename {
    /// Returns the change for one repeat of the fault, counted from 0. A fault that sets no field
    /// gives a node a new name each time: `n1-2`, `n1-3` and so on.
    pub(super) fn for_repeat(&self, repeat: u64) -> Self {
        let mut rename = self.clone();
        if rename == Self::default() {
            rename.name = Some(format!("*-{}", repeat + 2));
        }
        rename
    }
}

/// Parses the new name of a node or stream.
pub(super) fn parse_label(text: &str) -> Result<Label, Problem> {
    (text.parse()).map_err(|remedy| Problem::new(format!("{text:?} is not a name"), remedy))
}

/// The readings that one node produces under one node name and stream name.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Series {
    /// The node's index.
    pub node: usize,
    pub name: Label,
    pub stream: Label,
}

/// The names and format with which a node boots, from some time on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct NodeNaming {
    /// An index into [`Renames::series`].
    pub series: usize,
    unit: Option<Unit>,
    scale: Option<i8>,
}

impl NodeNaming {
    /// Returns the format that the node declares in place of its sensor's format.
    pub(crate) fn format(&self, sensor: Format) -> Format {
        Format {
            unit: self.unit.unwrap_or(sensor.unit),
            scale: self.scale.unwrap_or(sensor.scale),
            ..sensor
        }
    }
}

/// The names that every node has at any time of a run.
#[derive(Clone, Debug, Default)]
pub(crate) struct Renames {
    /// All series. A node's first series is at the node's own index, and the series that renames
    /// start come after those.
    pub series: Vec<Series>,
    /// The changes of each node, sorted by time.
    changes: Vec<Vec<(Instant, NodeNaming)>>,
}

impl Renames {
    /// Gives each of `node_count` nodes its original name and the scenario's stream.
    pub(super) fn new(node_count: usize, stream: &Label) -> Self {
        let first = |node| Series {
            node,
            name: node_name(node)
                .parse()
                .expect("the simulator's own names are labels"),
            stream: stream.clone(),
        };
        Self {
            series: (0..node_count).map(first).collect(),
            changes: vec![Vec::new(); node_count],
        }
    }

    /// Records a rename. Renames must be added in the order of their times. `reserved` are the names
    /// of gateways and hosts, which no node may take.
    pub(super) fn add(
        &mut self,
        at: Instant,
        node: usize,
        rename: &Rename,
        reserved: &[&str],
    ) -> Result<(), Problem> {
        let before = self.naming_at(node, at);
        let mut series = self.series[before.series].clone();
        if let Some(name) = &rename.name {
            series.name = parse_label(&name.replace('*', &node_name(node)))?;
        }
        series.stream = rename.stream.clone().unwrap_or(series.stream);
        let is_taken = self
            .node_of(&series.name)
            .is_some_and(|other| other != node);
        if is_taken || reserved.contains(&&*series.name) {
            return Err(Problem::new(
                format!("something else has the name {}", series.name),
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

    /// Returns the names and format that a node has at `now`.
    pub(crate) fn naming_at(&self, node: usize, now: Instant) -> NodeNaming {
        let last = self.changes[node].iter().rfind(|(at, _)| *at <= now);
        let first = NodeNaming {
            series: node,
            unit: None,
            scale: None,
        };
        last.map_or(first, |(_, naming)| *naming)
    }

    /// Returns the name that a node has at `now`.
    pub(crate) fn name_at(&self, node: usize, now: Instant) -> &Label {
        &self.series[self.naming_at(node, now).series].name
    }

    /// Returns the index of the node that has `name` at some time of the run.
    pub(crate) fn node_of(&self, name: &str) -> Option<usize> {
        let renamed = || {
            Some(
                self.later_series()
                    .find(|(_, it)| &*it.name == name)?
                    .1
                    .node,
            )
        };
        node_index(name, self.changes.len()).or_else(renamed)
    }

    /// Returns the index of the series with this node name and stream name.
    pub(crate) fn series_of(&self, name: &str, stream: &str) -> Option<usize> {
        let first = node_index(name, self.changes.len()).map(|node| (node, &self.series[node]));
        let mut all = first.into_iter().chain(self.later_series());
        let (index, _) = all.find(|(_, it)| (&*it.name, &*it.stream) == (name, stream))?;
        Some(index)
    }

    /// Returns the series that renames have started, with their indices.
    fn later_series(&self) -> impl Iterator<Item = (usize, &Series)> {
        self.series.iter().enumerate().skip(self.changes.len())
    }
}

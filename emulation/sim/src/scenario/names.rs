//! The names of simulated nodes (`n1`, `n2`, ...) and gateways (`gateway`, `gateway2`, ...), and
//! the keys that refer to them.

use icn_dsme::Label;
use toml::Value;

use super::error::{Problem, ScenarioError};
use super::syntax::{Syntax, excerpt, text};
use super::words::normalize;

pub(super) fn node_name(index: usize) -> String {
    format!("n{}", index + 1)
}

/// Returns the index of the node called `name`, if it is one of the first `count` nodes.
pub(super) fn node_index(name: &str, count: usize) -> Option<usize> {
    let number: usize = name.strip_prefix('n')?.parse().ok()?;
    number.checked_sub(1).filter(|&index| index < count)
}

pub(super) fn gateway_name(index: usize) -> Label {
    let name = match index {
        0 => "gateway".into(),
        _ => format!("gateway{}", index + 1),
    };
    name.parse().expect("a valid label")
}

/// Returns the index of the gateway called `name`, among `count` gateways.
pub(super) fn gateway_index(name: &Label, count: usize) -> Result<usize, Problem> {
    let found = (0..count).find(|&index| gateway_name(index).eq_ignore_ascii_case(name));
    found.ok_or_else(|| {
        let names = Vec::from_iter((0..count).map(|index| format!("\"{}\"", gateway_name(index))));
        Problem::new(
            format!("there is no {name}"),
            format!("use one of {}", names.join(", ")),
        )
    })
}

/// The syntax of one node's name. The output is the node's index, whether or not the scenario has
/// so many nodes.
pub(super) struct NodeName;

impl Syntax for NodeName {
    type Output = usize;

    fn parse(value: &Value) -> Result<usize, Problem> {
        node_index(&normalize(&text(value)), usize::MAX).ok_or_else(|| {
            Problem::new(
                format!("{} is not the name of a node", excerpt(value)),
                "give one name, as in \"n1\"",
            )
        })
    }
}

/// The value of a key `nodes`: one node's name or a list of names. The names are checked once the
/// number of nodes is known.
#[derive(serde::Deserialize)]
#[serde(transparent)]
pub(super) struct NodeNames(Value);

impl NodeNames {
    /// Returns the indices of the named nodes, in a scenario of `count` nodes.
    pub(super) fn resolve(&self, count: usize) -> Result<Vec<usize>, ScenarioError> {
        let index = |name: &Value| {
            node_index(&normalize(&text(name)), count).ok_or_else(|| {
                ScenarioError::new(
                    "nodes",
                    format!("there is no node {}", excerpt(name)),
                    format!("list names from \"n1\" to \"n{count}\", as in [\"n1\"]"),
                )
            })
        };
        match &self.0 {
            Value::Array(names) => names.iter().map(index).collect(),
            name => Ok(vec![index(name)?]),
        }
    }
}

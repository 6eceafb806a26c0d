//! Generates the content that nodes fetch when they act as consumers, under `/content/<node or
//! all>/<n>`.

use ndn::{Data, Name};

use crate::model::random::{Purpose, Random};
use crate::model::thermometer::Thermometer;
use crate::run_log::ReadingId;
use crate::scenario::{NodeMode, Scenario};

/// Returns the node whose index seeds the content and whose `payload` sets its length. That is
/// `node` itself, unless content is broadcast: then it is the first `fetch` node, so that all nodes
/// get the same bytes.
fn source_node(scenario: &Scenario, node: Option<usize>) -> Option<usize> {
    match scenario.profile.mapping.broadcast_data {
        true => scenario
            .nodes
            .iter()
            .position(|node| node.mode == NodeMode::Fetch),
        false => node,
    }
}

/// Returns the content that a node fetches under a number. The result is the same on every call.
pub(crate) fn value(scenario: &Scenario, (node, number): ReadingId) -> Vec<u8> {
    let owner = source_node(scenario, Some(node)).unwrap_or(node);
    let random = Random::new(
        scenario.seed ^ u64::from(number) << 32,
        Purpose::Sensor,
        owner,
    );
    Thermometer::new(scenario.nodes[owner].payload.into(), random).measure()
}

/// Returns the number in the last component of a name.
pub(crate) fn number(name: Name<'_>) -> Option<u32> {
    name.last()?.as_decimal()?.try_into().ok()
}

/// Returns the Data packet with which the producer answers an Interest for `name`.
pub(crate) fn data(scenario: &Scenario, name: Name<'_>) -> Option<Vec<u8>> {
    let node = scenario.node_index(str::from_utf8(name.get(1)?.value).ok()?);
    let value = value(scenario, (source_node(scenario, node)?, number(name)?));
    let mut buffer = [0; icn_dsme::MAX_PACKET];
    Some(
        Data::new(name, &value)
            .emit(scenario.profile.signer(), &mut buffer)
            .ok()?
            .to_vec(),
    )
}

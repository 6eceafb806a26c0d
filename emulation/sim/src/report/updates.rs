//! Calculates the figures of an update, including the airtime that it took.

use std::ops::Range;

use control::erasure::Layout;
use dsme_lora::radio::MAX_FRAME;
use micros::{Duration, Instant};

use super::statistics::rounded;
use crate::model::air::Transmission;
use crate::run_log::{NodeLog, UpdateLog};
use crate::scenario::Scenario;
use crate::summary::{UpdateSummary, seconds};

/// The bytes that the announcement of a multicast session adds to a beacon.
const ANNOUNCEMENT_LEN: usize = 8;

// The frame types of IEEE 802.15.4, which are the low three bits of a frame's first byte.
const BEACON: u8 = 0;
const DATA: u8 = 1;
const ACK: u8 = 2;

/// Returns the figures of an update. `frames` are all frames of the run.
pub(super) fn summarise(
    scenario: &Scenario,
    update: &UpdateLog,
    nodes: &[NodeLog],
    frames: &[Transmission],
) -> UpdateSummary {
    let manifest = update.object.manifest;
    let since_start = |at: Instant| (at - update.at).as_secs_f64();
    let during = update.at..update.finished.unwrap_or(Instant::NEVER);
    let once = dsme_lora::airtime(scenario.spreading_factor, MAX_FRAME)
        * Layout::for_len(manifest.len).blocks.into();
    UpdateSummary {
        kind: match manifest.kind.is_firmware() {
            true => "firmware",
            false => "file",
        },
        bytes: manifest.len,
        at_s: seconds(update.at),
        estimated_s: update.estimate.map(|it| it.time.as_secs_f64()),
        received_s: update.received.values().copied().max().map(since_start),
        finished_s: update.finished.map(since_start),
        received: update.received.len(),
        succeeded: update.nodes.values().filter(|it| it.is_success()).count(),
        nodes: (update.nodes.iter())
            .map(|(node, progress)| (node.to_string(), progress.to_string()))
            .collect(),
        results: (update.results().into_iter())
            .map(|(node, result)| (Scenario::node_name(node), result))
            .collect(),
        error: update.error.clone(),
        airtime_s: rounded(airtime(scenario, &during, nodes, frames).as_secs_f64()),
        once_s: rounded(once.as_secs_f64()),
    }
}

/// Estimates the airtime of an update that ran `during` this period.
///
/// Frames are encrypted, so the estimate goes by their headers and errs on the high side. It counts
/// the gateways' broadcasts and announcements, everything that a node sends in the CAP while it is
/// in a multicast session, and the acknowledgements of those frames.
fn airtime(
    scenario: &Scenario,
    during: &Range<Instant>,
    nodes: &[NodeLog],
    frames: &[Transmission],
) -> Duration {
    let (mut sum, mut was_from_recipient) = (Duration::ZERO, false);
    let common = frames
        .iter()
        .filter(|it| it.channel.frequency_hz == scenario.region.common_channel_hz);
    for frame in common.filter(|it| during.contains(&it.start)) {
        let airtime = |len| dsme_lora::airtime(frame.channel.spreading_factor, len);
        let whole = airtime(frame.bytes.len());
        let kind = frame.bytes.first().map(|control| control & 7);
        let is_broadcast = frame.bytes.get(5..7) == Some(&[0xFF; 2]);
        // `download_toggles` alternates between joining and leaving, so a node is in a session
        // after an odd number of entries. `sessions` is `None` if the sender is not a node.
        let sessions = nodes.get(frame.sender).map(|node| &node.download_toggles);
        let is_from_recipient =
            sessions.is_some_and(|it| it.partition_point(|&at| at <= frame.start) % 2 == 1);
        sum += match (sessions, kind) {
            (Some(_), _) if is_from_recipient => whole,
            (None, Some(BEACON)) => {
                whole - airtime(frame.bytes.len().saturating_sub(ANNOUNCEMENT_LEN))
            }
            (None, Some(DATA)) if is_broadcast => whole,
            (None, Some(ACK)) if was_from_recipient => whole,
            _ => Duration::ZERO,
        };
        was_from_recipient = is_from_recipient;
    }
    sum
}

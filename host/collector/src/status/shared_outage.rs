//! Detects that a silent node's neighbours fell silent with it and are now heard again, as happens
//! after interference or the failure of a shared power supply.

use std::ops::RangeInclusive;

use rusqlite::{Connection, OptionalExtension, Result};

use super::model::{Gateway, Node};
use crate::database::query_one;
use crate::time::{MINUTE, SECOND, Utc, millis};

/// How many neighbours are examined. Those that send most often are chosen, because they show an
/// outage best.
const NEIGHBOURS: usize = 8;

/// A gateway's report that takes longer than this to arrive was delayed between gateway and
/// collector.
const MAX_REPORT_DELAY: i64 = 2 * MINUTE;

/// A node behind the same gateway that is not overdue.
struct Neighbour {
    stream: i64,
    interval: i64,
    first_heard: Option<Utc>,
    heard: Utc,
    last_sampled: Utc,
}

/// Sets `neighbour_rejoin_times` for each silent node among those behind a gateway.
pub(super) fn detect(
    sql: &Connection,
    gateway: &Gateway,
    nodes: &mut [&mut Node],
    now: Utc,
) -> Result<()> {
    let heard = nodes.iter().filter(|node| !node.is_overdue(now));
    let mut neighbours = Vec::from_iter(heard.filter_map(|node| {
        Some(Neighbour {
            stream: node.streams.iter().max_by_key(|it| it.stored)?.id?,
            interval: millis(node.interval_s),
            first_heard: node.device.first_heard,
            heard: node.device.heard?,
            last_sampled: node.last_sampled()?,
        })
    }));
    neighbours.sort_by_key(|it| (it.interval, it.first_heard));
    neighbours.truncate(NEIGHBOURS);
    for node in nodes.iter_mut().filter(|node| node.is_overdue(now)) {
        let Some(heard) = node.device.heard else {
            continue;
        };
        // The node may have lost a frame or two by chance before the outage began, so each of its
        // first three missed readings is tried as the start of the outage.
        for missed in [1.0, 2.0, 3.0].map(|count| heard.plus(millis(count * node.interval_s))) {
            let present = neighbours.iter().filter(|it| it.first_heard < Some(missed));
            let rejoined = rejoin_times(sql, present, missed, now)?;
            if rejoined.is_some() && !was_backhaul_down(sql, gateway, missed)? {
                node.neighbour_rejoin_times = rejoined;
                break;
            }
        }
    }
    Ok(())
}

/// Returns when the first and the last of the neighbours delivered again. Returns `None` if any of
/// them delivered soon after `time`, which shows that there was no shared outage.
fn rejoin_times<'a>(
    sql: &Connection,
    neighbours: impl Iterator<Item = &'a Neighbour>,
    time: Utc,
    now: Utc,
) -> Result<Option<RangeInclusive<Utc>>> {
    let (mut arrivals, mut soon) = (Vec::new(), None);
    for neighbour in neighbours {
        // Without an outage, a reading would have arrived by `soon`: a neighbour takes up to one
        // interval to sample, and up to another to reach its slot. The first neighbour, which has
        // the shortest interval, sets this time for all.
        let soon = *soon.get_or_insert(time.plus(2 * neighbour.interval + 30 * SECOND));
        match first_after(sql, neighbour.stream, time)? {
            Some((_, received)) if received <= soon => return Ok(None),
            Some((_, received)) if received <= now => arrivals.push(received),
            // This neighbour is heard again, but is still sending readings from before `time`.
            None if neighbour.last_sampled <= time && neighbour.heard > soon => {
                arrivals.push(neighbour.heard);
            }
            _ => {}
        }
    }
    let ends = arrivals.iter().min().zip(arrivals.iter().max());
    Ok(ends.map(|(&first, &last)| first..=last))
}

/// Returns whether the gateway's first report after `time` arrived late. The outage was then
/// between gateway and collector, and the nodes never lost their gateway.
fn was_backhaul_down(sql: &Connection, gateway: &Gateway, time: Utc) -> Result<bool> {
    let report = gateway.health_stream.map(|it| first_after(sql, it, time));
    let report = report.transpose()?.flatten();
    Ok(report.is_some_and(|(sampled, received)| received.since(sampled) > MAX_REPORT_DELAY))
}

/// Returns when a stream's first reading after `time` was sampled and when it was received.
fn first_after(sql: &Connection, stream: i64, time: Utc) -> Result<Option<(Utc, Utc)>> {
    let query = "SELECT sampled_ms, received_ms FROM samples WHERE stream = ? AND sampled_ms > ?
                 ORDER BY sampled_ms LIMIT 1";
    query_one(sql, query, (stream, time)).optional()
}

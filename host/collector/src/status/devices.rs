//! Reads the facts about one gateway or one node from the database.

use icn_dsme::HEALTH_STREAM;
use lora_icn_client::{Inventory, MissingReadings};
use rusqlite::{Connection, OptionalExtension, Result};

use super::history::History;
use super::model::{Device, Gateway, Node, Stream};
use crate::database::latest::LatestReading;
use crate::database::{decode_blob, query_all, query_one};
use crate::reading::health::{
    GatewayReport, LatestReport, NODE_REPORT_INTERVAL, NodeReport, Report,
};
use crate::reading::row::{self, Row};
use crate::time::{DAY, MINUTE, Utc, seconds};

/// How many of a node's latest readings its signal and interval are estimated from.
const RECENT_READINGS: u32 = 8;
/// The most ranges of missing or lost numbers that are listed for a stream.
const SHOWN_RANGES: usize = 10;
/// How many of a gateway's reports its history is built from, which is about a day's worth.
const GATEWAY_REPORTS: u32 = 300;

/// Reads a gateway's latest report and its history. `id` is its row in `devices`.
pub(super) fn read_gateway(sql: &Connection, id: i64, device: Device) -> Result<Gateway> {
    let mut reports = Vec::new();
    let stream = health_stream(sql, id)?;
    if let Some((stream, newest)) = stream {
        let rows: Vec<(Utc, Vec<u8>)> = query_all(
            sql,
            "SELECT sampled_ms, raw FROM (
                 SELECT id, sampled_ms, raw FROM samples WHERE stream = ? AND sampled_ms <= ?
                 ORDER BY sampled_ms DESC LIMIT ?
             ) ORDER BY id",
            (stream, newest.stored_time, GATEWAY_REPORTS),
        )?;
        reports.extend(rows.into_iter().filter_map(|(time, raw)| {
            let time = newest.time.minus(newest.stored_time.since(time));
            Some((time, GatewayReport::parse(&raw)?))
        }));
    }
    Ok(Gateway {
        device,
        health: read_latest_report(sql, stream)?,
        history: History::new(&reports),
        health_stream: stream.map(|(stream, _)| stream),
    })
}

/// Returns a node about which nothing is known beyond `device`.
pub(super) fn empty_node(device: Device) -> Node {
    Node {
        device,
        gateway: None,
        interval_s: seconds(NODE_REPORT_INTERVAL),
        rssi_dbm: None,
        snr_db: None,
        signal_time: None,
        health: None,
        last_loss: None,
        streams: Vec::new(),
        quarantined: 0,
        last_quarantined: None,
        address: None,
        neighbour_rejoin_times: None,
    }
}

/// Reads a node's streams, latest report, signal and interval. `id` is its row in `devices`.
pub(super) fn read_node(sql: &Connection, id: i64, device: Device, now: Utc) -> Result<Node> {
    let mut node = empty_node(device);
    let inventory;
    (inventory, node.last_loss) = query_one(
        sql,
        "SELECT inventory, lost_ms FROM devices WHERE id = ?",
        [id],
    )?;
    node.streams = read_streams(
        sql,
        id,
        &decode_blob(inventory, Inventory::from_bytes)?,
        now,
    )?;
    let with_newest = |stream: &Stream| stream.id.zip(stream.newest);
    let reports = node
        .streams
        .iter()
        .find(|stream| stream.name == HEALTH_STREAM);
    node.health = read_latest_report::<NodeReport>(sql, reports.and_then(with_newest))?;
    let last_to_arrive = node.streams.iter().filter_map(with_newest);
    if let Some((stream, newest)) = last_to_arrive.max_by_key(|(_, newest)| newest.id) {
        let recent: Vec<(Utc, Option<i16>, Option<i16>)> = query_all(
            sql,
            "SELECT sampled_ms, rssi_dbm, snr_db FROM samples WHERE stream = ? AND number <= ?
             ORDER BY number DESC LIMIT ?",
            (stream, newest.number, RECENT_READINGS),
        )?;
        node.rssi_dbm = mean(recent.iter().filter_map(|row| row.1));
        node.snr_db = mean(recent.iter().filter_map(|row| row.2));
        node.signal_time = node.rssi_dbm.map(|_| newest.time);
        let intervals = recent.windows(2).map(|pair| pair[0].0.since(pair[1].0));
        node.interval_s = match &node.health {
            Some(health) => (health.report.push_interval_s)
                .map_or(node.interval_s, |push| push.min(node.interval_s)),
            None => estimate_interval_s(intervals.collect()).unwrap_or(node.interval_s),
        };
    }
    Ok(node)
}

fn mean(values: impl Iterator<Item = i16>) -> Option<i16> {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, n), it| (sum + f64::from(it), n + 1.0));
    (count > 0.0).then(|| (sum / count).round() as i16)
}

/// Estimates a node's interval as the mean of the times between its readings, which are given in
/// milliseconds. Times that are not positive, or at least 20 times both the median and a minute,
/// are put down to a clock step or an outage and left out.
fn estimate_interval_s(mut intervals: Vec<i64>) -> Option<f64> {
    intervals.retain(|&interval| interval > 0);
    intervals.sort_unstable();
    let median = *intervals.get(intervals.len().saturating_sub(1) / 2)?;
    intervals.retain(|&interval| interval / 20 < median.max(MINUTE));
    Some(seconds(intervals.iter().sum::<i64>() / intervals.len() as i64).ceil())
}

fn health_stream(sql: &Connection, device: i64) -> Result<Option<(i64, LatestReading)>> {
    let query = "SELECT id FROM streams WHERE device = ? AND name = ?";
    let Some((stream,)) = query_one(sql, query, (device, HEALTH_STREAM)).optional()? else {
        return Ok(None);
    };
    Ok(LatestReading::of(sql, stream)?.map(|newest| (stream, newest)))
}

/// Reads the latest report in a health stream, and compares it with those of an hour and a day
/// earlier.
fn read_latest_report<T: Report>(
    sql: &Connection,
    stream: Option<(i64, LatestReading)>,
) -> Result<Option<LatestReport<T>>> {
    let Some((stream, newest)) = stream else {
        return Ok(None);
    };
    let find = |which: &str, value: i64| -> Result<Option<T>> {
        let query = format!("SELECT raw FROM samples WHERE stream = ? AND {which} LIMIT 1");
        let found: Option<(Vec<u8>,)> = query_one(sql, &query, (stream, value)).optional()?;
        Ok(found.and_then(|(raw,)| T::parse(&raw)))
    };
    let Some(report) = find("id = ?", newest.id)? else {
        return Ok(None);
    };
    let hour_ago = find(
        "sampled_ms <= ? ORDER BY sampled_ms DESC, number DESC",
        newest.stored_time.minus(50 * MINUTE).0,
    )?;
    let day_ago = find(
        "sampled_ms >= ? ORDER BY sampled_ms, number",
        newest.stored_time.minus(DAY).0,
    )?;
    Ok(Some(LatestReport::new(
        newest.time,
        report,
        hour_ago,
        day_ago,
    )))
}

/// Reads the state of each of a node's streams.
fn read_streams(
    sql: &Connection,
    device: i64,
    inventory: &Inventory,
    now: Utc,
) -> Result<Vec<Stream>> {
    let by_id = format!("{} WHERE samples.id = ?", row::select("samples"));
    let mut listed: Vec<(Option<i64>, String, i64, i64)> = query_all(
        sql,
        "SELECT id, name, stored, redundant FROM streams WHERE device = ?",
        [device],
    )?;
    // A stream of which nothing has arrived is known only by its gaps.
    for gap in inventory.all_missing().chain(inventory.lost()) {
        if !listed.iter().any(|(_, name, ..)| *name == *gap.stream) {
            listed.push((None, gap.stream.to_string(), 0, 0));
        }
    }
    listed.sort_by(|a, b| a.1.cmp(&b.1));
    let complete = |(id, name, stored, redundant): (Option<i64>, String, _, _)| {
        let (missing, missing_ranges) = summarize_gaps(inventory.all_missing(), &name);
        let (lost, lost_ranges) = summarize_gaps(inventory.lost(), &name);
        // Conflicts that a wrong clock dated in the future are left out of `last_conflict`, because
        // they would count as recent until that date.
        let (conflicts, last_conflict) = query_one(
            sql,
            "SELECT count(*), max(received_ms) FILTER (WHERE received_ms <= ?2)
             FROM conflicts WHERE stream = ?1",
            (id, now),
        )?;
        let newest = id
            .map(|id| LatestReading::of(sql, id))
            .transpose()?
            .flatten();
        let row = |newest: LatestReading| {
            sql.prepare_cached(&by_id)?
                .query_row([newest.id], Row::from_sql)
        };
        Ok(Stream {
            id,
            name,
            stored,
            redundant,
            missing,
            missing_ranges,
            lost,
            lost_ranges,
            conflicts,
            last_conflict,
            latest: newest.map(row).transpose()?,
            latest_time: newest.map(|newest| newest.time),
            newest,
        })
    };
    listed.into_iter().map(complete).collect()
}

/// Returns how many numbers of one stream the gaps contain, and that stream's newest gaps.
fn summarize_gaps(
    gaps: impl Iterator<Item = MissingReadings>,
    stream: &str,
) -> (i64, Vec<(u32, u32)>) {
    let own = gaps
        .filter(|gap| &*gap.stream == stream)
        .map(|gap| gap.numbers);
    let mut own: Vec<_> = own
        .filter_map(|numbers| Some((numbers.start, numbers.last()?)))
        .collect();
    let count = own
        .iter()
        .map(|&(first, last)| i64::from(last - first) + 1)
        .sum();
    (count, own.split_off(own.len().saturating_sub(SHOWN_RANGES)))
}

//! Reads a [`Status`] from the database. It takes a few index look-ups for each device, however
//! many readings there are.

use std::collections::{BTreeMap, HashMap, HashSet};

use icn_dsme::HEALTH_STREAM;
use lora_icn_client::{Inventory, MissingReadings};
use rusqlite::{Connection, OptionalExtension, Result};

use super::history::History;
use super::{
    CollectorStatus, Device, Gateway, Listing, Node, OutputStatus, Status, Stream, Verdict,
};
use super::{diagnose, finding, shared_outage};
use crate::database::{query_all, query_one};
use crate::health::{GatewayReport, LatestReport, NODE_INTERVAL, NodeReport, Report};
use crate::heartbeat::{self, HEARTBEAT_INTERVAL, MIN_CLOCK_STEP};
use crate::latest::LatestReading;
use crate::list::{self, StoredList};
use crate::presence::LockState;
use crate::row::{self, Row};
use crate::store::decode_blob;
use crate::time::{DAY, MINUTE, seconds};
use crate::{Database, Error, Utc};

/// How many of a node's latest readings its signal and interval are estimated from.
const RECENT: u32 = 8;
const SHOWN_RANGES: usize = 10;
/// How many of a gateway's reports its history is built from, which is about a day's worth.
const GATEWAY_REPORTS: u32 = 300;

type Lists = BTreeMap<String, StoredList>;

impl Status {
    /// Reads and diagnoses the state of everything in the database at `now`.
    pub fn read(database: &Database, now: Utc) -> Result<Self, Error> {
        Self::read_with(database, now, database.lock_state()?)
    }

    /// Like [`Status::read`], with the state of the lock file given by the caller.
    pub(crate) fn read_with(
        database: &Database,
        clock: Utc,
        presence: LockState,
    ) -> Result<Self, Error> {
        let sql = &database.sql.unchecked_transaction()?;
        // If the reader's clock is behind the database, ages are counted from the last entry.
        let now = heartbeat::last_entry(sql)?.map_or(clock, |last| last.max(clock));
        let collector = collector(sql, now, clock, presence)?;
        let mut status = Self {
            now,
            outputs: outputs(sql, collector.running)?,
            collector,
            gateways: Vec::new(),
            nodes: Vec::new(),
        };
        let lists = list::read(sql)?;
        status.add_heard(sql, &lists)?;
        status.add_never_heard(&lists);
        status.add_quarantined(sql)?;
        (status.gateways).sort_by(|a, b| order(&a.device).cmp(&order(&b.device)));
        (status.nodes).sort_by(|a, b| order(&a.device).cmp(&order(&b.device)));
        for gateway in &status.gateways {
            let mut nodes = Vec::from_iter(status.nodes.iter_mut().filter(|node| {
                let device = &gateway.device;
                node.device.site == device.site && node.gateway.as_ref() == Some(&device.name)
            }));
            for node in &mut nodes {
                node.interval_s = (node.interval_s).max(slot_gap_s(node, gateway).unwrap_or(0.0));
            }
            shared_outage::detect(sql, gateway, &mut nodes, now)?;
        }
        diagnose::diagnose(&mut status);
        Ok(status)
    }

    /// Adds every device that has been heard.
    fn add_heard(&mut self, sql: &Connection, lists: &Lists) -> Result<()> {
        let devices: Vec<(i64, String, String, _, _, Option<String>)> = query_all(
            sql,
            "SELECT it.id, it.site, it.name, it.first_heard_ms, it.heard_ms, gateways.name
             FROM devices AS it LEFT JOIN devices AS gateways ON gateways.id = it.gateway",
            [],
        )?;
        for (id, site, name, first_heard, heard, gateway) in devices {
            let list = lists.get(&site);
            let address = list.and_then(|list| list.names.nodes.get(&name)).copied();
            let listing = match list {
                None => Listing::NoList,
                Some(list) if address.is_some() || list.names.gateways.contains(&name) => {
                    Listing::Listed
                }
                Some(list) => Listing::Unlisted {
                    list_changed: list.changed,
                },
            };
            let device = Device {
                site,
                name,
                verdict: Verdict::default(),
                first_heard,
                heard,
                listing,
            };
            if gateway.is_none() {
                self.gateways.push(self::gateway(sql, id, device)?);
            } else {
                self.nodes.push(Node {
                    gateway,
                    address,
                    ..node(sql, id, device, self.now)?
                });
            }
        }
        Ok(())
    }

    /// Adds the devices in the device lists that have never been heard.
    fn add_never_heard(&mut self, lists: &Lists) {
        let gateways = self.gateways.iter().map(|gateway| &gateway.device);
        let devices = gateways.chain(self.nodes.iter().map(|node| &node.device));
        let heard: HashSet<_> = devices
            .map(|it| (it.site.clone(), it.name.clone()))
            .collect();
        for (site, list) in lists {
            let unheard = |name: &String| {
                (!heard.contains(&(site.clone(), name.clone()))).then(|| Device {
                    site: site.clone(),
                    name: name.clone(),
                    verdict: Verdict::default(),
                    first_heard: None,
                    heard: None,
                    listing: Listing::Listed,
                })
            };
            for device in list.names.gateways.iter().filter_map(unheard) {
                self.gateways.push(Gateway {
                    device,
                    health: None,
                    history: History::default(),
                    health_stream: None,
                });
            }
            for (name, &address) in &list.names.nodes {
                self.nodes.extend(unheard(name).map(|device| Node {
                    address: Some(address),
                    ..blank_node(device)
                }));
            }
        }
    }

    fn add_quarantined(&mut self, sql: &Connection) -> Result<()> {
        // SQLite takes the plain columns from the row that has the maximum.
        let rows: Vec<(String, String, i64, Utc, String, i64)> = query_all(
            sql,
            "SELECT site, node, count(*), received_ms, reason, max(id)
             FROM quarantine GROUP BY site, node",
            [],
        )?;
        let key = |site: &str, node: &str| format!("{site}/{node}");
        let by_node: HashMap<_, _> = rows.iter().map(|row| (key(&row.0, &row.1), row)).collect();
        for node in &mut self.nodes {
            let found = by_node.get(&key(&node.device.site, &node.device.name));
            if let Some((_, _, count, time, reason, _)) = found.copied() {
                node.quarantined = *count;
                node.last_quarantined =
                    (time.since(self.now) < MINUTE).then(|| (*time, reason.clone()));
            }
        }
        Ok(())
    }
}

/// Returns a sort key that puts n2 before n10.
fn order(device: &Device) -> (&str, &str, usize, &str) {
    let stem = device.name.trim_end_matches(|it: char| it.is_ascii_digit());
    (&device.site, stem, device.name.len(), &device.name)
}

/// Returns the time between a node's uplink slots. It cannot be heard more often than that, however
/// often it samples.
fn slot_gap_s(node: &Node, gateway: &Gateway) -> Option<f64> {
    let every = node.health.as_ref()?.report.up.as_ref()?.every;
    Some(f64::from(every) * gateway.schedule()?.cycle_s)
}

fn collector(
    sql: &Connection,
    now: Utc,
    clock: Utc,
    presence: LockState,
) -> Result<CollectorStatus> {
    let (started, alive, links_down, resumed, refused): (_, Option<Utc>, _, _, _) = query_one(
        sql,
        "SELECT started_ms, alive_ms, links_down, resumed_ms, refused_ms FROM collector",
        [],
    )?;
    let quiet = alive.map(|alive| now.since(alive));
    Ok(CollectorStatus {
        verdict: Verdict::default(),
        running: presence.running,
        started,
        links_down,
        store_error: presence.store_error,
        // The collector has no heartbeat yet while it checks the database at its start.
        resumed: if alive.is_some() { resumed } else { Some(now) },
        refused,
        unresponsive_for: quiet.filter(|&quiet| quiet >= 3 * HEARTBEAT_INTERVAL),
        // Entries that are written during this read are a little ahead of its clock too.
        clock_behind: Some(now.since(clock))
            .filter(|&behind| behind > HEARTBEAT_INTERVAL + MIN_CLOCK_STEP),
    })
}

fn outputs(sql: &Connection, collector_runs: bool) -> Result<Vec<OutputStatus>> {
    let rows: Vec<(_, _, String, Option<String>, _, _)> = query_all(
        sql,
        "SELECT name, target, state, error, since_ms,
                max(0, (SELECT coalesce(max(id), 0) FROM samples) - cursor)
         FROM outputs ORDER BY name",
        [],
    )?;
    let output = |(name, target, state, error, since, waiting): (_, _, String, Option<_>, _, _)| {
        let (state, since) = match collector_runs {
            true => (state, since),
            false => ("off".into(), None),
        };
        let failure = (state == "failing").then(|| error.unwrap_or_else(|| state.clone()));
        OutputStatus {
            name,
            target,
            state,
            findings: Vec::from_iter(failure.map(|text| finding("output_failing", text))),
            since,
            waiting,
        }
    };
    Ok(rows.into_iter().map(output).collect())
}

fn gateway(sql: &Connection, id: i64, device: Device) -> Result<Gateway> {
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
        health: health(sql, stream)?,
        history: History::new(&reports),
        health_stream: stream.map(|(stream, _)| stream),
    })
}

/// Returns a node about which nothing is known beyond `device`.
fn blank_node(device: Device) -> Node {
    Node {
        device,
        gateway: None,
        interval_s: seconds(NODE_INTERVAL),
        rssi_dbm: None,
        snr_db: None,
        signal_time: None,
        health: None,
        last_loss: None,
        streams: Vec::new(),
        quarantined: 0,
        last_quarantined: None,
        address: None,
        others_returned: None,
    }
}

fn node(sql: &Connection, id: i64, device: Device, now: Utc) -> Result<Node> {
    let mut node = blank_node(device);
    let inventory;
    (inventory, node.last_loss) = query_one(
        sql,
        "SELECT inventory, lost_ms FROM devices WHERE id = ?",
        [id],
    )?;
    node.streams = streams(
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
    node.health = health::<NodeReport>(sql, reports.and_then(with_newest))?;
    let last_to_arrive = node.streams.iter().filter_map(with_newest);
    if let Some((stream, newest)) = last_to_arrive.max_by_key(|(_, newest)| newest.id) {
        let recent: Vec<(Utc, Option<i16>, Option<i16>)> = query_all(
            sql,
            "SELECT sampled_ms, rssi_dbm, snr_db FROM samples WHERE stream = ? AND number <= ?
             ORDER BY number DESC LIMIT ?",
            (stream, newest.number, RECENT),
        )?;
        node.rssi_dbm = mean(recent.iter().filter_map(|row| row.1));
        node.snr_db = mean(recent.iter().filter_map(|row| row.2));
        node.signal_time = node.rssi_dbm.map(|_| newest.time);
        let gaps = recent.windows(2).map(|pair| pair[0].0.since(pair[1].0));
        node.interval_s = match &node.health {
            Some(health) => (health.report.push_interval_s)
                .map_or(node.interval_s, |push| push.min(node.interval_s)),
            None => pace_s(gaps.collect()).unwrap_or(node.interval_s),
        };
    }
    Ok(node)
}

fn mean(values: impl Iterator<Item = i16>) -> Option<i16> {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, n), it| (sum + f64::from(it), n + 1.0));
    (count > 0.0).then(|| (sum / count).round() as i16)
}

/// Estimates a node's interval as the mean gap between its readings, without the gaps that an
/// outage or a clock step has caused.
fn pace_s(mut gaps: Vec<i64>) -> Option<f64> {
    gaps.retain(|&gap| gap > 0);
    gaps.sort_unstable();
    let median = *gaps.get(gaps.len().saturating_sub(1) / 2)?;
    gaps.retain(|&gap| gap / 20 < median.max(MINUTE));
    Some(seconds(gaps.iter().sum::<i64>() / gaps.len() as i64).ceil())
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
fn health<T: Report>(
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
fn streams(sql: &Connection, device: i64, inventory: &Inventory, now: Utc) -> Result<Vec<Stream>> {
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
        let (missing, missing_ranges) = gaps(inventory.all_missing(), &name);
        let (lost, lost_ranges) = gaps(inventory.lost(), &name);
        // A conflict that a wrong clock dated in the future would count as recent until then.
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
fn gaps(gaps: impl Iterator<Item = MissingReadings>, stream: &str) -> (i64, Vec<(u32, u32)>) {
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

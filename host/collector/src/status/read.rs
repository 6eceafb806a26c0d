//! Reads a [`Status`] from the database. It takes a few index look-ups for each device, however
//! many readings there are.

use std::collections::{BTreeMap, HashMap, HashSet};

use rusqlite::{Connection, Result};

use super::devices::{empty_node, read_gateway, read_node};
use super::history::History;
use super::model::{
    CollectorStatus, Device, Gateway, Listing, Node, OutputStatus, Status, Verdict, finding,
};
use super::{diagnose, shared_outage};
use crate::database::device_list::{self, StoredList};
use crate::database::heartbeat::{self, HEARTBEAT_INTERVAL, MIN_CLOCK_STEP};
use crate::database::lock_file::LockState;
use crate::database::{Database, query_all, query_one};
use crate::error::Error;
use crate::time::{MINUTE, Utc};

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
        lock_state: LockState,
    ) -> Result<Self, Error> {
        let sql = &database.sql.unchecked_transaction()?;
        // If the reader's clock is behind the database, ages are counted from the latest time that
        // is recorded there.
        let now = heartbeat::latest_recorded_time(sql)?.map_or(clock, |last| last.max(clock));
        let collector = read_collector(sql, now, clock, lock_state)?;
        let mut status = Self {
            now,
            outputs: read_outputs(sql, collector.running)?,
            collector,
            gateways: Vec::new(),
            nodes: Vec::new(),
        };
        let lists = device_list::read(sql)?;
        status.add_heard(sql, &lists)?;
        status.add_never_heard(&lists);
        status.add_quarantined(sql)?;
        (status.gateways).sort_by(|a, b| sort_key(&a.device).cmp(&sort_key(&b.device)));
        (status.nodes).sort_by(|a, b| sort_key(&a.device).cmp(&sort_key(&b.device)));
        for gateway in &status.gateways {
            let mut nodes = Vec::from_iter(status.nodes.iter_mut().filter(|node| {
                let device = &gateway.device;
                node.device.site == device.site && node.gateway.as_ref() == Some(&device.name)
            }));
            for node in &mut nodes {
                node.interval_s =
                    (node.interval_s).max(uplink_period_s(node, gateway).unwrap_or(0.0));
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
                self.gateways.push(read_gateway(sql, id, device)?);
            } else {
                self.nodes.push(Node {
                    gateway,
                    address,
                    ..read_node(sql, id, device, self.now)?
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
                    ..empty_node(device)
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
                // A time that a wrong clock put in the future is dropped, because it would count as
                // recent until then.
                node.last_quarantined =
                    (time.since(self.now) < MINUTE).then(|| (*time, reason.clone()));
            }
        }
        Ok(())
    }
}

/// Returns a sort key that puts n2 before n10.
fn sort_key(device: &Device) -> (&str, &str, usize, &str) {
    let stem = device.name.trim_end_matches(|it: char| it.is_ascii_digit());
    (&device.site, stem, device.name.len(), &device.name)
}

/// Returns the time between a node's uplink slots. It cannot be heard more often than that, however
/// often it samples.
fn uplink_period_s(node: &Node, gateway: &Gateway) -> Option<f64> {
    let every = node.health.as_ref()?.report.up.as_ref()?.every;
    Some(f64::from(every) * gateway.schedule()?.cycle_s)
}

fn read_collector(
    sql: &Connection,
    now: Utc,
    clock: Utc,
    lock_state: LockState,
) -> Result<CollectorStatus> {
    let (started, alive, links_down, resumed, refused): (_, Option<Utc>, _, _, _) = query_one(
        sql,
        "SELECT started_ms, alive_ms, links_down, resumed_ms, refused_ms FROM collector",
        [],
    )?;
    let quiet = alive.map(|alive| now.since(alive));
    Ok(CollectorStatus {
        verdict: Verdict::default(),
        running: lock_state.running,
        started,
        links_down,
        store_error: lock_state.store_error,
        // A collector has written no heartbeat yet while it checks the database at its start, so it
        // counts as only just able to receive.
        receiving_since: if alive.is_some() { resumed } else { Some(now) },
        last_refused_push: refused,
        unresponsive_for: quiet.filter(|&quiet| quiet >= 3 * HEARTBEAT_INTERVAL),
        // A small difference is normal, because the collector may have written after `clock` was
        // read.
        clock_behind: Some(now.since(clock))
            .filter(|&behind| behind > HEARTBEAT_INTERVAL + MIN_CLOCK_STEP),
    })
}

fn read_outputs(sql: &Connection, collector_runs: bool) -> Result<Vec<OutputStatus>> {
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

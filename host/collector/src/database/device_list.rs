//! Stores a copy of each site's list of gateways and nodes, so that `status` knows which devices to
//! expect without reading the site's folder.

use std::collections::{BTreeMap, BTreeSet};

use dsme_lora::ExtendedAddress;
use rusqlite::{Connection, Result, TransactionBehavior};

use super::{Database, query_all};
use crate::time::Utc;

/// The devices that a site has in service.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DeviceList {
    /// The names of the gateways.
    pub gateways: BTreeSet<String>,
    /// The name of each node with its board's address, by which gateways report the nodes that they
    /// have refused.
    pub nodes: BTreeMap<String, ExtendedAddress>,
}

/// A site's device list as read from the database.
pub(crate) struct StoredList {
    pub(crate) names: DeviceList,
    /// When the collector last saw the list change.
    pub(crate) changed: Utc,
}

impl Database {
    /// Replaces a site's device list, or removes it. Without a list, `status` treats every device
    /// that has ever been heard as being in service.
    pub(crate) fn store_list(
        &mut self,
        site: &str,
        list: Option<&DeviceList>,
        now: Utc,
    ) -> Result<()> {
        let sql = self
            .sql
            .transaction_with_behavior(TransactionBehavior::Immediate)?;
        if read(&sql)?.get(site).map(|stored| &stored.names) == list {
            return Ok(());
        }
        sql.execute("DELETE FROM listed WHERE site = ?", [site])?;
        sql.execute("DELETE FROM lists WHERE site = ?", [site])?;
        if let Some(list) = list {
            sql.execute("INSERT INTO lists VALUES (?, ?)", (site, now))?;
            let mut insert = sql.prepare("INSERT INTO listed VALUES (?, ?, ?)")?;
            for name in &list.gateways {
                insert.execute((site, name, None::<i64>))?;
            }
            for (name, address) in &list.nodes {
                insert.execute((site, name, address.0.cast_signed()))?;
            }
        }
        sql.commit()
    }
}

/// Reads the device list of each site that has one.
pub(crate) fn read(sql: &Connection) -> Result<BTreeMap<String, StoredList>> {
    let sites: Vec<(String, Utc)> = query_all(sql, "SELECT site, changed_ms FROM lists", [])?;
    let with_names = |(site, changed): (String, Utc)| {
        let query = "SELECT name, address FROM listed WHERE site = ?";
        let mut names = DeviceList::default();
        for (name, address) in query_all::<(String, Option<i64>)>(sql, query, [&site])? {
            match address {
                None => _ = names.gateways.insert(name),
                Some(address) => {
                    _ = names
                        .nodes
                        .insert(name, ExtendedAddress(address.cast_unsigned()))
                }
            }
        }
        Ok((site, StoredList { names, changed }))
    };
    sites.into_iter().map(with_names).collect()
}

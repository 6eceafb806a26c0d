//! Keeps a real site's readings and unverified or simulated ones from being mixed in one database.

use std::path::Path;

use rusqlite::Connection;

use super::{query_all, query_one};
use crate::error::{Error, OriginError};

/// Where a collector's readings come from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The readings may be simulated or forged: they are unsigned, or signed with a key that is
    /// well known or was never checked. Messages call this a *trial*. It is unrelated to the trial
    /// of a firmware image.
    Trial,
    /// Every signature leads to one of these sites, each given by its name and public key.
    Real(Vec<(String, String)>),
}

impl Origin {
    /// Records this origin in the database. It fails if the database has another origin, unless
    /// `adopt` is set.
    pub(crate) fn check_and_record(
        &self,
        sql: &Connection,
        path: &Path,
        adopt: bool,
    ) -> Result<(), Error> {
        if let Some(reason) = self.mismatch(sql)?.filter(|_| !adopt) {
            let path = path.into();
            return Err(Error::Origin { path, reason });
        }
        match self {
            Self::Trial => {
                sql.execute_batch("UPDATE collector SET origin = 'trial'; DELETE FROM sites")?
            }
            Self::Real(sites) => {
                sql.execute("UPDATE collector SET origin = 'real'", [])?;
                for (name, anchor) in sites {
                    sql.execute(
                        "REPLACE INTO sites (name, anchor) VALUES (?, ?)",
                        (name, anchor),
                    )?;
                }
            }
        }
        Ok(())
    }

    /// Returns why this origin may not write to the database, if there is a reason.
    fn mismatch(&self, sql: &Connection) -> rusqlite::Result<Option<OriginError>> {
        let (recorded,): (Option<String>,) = query_one(sql, "SELECT origin FROM collector", [])?;
        let keys: Vec<(String, String)> = query_all(sql, "SELECT name, anchor FROM sites", [])?;
        let heard: Vec<(String,)> = query_all(sql, "SELECT DISTINCT site FROM devices", [])?;
        let mut heard = heard.into_iter().map(|(site,)| site);
        Ok(match (self, recorded.as_deref()) {
            // Schema 1 recorded no origin, so any readings in it may be real. Their site's name
            // does not tell, because a real site may have the same name as a simulated one.
            (Self::Trial, None) => heard.next().map(OriginError::Unrecorded),
            (Self::Trial, Some(_)) => keys
                .into_iter()
                .next()
                .map(|(name, _)| OriginError::Real(name)),
            // A database that is marked as a trial but has no readings is accepted, since the user
            // may only have forgotten `--trust` at the first start.
            (Self::Real(_), Some("trial")) => heard.next().map(|_| OriginError::Trial),
            (Self::Real(sites), _) => (keys.into_iter())
                .find(|(name, key)| sites.iter().any(|site| site.0 == *name && site.1 != *key))
                .map(|(name, _)| OriginError::OtherKey(name)),
        })
    }
}

//! Keeps a real site's readings and unverified or simulated ones from being mixed in one database.

use std::path::Path;

use rusqlite::Connection;

use crate::Error;
use crate::database::{query_all, query_one};

/// Where a collector's readings come from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The readings are unsigned, or signed with a key that is public or was never checked.
    Trial,
    /// Every signature leads to one of these sites, each given by its name and public key.
    Real(Vec<(String, String)>),
}

/// Why a collector may not use a database. Each message is meant to follow the database's path.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum OriginError {
    #[error(
        "belongs to the real site {0}, so it takes no unverified or simulated readings; \
         give --trust that site's folder, or name another file with --db"
    )]
    /// The collector runs a trial, and the database belongs to this real site.
    Real(String),
    #[error(
        "holds a trial's readings, which are unverified or simulated; name another file with --db, \
         or add --adopt to keep them beside the real ones"
    )]
    /// The collector serves a real site, and the database holds a trial's readings.
    Trial,
    #[error(
        "holds the readings of another site called {0}, which has another key; name another file \
         with --db, or add --adopt if this site succeeds that one"
    )]
    /// The database belongs to a site with this name and another key.
    OtherKey(String),
    #[error(
        "holds readings of the site {0} from an earlier release, which may be real; \
         give --trust that site's folder, or add --adopt if they come from a trial"
    )]
    /// The collector runs a trial, and the database has readings of this site from a release that
    /// recorded no origin.
    Unrecorded(String),
}

impl Origin {
    /// Records this origin in the database. It fails if the database has another origin, unless
    /// `adopt` is set.
    pub(crate) fn claim(&self, sql: &Connection, path: &Path, adopt: bool) -> Result<(), Error> {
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

    fn mismatch(&self, sql: &Connection) -> rusqlite::Result<Option<OriginError>> {
        let (recorded,): (Option<String>,) = query_one(sql, "SELECT origin FROM collector", [])?;
        let keys: Vec<(String, String)> = query_all(sql, "SELECT name, anchor FROM sites", [])?;
        let heard: Vec<(String,)> = query_all(sql, "SELECT DISTINCT site FROM devices", [])?;
        let mut heard = heard.into_iter().map(|(site,)| site);
        Ok(match (self, recorded.as_deref()) {
            // Schema 1 recorded no origin, and a real site may have the simulator's name.
            (Self::Trial, None) => heard.next().map(OriginError::Unrecorded),
            (Self::Trial, Some(_)) => keys
                .into_iter()
                .next()
                .map(|(name, _)| OriginError::Real(name)),
            // A trial that has stored nothing is no obstacle, since the user may only have
            // forgotten `--trust`.
            (Self::Real(_), Some("trial")) => heard.next().map(|_| OriginError::Trial),
            (Self::Real(sites), _) => (keys.into_iter())
                .find(|(name, key)| sites.iter().any(|site| site.0 == *name && site.1 != *key))
                .map(|(name, _)| OriginError::OtherKey(name)),
        })
    }
}

//! Reduces a stream's recent values to as many points as a plot can show.

use serde::Serialize;

use crate::database::Database;
use crate::error::Error;
use crate::time::{DAY, SECOND, Utc};

/// The number of time buckets in a plot.
const BUCKETS: i64 = 600;
const MAX_SPAN: i64 = 366 * DAY;

/// The points of one plot, and the time range that it covers.
#[derive(Debug, Serialize)]
pub(crate) struct Series {
    from_ms: i64,
    to_ms: i64,
    pub(crate) points: Vec<Point>,
}

/// The summary of the readings in one time bucket. It keeps the extremes, so that no spike is
/// averaged away.
#[derive(Debug, Serialize)]
pub(crate) struct Point {
    time_ms: f64,
    pub(crate) count: u32,
    pub(crate) min: f64,
    mean: f64,
    pub(crate) max: f64,
}

impl Series {
    /// Reads the last `seconds` of a stream. For a health stream, it reads the supply voltage.
    pub(crate) fn read(
        database: &Database,
        stream: i64,
        now: Utc,
        seconds: u32,
    ) -> Result<Self, Error> {
        let span = (i64::from(seconds) * SECOND).clamp(SECOND, MAX_SPAN);
        let is_health = database
            .sql
            .prepare_cached("SELECT 1 FROM streams WHERE id = ? AND name = ?")?
            .exists((stream, icn_dsme::HEALTH_STREAM))?;
        let value = if is_health {
            "(text ->> 'supply_mv') / 1000.0"
        } else {
            "value"
        };
        // Each bucket is one range scan of the index, whereas GROUP BY would sort every reading.
        let mut query = database.sql.prepare_cached(&format!(
            "SELECT avg(sampled_ms), count(*), min({value}), avg({value}), max({value}) FROM samples
             WHERE stream = ? AND sampled_ms >= ? AND sampled_ms < ? AND {value} IS NOT NULL
             HAVING count(*) > 0"
        ))?;
        let (from_ms, to_ms, width) = (now.0 - span, now.0, span / BUCKETS);
        let mut points = Vec::new();
        // Buckets lie at multiples of their width, so that a plot keeps its shape as time passes.
        for bucket in from_ms / width..=to_ms / width {
            let range = (stream, from_ms.max(bucket * width), (bucket + 1) * width);
            for point in query.query_map(range, |row| row.try_into())? {
                let (time_ms, count, min, mean, max) = point?;
                points.push(Point {
                    time_ms,
                    count,
                    min,
                    mean,
                    max,
                });
            }
        }
        Ok(Self {
            from_ms,
            to_ms,
            points,
        })
    }
}

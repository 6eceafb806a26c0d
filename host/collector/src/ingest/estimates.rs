//! Improves the estimated sample times in the database when more is known about a node's boots.

use icn_dsme::Timestamp;
use lora_icn_client::{TimeEstimate, TimeEstimator};
use micros::Duration;
use rusqlite::{Connection, Result};

use crate::time::Utc;

/// Estimates again the sample times of the readings that a node took without knowing UTC, except
/// those whose bounds are already narrow.
pub(crate) fn improve(sql: &Connection, device: i64, clock: &TimeEstimator) -> Result<()> {
    let mut find = sql.prepare_cached(
        "SELECT id, number, boot, stamp_ms, received_ms,
                sampled_ms, sampled_earliest_ms, sampled_latest_ms
         FROM samples INDEXED BY samples_by_boot
         WHERE stream IN (SELECT id FROM streams WHERE device = ?) AND boot IS NOT NULL
           AND coalesce(sampled_latest_ms - sampled_earliest_ms > ?, 1)",
    )?;
    let narrow_ms = (TimeEstimate::NARROW_WIDTH / 1000) as i64;
    let improved = find.query_map((device, narrow_ms), |row| {
        let time = |column| {
            Ok::<_, rusqlite::Error>(row.get::<_, Option<Utc>>(column)?.map(Utc::as_micros))
        };
        let timestamp = Timestamp::Local {
            boot: row.get(2)?,
            uptime: Duration::from_millis(row.get::<_, i64>(3)?.unsigned_abs()),
        };
        let stored = TimeEstimate {
            time: row.get::<_, Utc>(5)?.as_micros(),
            earliest: time(6)?,
            latest: time(7)?,
        };
        let received = row.get::<_, Utc>(4)?.as_micros();
        let estimate = clock.estimate(row.get(1)?, Some(timestamp), received);
        // A stored estimate is never replaced by the mere arrival time, even if the stored one has
        // no bounds.
        let is_better = |it: &TimeEstimate| {
            it.is_better_than(&stored) && *it != TimeEstimate::from_arrival(received)
        };
        let id: i64 = row.get(0)?;
        Ok(estimate.filter(is_better).map(|estimate| (id, estimate)))
    })?;
    let improved: Vec<_> = improved
        .filter_map(Result::transpose)
        .collect::<Result<_>>()?;
    let mut update = sql.prepare_cached(
        "UPDATE samples SET sampled_ms = ?, sampled_earliest_ms = ?, sampled_latest_ms = ?
         WHERE id = ?",
    )?;
    for (id, estimate) in improved {
        let [earliest, latest] =
            [estimate.earliest, estimate.latest].map(|it| it.map(Utc::from_micros));
        update.execute((Utc::from_micros(estimate.time), earliest, latest, id))?;
    }
    Ok(())
}

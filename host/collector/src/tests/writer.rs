//! Tests that the writer notices when its files are changed behind SQLite's back.

use std::fs;

use super::{Site, temp, utc};
use crate::database::WAL_LIMIT;
use crate::ingest::Writer;
use crate::ingest::guard::GuardedDatabase;
use crate::{Database, Error, Origin};

fn checkpoint(site: &Site) {
    let sql = &site.database.sql;
    sql.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")
        .unwrap();
}

/// Puts readings into the site's main file, and then opens a writer on it.
fn writer_with_readings(site: &mut Site) -> Writer {
    let batch = Vec::from_iter((0..500).map(|n| site.arrival(9, temp("n1", n, utc(0)))));
    site.database.store(&batch).unwrap();
    checkpoint(site);
    Writer::open(&site.database.path, &Origin::Trial, true).unwrap()
}

#[track_caller]
fn assert_lost(result: Result<(), Error>) {
    let is_lost = matches!(result, Err(Error::Replaced(_) | Error::Damaged { .. }));
    assert!(is_lost, "{result:?}");
}

#[test]
fn a_write_fails_if_the_file_is_emptied_or_overwritten_during_it() {
    for is_emptied in [true, false] {
        let mut site = Site::new();
        checkpoint(&site);
        let mut backup = fs::read(&site.database.path).unwrap();
        if is_emptied {
            backup.clear();
        }
        let mut writer = writer_with_readings(&mut site);
        assert_lost(writer.write(|database| {
            (database.sql).execute_batch("UPDATE collector SET links_down = 1")?;
            Ok(fs::write(&database.path, &backup)?)
        }));
        assert_lost(writer.write(|_| Ok(())));
    }
}

#[test]
fn pages_that_vanish_during_a_checkpoint_are_noticed() {
    let mut site = Site::new();
    drop(writer_with_readings(&mut site));
    let mut database =
        GuardedDatabase::new(Database::create(&site.database.path).unwrap()).unwrap();
    // A checkpoint extends a file that was cut short, which leaves zeros where the pages were.
    let mut contents = fs::read(&site.database.path).unwrap();
    let length = contents.len();
    contents.truncate(length - 8 * 4096);
    contents.resize(length + 4096, 0);
    fs::write(&site.database.path, contents).unwrap();
    assert_lost(database.check_after_checkpoint());
}

#[test]
fn the_write_ahead_log_stays_bounded() {
    let mut site = Site::new();
    let mut writer = writer_with_readings(&mut site);
    let log = site.folder.path().join("readings.db-wal");
    let megabyte = "CREATE TABLE IF NOT EXISTS filler (bytes);
                    INSERT INTO filler VALUES (zeroblob(1000000))";
    for _ in 0..10 {
        let written = writer.write(|database| Ok(database.sql.execute_batch(megabyte)?));
        written.unwrap();
        assert!(fs::metadata(&log).unwrap().len() < WAL_LIMIT + 2_000_000);
    }
    writer.stop().unwrap();
    assert_eq!(fs::metadata(&log).unwrap().len(), 0);
}

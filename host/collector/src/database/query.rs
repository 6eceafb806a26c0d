//! Shorthands for running cached queries and decoding their results.

use rusqlite::types::Type;
use rusqlite::{Connection, Params, Result};

/// Runs a query, and returns every row as a tuple.
pub(crate) fn query_all<T>(sql: &Connection, query: &str, params: impl Params) -> Result<Vec<T>>
where
    T: for<'a> TryFrom<&'a rusqlite::Row<'a>, Error = rusqlite::Error>,
{
    sql.prepare_cached(query)?
        .query_map(params, |row| row.try_into())?
        .collect()
}

/// Runs a query, and returns its first row as a tuple.
pub(crate) fn query_one<T>(sql: &Connection, query: &str, params: impl Params) -> Result<T>
where
    T: for<'a> TryFrom<&'a rusqlite::Row<'a>, Error = rusqlite::Error>,
{
    sql.prepare_cached(query)?
        .query_row(params, |row| row.try_into())
}

/// Decodes the blob in `devices.inventory` or `devices.clock`. NULL gives the default value.
pub(crate) fn decode_blob<T: Default>(
    bytes: Option<Vec<u8>>,
    from_bytes: fn(&[u8]) -> Result<T, icn_dsme::Error>,
) -> Result<T> {
    let restored = bytes.map_or_else(|| Ok(T::default()), |bytes| from_bytes(&bytes));
    restored.map_err(|error| rusqlite::Error::FromSqlConversionFailure(0, Type::Blob, error.into()))
}

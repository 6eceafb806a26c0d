//! The database, web page and outputs of the collector.

-- Version 1 of the schema. Times are milliseconds since 1970, UTC.
-- Other programs should read the views at the end. A device is "heard" when a reading arrives from
-- or through it.

-- The state of the collector itself, in one row.
CREATE TABLE collector (
    id          TEXT NOT NULL,              -- random; part of the MQTT client's name
    started_ms  INTEGER,
    alive_ms    INTEGER,                    -- renewed while it runs, NULL once it has stopped
    links_down  INTEGER NOT NULL DEFAULT 0, -- forwarders that it cannot reach
    mqtt_cursor INTEGER NOT NULL DEFAULT 0  -- the last samples.id that the broker has acknowledged
);
INSERT INTO collector (id) VALUES (lower(hex(randomblob(8))));

-- Every node and gateway that has been heard.
CREATE TABLE devices (
    id             INTEGER PRIMARY KEY,
    site           TEXT NOT NULL,
    name           TEXT NOT NULL,
    gateway        INTEGER REFERENCES devices, -- through which it was last heard; NULL for a gateway
    first_heard_ms INTEGER NOT NULL,
    heard_ms       INTEGER NOT NULL,
    inventory      BLOB,                       -- which numbers have arrived, as ranges
    clock          BLOB,                       -- when each of its boots began
    lost           INTEGER NOT NULL DEFAULT 0, -- readings that it overwrote before they arrived
    lost_ms        INTEGER,                    -- when that count last rose
    UNIQUE (site, name)
);

-- The streams of each device, with counts that make status quick to read.
CREATE TABLE streams (
    id        INTEGER PRIMARY KEY,
    device    INTEGER NOT NULL REFERENCES devices,
    name      TEXT NOT NULL,
    stored    INTEGER NOT NULL DEFAULT 0,
    redundant INTEGER NOT NULL DEFAULT 0, -- second arrivals, discarded
    UNIQUE (device, name)
);

-- Every reading and health report, each stored once under its stream and number.
CREATE TABLE samples (
    id          INTEGER PRIMARY KEY AUTOINCREMENT, -- in order of arrival, never used twice
    stream      INTEGER NOT NULL REFERENCES streams,
    number      INTEGER NOT NULL,
    raw         BLOB NOT NULL,
    value       NUMERIC,
    text        TEXT,             -- the value of a text stream, or a health report as JSON
    unit        TEXT,
    sampled_ms  INTEGER NOT NULL,
    estimated   INTEGER NOT NULL, -- 0 if sampled_ms is the node's own stamp
    boot        INTEGER,          -- set if the node did not know UTC
    stamp_ms    INTEGER,          -- the node's own stamp: since that boot, or else in UTC
    received_ms INTEGER NOT NULL,
    gateway     INTEGER NOT NULL REFERENCES devices,
    rssi_dbm    INTEGER,
    snr_db      INTEGER
);
CREATE UNIQUE INDEX samples_by_name ON samples (stream, number);
-- This index includes the value, so that a plot never has to read the table.
CREATE INDEX samples_by_time ON samples (stream, sampled_ms, number, value);
CREATE INDEX samples_by_boot ON samples (stream, boot) WHERE boot IS NOT NULL;

-- Arrivals that have the name of a stored sample, but another value or timestamp.
CREATE TABLE conflicts (
    stream      INTEGER NOT NULL REFERENCES streams,
    number      INTEGER NOT NULL,
    raw         BLOB NOT NULL,
    value       NUMERIC,
    text        TEXT,
    unit        TEXT,
    sampled_ms  INTEGER NOT NULL,
    estimated   INTEGER NOT NULL,
    boot        INTEGER,
    stamp_ms    INTEGER,
    received_ms INTEGER NOT NULL,
    gateway     INTEGER NOT NULL REFERENCES devices,
    rssi_dbm    INTEGER,
    snr_db      INTEGER
);
CREATE INDEX conflicts_by_name ON conflicts (stream, number);
CREATE INDEX conflicts_by_arrival ON conflicts (stream, received_ms);

CREATE VIEW readings AS
SELECT devices.site, devices.name AS node, streams.name AS stream, number,
       coalesce(value, text) AS value, unit, raw,
       strftime('%Y-%m-%dT%H:%M:%fZ', sampled_ms / 1000.0, 'unixepoch') AS sampled,
       sampled_ms, estimated, received_ms, gateways.name AS gateway, rssi_dbm, snr_db
FROM devices
CROSS JOIN streams ON streams.device = devices.id
CROSS JOIN samples ON samples.stream = streams.id
CROSS JOIN devices AS gateways ON gateways.id = samples.gateway
WHERE streams.name != 'health';

CREATE VIEW health AS
SELECT devices.site, devices.name AS device, number, sampled_ms, estimated, text AS report
FROM devices
CROSS JOIN streams ON streams.device = devices.id
CROSS JOIN samples ON samples.stream = streams.id
WHERE streams.name = 'health';

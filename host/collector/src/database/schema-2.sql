-- The bounds between which a reading is known to have been sampled, where sampled_ms is an estimate.
-- A bound that is not known is NULL.
ALTER TABLE samples ADD COLUMN sampled_earliest_ms INTEGER;
ALTER TABLE samples ADD COLUMN sampled_latest_ms INTEGER;
ALTER TABLE conflicts ADD COLUMN sampled_earliest_ms INTEGER;
ALTER TABLE conflicts ADD COLUMN sampled_latest_ms INTEGER;

DROP VIEW readings;
CREATE VIEW readings AS
SELECT devices.site, devices.name AS node, streams.name AS stream, number,
       coalesce(value, text) AS value, unit, raw,
       strftime('%Y-%m-%dT%H:%M:%fZ', sampled_ms / 1000.0, 'unixepoch') AS sampled,
       sampled_ms, estimated, received_ms, gateways.name AS gateway, rssi_dbm, snr_db,
       sampled_earliest_ms, sampled_latest_ms
FROM devices
CROSS JOIN streams ON streams.device = devices.id
CROSS JOIN samples ON samples.stream = streams.id
CROSS JOIN devices AS gateways ON gateways.id = samples.gateway
WHERE streams.name != 'health';

-- The cursor and state of each queued output.
CREATE TABLE outputs (
    name     TEXT PRIMARY KEY, -- such as 'mqtt'
    target   TEXT,             -- the server's host and port
    cursor   INTEGER NOT NULL, -- the last samples.id that the server has accepted
    state    TEXT NOT NULL,    -- 'starting', 'well', 'failing', or 'off' if the collector runs without it
    error    TEXT,             -- why it is failing
    since_ms INTEGER           -- when it entered that state
);
INSERT INTO outputs (name, cursor, state)
SELECT 'mqtt', mqtt_cursor, 'off' FROM collector WHERE mqtt_cursor > 0;

-- The state of the collector itself, in one row.
CREATE TABLE new_collector (
    started_ms INTEGER,
    alive_ms   INTEGER,                    -- renewed while it runs, NULL once it has stopped
    links_down INTEGER NOT NULL DEFAULT 0, -- forwarders that it cannot reach
    -- 'real' if the database belongs to the sites in the next table, and 'trial' if it takes
    -- readings that anybody could have made. It is NULL until a collector has started on it.
    origin     TEXT,
    resumed_ms INTEGER,                    -- when it last became able to receive
    refused_ms INTEGER                     -- when it last refused a push for its signature
);
INSERT INTO new_collector (started_ms, alive_ms, links_down)
SELECT started_ms, alive_ms, links_down FROM collector;
DROP TABLE collector;
-- Otherwise the renaming would fail on a user's own view of this table.
PRAGMA legacy_alter_table = ON;
ALTER TABLE new_collector RENAME TO collector;
PRAGMA legacy_alter_table = OFF;

-- The real sites whose readings the database holds.
CREATE TABLE sites (
    name   TEXT PRIMARY KEY,
    anchor TEXT NOT NULL -- the site's public key, as in trust.toml
);

-- Readings with a valid signature by a key that trust.toml does not allow to sign them. They move to
-- samples if the file comes to allow it.
CREATE TABLE quarantine (
    id          INTEGER PRIMARY KEY,
    site        TEXT NOT NULL,
    node        TEXT NOT NULL,
    stream      TEXT NOT NULL,
    number      INTEGER NOT NULL,
    raw         BLOB NOT NULL,
    packet      BLOB NOT NULL, -- the whole Data packet, with its signature
    reason      TEXT NOT NULL,
    received_ms INTEGER NOT NULL,
    gateway     TEXT NOT NULL,
    rssi_dbm    INTEGER,
    snr_db      INTEGER,
    UNIQUE (site, node, stream, number, gateway, raw)
);

-- A copy of each site's list of gateways and nodes, from trust.toml.
CREATE TABLE lists (
    site       TEXT PRIMARY KEY,
    changed_ms INTEGER NOT NULL
);
CREATE TABLE listed (
    site    TEXT NOT NULL,
    name    TEXT NOT NULL,
    address INTEGER, -- the EUI-64 of a node's board; NULL for a gateway
    PRIMARY KEY (site, name)
) WITHOUT ROWID;

-- The id of each stream's latest sample, and when that arrived. The time follows any later step of
-- the host's clock, as do the times in the tables collector, devices, lists and outputs.
ALTER TABLE streams ADD COLUMN latest INTEGER;
ALTER TABLE streams ADD COLUMN latest_ms INTEGER;
UPDATE streams SET (latest, latest_ms) = (
    SELECT id, received_ms FROM samples WHERE stream = streams.id ORDER BY number DESC LIMIT 1
);

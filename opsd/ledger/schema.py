"""The ledger's tables. Times are seconds since 1970, and a satellite pipeline has the station ''."""

# Step N takes a ledger of format version N to N + 1. What a released step does never changes.
# All SQL keeps to SQLite 3.34, which RHEL 9 has: no RETURNING, and every upsert names its key.
MIGRATIONS = (
    """
    CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;

    CREATE TABLE inputs (
        pipeline TEXT, station TEXT, url TEXT, slot REAL NOT NULL, source INTEGER NOT NULL,
        name TEXT NOT NULL, size INTEGER NOT NULL, modified REAL NOT NULL, stamp TEXT NOT NULL,
        seen REAL NOT NULL, state TEXT NOT NULL, note TEXT NOT NULL DEFAULT '', retry REAL,
        crashes INTEGER NOT NULL DEFAULT 0, cursor TEXT, recipe TEXT,
        PRIMARY KEY (pipeline, station, url)
    );
    CREATE INDEX inputs_by_slot ON inputs (pipeline, station, slot);
    CREATE INDEX inputs_noted ON inputs (pipeline, station != '', seen)
        WHERE note != '' AND state != 'passed';
    CREATE INDEX inputs_to_ingest ON inputs (seen) WHERE state = 'new' AND station != '';

    CREATE TABLE slots (
        pipeline TEXT, station TEXT, slot REAL, state TEXT NOT NULL, reason TEXT NOT NULL DEFAULT '',
        due REAL, rerun INTEGER NOT NULL DEFAULT 0, attempts INTEGER NOT NULL DEFAULT 0,
        issued INTEGER NOT NULL DEFAULT 0, product TEXT, published REAL,
        withdrawn_after INTEGER NOT NULL DEFAULT 0,
        PRIMARY KEY (pipeline, station, slot)
    ) WITHOUT ROWID;
    CREATE INDEX slots_due ON slots (station = '', slot) WHERE due IS NOT NULL;
    CREATE INDEX slots_stored ON slots (pipeline, station, slot) WHERE product IS NOT NULL;
    CREATE INDEX slots_by_state ON slots (pipeline, state, slot);

    -- Kept by triggers, so that counting years of slots costs nothing.
    CREATE TABLE tallies (
        pipeline TEXT, state TEXT, count INTEGER, PRIMARY KEY (pipeline, state)
    ) WITHOUT ROWID;
    CREATE TRIGGER slot_added AFTER INSERT ON slots BEGIN
        INSERT INTO tallies VALUES (new.pipeline, new.state, 1)
            ON CONFLICT (pipeline, state) DO UPDATE SET count = count + 1;
    END;
    CREATE TRIGGER slot_removed AFTER DELETE ON slots BEGIN
        UPDATE tallies SET count = count - 1 WHERE pipeline = old.pipeline AND state = old.state;
    END;
    CREATE TRIGGER slot_changed AFTER UPDATE OF state ON slots WHEN old.state != new.state BEGIN
        UPDATE tallies SET count = count - 1 WHERE pipeline = old.pipeline AND state = old.state;
        INSERT INTO tallies VALUES (new.pipeline, new.state, 1)
            ON CONFLICT (pipeline, state) DO UPDATE SET count = count + 1;
    END;

    CREATE TABLE scenes (
        pipeline TEXT, station TEXT, slot REAL, scene TEXT NOT NULL, PRIMARY KEY (pipeline, station, slot)
    ) WITHOUT ROWID;

    CREATE TABLE runs (
        id INTEGER PRIMARY KEY, pipeline TEXT NOT NULL, station TEXT NOT NULL, slot REAL NOT NULL,
        finished REAL NOT NULL, seconds REAL NOT NULL, result TEXT NOT NULL, note TEXT NOT NULL,
        request INTEGER
    );
    CREATE INDEX runs_by_slot ON runs (pipeline, station, slot);
    CREATE INDEX runs_by_age ON runs (finished);

    CREATE TABLE outbox (
        id INTEGER PRIMARY KEY AUTOINCREMENT, kind TEXT NOT NULL,
        pipeline TEXT NOT NULL, station TEXT NOT NULL, slot REAL NOT NULL, key TEXT NOT NULL,
        payload TEXT NOT NULL, priority INTEGER NOT NULL, request INTEGER, ready REAL
    );
    CREATE INDEX outbox_in_order ON outbox (kind = 'webhook', priority, id);
    CREATE INDEX outbox_by_key ON outbox (key);

    CREATE TABLE requests (
        id INTEGER PRIMARY KEY AUTOINCREMENT, command TEXT NOT NULL, who TEXT NOT NULL, created REAL NOT NULL,
        state TEXT NOT NULL, note TEXT NOT NULL DEFAULT '', planned_to REAL NOT NULL, total INTEGER NOT NULL,
        results TEXT NOT NULL DEFAULT '{}'
    );
    CREATE INDEX requests_open ON requests (id) WHERE state = 'running';
    CREATE TABLE request_slots (
        request INTEGER REFERENCES requests ON DELETE CASCADE, station TEXT, slot REAL,
        from_raw INTEGER NOT NULL, attempts INTEGER NOT NULL DEFAULT 0, result TEXT, note TEXT,
        PRIMARY KEY (request, slot, station)
    ) WITHOUT ROWID;
    CREATE INDEX request_slots_queued ON request_slots (request, slot) WHERE result IS NULL;

    CREATE TABLE commands (
        id TEXT PRIMARY KEY, created REAL NOT NULL, who TEXT NOT NULL, command TEXT NOT NULL,
        reply TEXT NOT NULL, status INTEGER
    );

    CREATE TABLE counters (
        name TEXT, labels TEXT, value REAL NOT NULL, PRIMARY KEY (name, labels)
    ) WITHOUT ROWID;
    """,
    """
    DROP INDEX slots_due;
    CREATE INDEX slots_due ON slots (pipeline, slot) WHERE due IS NOT NULL;
    DROP INDEX inputs_noted;
    CREATE INDEX inputs_noted ON inputs (pipeline, seen) WHERE note != '' AND state != 'passed';
    DROP INDEX inputs_to_ingest;
    CREATE INDEX inputs_to_ingest ON inputs (seen) WHERE state = 'new' AND slot = 0;
    UPDATE facts SET name = 'observed/stations/' || substr(name, 10) WHERE name GLOB 'observed/*';

    ALTER TABLE outbox ADD COLUMN lane TEXT NOT NULL DEFAULT 'store';
    ALTER TABLE outbox ADD COLUMN attempts INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE outbox ADD COLUMN error TEXT;
    UPDATE outbox SET lane = 'webhook' WHERE kind = 'webhook';
    DROP INDEX outbox_in_order;
    CREATE INDEX outbox_in_order ON outbox (lane, attempts, priority, id);
    ALTER TABLE inputs ADD COLUMN action TEXT NOT NULL DEFAULT 'read';
    CREATE INDEX inputs_to_merge ON inputs (state) WHERE action = 'merge';

    -- A ledger that has sent anything has a sequence number, and its pauses are owed to the store.
    INSERT INTO facts SELECT 'sequence', '0' WHERE EXISTS (SELECT 1 FROM slots WHERE published IS NOT NULL)
        OR (SELECT count(*) FROM scenes) > (SELECT count(*) FROM outbox WHERE kind = 'scene');
    UPDATE facts SET name = 'control/' || substr(name, 8), value = json_object('paused', json(value))
        WHERE name GLOB 'paused/*';
    INSERT INTO outbox (kind, pipeline, station, slot, key, payload, priority)
        SELECT 'control', substr(name, 9), '', 0, name || '.json', value, 0
        FROM facts WHERE name GLOB 'control/*';
    """,
)
FORMAT_VERSION = len(MIGRATIONS)

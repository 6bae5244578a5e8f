-- events.db, format 1. Other programs read and write this table, so additions go beside it.
-- guards.py makes both tables append-only.

CREATE TABLE IF NOT EXISTS regulatory_events (
    sequence    INTEGER PRIMARY KEY AUTOINCREMENT,
    event_id    TEXT NOT NULL UNIQUE,
    timestamp   TEXT NOT NULL,
    kind        TEXT NOT NULL,
    channel     TEXT NOT NULL,
    source      TEXT NOT NULL,
    destination TEXT NOT NULL,
    subject     TEXT NOT NULL,
    event_json  TEXT NOT NULL
) STRICT;

-- The hash chain: one row for each event.
CREATE TABLE regulatory_chain (
    sequence INTEGER PRIMARY KEY,
    hash     BLOB NOT NULL
) STRICT;

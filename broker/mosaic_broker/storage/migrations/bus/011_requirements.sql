-- bus.sqlite, format 11.

-- Each version of each requirement: the human's own words under a name.
CREATE TABLE requirements (
    seq      INTEGER PRIMARY KEY,
    at       TEXT NOT NULL,
    business TEXT NOT NULL,
    ref      TEXT NOT NULL COLLATE NOCASE,
    op       TEXT NOT NULL CHECK (op IN ('added', 'amended', 'dropped')),
    text     TEXT NOT NULL,                  -- whole, each time
    message  TEXT REFERENCES messages (id),  -- the mail that brought it to the delivery arbiter
    hash     BLOB NOT NULL
) STRICT;
CREATE INDEX requirements_by_ref ON requirements (business, ref);
CREATE INDEX requirements_by_message ON requirements (message) WHERE message IS NOT NULL;

-- The character of the body from which on it is a requirement that the bus has attached.
ALTER TABLE messages ADD COLUMN requirement_at INTEGER;

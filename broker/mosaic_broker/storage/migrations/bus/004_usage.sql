-- bus.sqlite, format 4.

-- One request to a model, or one turn as a harness reported it.
CREATE TABLE usage (
    seq            INTEGER PRIMARY KEY,
    at             TEXT NOT NULL,
    id             TEXT NOT NULL UNIQUE,
    business       TEXT NOT NULL,
    role           TEXT NOT NULL,
    run            TEXT NOT NULL REFERENCES runs (id),
    task           TEXT,
    day            TEXT NOT NULL,  -- in the daemon's time zone
    model          TEXT,
    source         TEXT NOT NULL CHECK (source IN ('measured', 'cut', 'unread', 'reported')),
    input          INTEGER NOT NULL,  -- without those read from a cache
    cached         INTEGER NOT NULL,
    output         INTEGER NOT NULL,
    cost_usd       REAL,
    -- The day's tokens up to and with this row, so that checking a cap reads one row.
    role_total     INTEGER NOT NULL,
    business_total INTEGER NOT NULL,
    hash           BLOB NOT NULL
) STRICT;
CREATE INDEX usage_by_day ON usage (business, day);
CREATE INDEX usage_by_role ON usage (business, day, role);

-- For the task that a role has in hand.
CREATE INDEX task_queue_by_role ON task_queue (business, role);
CREATE INDEX review_requests ON messages (business, to_role) WHERE class = 'REVIEW-REQUEST';

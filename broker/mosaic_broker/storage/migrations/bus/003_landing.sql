-- bus.sqlite, format 3.

-- 1 if the run's git goes through the bus. It stays as launched, whatever the files say later.
ALTER TABLE runs ADD COLUMN brokered INTEGER;

-- For a push or a landing, the commits and files that the bus itself found. No agent wrote it.
ALTER TABLE decisions ADD COLUMN change TEXT CHECK (change IS NULL OR json_valid(change));

-- Of a request for a review.
ALTER TABLE task_queue ADD COLUMN branch TEXT;
ALTER TABLE task_queue ADD COLUMN nothing_to_merge INTEGER;

-- What a tracker's five states cannot hold: the tasks that one waits for, and how it ended.
CREATE TABLE task_marks (
    seq      INTEGER PRIMARY KEY,
    at       TEXT NOT NULL,
    business TEXT NOT NULL,
    ref      TEXT NOT NULL,
    op       TEXT NOT NULL CHECK (op IN ('after', 'cancelled', 'reopened')),
    refs     TEXT CHECK (op != 'after' OR json_valid(refs)),  -- the whole list, each time
    hash     BLOB NOT NULL
) STRICT;
CREATE INDEX task_marks_by_ref ON task_marks (business, ref);

-- Each step of each landing. A task's latest row says all that is needed to go on after a crash.
CREATE TABLE landings (
    seq       INTEGER PRIMARY KEY,
    at        TEXT NOT NULL,
    business  TEXT NOT NULL,
    project   TEXT NOT NULL,
    ref       TEXT NOT NULL,
    round     INTEGER NOT NULL,
    candidate TEXT NOT NULL,
    stage     TEXT NOT NULL CHECK (stage IN (
        'queued', 'checking', 'asked', 'approved', 'pushing', 'refused', 'landed', 'returned')),
    branch    TEXT,
    decision  TEXT REFERENCES decisions (id),
    change    TEXT CHECK (change IS NULL OR json_valid(change)),  -- the merge that has passed
    note      TEXT,
    hash      BLOB NOT NULL
) STRICT;
CREATE INDEX landings_by_ref ON landings (business, ref);

CREATE TRIGGER landings_rules BEFORE INSERT ON landings WHEN NEW.stage = 'pushing' BEGIN
    SELECT RAISE(ABORT, 'a landing needs a tested commit and a spent approval')
    WHERE NEW.change IS NULL
        OR NOT EXISTS (SELECT 1 FROM approval_uses WHERE decision = NEW.decision);
END;

-- bus.sqlite, format 7.

-- `stage` gains 'held': the landing's suites need a host, and the human has been asked for it.
-- SQLite cannot change a CHECK, so the table is built anew, with the same rows.
ALTER TABLE landings RENAME TO landings_before;
CREATE TABLE landings (
    seq       INTEGER PRIMARY KEY,
    at        TEXT NOT NULL,
    business  TEXT NOT NULL,
    project   TEXT NOT NULL,
    ref       TEXT NOT NULL,
    round     INTEGER NOT NULL,
    candidate TEXT NOT NULL,
    stage     TEXT NOT NULL CHECK (stage IN (
        'queued', 'checking', 'held', 'asked', 'approved', 'pushing', 'refused', 'landed',
        'returned')),
    branch    TEXT,
    decision  TEXT REFERENCES decisions (id),
    change    TEXT CHECK (change IS NULL OR json_valid(change)),  -- the merge that has passed
    note      TEXT,
    hash      BLOB NOT NULL
) STRICT;
INSERT INTO landings SELECT * FROM landings_before;
DROP TABLE landings_before;
CREATE INDEX landings_by_ref ON landings (business, ref);

CREATE TRIGGER landings_rules BEFORE INSERT ON landings WHEN NEW.stage = 'pushing' BEGIN
    SELECT RAISE(ABORT, 'a landing needs a tested commit and a spent approval')
    WHERE NEW.change IS NULL
        OR NOT EXISTS (SELECT 1 FROM approval_uses WHERE decision = NEW.decision);
END;

-- bus.sqlite, format 12.

-- `stage` gains those of a landing that goes through a pull request.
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
        'queued', 'checking', 'tested', 'held', 'blocked', 'proposing', 'asked', 'approved',
        'proposed', 'overdue', 'pushing', 'retrying', 'refused', 'landed', 'undone', 'returned')),
    branch    TEXT,
    decision  TEXT REFERENCES decisions (id),
    change    TEXT CHECK (change IS NULL OR json_valid(change)),  -- what the check has found
    note      TEXT,
    hash      BLOB NOT NULL,
    details   TEXT CHECK (details IS NULL OR json_valid(details))  -- for the driver
) STRICT;
INSERT INTO landings SELECT * FROM landings_before;
DROP TABLE landings_before;
CREATE INDEX landings_by_ref ON landings (business, ref);
-- A pull request stays open while its task is back with the author.
CREATE INDEX landings_returned_with_pull ON landings (business, project, ref)
    WHERE stage = 'returned' AND details ->> '$.pull.isOpen';

CREATE TRIGGER landings_rules BEFORE INSERT ON landings WHEN NEW.stage = 'pushing' BEGIN
    SELECT RAISE(ABORT, 'a landing needs a tested commit and a spent approval')
    WHERE NEW.change IS NULL
        OR NOT EXISTS (SELECT 1 FROM approval_uses WHERE decision = NEW.decision);
END;

-- The address of the issue that the text was copied from. It is then not the human's own words.
ALTER TABLE requirements ADD COLUMN source TEXT;

-- Each labelled issue of a forge's, as it stands after each thing that the bus has seen or done.
CREATE TABLE issues (
    seq      INTEGER PRIMARY KEY,
    at       TEXT NOT NULL,
    business TEXT NOT NULL,
    issue    TEXT NOT NULL,  -- the forge's address, and the issue's id there
    details  TEXT NOT NULL CHECK (json_valid(details)),
    hash     BLOB NOT NULL
) STRICT;
CREATE INDEX issues_by_key ON issues (business, issue);

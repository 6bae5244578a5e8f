-- bus.sqlite, format 9.

-- Where each commit came from: the run that first pushed it, and each candidate that offered it.
CREATE TABLE commits (
    seq         INTEGER PRIMARY KEY,
    at          TEXT NOT NULL,
    business    TEXT NOT NULL,
    op          TEXT NOT NULL CHECK (op IN ('pushed', 'offered')),
    commit_id   TEXT NOT NULL,
    role        TEXT,  -- that pushed it
    ref         TEXT,  -- the task that offered it, or the only one that its pusher was working on
    candidate   TEXT,
    fingerprint TEXT,  -- the same for a copy that a rebase makes
    hash        BLOB NOT NULL
) STRICT;
CREATE INDEX commits_by_id ON commits (commit_id);
CREATE INDEX commits_by_fingerprint ON commits (fingerprint) WHERE fingerprint IS NOT NULL;
CREATE INDEX commits_by_candidate ON commits (candidate) WHERE candidate IS NOT NULL;

-- A JSON list of the concerns that a standing approval of landings also covers.
ALTER TABLE standing_approvals ADD COLUMN also TEXT;

-- A landing now starts at the request for a review, and has more stages.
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
        'queued', 'checking', 'tested', 'held', 'blocked', 'asked', 'approved', 'pushing',
        'retrying', 'refused', 'landed', 'undone', 'returned')),
    branch    TEXT,
    decision  TEXT REFERENCES decisions (id),
    change    TEXT CHECK (change IS NULL OR json_valid(change)),  -- what the check has found
    note      TEXT,
    hash      BLOB NOT NULL,
    details   TEXT CHECK (details IS NULL OR json_valid(details))  -- for the driver
) STRICT;
INSERT INTO landings SELECT *, NULL FROM landings_before;
DROP TABLE landings_before;
CREATE INDEX landings_by_ref ON landings (business, ref);

CREATE TRIGGER landings_rules BEFORE INSERT ON landings WHEN NEW.stage = 'pushing' BEGIN
    SELECT RAISE(ABORT, 'a landing needs a tested commit and a spent approval')
    WHERE NEW.change IS NULL
        OR NOT EXISTS (SELECT 1 FROM approval_uses WHERE decision = NEW.decision);
END;

-- `op` gains 'retry': the human has put a returned candidate back, with the verdict that it had.
ALTER TABLE task_queue RENAME TO task_queue_before;
CREATE TABLE task_queue (
    seq       INTEGER PRIMARY KEY,
    at        TEXT NOT NULL,
    business  TEXT NOT NULL,
    ref       TEXT NOT NULL,
    op        TEXT NOT NULL
        CHECK (op IN ('lock', 'unlock', 'request', 'verdict', 'return', 'retry')),
    role      TEXT NOT NULL,
    round     INTEGER,
    candidate TEXT,
    verdict   TEXT CHECK (verdict IN ('approve', 'changes')),
    note      TEXT,
    hash      BLOB NOT NULL,
    branch    TEXT,
    nothing_to_merge INTEGER
) STRICT;
INSERT INTO task_queue SELECT * FROM task_queue_before;
DROP TABLE task_queue_before;
CREATE INDEX task_queue_by_ref ON task_queue (business, ref);
CREATE INDEX task_queue_by_role ON task_queue (business, role);

CREATE TRIGGER task_queue_rules BEFORE INSERT ON task_queue BEGIN
    SELECT CASE
        WHEN NEW.op = 'lock' AND (
            SELECT op FROM task_queue WHERE business = NEW.business AND ref = NEW.ref
                AND op IN ('lock', 'unlock') ORDER BY seq DESC LIMIT 1) = 'lock'
            THEN RAISE(ABORT, 'task already locked')
        WHEN NEW.op = 'verdict' AND EXISTS (
            SELECT 1 FROM task_queue WHERE business = NEW.business AND ref = NEW.ref
                AND op IN ('lock', 'request') AND role = NEW.role)
            THEN RAISE(ABORT, 'nobody reviews their own work')
        WHEN NEW.op = 'verdict' AND (
            SELECT iif(op = 'request', candidate, NULL) FROM task_queue
            WHERE business = NEW.business AND ref = NEW.ref AND op IN ('request', 'verdict')
            ORDER BY seq DESC LIMIT 1) IS NOT NEW.candidate
            THEN RAISE(ABORT, 'that candidate is not under review')
    END;
END;

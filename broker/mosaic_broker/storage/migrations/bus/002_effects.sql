-- bus.sqlite, format 2.

-- Whatever the daemon must do outside the store is stored with the commit that calls for it. The
-- effects of one lane are done in order. One that a crash leaves without an outcome is done again.
CREATE TABLE effects (
    seq      INTEGER PRIMARY KEY,
    at       TEXT NOT NULL,
    business TEXT NOT NULL,
    lane     TEXT NOT NULL,
    kind     TEXT NOT NULL,
    details  TEXT NOT NULL CHECK (json_valid(details)),
    hash     BLOB NOT NULL
) STRICT;

CREATE TABLE effect_outcomes (
    seq     INTEGER PRIMARY KEY,
    at      TEXT NOT NULL,
    effect  INTEGER NOT NULL REFERENCES effects (seq),
    outcome TEXT NOT NULL CHECK (outcome IN ('done', 'abandoned')),
    error   TEXT,  -- the name of the refusal for which it was abandoned
    hash    BLOB NOT NULL
) STRICT;
CREATE INDEX effect_outcomes_by_effect ON effect_outcomes (effect);

CREATE TRIGGER effect_outcomes_rules BEFORE INSERT ON effect_outcomes BEGIN
    SELECT RAISE(ABORT, 'effect already has an outcome') FROM effect_outcomes
    WHERE effect = NEW.effect;
END;

-- The launch that a run answers, where the daemon started it. So none starts twice.
ALTER TABLE runs ADD COLUMN effect INTEGER REFERENCES effects (seq);
CREATE INDEX runs_by_effect ON runs (effect) WHERE effect IS NOT NULL;

-- `op` gains 'return': the bus has sent a candidate back to its author. SQLite cannot change a
-- CHECK, so the table is built anew, with the same rows.
ALTER TABLE task_queue RENAME TO task_queue_before;
CREATE TABLE task_queue (
    seq       INTEGER PRIMARY KEY,
    at        TEXT NOT NULL,
    business  TEXT NOT NULL,
    ref       TEXT NOT NULL,
    op        TEXT NOT NULL
        CHECK (op IN ('lock', 'unlock', 'request', 'verdict', 'return')),
    role      TEXT NOT NULL,
    round     INTEGER,
    candidate TEXT,
    verdict   TEXT CHECK (verdict IN ('approve', 'changes')),
    note      TEXT,
    hash      BLOB NOT NULL
) STRICT;
INSERT INTO task_queue SELECT * FROM task_queue_before;
DROP TABLE task_queue_before;
CREATE INDEX task_queue_by_ref ON task_queue (business, ref);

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

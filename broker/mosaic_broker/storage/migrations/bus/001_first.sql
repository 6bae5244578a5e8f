-- bus.sqlite, format 1.
--
-- Every table is append-only: guards.py adds the triggers that refuse UPDATE, DELETE, REPLACE and
-- UPSERT. `seq` numbers the rows of all tables together, without gaps, and `hash` chains them in
-- that order. `at` is UTC. Invariants are triggers rather than unique indexes, because REPLACE
-- settles a unique conflict by deleting the older row.

CREATE TABLE meta (
    seq   INTEGER PRIMARY KEY,
    at    TEXT NOT NULL,
    key   TEXT NOT NULL,
    value TEXT NOT NULL,
    hash  BLOB NOT NULL
) STRICT;

-- Launch records. Boot id, pid and start time name the supervising process.
CREATE TABLE runs (
    seq             INTEGER PRIMARY KEY,
    at              TEXT NOT NULL,
    id              TEXT NOT NULL UNIQUE,
    business        TEXT NOT NULL,
    project         TEXT NOT NULL,
    role            TEXT NOT NULL,
    harness         TEXT NOT NULL,
    unit            TEXT,
    address         TEXT,
    cwd             TEXT NOT NULL,
    workspace       TEXT NOT NULL,
    source_revision TEXT,
    confinement     TEXT NOT NULL CHECK (confinement IN ('confined', 'advisory')),
    network         TEXT NOT NULL,
    detached        INTEGER NOT NULL,
    boot_id         TEXT NOT NULL,
    pid             INTEGER NOT NULL,
    start_time      INTEGER NOT NULL,
    hash            BLOB NOT NULL
) STRICT;

CREATE TABLE role_claims (
    seq        INTEGER PRIMARY KEY,
    at         TEXT NOT NULL,
    business   TEXT NOT NULL,
    role       TEXT NOT NULL,
    op         TEXT NOT NULL CHECK (op = 'claim' OR op = 'release' OR op = 'revoke'),
    holder_run TEXT NOT NULL REFERENCES runs (id),
    harness    TEXT NOT NULL,
    address    TEXT,
    "by"       TEXT NOT NULL,  -- the holder's run, or for a revoke the role that asked
    reason     TEXT,
    decision   TEXT REFERENCES decisions (id),
    hash       BLOB NOT NULL
) STRICT;
CREATE INDEX role_claims_by_role ON role_claims (business, role);
CREATE INDEX role_claims_by_run ON role_claims (holder_run);

CREATE TRIGGER role_claims_rules BEFORE INSERT ON role_claims BEGIN
    SELECT CASE
        WHEN NEW.op = 'claim' AND holder IS NOT NULL
            THEN RAISE(ABORT, 'role already held')
        WHEN NEW.op = 'claim' AND EXISTS (
            SELECT 1 FROM role_claims WHERE holder_run = NEW.holder_run AND op = 'revoke')
            THEN RAISE(ABORT, 'a revoked run cannot claim again')
        WHEN NEW.op != 'claim' AND holder IS NOT NEW.holder_run
            THEN RAISE(ABORT, 'that run does not hold the role')
        WHEN NEW.op = 'release' AND NEW."by" != NEW.holder_run
            THEN RAISE(ABORT, 'only the holder releases; others revoke')
        WHEN NEW.op = 'revoke' AND NOT EXISTS (
            SELECT 1 FROM decisions d JOIN approval_uses u ON u.decision = d.id
            WHERE d.id = NEW.decision AND d.action = 'role.revoke'
                AND u.target = NEW.role || '@' || NEW.holder_run)
            THEN RAISE(ABORT, 'a revoke needs an approval for that very run')
    END FROM (SELECT (
        SELECT iif(op = 'claim', holder_run, NULL) FROM role_claims
        WHERE business = NEW.business AND role = NEW.role ORDER BY seq DESC LIMIT 1) AS holder);
END;

CREATE TABLE decisions (
    seq             INTEGER PRIMARY KEY,
    at              TEXT NOT NULL,
    id              TEXT NOT NULL UNIQUE,
    business        TEXT NOT NULL,
    project         TEXT,
    raised_by_role  TEXT NOT NULL,
    raised_by_run   TEXT REFERENCES runs (id),
    class           TEXT NOT NULL CHECK (class IN ('within-role', 'cross-role', 'gated')),
    action          TEXT,  -- NULL for a question, which authorises nothing
    target          TEXT,
    route_to        TEXT NOT NULL CHECK (class != 'gated' OR route_to = 'human'),
    question        TEXT NOT NULL,
    options         TEXT NOT NULL CHECK (json_array_length(options) BETWEEN 2 AND 9),
    recommendation  TEXT,
    task_ref        TEXT,
    requirement_ref TEXT,
    supersedes      TEXT REFERENCES decisions (id),
    expires_at      TEXT,
    hash            BLOB NOT NULL
) STRICT;
CREATE INDEX decisions_by_request ON decisions (business, raised_by_role, action, target)
    WHERE action IS NOT NULL;

CREATE TABLE decision_events (
    seq       INTEGER PRIMARY KEY,
    at        TEXT NOT NULL,
    decision  TEXT NOT NULL REFERENCES decisions (id),
    op        TEXT NOT NULL CHECK (op IN ('seen', 'resolved', 'withdrawn', 'expired')),
    "by"      TEXT NOT NULL,
    by_run    TEXT REFERENCES runs (id),
    choice    TEXT,
    approves  INTEGER,
    lapses_at TEXT,
    note      TEXT,
    via       TEXT NOT NULL,
    hash      BLOB NOT NULL
) STRICT;
CREATE INDEX decision_events_by_decision ON decision_events (decision, op);

CREATE TRIGGER decision_events_rules BEFORE INSERT ON decision_events WHEN NEW.op != 'seen' BEGIN
    SELECT CASE
        WHEN EXISTS (SELECT 1 FROM decision_events WHERE decision = d.id AND op != 'seen')
            THEN RAISE(ABORT, 'decision already closed')
        WHEN NEW.op = 'resolved' AND NOT EXISTS (
            SELECT 1 FROM json_each(d.options) WHERE json_extract(value, '$.key') = NEW.choice
                AND ifnull(json_extract(value, '$.approves'), 0) = NEW.approves)
            THEN RAISE(ABORT, 'the choice is not one of the options')
        WHEN NEW.op = 'resolved' AND NEW."by" NOT IN ('human', d.route_to)
            THEN RAISE(ABORT, 'the decision was routed to someone else')
    END FROM decisions d WHERE d.id = NEW.decision;
END;

-- An approval that the human gives ahead, for a number of uses on targets that match a pattern.
-- Its decision holds the action, the pattern and the time limit.
CREATE TABLE standing_approvals (
    seq      INTEGER PRIMARY KEY,
    at       TEXT NOT NULL,
    decision TEXT NOT NULL REFERENCES decisions (id),
    op       TEXT NOT NULL CHECK (op IN ('granted', 'withdrawn')),
    business TEXT NOT NULL,
    role     TEXT NOT NULL,
    uses     INTEGER NOT NULL CHECK (uses > 0),
    until    TEXT NOT NULL,
    hash     BLOB NOT NULL
) STRICT;
CREATE INDEX standing_approvals_by_decision ON standing_approvals (decision);
CREATE INDEX standing_approvals_by_end ON standing_approvals (until);

CREATE TABLE approval_uses (
    seq      INTEGER PRIMARY KEY,
    at       TEXT NOT NULL,
    decision TEXT NOT NULL REFERENCES decisions (id),
    role     TEXT NOT NULL,
    run      TEXT REFERENCES runs (id),  -- NULL when the daemon carried the action out itself
    target   TEXT NOT NULL,
    hash     BLOB NOT NULL
) STRICT;
CREATE INDEX approval_uses_by_decision ON approval_uses (decision);

CREATE TRIGGER approval_uses_rules BEFORE INSERT ON approval_uses BEGIN
    SELECT CASE
        WHEN NOT EXISTS (SELECT 1 FROM decision_events WHERE decision = NEW.decision AND approves)
            THEN RAISE(ABORT, 'the decision was not approved')
        WHEN (SELECT count(*) FROM approval_uses WHERE decision = NEW.decision) >= ifnull((
            SELECT iif(op = 'granted', uses, 0) FROM standing_approvals
            WHERE decision = NEW.decision ORDER BY seq DESC LIMIT 1), 1)
            THEN RAISE(ABORT, 'approval already spent')
    END;
END;

CREATE TABLE messages (
    seq         INTEGER PRIMARY KEY,
    at          TEXT NOT NULL,
    id          TEXT NOT NULL UNIQUE,
    business    TEXT NOT NULL,
    from_role   TEXT NOT NULL,  -- a role instance, 'human', or 'bus' for the daemon's notices
    from_run    TEXT,
    to_role     TEXT NOT NULL,
    broadcast   INTEGER,        -- 1 on each copy of a message to `all`
    class       TEXT NOT NULL,
    in_reply_to TEXT REFERENCES messages (id),
    corrects    TEXT REFERENCES messages (id),
    thread      TEXT,           -- the thread's first message, NULL on that one
    decision    TEXT REFERENCES decisions (id),
    task_ref    TEXT,
    key         TEXT,
    body        TEXT NOT NULL,
    hash        BLOB NOT NULL
) STRICT;
CREATE INDEX messages_by_key ON messages (key, business, from_role) WHERE key IS NOT NULL;
CREATE INDEX messages_by_thread ON messages (thread) WHERE thread IS NOT NULL;
CREATE INDEX messages_by_decision ON messages (decision) WHERE decision IS NOT NULL;
CREATE INDEX messages_by_task ON messages (task_ref) WHERE task_ref IS NOT NULL;

CREATE TRIGGER messages_rules BEFORE INSERT ON messages WHEN EXISTS (
    SELECT 1 FROM messages WHERE key = NEW.key AND business = NEW.business
        AND from_role = NEW.from_role AND to_role = NEW.to_role)
BEGIN
    SELECT RAISE(ABORT, 'key already used');
END;

-- A message's `routed` row is always the row after it, so sending updates no index here.
CREATE TABLE deliveries (
    seq        INTEGER PRIMARY KEY,
    at         TEXT NOT NULL,
    message    INTEGER NOT NULL REFERENCES messages (seq),
    op         TEXT NOT NULL
        CHECK (op = 'routed' OR op = 'delivered' OR op = 'failed' OR op = 'read'),
    holder_run TEXT,
    transport  TEXT NOT NULL,  -- 'socket', 'notification' or 'command'
    address    TEXT,
    detail     TEXT,
    hash       BLOB NOT NULL
) STRICT;
CREATE INDEX deliveries_by_message ON deliveries (message, op) WHERE op != 'routed';
CREATE INDEX deliveries_by_run ON deliveries (holder_run, message)
    WHERE op = 'delivered' AND transport = 'socket';

CREATE TRIGGER deliveries_rules BEFORE INSERT ON deliveries WHEN NEW.op != 'routed' BEGIN
    SELECT RAISE(ABORT, 'already recorded') FROM deliveries
    WHERE message = NEW.message AND op != 'routed' AND op = NEW.op AND (op = 'read' OR (
        op = 'delivered' AND transport = 'socket' AND NEW.transport = 'socket'
        AND holder_run = NEW.holder_run));
END;

-- Each version of each task. For the local tracker these are the tasks. For Vikunja they are what
-- the bus last wrote or saw, which is how it tells a person's edit from its own.
CREATE TABLE task_cards (
    seq      INTEGER PRIMARY KEY,
    at       TEXT NOT NULL,
    business TEXT NOT NULL,
    project  TEXT NOT NULL,
    ref      TEXT NOT NULL,
    card     TEXT CHECK (json_valid(card)),  -- NULL once the task is deleted
    key      TEXT,                           -- on a local task's first version
    hash     BLOB NOT NULL
) STRICT;
CREATE INDEX task_cards_by_ref ON task_cards (business, ref);
CREATE INDEX task_cards_by_key ON task_cards (key) WHERE key IS NOT NULL;

CREATE TABLE task_comments (
    seq      INTEGER PRIMARY KEY,
    at       TEXT NOT NULL,
    business TEXT NOT NULL,
    ref      TEXT NOT NULL,
    role     TEXT NOT NULL,
    key      TEXT NOT NULL,
    body     TEXT NOT NULL,
    hash     BLOB NOT NULL
) STRICT;
CREATE INDEX task_comments_by_ref ON task_comments (ref);

-- A change to a task is committed here before the tracker is called, and gets its outcome after.
-- One that a crash leaves without an outcome is carried out again. A project's run in order.
CREATE TABLE task_intents (
    seq      INTEGER PRIMARY KEY,
    at       TEXT NOT NULL,
    id       TEXT NOT NULL UNIQUE,
    business TEXT NOT NULL,
    project  TEXT NOT NULL,
    role     TEXT NOT NULL,
    run      TEXT REFERENCES runs (id),
    key      TEXT,
    change   TEXT NOT NULL CHECK (json_valid(change)),
    hash     BLOB NOT NULL
) STRICT;
CREATE INDEX task_intents_by_project ON task_intents (business, project);
CREATE INDEX task_intents_by_key ON task_intents (key) WHERE key IS NOT NULL;

CREATE TABLE task_outcomes (
    seq      INTEGER PRIMARY KEY,
    at       TEXT NOT NULL,
    business TEXT NOT NULL,
    project  TEXT NOT NULL,
    intent   INTEGER NOT NULL REFERENCES task_intents (seq),
    ref      TEXT,
    error    TEXT,  -- the refusal's name, if the tracker refused
    hash     BLOB NOT NULL
) STRICT;
CREATE INDEX task_outcomes_by_intent ON task_outcomes (business, project, intent);

-- The queue: work locks, and review rounds.
CREATE TABLE task_queue (
    seq       INTEGER PRIMARY KEY,
    at        TEXT NOT NULL,
    business  TEXT NOT NULL,
    ref       TEXT NOT NULL,
    op        TEXT NOT NULL CHECK (op IN ('lock', 'unlock', 'request', 'verdict')),
    role      TEXT NOT NULL,
    round     INTEGER,
    candidate TEXT,
    verdict   TEXT CHECK (verdict IN ('approve', 'changes')),
    note      TEXT,
    hash      BLOB NOT NULL
) STRICT;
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

-- A reservation counts while its run holds the role, under the claim that it was made under.
CREATE TABLE reservations (
    seq    INTEGER PRIMARY KEY,
    at     TEXT NOT NULL,
    run    TEXT NOT NULL REFERENCES runs (id),
    op     TEXT NOT NULL CHECK (op IN ('reserved', 'released')),
    glob   TEXT NOT NULL,
    shared INTEGER NOT NULL,
    hash   BLOB NOT NULL
) STRICT;
CREATE INDEX reservations_by_run ON reservations (run);

CREATE TABLE events (
    seq        INTEGER PRIMARY KEY,
    at         TEXT NOT NULL,
    id         TEXT NOT NULL UNIQUE,
    business   TEXT,
    kind       TEXT NOT NULL,
    actor_role TEXT,
    actor_run  TEXT,
    subject    TEXT,
    corrects   TEXT REFERENCES events (id),
    body       TEXT NOT NULL CHECK (json_valid(body)),
    hash       BLOB NOT NULL
) STRICT;
CREATE INDEX events_by_subject ON events (subject, kind) WHERE subject IS NOT NULL;
CREATE INDEX events_by_kind ON events (kind, at);

CREATE TRIGGER events_rules BEFORE INSERT ON events WHEN NEW.kind = 'session.ended' BEGIN
    SELECT RAISE(ABORT, 'run already ended') FROM events
    WHERE subject = NEW.subject AND kind = 'session.ended';
END;

-- Everything that happened. Rows of the dedicated tables count as their own events.
CREATE VIEW timeline AS
SELECT seq, at, business, kind, actor_role, actor_run, subject, body FROM events
UNION ALL
SELECT seq, at, business,
    'role.' || CASE op WHEN 'claim' THEN 'claimed' ELSE op || 'd' END,
    iif(op = 'revoke', "by", role), iif(op = 'revoke', NULL, holder_run), holder_run,
    json_object('role', role, 'holderRun', holder_run, 'harness', harness, 'reason', reason,
        'decision', decision)
FROM role_claims
UNION ALL
SELECT seq, at, business, 'message.sent', from_role, from_run, id,
    json_object('class', class, 'toRole', to_role, 'inReplyTo', in_reply_to,
        'corrects', corrects, 'decision', decision, 'taskRef', task_ref,
        'excerpt', substr(body, 1, 200))
FROM messages
UNION ALL
SELECT d.seq, d.at, m.business, 'message.' || d.op,
    iif(d.op = 'routed' OR d.transport != 'socket', 'bus', m.to_role),
    iif(d.op = 'routed' OR d.transport != 'socket', NULL, d.holder_run), m.id,
    json_object('class', m.class, 'toRole', m.to_role, 'holderRun', d.holder_run,
        'transport', d.transport, 'address', d.address, 'detail', d.detail)
FROM deliveries d CROSS JOIN messages m ON m.seq = d.message
UNION ALL
SELECT seq, at, business, 'decision.raised', raised_by_role, raised_by_run, id,
    json_object('class', class, 'action', action, 'target', target, 'routeTo', route_to,
        'supersedes', supersedes, 'taskRef', task_ref, 'excerpt', substr(question, 1, 200))
FROM decisions
UNION ALL
SELECT e.seq, e.at, d.business, 'decision.' || e.op, e."by", e.by_run, d.id,
    json_object('class', d.class, 'action', d.action, 'target', d.target, 'routeTo', d.route_to,
        'choice', e.choice, 'note', substr(e.note, 1, 200), 'via', e.via,
        'secondsOpen', round((julianday(e.at) - julianday(d.at)) * 86400, 3))
FROM decision_events e CROSS JOIN decisions d ON d.id = e.decision
UNION ALL
SELECT s.seq, s.at, s.business, 'standing.' || s.op, 'human', NULL, s.decision,
    json_object('role', s.role, 'action', d.action, 'target', d.target, 'uses', s.uses,
        'until', s.until)
FROM standing_approvals s CROSS JOIN decisions d ON d.id = s.decision
UNION ALL
SELECT u.seq, u.at, d.business, 'approval.used', u.role, u.run, d.id,
    json_object('action', d.action, 'target', u.target)
FROM approval_uses u CROSS JOIN decisions d ON d.id = u.decision
UNION ALL
SELECT v.seq, v.at, r.business, 'files.' || v.op, r.role, r.id, NULL,
    json_object('glob', v.glob, 'shared', json(iif(v.shared, 'true', 'false')))
FROM reservations v CROSS JOIN runs r ON r.id = v.run;

-- pending.sqlite: which rows of bus.sqlite were still open as of `progress.seq`.
--
-- It only narrows where queries look. They add the rows after `progress.seq`, and ask bus.sqlite
-- whether each candidate has been closed. So it may lag, and it is rebuilt if it is deleted.

CREATE TABLE progress (seq INTEGER NOT NULL, hash BLOB);
INSERT INTO progress VALUES (0, NULL);

-- `sort` says what a mail asks of the human, and is '' in mail to a role.
CREATE TABLE unread (
    business TEXT,
    role     TEXT,
    seq      INTEGER,
    sender   TEXT,
    sort     TEXT,
    PRIMARY KEY (business, role, seq)
) WITHOUT ROWID;
CREATE INDEX unread_by_sort ON unread (business, sort, seq) WHERE role = 'human';
CREATE INDEX unread_by_sender ON unread (business, role, sender, seq)
    WHERE 'human' IN (role, sender);

CREATE TABLE unread_counts (
    business TEXT,
    role     TEXT,
    sort     TEXT,
    count    INTEGER,
    PRIMARY KEY (business, role, sort)
) WITHOUT ROWID;

CREATE TABLE open_decisions (seq INTEGER PRIMARY KEY);

CREATE TABLE live_runs (seq INTEGER PRIMARY KEY);

CREATE TABLE open_effects (seq INTEGER PRIMARY KEY);

CREATE TABLE open_landings (business TEXT, ref TEXT, PRIMARY KEY (business, ref)) WITHOUT ROWID;

CREATE TABLE reserved (run TEXT, glob TEXT, seq INTEGER, PRIMARY KEY (run, glob)) WITHOUT ROWID;

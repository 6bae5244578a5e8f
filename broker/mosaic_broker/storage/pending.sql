-- pending.sqlite: which rows of bus.sqlite were still open as of `progress.seq`.
--
-- It only narrows where queries look. They add the rows after `progress.seq`, and ask bus.sqlite
-- whether each candidate has been closed. So it may lag, and it is rebuilt if it is deleted.

CREATE TABLE progress (seq INTEGER NOT NULL, hash BLOB);
INSERT INTO progress VALUES (0, NULL);

CREATE TABLE unread (
    business TEXT,
    role     TEXT,
    seq      INTEGER,
    PRIMARY KEY (business, role, seq)
) WITHOUT ROWID;

CREATE TABLE unread_counts (
    business TEXT,
    role     TEXT,
    count    INTEGER,
    PRIMARY KEY (business, role)
) WITHOUT ROWID;

CREATE TABLE open_decisions (seq INTEGER PRIMARY KEY);

CREATE TABLE live_runs (seq INTEGER PRIMARY KEY);

CREATE TABLE open_effects (seq INTEGER PRIMARY KEY);

CREATE TABLE open_landings (business TEXT, ref TEXT, PRIMARY KEY (business, ref)) WITHOUT ROWID;

CREATE TABLE reserved (run TEXT, glob TEXT, seq INTEGER, PRIMARY KEY (run, glob)) WITHOUT ROWID;

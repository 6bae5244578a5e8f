-- bus.sqlite, format 6.

CREATE TABLE passkeys (
    seq           INTEGER PRIMARY KEY,
    at            TEXT NOT NULL,
    op            TEXT NOT NULL CHECK (op IN ('enrolled', 'removed')),
    fingerprint   TEXT NOT NULL,  -- SHA-256 of the public key
    name          TEXT,
    origin        TEXT,           -- the one address at which its signatures count
    credential_id TEXT,
    public_key    TEXT,           -- COSE, in base64url
    invitation    TEXT UNIQUE,    -- SHA-256 of the token that enrolled it
    hash          BLOB NOT NULL
) STRICT;

-- Each is in the transaction of the call that it signs, and after that call's rows.
CREATE TABLE signatures (
    seq       INTEGER PRIMARY KEY,
    at        TEXT NOT NULL,
    nonce     TEXT NOT NULL UNIQUE,
    passkey   TEXT NOT NULL,  -- its fingerprint
    subject   TEXT,           -- the decision, task, run or invitation that the call was about
    statement TEXT NOT NULL CHECK (json_valid(statement)),
    assertion TEXT NOT NULL CHECK (json_valid(assertion)),
    hash      BLOB NOT NULL
) STRICT;
CREATE INDEX signatures_by_subject ON signatures (subject);

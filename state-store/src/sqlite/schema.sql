-- Format 1. A new file gets this, and then each upgrade.
CREATE TABLE state_format (version INTEGER NOT NULL);
INSERT INTO state_format VALUES (1);

CREATE TABLE state_threads (
    key INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    uid TEXT NOT NULL,
    status TEXT NOT NULL DEFAULT 'running',
    base INTEGER NOT NULL DEFAULT 0,
    updated_at INTEGER NOT NULL,
    token TEXT,
    expires_at INTEGER
);

-- slot = the thread's key * 2^32 + the step. That leaves a commit no index to keep.
CREATE TABLE state_records (slot INTEGER PRIMARY KEY, body BLOB NOT NULL);

CREATE TABLE state_notes (
    thread TEXT NOT NULL,
    key TEXT NOT NULL,
    body BLOB NOT NULL,
    UNIQUE (thread, key)
);

CREATE TABLE state_questions (
    thread TEXT NOT NULL,
    id TEXT NOT NULL,
    digest TEXT NOT NULL,
    open INTEGER NOT NULL,
    body BLOB NOT NULL,
    answer BLOB,
    UNIQUE (thread, id)
);
CREATE INDEX state_open_questions ON state_questions (thread, id) WHERE open;

CREATE TABLE state_graphs (digest TEXT PRIMARY KEY, body BLOB NOT NULL);

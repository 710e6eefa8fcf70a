UPDATE state_format SET version = 2;

-- Where a thread's steps should end, so that the loss of its newest records is noticed.
ALTER TABLE state_threads ADD COLUMN end_step INTEGER NOT NULL DEFAULT 0;
UPDATE state_threads SET end_step = coalesce(
    (SELECT max(slot) FROM state_records WHERE slot >= key << 32 AND slot < (key + 1) << 32) - (key << 32) + 1, 0);

CREATE TABLE state_cache (key TEXT PRIMARY KEY, body BLOB NOT NULL, expires_at INTEGER NOT NULL);
CREATE INDEX state_cache_expiry ON state_cache (expires_at);

CREATE TABLE state_rows (
    thread TEXT NOT NULL,
    key TEXT NOT NULL,
    list TEXT,
    rank INTEGER,
    body BLOB NOT NULL,
    UNIQUE (thread, key)
);
CREATE INDEX state_lists ON state_rows (list, rank, thread) WHERE list IS NOT NULL;

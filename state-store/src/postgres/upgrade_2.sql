UPDATE @.state_format SET version = 2;

-- An attempt that arrives late must meet the same refusal as the one that was sent after it.
ALTER TABLE @.state_receipts ADD COLUMN IF NOT EXISTS refusal text;

-- The receipt of the last change that added one step and did nothing else.
ALTER TABLE @.state_threads ADD COLUMN IF NOT EXISTS step_receipt bytea;

CREATE TABLE @.state_cache (key text COLLATE "C" PRIMARY KEY, body bytea NOT NULL, expires_at timestamptz NOT NULL);
CREATE INDEX state_cache_expiry ON @.state_cache (expires_at);

-- A request can be here before its thread is, so there is no foreign key.
CREATE TABLE @.state_rows (
    thread text COLLATE "C",
    key text COLLATE "C",
    list text COLLATE "C",
    rank bigint,
    body bytea NOT NULL,
    -- A plain array, so that pgvector can be installed at any time, or never.
    embedding real[],
    PRIMARY KEY (thread, key)
-- A poll steps over the index entries of deleted rows, so they must go sooner than by default.
) WITH (autovacuum_vacuum_scale_factor = 0.02);
CREATE INDEX state_lists ON @.state_rows (list, rank, thread) WHERE list IS NOT NULL;

-- Format 1. A new schema gets this, and then each upgrade.
CREATE TABLE @.state_format (version bigint NOT NULL);
INSERT INTO @.state_format VALUES (1);

CREATE TABLE @.state_threads (
    id text COLLATE "C" PRIMARY KEY,
    uid text NOT NULL,
    status text NOT NULL DEFAULT 'running',
    first_step bigint NOT NULL DEFAULT 0,
    end_step bigint NOT NULL DEFAULT 0,
    base bigint NOT NULL DEFAULT 0,
    updated_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    token text,
    expires_at timestamptz
);

-- Bodies are bytea, since jsonb refuses NUL and rewrites numbers.
CREATE TABLE @.state_records (
    thread text COLLATE "C" REFERENCES @.state_threads ON DELETE CASCADE,
    step bigint,
    body bytea NOT NULL,
    PRIMARY KEY (thread, step)
);

CREATE TABLE @.state_notes (
    thread text COLLATE "C" REFERENCES @.state_threads ON DELETE CASCADE,
    key text COLLATE "C",
    body bytea NOT NULL,
    PRIMARY KEY (thread, key)
);

CREATE TABLE @.state_questions (
    thread text COLLATE "C" REFERENCES @.state_threads ON DELETE CASCADE,
    id text COLLATE "C",
    digest text NOT NULL,
    open boolean NOT NULL,
    body bytea NOT NULL,
    answer bytea,
    PRIMARY KEY (thread, id)
);
CREATE INDEX state_open_questions ON @.state_questions (thread, id) WHERE open;

CREATE TABLE @.state_graphs (digest text PRIMARY KEY, body bytea NOT NULL);

-- One row for each recent change, so that one whose reply was lost is not made twice.
CREATE TABLE @.state_receipts (id bytea PRIMARY KEY, at timestamptz NOT NULL DEFAULT now());
CREATE INDEX state_old_receipts ON @.state_receipts (at);

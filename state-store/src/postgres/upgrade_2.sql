UPDATE @.state_format SET version = 2;

CREATE TABLE @.state_cache (key text COLLATE "C" PRIMARY KEY, body bytea NOT NULL, expires_at timestamptz NOT NULL);
CREATE INDEX state_cache_expiry ON @.state_cache (expires_at);

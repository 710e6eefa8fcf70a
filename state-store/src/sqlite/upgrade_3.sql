UPDATE state_format SET version = 3;

-- The keys of format 2 do not say whose a result is.
DELETE FROM state_cache;

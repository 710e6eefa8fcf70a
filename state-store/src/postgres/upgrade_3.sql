UPDATE @.state_format SET version = 3;

-- `change.sql` makes it again, with one more argument.
DROP FUNCTION IF EXISTS @.state_change(text, bytea, text, boolean, text, text[], text[], text[], bigint[], bytea[]);

-- The keys of format 2 do not say whose a result is.
DELETE FROM @.state_cache;

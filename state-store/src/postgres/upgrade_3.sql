UPDATE @.state_format SET version = 3;

-- `change.sql` makes it again, with one more argument.
DROP FUNCTION IF EXISTS @.state_change(text, bytea, text, boolean, text, text[], text[], text[], bigint[], bytea[]);

-- The keys of format 2 do not say whose a result is.
DELETE FROM @.state_cache;

-- Marks a store that has any ciphertext as encrypted. Of each thread, the newest record tells.
INSERT INTO @.state_rows (thread, key, body) SELECT '$store', 'encrypted', ''
WHERE EXISTS (SELECT FROM @.state_threads JOIN @.state_records ON thread = id AND step = end_step - 1
        WHERE substr(body, 1, 12) = '2:encrypted:')
    OR EXISTS (SELECT FROM @.state_rows WHERE key < '~' AND substr(body, 1, 12) = '2:encrypted:');

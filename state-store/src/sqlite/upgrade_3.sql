UPDATE state_format SET version = 3;

-- The keys of format 2 do not say whose a result is.
DELETE FROM state_cache;

-- Marks a store that has any ciphertext as encrypted. Of each thread, the newest record tells.
INSERT INTO state_rows (thread, key, body) SELECT '$store', 'encrypted', x''
WHERE EXISTS (SELECT 1 FROM state_threads JOIN state_records ON slot = (key << 32) + end_step - 1
        WHERE substr(body, 1, 12) = CAST('2:encrypted:' AS BLOB))
    OR EXISTS (SELECT 1 FROM state_rows WHERE key < '~' AND substr(body, 1, 12) = CAST('2:encrypted:' AS BLOB));

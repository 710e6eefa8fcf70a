-- Makes a change to one thread, in one round trip and with plans that the server keeps. `change.rs`
-- lists the operations. Those that can refuse come before any that writes.
--
-- It runs with its caller's rights. The schema is an argument so that it can be renamed or copied.
-- It is a part of the format: only an upgrade of that replaces it.
CREATE OR REPLACE FUNCTION @.state_change(
    quoted_schema text, receipt bytea, thread_id text, locks_rows boolean, lease text,
    kinds text[], keys text[], labels text[], numbers bigint[], bodies bytea[], patience_seconds float8 DEFAULT 0
) RETURNS text LANGUAGE plpgsql
-- A plan that was made while a table was small must still suit it later.
SET enable_seqscan = off
AS $$
DECLARE
    op record;
    -- The thread's own row, as it was and as it will be.
    stored record;
    held record;
    refused text;
    setting text;
    last int := cardinality(kinds);
BEGIN
    -- Each statement must see what the transaction that it waited for has committed.
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        RETURN 'needs_read_committed';
    END IF;
    -- An assignment, since a `PERFORM` would start the executor.
    setting := set_config('search_path', quoted_schema || ', pg_temp', true);
    -- This keeps a process that stalls before its commit from holding the locks for ever.
    setting := set_config('idle_in_transaction_session_timeout', '20s', true);

    -- Always before the thread's own row, so that no two changes wait for each other.
    IF locks_rows THEN
        -- A row that is absent cannot be locked, so the lock is on the thread's id.
        setting := pg_advisory_xact_lock(hashtext(quoted_schema), hashtext(thread_id));
    END IF;

    -- Most changes only add the next step, perhaps with a row of its events. The thread's row holds
    -- their receipt, until a later holder adds a step. A repeat then hears only that its lease is lost.
    IF kinds IN ('{expect_end,put_record}', '{expect_end,put_row,put_record}')
        AND numbers[1] = numbers[last] AND numbers[1] > 0
    THEN
        UPDATE state_threads SET end_step = end_step + 1, step_receipt = receipt
        WHERE id = thread_id AND token = lease AND end_step = numbers[1]
            AND NOT EXISTS (SELECT FROM state_receipts WHERE id = receipt);
        IF FOUND THEN
            INSERT INTO state_records VALUES (thread_id, numbers[last], bodies[last])
            ON CONFLICT (thread, step) DO UPDATE SET body = excluded.body;
            IF last = 3 THEN
                INSERT INTO state_rows VALUES (thread_id, keys[2], labels[2], numbers[2], bodies[2])
                ON CONFLICT (thread, key) DO UPDATE SET (list, rank, body, embedding) = (labels[2], numbers[2], bodies[2], NULL);
            END IF;
            RETURN 'done';
        ELSIF EXISTS (SELECT FROM state_threads WHERE id = thread_id AND step_receipt = receipt) THEN
            RETURN 'done';
        END IF;
    END IF;

    -- The receipt is dated at the last moment at which the caller may repeat the change.
    INSERT INTO state_receipts VALUES (receipt, now() + make_interval(secs => patience_seconds)) ON CONFLICT DO NOTHING;
    IF NOT FOUND THEN
        RETURN (SELECT coalesce(refusal, 'done') FROM state_receipts WHERE id = receipt);
    END IF;
    -- Receipts are random, so this is about one change in 256.
    IF get_byte(receipt, 0) = 0 THEN
        DELETE FROM state_receipts WHERE id = ANY(ARRAY(SELECT id FROM state_receipts
            WHERE at < now() - interval '10 minutes' LIMIT 4096 FOR UPDATE SKIP LOCKED));
    END IF;

    IF lease IS NOT NULL THEN
        SELECT * INTO stored FROM state_threads WHERE id = thread_id AND token = lease FOR NO KEY UPDATE;
        refused := CASE WHEN NOT FOUND THEN 'lease_lost' END;
        held := stored;
    END IF;

    FOR op IN SELECT unnest(kinds) AS kind, unnest(keys) AS key, unnest(labels) AS label,
        unnest(numbers) AS number, unnest(bodies) AS body
    LOOP
        EXIT WHEN refused IS NOT NULL;
        CASE op.kind
        WHEN 'expect_end' THEN
            refused := CASE WHEN held.end_step <> op.number THEN 'stale' END;
        WHEN 'expect_note' THEN
            refused := CASE WHEN op.body IS DISTINCT FROM
                (SELECT body FROM state_notes WHERE thread = thread_id AND key = op.key) THEN 'stale' END;
        WHEN 'expect_row' THEN
            refused := CASE WHEN op.body IS DISTINCT FROM
                (SELECT body FROM state_rows WHERE thread = thread_id AND key = op.key) THEN 'stale' END;
        WHEN 'expect_anything' THEN
            refused := CASE WHEN NOT EXISTS (SELECT FROM state_threads WHERE id = thread_id)
                AND NOT EXISTS (SELECT FROM state_rows WHERE thread = thread_id) THEN 'stale' END;
        WHEN 'expect_pending' THEN
            PERFORM FROM state_questions
            WHERE thread = thread_id AND id = op.key AND digest = op.label AND open AND answer IS NULL FOR NO KEY UPDATE;
            refused := CASE WHEN NOT FOUND THEN 'stale' END;

        WHEN 'remove_rows' THEN
            DELETE FROM state_rows WHERE thread = thread_id AND key >= op.key AND key < op.label;
        WHEN 'put_row' THEN
            INSERT INTO state_rows VALUES (thread_id, op.key, op.label, op.number, op.body)
            ON CONFLICT (thread, key) DO UPDATE SET list = op.label, rank = op.number, body = op.body, embedding = NULL;
        WHEN 'set_embedding' THEN
            UPDATE state_rows SET embedding = op.key::real[] WHERE thread = thread_id AND key = op.label;
        WHEN 'append_row' THEN
            INSERT INTO state_rows
            SELECT thread_id, op.key || lpad(coalesce(right(max(key), 10)::bigint + 1, 0)::text, 10, '0'),
                op.label, op.number, op.body
            FROM state_rows WHERE thread = thread_id AND key >= op.key AND key < op.key || chr(127);
        WHEN 'delete_thread' THEN
            DELETE FROM state_rows WHERE thread = thread_id;
            DELETE FROM state_threads WHERE id = thread_id;
        WHEN 'notify' THEN
            PERFORM pg_notify(op.label, op.key);

        WHEN 'create_thread' THEN
            INSERT INTO state_threads (id, uid) VALUES (thread_id, op.key) ON CONFLICT DO NOTHING;
        WHEN 'acquire', 'take_over' THEN
            UPDATE state_threads SET token = op.key, expires_at = clock_timestamp() + op.number * interval '1 microsecond'
            WHERE id = thread_id
                AND (token IS NULL OR expires_at <= clock_timestamp() OR token IN (op.key, op.label) OR op.kind = 'take_over');

        WHEN 'add_graph' THEN
            INSERT INTO state_graphs VALUES (op.key, op.body) ON CONFLICT DO NOTHING;
        WHEN 'put_record' THEN
            INSERT INTO state_records VALUES (thread_id, op.number, op.body)
            ON CONFLICT (thread, step) DO UPDATE SET body = op.body;
            held.first_step := CASE WHEN held.end_step = 0 THEN op.number ELSE least(held.first_step, op.number) END;
            held.end_step := greatest(held.end_step, op.number + 1);
        WHEN 'prune' THEN
            DELETE FROM state_records WHERE thread = thread_id AND step < op.number;
            held.first_step := greatest(held.first_step, op.number);
        WHEN 'set_base' THEN
            held.base := op.number;
        WHEN 'put_question' THEN
            INSERT INTO state_questions VALUES (thread_id, op.key, op.label, op.number = 1, op.body)
            ON CONFLICT (thread, id) DO UPDATE SET digest = op.label, open = (op.number = 1), body = op.body;
        WHEN 'set_answer' THEN
            UPDATE state_questions SET answer = op.body
            WHERE thread = thread_id AND id = op.key AND answer IS DISTINCT FROM op.body;
        WHEN 'set_missing_answer' THEN
            UPDATE state_questions SET answer = op.body WHERE thread = thread_id AND id = op.key AND answer IS NULL;
        WHEN 'close_step' THEN
            DELETE FROM state_notes WHERE thread = thread_id;
            UPDATE state_questions SET open = false WHERE thread = thread_id AND open;
        WHEN 'put_note' THEN
            INSERT INTO state_notes VALUES (thread_id, op.key, op.body)
            ON CONFLICT (thread, key) DO UPDATE SET body = op.body;
        WHEN 'remove_note' THEN
            DELETE FROM state_notes WHERE thread = thread_id AND key = op.key;
        WHEN 'set_status' THEN
            held.status := op.key;
            held.updated_at := clock_timestamp();
        WHEN 'renew' THEN
            held.expires_at := clock_timestamp() + op.number * interval '1 microsecond';
        WHEN 'release' THEN
            held.token := NULL;
        END CASE;
    END LOOP;

    IF refused IS NOT NULL THEN
        UPDATE state_receipts SET refusal = refused WHERE id = receipt;
        RETURN refused;
    ELSIF lease IS NULL THEN
        RETURN 'done';
    END IF;
    IF held.token IS NULL AND held.end_step = 0 THEN
        DELETE FROM state_threads WHERE id = thread_id;
    ELSIF held IS DISTINCT FROM stored THEN
        UPDATE state_threads SET (first_step, end_step, base, status, updated_at, expires_at, token) =
            (held.first_step, held.end_step, held.base, held.status, held.updated_at, held.expires_at, held.token)
        WHERE id = thread_id;
    END IF;
    RETURN 'done';
END
$$;

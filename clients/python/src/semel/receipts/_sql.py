"""The table and its statements, as docs/reference/receipts.md gives them."""

MIGRATION = """\
SELECT pg_advisory_xact_lock(hashtext('semel_receipts'));
CREATE TABLE IF NOT EXISTS semel_receipts (
    record_id text COLLATE "C" PRIMARY KEY,
    key_id text COLLATE "C" UNIQUE,
    fingerprint text,
    attempt bigint NOT NULL,
    fence bigint,
    status bigint NOT NULL DEFAULT 0,
    headers text NOT NULL DEFAULT '[]',
    body bytea,
    gives_back_claims boolean NOT NULL DEFAULT false,
    expire_time timestamptz NOT NULL
);
CREATE INDEX IF NOT EXISTS semel_receipts_expire_time ON semel_receipts (expire_time);
"""

# CREATE INDEX stops every write to the table, even where it finds that the index exists.
IS_MIGRATED = "SELECT 1 WHERE to_regclass('semel_receipts_expire_time') IS NOT NULL"

FIND = """
SELECT record_id, key_id, fingerprint, attempt, status, headers, body, gives_back_claims,
    expire_time <= clock_timestamp() AS is_expired
FROM semel_receipts
WHERE record_id = :record_id OR key_id BETWEEN :first_key_id AND :last_key_id
"""

RETIRE = """
UPDATE semel_receipts SET key_id = NULL
WHERE key_id = :key_id AND record_id <> :record_id AND expire_time <= clock_timestamp()
"""

UNBAR = """
DELETE FROM semel_receipts
WHERE record_id = :record_id AND fingerprint IS NULL AND attempt < :attempt
"""

OPEN = """
INSERT INTO semel_receipts (record_id, key_id, fingerprint, attempt, fence, expire_time)
VALUES (:record_id, :key_id, :fingerprint, :attempt, :fence,
    clock_timestamp() + make_interval(secs => :retention))
ON CONFLICT DO NOTHING
RETURNING CAST(pg_current_xact_id() AS text) AS transaction_id
"""

# An UPDATE would read the index, and SERIALIZABLE would then fail the work of unrelated keys.
FILL = """
INSERT INTO semel_receipts AS receipt (record_id, key_id, fingerprint, attempt, fence,
    status, headers, body, gives_back_claims, expire_time)
SELECT :record_id, :key_id, :fingerprint, :attempt, :fence,
    :status, :headers, :body, :gives_back_claims,
    clock_timestamp() + make_interval(secs => :retention)
WHERE CAST(pg_current_xact_id() AS text) = :transaction_id
ON CONFLICT (record_id) DO UPDATE
SET status = excluded.status, headers = excluded.headers, body = excluded.body,
    gives_back_claims = excluded.gives_back_claims, expire_time = excluded.expire_time
WHERE receipt.fence = excluded.fence
RETURNING record_id
"""

LIMIT_WAIT = "SET LOCAL lock_timeout = '1s'"

BAR = """
INSERT INTO semel_receipts AS receipt (record_id, attempt, expire_time)
VALUES (:record_id, :attempt, clock_timestamp())
ON CONFLICT (record_id) DO UPDATE
SET attempt = greatest(receipt.attempt, excluded.attempt), expire_time = excluded.expire_time
WHERE receipt.fingerprint IS NULL
RETURNING record_id
"""

PRUNE = """
DELETE FROM semel_receipts WHERE record_id = ANY (ARRAY(
    SELECT record_id FROM semel_receipts
    WHERE expire_time < now() - make_interval(secs => :grace)
    ORDER BY expire_time LIMIT :piece FOR UPDATE SKIP LOCKED))
RETURNING record_id
"""

-- The key is not unique, so only receipts keep a payout from being made twice.
CREATE TABLE payouts (id text PRIMARY KEY, key text NOT NULL);

-- A test holds a key's transaction at one of two places, by taking an advisory lock.
CREATE FUNCTION pause() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    -- Before the commit.
    PERFORM pg_advisory_xact_lock_shared(1, hashtext(NEW.key));
    -- After the commit, and before its reply: the server waits for a standby that does not exist.
    IF NOT pg_try_advisory_xact_lock_shared(2, hashtext(NEW.key)) THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
    RETURN NEW;
END $$;
CREATE TRIGGER pause BEFORE INSERT ON payouts FOR EACH ROW EXECUTE FUNCTION pause();

CREATE ROLE read_committed LOGIN;
CREATE ROLE repeatable_read LOGIN;
CREATE ROLE serializable LOGIN;
ALTER ROLE repeatable_read SET default_transaction_isolation = 'repeatable read';
ALTER ROLE serializable SET default_transaction_isolation = 'serializable';
GRANT SELECT, INSERT, UPDATE, DELETE ON payouts, semel_receipts TO PUBLIC;

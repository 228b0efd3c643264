-- Reading and writing keys.
--
-- Each call is one statement, and each procedure commits by itself. So a replica that freezes
-- cannot keep a lock, and nothing depends on a session, which a pooler would not preserve.
--
-- Two idioms are here for speed. Assigning to `unused` is several times faster than `perform`.
-- And `select unnest(a), unnest(b)` streams its rows, whereas `from unnest(a, b)` stores them first.

-- Makes this transaction's commit wait for the disk and for any synchronous standby, whatever the
-- server's default. If that wait is cancelled, the server says so only in a warning.
create function semel.commit_durably() returns text
language sql
return set_config('synchronous_commit', 'on', true)
    || set_config('client_min_messages', 'warning', true);

create procedure semel.begin_writing()
language plpgsql as $$
declare
  unused text;
begin
  -- Each statement must see what was committed while the one before it waited for locks.
  if current_setting('transaction_isolation') <> 'read committed' then
    commit;
    set transaction isolation level read committed;
  end if;
  -- Plans are made once, perhaps while the tables are empty, and must suit any size.
  unused := semel.commit_durably()
         || set_config('lock_timeout', '2s', true)
         || set_config('plan_cache_mode', 'force_generic_plan', true)
         || set_config('enable_seqscan', 'off', true)
         || set_config('enable_bitmapscan', 'off', true)
         || set_config('jit', 'off', true);
end $$;

-- Advisory locks belong to the whole database, so each ledger has numbers of its own.
create function semel.key_locks() returns int
language sql stable
return 'semel.leased'::regclass::oid::int;

-- Among these, lock 0 stands for the whole ledger, and the others are lanes.
create function semel.ledger_locks() returns int
language sql stable
return 'semel.leases'::regclass::oid::int;

-- Takes the locks in the order given, or the whole ledger if `locks` is null.
--
-- The server has room for 64 locks for each connection, by default. A call that needs more takes
-- one of four lanes first, so that no number of replicas can use that room up.
create function semel.lock_keys(locks int[], is_exclusive boolean[]) returns void
language plpgsql as $$
declare
  key_locks int := semel.key_locks();
  unused text;
begin
  if locks is null then
    unused := pg_advisory_xact_lock(semel.ledger_locks(), 0);
    return;
  end if;
  unused := pg_advisory_xact_lock_shared(semel.ledger_locks(), 0);
  if cardinality(locks) > 48 then
    perform from generate_series(1, 4) lane
      where pg_try_advisory_xact_lock(semel.ledger_locks(), lane) limit 1;
    if not found then
      perform pg_advisory_xact_lock(semel.ledger_locks(), 1 + floor(4 * random())::int);
    end if;
  end if;
  for i in 1 .. cardinality(locks) loop
    unused := case when is_exclusive[i] then pg_advisory_xact_lock(key_locks, locks[i])
                   else pg_advisory_xact_lock_shared(key_locks, locks[i]) end;
  end loop;
end $$;

-- Makes the writes of every step whose guards hold, at one new revision.
create procedure semel.write(
  locks int[], lock_is_exclusive boolean[],
  -- With an end, a guard says that no key of the range is newer than its revision. Without one,
  -- it says that the key is at its revision.
  guard_keys bytea[], guard_ends bytea[], guard_revisions bigint[],
  -- Pairs of a step and one of its guards, counted from 1. Many steps share one guard.
  guarded_steps int[], their_guards int[],
  -- A write without a value deletes. A key is new if its step's guards show that it is absent.
  steps int[], keys bytea[], new_values bytea[], leases bigint[], is_new boolean[],
  out written bigint, out stopped int[], out lease_has_ended boolean)
language plpgsql as $$
declare
  failed int[];
  replaced bytea[];
  has_leases boolean := array_remove(leases, null) <> '{}';
  total_growth bigint := 0;
  unused text;
begin
  call semel.begin_writing();
  unused := semel.lock_keys(locks, lock_is_exclusive);

  -- One search serves both kinds of guard, because each search costs time to set up.
  failed := array(
    select g.number
      from (select generate_subscripts(guard_keys, 1), unnest(guard_keys), unnest(guard_ends),
                   unnest(guard_revisions)) g(number, key, range_end, revision)
     where case when g.range_end is null then g.revision end is distinct from
           (select e.revision from semel.entries e
             where e.key >= g.key and e.key < coalesce(g.range_end, g.key || decode('00', 'hex'))
               and (g.range_end is null or e.revision > g.revision)
             limit 1));
  stopped := '{}';
  if failed <> '{}' then
    stopped := array(
      select distinct g.step from unnest(guarded_steps, their_guards) g(step, guard)
       where g.guard = any(failed));
  end if;

  -- A statement costs tens of microseconds even with nothing to do, so each runs only if needed.
  lease_has_ended := false;
  if has_leases then
    lease_has_ended := exists(
      select from (select distinct w.lease
                     from (select unnest(steps), unnest(leases)) w(step, lease)
                    where w.lease is not null and w.step <> all(stopped) offset 0) named
       where (select true from semel.leases l where l.id = named.lease) is null);
  end if;
  if lease_has_ended or steps <@ stopped then
    commit;
    return;
  end if;

  -- Taken under the locks, so that the revisions of one key only rise.
  written := nextval('semel.revisions');

  -- Puts on a lease. The key may still have a row here that an ended lease hides.
  if has_leases then
    with gone as (
      delete from semel.unleased where key = any(array(
        select w.key
          from (select unnest(steps), unnest(keys), unnest(leases), unnest(is_new))
               w(step, key, lease, is_new)
         where w.lease is not null and not w.is_new and w.step <> all(stopped)))
      returning semel.size_of(key, value) as bytes
    ), put as (
      insert into semel.leased as e (revision, lease, growth, key, value)
      select written, w.lease, semel.size_of(w.key, w.value), w.key, w.value
        from (select unnest(steps), unnest(keys), unnest(new_values), unnest(leases))
             w(step, key, value, lease)
       where w.lease is not null and w.step <> all(stopped)
          on conflict (key) do update
         set revision = written, value = excluded.value, lease = excluded.lease,
             growth = excluded.growth - semel.size_of(e.key, e.value)
      returning growth
    )
    select coalesce(sum(growth), 0) - (select coalesce(sum(bytes), 0) from gone)
      into total_growth from put;
  end if;

  -- Deletions, and puts without a lease.
  if array_position(leases, null) is not null then
    replaced := array(
      select w.key
        from (select unnest(steps), unnest(keys), unnest(leases), unnest(is_new))
             w(step, key, lease, is_new)
       where w.lease is null and not w.is_new and w.step <> all(stopped));
    if replaced <> '{}' then
      with gone_leased as (
        delete from semel.leased where key = any(replaced)
        returning semel.size_of(key, value) as bytes
      ), gone_unleased as (
        delete from semel.unleased where key = any(replaced)
        returning semel.size_of(key, value) as bytes
      )
      select total_growth - coalesce(sum(bytes), 0) into total_growth
        from (table gone_leased union all table gone_unleased) gone;
    end if;
    with put as (
      insert into semel.unleased (revision, key, value)
      select written, w.key, w.value
        from (select unnest(steps), unnest(keys), unnest(new_values), unnest(leases))
             w(step, key, value, lease)
       where w.value is not null and w.lease is null and w.step <> all(stopped)
      returning semel.size_of(key, value) as bytes
    )
    select total_growth + coalesce(sum(bytes), 0) into total_growth from put;
  end if;

  insert into semel.sizes values (total_growth);
  commit;
end $$;

-- Makes what this transaction reads safe to act on, once it has committed.
--
-- A primary can show a write that its synchronous standby lacks: after a restart, or a cancelled
-- wait. It can also have been replaced without knowing. A commit that the standby confirms after
-- the read rules out both.
create function semel.confirm_primary() returns void
language plpgsql as $$
begin
  if pg_is_in_recovery() then
    raise read_only_sql_transaction using message = 'this server is a standby';
  elsif current_setting('synchronous_standby_names') <> '' then
    perform semel.commit_durably(), setval('semel.barrier', 1);
  end if;
end $$;

-- The first entries of each range, all at one instant. Ranges are counted from 1.
create function semel.read(starts bytea[], ends bytea[], limits bigint[], keys_only boolean[])
returns table (range_number bigint, key bytea, value bytea, revision bigint, lease bigint)
language plpgsql
set plan_cache_mode = force_generic_plan set jit = off
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off as $$
begin
  perform semel.confirm_primary();
  return query
    select r.number, e.key, case when r.keys_only then '' else e.value end, e.revision, e.lease
      from unnest(starts, ends, limits, keys_only)
           with ordinality r(range_start, range_end, most, keys_only, number),
           lateral (select * from semel.entries e
                     where e.key >= r.range_start and e.key < r.range_end
                     order by e.key limit r.most) e;
end $$;

-- The revision of each key, or 0 where it is absent. This is not confirmed, so it is only a hint.
create function semel.revisions_of(keys bytea[]) returns bigint[]
language plpgsql
set plan_cache_mode = force_generic_plan set jit = off
set enable_seqscan = off set enable_bitmapscan = off as $$
begin
  return array(
    select coalesce((select e.revision from semel.entries e where e.key = k.key limit 1), 0)
      from unnest(keys) k(key));
end $$;

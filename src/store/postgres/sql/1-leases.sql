-- Granting leases, ending them, and clearing up afterwards.

create procedure semel.grant_lease(lease bigint, seconds bigint)
language plpgsql as $$
begin
  call semel.begin_writing();
  insert into semel.leases (id, seconds) values (lease, seconds);
  commit;
end $$;

-- Locks the whole ledger until the commit, so that no write is under way which has seen one of
-- these leases alive.
create function semel.end_leases(ids bigint[]) returns void
language plpgsql as $$
begin
  perform semel.lock_keys(null, null);
  with ended as (delete from semel.leases where id = any(ids) returning id)
  insert into semel.ended_leases table ended on conflict do nothing;
end $$;

create procedure semel.revoke_lease(lease bigint)
language plpgsql as $$
begin
  call semel.begin_writing();
  perform semel.end_leases(array[lease]);
  commit;
end $$;

-- Moves the clock on, starts new leases and ends those that are due, if the caller keeps the clock
-- or may take it over. Tells every caller how the clock stands.
create procedure semel.tick(
  own_term bigint,
  -- Takes the clock over if it still has this reading. Null only looks.
  stalled_reading bigint,
  new_reading bigint,
  -- Leases that the last tick found waiting, and a reading from after it found them.
  starting bigint[], start_reading bigint,
  out term bigint, out reading bigint, out waiting bigint[], out needs_purge boolean)
language plpgsql as $$
declare
  due bigint[];
begin
  call semel.begin_writing();
  update semel.clock c set term = own_term, reading = greatest(c.reading, new_reading)
   where c.term = own_term or c.reading = stalled_reading;
  if found then
    due := array(select id from semel.leases where ends <= new_reading order by ends limit 10000);
    -- The ledger's lock comes before any lease's row, as it does for a revocation.
    if due <> '{}' then
      perform semel.end_leases(due);
    end if;
    update semel.leases set ends = start_reading + 1000 * seconds
     where id = any(starting) and ends + 0 is null;
  end if;
  select c.term, c.reading into term, reading from semel.clock c;
  waiting := array(select id from semel.leases where ends is null limit 10000);
  needs_purge := exists(select from semel.ended_leases);
  commit;
end $$;

-- Removes some rows of ended leases: few enough to take milliseconds. It waits for no row, so it
-- cannot deadlock with a write.
create procedure semel.purge(out removed bigint)
language plpgsql as $$
declare
  ended bigint[];
  freed bigint;
begin
  call semel.begin_writing();
  -- The rows are hidden already, so nothing is lost if a crash brings them back.
  perform set_config('synchronous_commit', 'off', true);
  ended := array(select id from semel.ended_leases order by id limit 64 for update skip locked);

  with candidates as (
    select e.ctid as place, semel.size_of(e.key, e.value) as bytes
      from semel.leased e where e.lease = any(ended) limit 4000 for update skip locked
  ), gone as (
    delete from semel.leased where ctid = any(array(
      select place
        from (select place, sum(bytes) over (rows unbounded preceding) - bytes as before
                from candidates) counted
       where before < 16 << 20))
    returning semel.size_of(key, value) as bytes
  )
  select count(*), coalesce(sum(bytes), 0) into removed, freed from gone;

  delete from semel.ended_leases l
   where l.id = any(ended)
     and (select true from semel.leased e where e.lease = l.id limit 1) is null;
  insert into semel.sizes values (-freed);
  commit;
end $$;

-- Replaces the rows of `sizes` by their sum.
create procedure semel.sum_sizes()
language plpgsql as $$
begin
  call semel.begin_writing();
  if (select count(*) from semel.sizes) > 1 then
    with parts as (delete from semel.sizes returning bytes)
    insert into semel.sizes select coalesce(sum(bytes), 0) from parts;
  end if;
  commit;
end $$;

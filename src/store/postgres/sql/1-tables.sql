-- The tables of format 1. In all these files, Semel puts the name of its own schema in place of
-- the one that is written.

create table semel.semel_format (version int not null);

-- A record is written twice: without a lease when it is reserved, and on a lease when it is
-- committed. With a table for each, the large one gets one insert for a record and no dead row,
-- and the small one can be searched and vacuumed at a cost that does not grow with the ledger.
--
-- Values come compressed, so the server does not compress them again. Truncating a table would
-- lock out every call, so vacuum leaves the free pages for reuse.
create table semel.unleased (
  revision bigint not null,
  key bytea primary key,
  value bytea not null
) with (vacuum_truncate = false, toast.vacuum_truncate = false);
alter table semel.unleased alter value set storage external;

-- By default, autovacuum would wait until a fifth of this table is dead, and then work slowly.
create table semel.leased (
  revision bigint not null,
  lease bigint not null,
  -- How many bytes the last write added to the ledger. An upsert can return only the new row.
  growth int not null,
  key bytea primary key,
  value bytea not null
) with (
  vacuum_truncate = false,
  toast.vacuum_truncate = false,
  autovacuum_vacuum_scale_factor = 0.05,
  autovacuum_vacuum_cost_limit = 2000
);
alter table semel.leased alter value set storage external;
create index leased_by_lease on semel.leased (lease);

-- The leases that have not ended. `ends` is a reading of the clock, which a tick sets soon after
-- the grant.
create table semel.leases (
  id bigint primary key,
  seconds bigint not null,
  ends bigint
) with (vacuum_truncate = false, autovacuum_vacuum_scale_factor = 0.02);
create index leases_by_end on semel.leases (ends);

-- Leases that have ended, until their rows are purged.
create table semel.ended_leases (id bigint primary key) with (vacuum_truncate = false);

-- One row: the milliseconds for which replicas have run, and the term of the replica that counts.
create table semel.clock (term bigint not null, reading bigint not null)
  with (vacuum_truncate = false);
insert into semel.clock values (0, 0);

-- The sum of `bytes` is the size of the ledger. Each write adds a row. If it updated one instead,
-- it would wait for other writers, and slow down for as long as a backup kept the old versions.
create table semel.sizes (bytes bigint not null) with (vacuum_truncate = false);

-- These two have no primary key. Without a replica identity, a publication of all the database's
-- tables would forbid updating or deleting their rows.
alter table semel.clock replica identity full;
alter table semel.sizes replica identity full;

create sequence semel.revisions;

-- Setting this is the cheapest way to have something to commit.
create sequence semel.barrier;

-- A key whose lease has ended is gone at once, although its row stays until it is purged.
create view semel.entries as
  select key, value, revision, lease
    from (select key, value, revision, null::bigint as lease from semel.unleased
          union all
          select key, value, revision, lease from semel.leased) stored
   where lease is null or (select true from semel.leases where id = lease);

-- About what a row takes on disk, with its headers and index entries.
create function semel.size_of(key bytea, value bytea) returns int
language sql immutable
return 128 + 2 * octet_length(key) + octet_length(value);

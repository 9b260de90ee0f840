-- A consumer's presence, and the settings of its transactions.

-- name: plan_settings
-- Keeps statements on their indexes: a plan is cached, and one made while a table was
-- empty would go on scanning it as it grows. It also sees that a commit is durable
-- before the ack that relies on it. $1 is the lock timeout, or null to leave that as it is.
select set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
    set_config('enable_hashjoin', 'off', true), set_config('enable_mergejoin', 'off', true),
    set_config('jit', 'off', true), set_config('plan_cache_mode', 'force_generic_plan', true),
    set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), true),
    set_config('lock_timeout', coalesce($1, current_setting('lock_timeout')), true);

-- name: schema_version
select max(version), max(works_from) from lateack.migrations;

-- name: lock_migrations
-- The timeout frees the lock of a process that freezes while it migrates.
select set_config('idle_in_transaction_session_timeout', '20s', true), pg_advisory_xact_lock(1818326119, 2);

-- name: prepare_migration
-- Says whether there is a ledger yet, and sets the lock timeout to $1.
select exists (select from pg_tables where schemaname = 'lateack' and tablename = 'migrations'), set_config('lock_timeout', $1, true);

-- name: register_queue
insert into lateack.queues (name, home, pipelines) values ($1, $2, $3)
on conflict (name) do update set home = excluded.home, pipelines = excluded.pipelines;

-- name: register_stage_list
insert into lateack.stage_lists (id, stages) values ($1, $2) on conflict do nothing;

-- name: renew_lease
insert into lateack.consumers (id, name, slots, witnessed, lease, format) values ($1, $2, $3, $4, $5, 2)
on conflict (id) do update set beat_at = now(), witnessed = excluded.witnessed;

-- name: remove_dead_consumers
-- A frozen consumer's open transactions would block those who take over, so they are ended too.
with gone as (
    delete from lateack.consumers
    where id in (select id from lateack.consumers where id <> $1 and not lateack.alive(id) for update skip locked)
    returning id)
select (select count(pg_terminate_backend(pid)) from pg_stat_activity
    where application_name like 'lateack ' || gone.id || '%' and usename = current_user and xact_start is not null)
from gone;

-- name: read_orders
-- The paused queues, and the tokens of this consumer's casts that are to be cancelled.
select array(select name from lateack.queues where paused),
    array(select token from lateack.unfinished where owner = $1 and cancel is not null);

-- name: sign_off
delete from lateack.consumers where id = $1;

-- name: end_connections
-- Ends the server's side of connections that we have lost, which could keep their locks.
select pg_terminate_backend(pid) from pg_stat_activity where application_name = $1 and usename = current_user;

-- name: end_abandoned_writes
-- A write of ours that was cut off half-way keeps its locks until the server notices.
select pg_terminate_backend(pid) from pg_stat_activity
where application_name = $1 and usename = current_user and wait_event = 'ClientRead' and xact_start < now() - $2::interval;

-- name: add_activity
insert into lateack.activity as a
select date_trunc('minute', now()), * from unnest($1::text[], $2::text[], $3::bigint[]) order by 2, 3
on conflict (minute, queue, state) do update set casts = a.casts + excluded.casts;

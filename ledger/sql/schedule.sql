-- Schedules. Every consumer that has one runs these, and lateack.tick lets one of them cast each tick.

-- name: see_schedule
-- Records that a consumer has the schedule $1 with the definition $2, and returns how it stands. Another
-- definition gives way if $5 says that this consumer has just started, or if nobody has had it for a minute.
-- A new or changed schedule starts from now.
with seen as (
    insert into lateack.schedules as s (name, definition, queue, method, passed) values ($1, $2, $3, $4, now())
    on conflict (name) do update set definition = $2, queue = $3, method = $4, seen_at = now(),
        passed = case when s.definition = $2 then s.passed else greatest(s.passed, now()) end
    where $5 or s.seen_at < now() - interval '1 min' or (s.definition, s.queue, s.method) = ($2, $3, $4)
    returning passed)
select clock_timestamp(), (select passed from seen);

-- name: tick
select lateack.tick($1, $2, $3, $4, $5, $6, $7);

-- name: set_next_tick
update lateack.schedules set next_tick = $3 where name = $1 and definition = $2;

-- name: prune_schedules
delete from lateack.schedules where seen_at < now() - greatest($1::interval, '7 days');

-- name: list_schedules
select name, definition, queue, method, last_tick, coalesce(last_id, ''), skipped, next_tick, seen_at > now() - interval '1 min'
from lateack.schedules order by name;

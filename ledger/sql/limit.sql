-- Limits. The rules are the functions under LIMITS in the migration. Arrays are passed as in claim.sql.

-- name: register_limit
insert into lateack.limits (name, spacing, burst, concurrency, failures, open_for, is_divided)
values ($1, nullif($2::interval, '0'), $3, nullif($4::int, 0), nullif($5::int, 0), nullif($6::interval, '0'), $7)
on conflict (name) do update set (spacing, burst, concurrency, failures, open_for, is_divided) =
    (excluded.spacing, excluded.burst, excluded.concurrency, excluded.failures, excluded.open_for, excluded.is_divided);

-- name: fit_allowances
-- After a deploy, nobody waits for longer than the new limit $1 could ask, nor for a breaker that is gone.
update lateack.allowances a set next_at = case when l.spacing is not null then least(a.next_at, now() + '1 s' + l.spacing * l.burst) end,
    open_until = case when l.failures is not null and a.open_until is not null then least(a.open_until, now() + l.open_for) end,
    width = case when l.failures is not null then a.width end, failures = case when l.failures is not null then a.failures else 0 end
from (select * from lateack.limits where name = $1 offset 0) l
where a.name = $1 and (a.next_at > now() + '1 s' + coalesce(l.spacing * l.burst, '0') or a.width is not null or a.failures > 0);

-- name: hurry_grants
-- Casts of the queue $1 whose turn is far off ask again, since a deploy may have brought it nearer.
update lateack.unfinished c set due_at = now()
from (select id, queue from lateack.places where queue = $1 and granted and not started and purpose <> 'key' offset 0) p
where lateack.is_cast(c.id, c.queue, p.id, p.queue) and c.resumable is true and c.due_at > now() + '1 s';

-- name: lock_allowances
-- Makes the rows that are missing, and locks them all in one order, before any cast's.
insert into lateack.allowances as a (line, name)
select distinct line, split_part(line, E'\t', 2) from unnest($1::text[]) line order by 1
on conflict (line) do update set name = a.name where false;

-- name: take_permits
select token, taken.wait, taken.held_in
from (select
    unnest($1::text[]) as queue, unnest($2::text[]) as id, unnest($3::bigint[]) as token, unnest($4::int[]) as seq,
    unnest($5::text[]) as lines, unnest($6::int[]) as priority, unnest($7::interval[]) as in_slot, unnest($8::interval[]) as patience) o,
    lateack.take_permits(queue, id, token, seq, string_to_array(lines, E'\n'), coalesce(priority, 0), in_slot,
        case when patience > '0' then clock_timestamp() + patience end) taken;

-- name: return_permits
-- It comes before the transitions, which raise the fence.
select count(lateack.return_permits(queue, id, token, seq, counts, nullif(failure, '')))
from (select
    unnest($1::text[]) as queue, unnest($2::text[]) as id, unnest($3::bigint[]) as token, unnest($4::int[]) as seq,
    unnest($5::boolean[]) as counts, unnest($6::text[]) as failure) o;

-- name: count_held_at
-- How many casts of the queues $1 wait at each of the limits $2, up to $3 for a queue, and whether it lets nobody through.
select name, (select sum((
    select count(*) from (
        select from lateack.places where queue = q and purpose = 'limit ' || name and not granted and purpose <> 'key' limit $3) held))
    from unnest($1::text[]) q)::int,
    exists (select from lateack.limits l where l.name = wanted.name and paused)
        or exists (select from lateack.allowances where line = E'limit\t' || wanted.name || E'\t' and open_until is not null)
from unnest($2::text[]) wanted (name);

-- name: serve_allowances
-- Serves the lines of the limit $1 that have room, as after a resume or a deploy.
select count(lateack.serve_allowance(line)) from (
    select line from lateack.allowances a
    where name = $1 and waiting > 0 and lateack.room(a, (select l from lateack.limits l where l.name = $1)) > 0
    limit 1000 for update skip locked) ready;

-- name: prune_allowances
-- Deletes the rows of the limit $1 that nobody uses, and that have nothing to remember.
delete from lateack.allowances where ctid = any(array(
    select ctid from lateack.allowances
    where name = $1 and waiting = 0 and granted = 0 and next_at < now() is not false and open_until < now() is not false
        and (failures = 0 or failed_at < now() - greatest('10 min', 2 * (select open_for from lateack.limits where name = $1)))
    limit 20000 for update skip locked));

-- name: evict_idle_queues
-- For every queue that has a grant which is not in use, whoever serves it.
with recursive holders (queue) as (
    select min(queue) from lateack.places where granted and not started and purpose <> 'key'
    union all
    select (select min(queue) from lateack.places where granted and not started and purpose <> 'key' and queue > holders.queue)
    from holders where queue is not null)
select count(lateack.evict_idle_queue(queue)) from holders where queue is not null;

-- name: set_limit_paused
update lateack.limits set paused = $2 where name = $1;

-- name: list_limits
select l.name, coalesce(1 / date_part('epoch', l.spacing), 0), l.burst, coalesce(l.concurrency, 0), coalesce(l.failures, 0),
    coalesce(date_part('epoch', l.open_for), 0), l.is_divided, l.paused,
    coalesce(sum(a.waiting + a.granted - a.started), 0), coalesce(sum(a.started), 0), count(a.open_until),
    coalesce((select json_agg(line) from (
        select split_part(line, E'\t', 3) as value, waiting + granted - started as waiting, started as running,
            open_until as next_probe, case when open_until is not null then cause end as cause
        from lateack.allowances where name = l.name and (granted + waiting > 0 or open_until is not null)
        order by open_until is null, waiting desc, line limit 10) line), '[]')
from lateack.limits l left join lateack.allowances a on a.name = l.name
group by l.name order by l.name;

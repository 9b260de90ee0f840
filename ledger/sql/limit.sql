-- Limits. The rules are the functions under LIMITS in the migration. Arrays are passed as in claim.sql.

-- name: set_limit
select lateack.set_limit(row(
    $1::text, nullif($2::interval, '0'), $3::int, nullif($4::int, 0), nullif($5::int, 0), case when $5 > 0 then $6::interval end,
    $7::boolean, $8::bigint, false)::lateack.limits);

-- name: read_limits
-- The limits $1, and any other that has allowances. For each: who set it, the newest live
-- consumer that has it or 0, and whether it is paused or has a breaker open.
select name, set_by,
    coalesce((select id from lateack.consumers where l.name = any(limits) and lateack.alive(id) order by started_at desc, id limit 1), 0),
    paused or exists (select from lateack.allowances where name = l.name and open_until is not null offset 0)
from lateack.limits l where name = any($1::text[]) or exists (select from lateack.allowances where name = l.name offset 0);

-- name: lock_allowances
-- Makes the rows that are missing, and locks them all in one order, before any cast's.
insert into lateack.allowances as a (line, name)
select distinct line, split_part(line, E'\t', 2) from unnest($1::text[]) line order by 1
on conflict (line) do update set name = a.name where false;

-- name: start_unopposed
-- Does at once for a group what take_permits would do for each cast, where that is simple: the cast asks one
-- limit and has no place, nobody waits for that limit, and its breaker is closed. The fleet takes turns at an
-- allowance's lock, so the work under it bounds a limit's pace, and this is a fraction of the work.
with asking as (
    select o.*, a.name, l.spacing, l.burst, l.concurrency - a.granted as room, greatest(a.next_at, t.now) as free_from,
        row_number() over (partition by o.line order by o.priority desc nulls last) as nth, t.now
    from (select
        unnest($1::text[]) as queue, unnest($2::text[]) as id, unnest($3::bigint[]) as token, unnest($4::int[]) as seq,
        unnest($5::text[]) as line, unnest($6::int[]) as priority, unnest($7::interval[]) as in_slot) o,
        (select clock_timestamp() offset 0) t (now),
        lateral (select * from lateack.allowances where line = o.line offset 0) a,
        lateral (select * from lateack.limits where name = a.name offset 0) l
    where a.waiting = 0 and a.granted = a.started and a.width is null and not l.paused
        and not exists (select from lateack.places where id = o.id and queue = o.queue and purpose is distinct from 'key' offset 0)),
started as (
    update lateack.unfinished c set seq = c.seq + 1, updated_at = now()
    from (select *, greatest(free_from + spacing * (nth - burst) - asking.now, '0') as wait from asking) o
    where lateack.is_cast(c.id, c.queue, o.id, o.queue) and c.token = o.token and c.seq = o.seq and c.cancel is null
        and o.wait <= o.in_slot and o.nth <= o.room is not false
    returning o.queue, o.id, o.token, o.line, o.name, o.wait, o.free_from + o.spacing * o.nth as next_at),
placed as (
    insert into lateack.places (id, queue, purpose, line, granted, started)
    select id, queue, 'limit ' || name, line, true, true from started),
counted as (
    update lateack.allowances a set granted = granted + s.casts, started = started + s.casts, starts = starts + s.casts, next_at = s.next_at
    from (select line, count(*) as casts, max(next_at) as next_at from started group by line) s
    where a.line = any(array[s.line]))
select token, wait, null::text from started;

-- name: hold_behind_others
-- The other simple case, which is that of a flood: the cast has no place, and others wait in the first line that it asks.
with held as (
    update lateack.unfinished c set seq = c.seq + 1, linked = true, state = 'held', owner = null, updated_at = now(),
        due_at = case when o.patience > '0' then clock_timestamp() + o.patience end, resumable = o.patience > '0',
        history = lateack.noted(c.history, lateack.entry('held', c.attempt, c.stage, 'for the limit ' || o.name))
    from (
        select o.*, a.line, a.name
        from (select
            unnest($1::text[]) as queue, unnest($2::text[]) as id, unnest($3::bigint[]) as token, unnest($4::int[]) as seq,
            unnest($5::text[]) as lines, unnest($6::int[]) as priority, unnest($7::interval[]) as in_slot, unnest($8::interval[]) as patience) o,
            lateral (select line, name, waiting from lateack.allowances where line = split_part(o.lines, E'\n', 1) offset 0) a
        where a.waiting > 0
            and not exists (select from lateack.places where id = o.id and queue = o.queue and purpose is distinct from 'key' offset 0)
        offset 0) o
    where lateack.is_cast(c.id, c.queue, o.id, o.queue) and c.token = o.token and c.seq = o.seq and c.cancel is null
    returning o.queue, o.id, o.token, o.line, o.name, o.priority, o.in_slot),
placed as (
    insert into lateack.places (id, queue, purpose, line, priority, granted, lead)
    select id, queue, 'limit ' || name, line, coalesce(priority, 0), false,
        (select lateack.lead_time(l, in_slot) from lateack.limits l where l.name = held.name)
    from held),
counted as (
    update lateack.allowances a set waiting = waiting + h.casts
    from (select line, count(*) as casts from held group by line) h
    where a.line = any(array[h.line]))
select token, null::interval, line from held;

-- name: take_permits
-- It passes over the casts that the two statements above have dealt with, since those have raised their fence.
select token, taken.wait, taken.held_in
from (
    select * from (select
        unnest($1::text[]) as queue, unnest($2::text[]) as id, unnest($3::bigint[]) as token, unnest($4::int[]) as seq,
        unnest($5::text[]) as lines, unnest($6::int[]) as priority, unnest($7::interval[]) as in_slot, unnest($8::interval[]) as patience) o
    where exists (select from lateack.unfinished where id = o.id and queue = o.queue and seq = o.seq offset 0) offset 0) o,
    lateack.take_permits(queue, id, token, seq, string_to_array(lines, E'\n'), coalesce(priority, 0), in_slot,
        case when patience > '0' then clock_timestamp() + patience end) taken;

-- name: tell_breakers
-- How tries went: $5 has each one's failure, and is null if all succeeded. That is no news to a breaker that has seen no failure.
select count(lateack.tell_breaker(p.line, p.is_probe, nullif(o.failure, '')))
from (select
    unnest($1::text[]) as queue, unnest($2::text[]) as id, unnest($3::bigint[]) as token, unnest($4::int[]) as seq,
    unnest($5::text[]) as failure) o,
    lateral (select line, is_probe from lateack.places where id = o.id and queue = o.queue and started offset 0) p
where (select case when $5 is null then a.failures > 0 or a.width is not null
        else (select failures is not null from lateack.limits where name = a.name) end
    from lateack.allowances a where a.line = p.line)
    and exists (select from lateack.unfinished where id = o.id and queue = o.queue and token = o.token and seq = o.seq offset 0);

-- name: return_permits
-- This and tell_breakers come before the transitions, which raise the fence. A new owner
-- cannot have been given a permit meanwhile, since the allowances are locked.
delete from lateack.places p
using (select unnest($1::text[]) as queue, unnest($2::text[]) as id, unnest($3::bigint[]) as token, unnest($4::int[]) as seq) o
where lateack.is_cast(p.id, p.queue, o.id, o.queue) and p.purpose is distinct from 'key'
    and exists (select from lateack.unfinished where id = o.id and queue = o.queue and token = o.token and seq = o.seq offset 0);

-- name: count_held_at
-- For each of the limits $2: how many casts of the queues $1 wait at it, up to $3 for a queue,
-- whether it lets nobody through, and its count of starts if it is undivided.
select wanted.name, (select sum((
    select count(*) from (
        select from lateack.places where queue = q and purpose = 'limit ' || wanted.name and not granted and purpose <> 'key' limit $3) held))
    from unnest($1::text[]) q)::int,
    exists (select from lateack.limits l where l.name = wanted.name and (paused or a.open_until is not null and not is_divided)),
    coalesce(a.starts, 0)
from unnest($2::text[]) wanted (name)
left join lateral (select * from lateack.allowances where line = E'limit\t' || wanted.name || E'\t' offset 0) a on true;

-- name: serve_allowances
-- Serves up to $2 lines of the limit $1 that have room, as after a resume or a deploy. This and the next four return how many they did.
select count(lateack.serve_allowance(line)) from (
    select line from lateack.allowances a
    where name = $1 and waiting > 0 and lateack.room(a, (select l from lateack.limits l where l.name = $1)) > 0
    limit $2 for update skip locked) ready;

-- name: prune_allowances
-- Deletes up to $2 rows of the limit $1 that nobody uses, and that have nothing to remember.
with pruned as (
    delete from lateack.allowances where ctid = any(array(
        select ctid from lateack.allowances
        where name = $1 and waiting = 0 and granted = 0 and next_at < now() is not false and open_until < now() is not false
            and (failures = 0 or failed_at < now() - greatest('10 min', 2 * (select open_for from lateack.limits where name = $1)))
        limit $2 for update skip locked))
    returning 1)
select count(*) from pruned;

-- name: free_blocked_grants
-- Takes up to $2 grants of other limits from casts that were waiting at the limit $1 when it was shut.
select count(*) filter (where lateack.take_place_away(queue, id, purpose)) from (
    select p.id, p.queue, p.purpose from lateack.queues q, lateral (
        select id, queue, purpose from lateack.places where queue = q.name and granted and not started and purpose <> 'key' offset 0) p
    where p.purpose <> 'limit ' || $1 and (
        select lateack.is_shut(a, (select l from lateack.limits l where l.name = $1)) from lateack.allowances a
        where a.line = (select line from lateack.places where id = p.id and queue = p.queue and purpose = 'limit ' || $1))
    limit $2) blocked;

-- name: evict_idle_queues
-- Takes up to $2 places at the limit $1 from each queue that wastes its grants, whoever serves it.
select coalesce(sum(lateack.evict(name, 'limit ' || $1, $2)), 0) from lateack.queues where lateack.wastes_grants(name, 'limit ' || $1);

-- name: evict_from_removed_limit
-- The same for the queues $3, at a limit that no live consumer has.
select coalesce(sum(lateack.evict(queue, 'limit ' || $1, $2)), 0) from unnest($3::text[]) queue;

-- name: set_limit_paused
update lateack.limits set paused = $2 where name = $1;

-- name: list_limits
select l.name, coalesce(1 / date_part('epoch', l.spacing), 0), l.burst, coalesce(l.concurrency, 0), coalesce(l.failures, 0),
    coalesce(date_part('epoch', l.open_for), 0), l.is_divided, l.paused,
    coalesce(sum(a.waiting + a.granted - a.started), 0), coalesce(sum(a.started), 0), count(a.open_until),
    coalesce((select json_agg(busiest) from (
        select split_part(line, E'\t', 3) as value, waiting + granted - started as waiting, started as running,
            open_until as next_probe, case when open_until is not null then cause end as cause
        from lateack.allowances where name = l.name and (granted + waiting > 0 or open_until is not null)
        order by open_until is null, waiting desc, line limit 10) busiest), '[]')
from lateack.limits l left join lateack.allowances a on a.name = l.name
group by l.name order by l.name;

-- Claims. A statement serves a whole group of casts, and takes an array for each
-- column. An array that would hold only empty values is passed as null. The arrays
-- are unnested in a select list, because in a from clause each would be copied first.

-- name: claim_new
-- Records and claims casts that have no row. Follow it with find_endings.
insert into lateack.unfinished (queue, id, token, method, digest, body, envelope, stage, stage_list,
    key, grp, parent, callers, reused_id, progress, data, state, owner, seq, cancel, history)
select queue, id, token, method, digest, coalesce(body, ''), envelope, stage, nullif(stage_list, 0),
    nullif(key, ''), nullif(grp, ''), nullif(parent, ''), nullif(caller, ''), nullif(reused_id, ''), nullif(progress, ''), data,
    'running', $16, 1, lateack.group_cancel(nullif(grp, '')), lateack.noted('{}', lateack.entry('started', 0, stage, null))
from (select
    unnest($1::text[]) as queue, unnest($2::text[]) as id, unnest($3::bigint[]) as token, unnest($4::text[]) as method,
    unnest($5::bytea[]) as digest, unnest($6::bytea[]) as body, unnest($7::text[]) as envelope, unnest($8::text[]) as stage,
    unnest($9::bigint[]) as stage_list, unnest($10::text[]) as key, unnest($11::text[]) as grp, unnest($12::text[]) as parent,
    unnest($13::text[]) as caller, unnest($14::text[]) as reused_id, unnest($15::text[]) as progress, unnest($17::bytea[]) as data) o
on conflict (id, queue) do nothing
returning token, coalesce(cancel, ''), created_at;

-- name: claim_expected
-- The same for casts whose row is a placeholder that a join left.
update lateack.unfinished c set token = o.token, method = o.method, digest = o.digest, body = coalesce(o.body, ''),
    envelope = o.envelope, stage = o.stage, stage_list = nullif(o.stage_list, 0),
    key = nullif(o.key, ''), grp = nullif(o.grp, ''), parent = nullif(o.parent, ''), callers = nullif(o.caller, ''),
    reused_id = nullif(o.reused_id, ''), progress = nullif(o.progress, ''), data = o.data,
    state = 'running', owner = $16, seq = 1, cancel = lateack.group_cancel(nullif(o.grp, '')),
    history = lateack.noted('{}', lateack.entry('started', 0, o.stage, null)), created_at = now(), updated_at = now()
from (select
    unnest($1::text[]) as queue, unnest($2::text[]) as id, unnest($3::bigint[]) as token, unnest($4::text[]) as method,
    unnest($5::bytea[]) as digest, unnest($6::bytea[]) as body, unnest($7::text[]) as envelope, unnest($8::text[]) as stage,
    unnest($9::bigint[]) as stage_list, unnest($10::text[]) as key, unnest($11::text[]) as grp, unnest($12::text[]) as parent,
    unnest($13::text[]) as caller, unnest($14::text[]) as reused_id, unnest($15::text[]) as progress, unnest($17::bytea[]) as data) o
where lateack.is_cast(c.id, c.queue, o.id, o.queue) and c.state = 'expected'
returning c.token, coalesce(c.cancel, ''), c.created_at;

-- name: amend
-- Says what a claimed cast is, once its message could be mapped. A repeat changes nothing, so it leaves the fence as it is.
update lateack.unfinished set method = $5, digest = $6, envelope = $7, key = nullif($8, ''), grp = nullif($9, ''),
    stage = $10, stage_list = nullif($11::bigint, 0), data = $12, cancel = coalesce(cancel, lateack.group_cancel(nullif($9, '')))
where id = $2 and queue = $1 and token = $3 and seq = $4
returning true, coalesce(cancel, '');

-- name: forget_callers
update lateack.unfinished set callers = null where id = $2 and queue = $1 and token = $3 and seq = $4 returning true;

-- name: add_callers
-- Remembers each caller of a cast that is still to be answered, up to the latest few hundred.
update lateack.unfinished c set callers = right(concat_ws(E'\n', c.callers, o.caller), 65536)
from (select
    unnest($1::text[]) as queue, unnest($2::text[]) as id, unnest($3::text[]) as method, unnest($4::bytea[]) as digest,
    unnest($5::text[]) as caller) o
where lateack.is_cast(c.id, c.queue, o.id, o.queue) and o.caller <> '' and c.state not in ('dead', 'expected')
    and lateack.same_message(c.digest, c.method, o.digest, o.method)
    and o.caller <> all(string_to_array(coalesce(c.callers, ''), E'\n'));

-- name: claim_known
-- Claims casts that are due, and if $10 is true those whose owner has died. $9 is
-- the new owner. A held cast whose time has come gives up the places that it was
-- still waiting in, and one whose owner died its permits. Follow it with take_over_from_copy, read_known and find_endings.
with claimed as (
    update lateack.unfinished c set state = 'running', owner = $9, token = o.token, seq = c.seq + 1,
        due_at = null, resumable = false, updated_at = now(),
        crashes    = c.crashes + (c.state = 'running')::int,
        method     = coalesce(nullif(c.method, ''), o.method),
        stage      = coalesce(nullif(c.stage, ''), o.stage),
        stage_list = case when c.stage = '' then nullif(o.stage_list, 0) else c.stage_list end,
        cancel     = case when c.ending is null then coalesce(c.cancel, lateack.group_cancel(c.grp)) end,
        uncertain  = c.uncertain or c.state = 'running',
        history    = lateack.noted(c.history, lateack.entry(case when c.seq = 0 then 'started' else 'resumed' end, c.attempt,
            coalesce(nullif(c.stage, ''), o.stage), case when c.state = 'running' then 'its owner died' end))
    from (select
        unnest($1::text[]) as queue, unnest($2::text[]) as id, unnest($3::bigint[]) as token, unnest($4::text[]) as method,
        unnest($5::bytea[]) as digest, unnest($6::text[]) as stage, unnest($7::bigint[]) as stage_list, unnest($8::boolean[]) as only_new) o
    where lateack.is_cast(c.id, c.queue, o.id, o.queue) and not o.only_new and lateack.same_message(c.digest, c.method, o.digest, o.method)
        and case
            when c.state = 'running' then $10 and c.owner <> $9 and not lateack.alive(c.owner)
            else c.state in ('queued', 'retrying', 'held') and c.due_at <= clock_timestamp() end
    returning c.id, c.queue)
delete from lateack.places p using claimed c
where lateack.is_cast(p.id, p.queue, c.id, c.queue) and (p.granted is not true or p.started);

-- name: take_over_from_copy
-- A message whose cast is running or not due is usually a surplus copy, and handing those
-- back would make them pile up. But it could be the only one. So the ledger undertakes to
-- resume the cast, now or after the transition that its owner makes, and the message can be acked.
update lateack.unfinished c set resumable = true
from (select
    unnest($1::text[]) as queue, unnest($2::text[]) as id, unnest($3::bigint[]) as token, unnest($4::text[]) as method,
    unnest($5::bytea[]) as digest) o
where lateack.is_cast(c.id, c.queue, o.id, o.queue) and c.token <> o.token and not c.resumable and c.state in ('queued', 'retrying', 'running')
    and lateack.same_message(c.digest, c.method, o.digest, o.method);

-- name: read_known
-- Says how unfinished casts stand. Finding our token on a running one is the grant
-- of the claim, so an earlier try whose answer was lost counts too. The body is left
-- out if its digest shows that the message has the same.
select o.token, mine, not lateack.same_message(c.digest, c.method, o.digest, o.method), c.state,
    coalesce(date_part('epoch', c.due_at - clock_timestamp()), 0),
    c.id, c.method, coalesce(c.key, ''), coalesce(c.grp, ''), coalesce(c.parent, ''),
    case when mine and c.digest <> substr(sha256(c.body), 1, 16) then c.body end, case when mine then c.envelope else '' end,
    c.stage, c.attempt, c.visit, c.crashes, c.mourned, coalesce(c.progress, ''), coalesce(c.error, ''),
    coalesce(c.committed, ''), coalesce(c.amendments, ''), coalesce(c.ending, ''), c.uncertain, c.created_at,
    (select stages from lateack.stage_lists where id = c.stage_list),
    case when mine then c.data end, case when mine then c.outputs end, case when not mine then c.result end,
    coalesce(c.callers, ''), coalesce(c.cancel, ''), c.seq, coalesce(c.pending = 0, false),
    c.linked and coalesce((select granted from lateack.places where id = c.id and queue = c.queue and purpose = 'key'), false)
from (select
    unnest($1::text[]) as queue, unnest($2::text[]) as id, unnest($3::bigint[]) as token, unnest($4::text[]) as method,
    unnest($5::bytea[]) as digest) o
join lateack.unfinished c on lateack.is_cast(c.id, c.queue, o.id, o.queue),
lateral (select c.token = o.token and c.state = 'running') m (mine);

-- name: find_endings
-- Returns the casts that have ended, and deletes any row that a duplicate has just made for one.
--
-- This has to be a statement of its own, after the claims. A duplicate's insert waits
-- for the transaction that is ending its cast, and then succeeds, because that has
-- deleted the row. The insert's snapshot is from before it waited, and misses the ending.
with found as (
    select o.token, o.queue, o.id, not lateack.same_message(e.digest, e.method, o.digest, o.method) as conflict,
        e.state, e.stage, e.attempt, e.visit, e.error, e.expired, e.callers, e.result
    from (select
        unnest($1::text[]) as queue, unnest($2::text[]) as id, unnest($3::bigint[]) as token, unnest($4::text[]) as method,
        unnest($5::bytea[]) as digest) o
    join lateack.endings e on lateack.is_cast(e.id, e.queue, o.id, o.queue)),
taken_back as (delete from lateack.unfinished c using found f where lateack.is_cast(c.id, c.queue, f.id, f.queue))
select token, conflict, state, stage, attempt, visit, coalesce(error, ''), expired is true, coalesce(callers, ''), result from found;

-- name: claim_resumable
-- Claims, for the owner $3, a cast of the queue $1 for each of the tokens $2, as far as
-- any wait in the ledger and are due. It passes over the casts with the queues $4 and the
-- ids $5, and returns the columns of read_known.
with due as (
    select id, queue, row_number() over () as n
    from (select id, queue from lateack.unfinished where queue = $1 and resumable and due_at <= statement_timestamp()
            and (queue, id) not in (select unnest($4::text[]), unnest($5::text[]))
        order by due_at limit cardinality($2::bigint[]) for update skip locked) locked),
claimed as (
    update lateack.unfinished c set state = 'running', owner = $3, token = ($2::bigint[])[due.n], seq = c.seq + 1,
        due_at = null, resumable = false, updated_at = now(),
        cancel  = case when c.ending is null then coalesce(c.cancel, lateack.group_cancel(c.grp)) end,
        history = case when lateack.is_suspect(c.crashes) then c.history -- it may only be put off again
            else lateack.noted(c.history, lateack.entry(case when c.seq = 0 then 'started' else 'resumed' end, c.attempt, c.stage, null)) end
    from due where lateack.is_cast(c.id, c.queue, due.id, due.queue)
    returning c.*),
left_lines as (delete from lateack.places p using claimed c where c.linked and lateack.is_cast(p.id, p.queue, c.id, c.queue) and p.granted is not true)
select c.token, true, false, c.state, 0::float8,
    c.id, c.method, coalesce(c.key, ''), coalesce(c.grp, ''), coalesce(c.parent, ''), c.body, c.envelope,
    c.stage, c.attempt, c.visit, c.crashes, c.mourned, coalesce(c.progress, ''), coalesce(c.error, ''),
    coalesce(c.committed, ''), coalesce(c.amendments, ''), coalesce(c.ending, ''), c.uncertain, c.created_at,
    (select stages from lateack.stage_lists where id = c.stage_list),
    c.data, c.outputs, null::bytea,
    coalesce(c.callers, ''), coalesce(c.cancel, ''), c.seq, coalesce(c.pending = 0, false),
    c.linked and coalesce((select granted from lateack.places where id = c.id and queue = c.queue and purpose = 'key'), false)
from claimed c;

-- name: next_resumable
-- Locks the cast that claim_resumable would take first. $2 and $3 are the casts to pass over.
select id from lateack.unfinished where queue = $1 and resumable and due_at <= statement_timestamp()
    and (queue, id) not in (select unnest($2::text[]), unnest($3::text[]))
order by due_at limit 1 for update skip locked;

-- name: count_resumable
-- Counts, up to $2 for each of the queues $1, the casts that claim_resumable would take,
-- and says how long it is until the next is due. $3 and $4 are the casts to pass over.
select name,
    (select count(*) from (
        select from lateack.unfinished where queue = name and resumable and due_at <= statement_timestamp()
            and (queue, id) not in (select unnest($3::text[]), unnest($4::text[]))
        order by due_at limit $2) due),
    coalesce((select least(due_at - statement_timestamp(), '1 hour') from lateack.unfinished
        where queue = name and resumable and due_at > statement_timestamp() order by due_at limit 1), '1 hour')
from unnest($1::text[]) name;

-- name: may_be_pruned
-- Whether a cast of the queue $1 that was recorded at $2 may since have ended and been forgotten.
select exists (select from lateack.queues where name = $1 and pruned_until >= $2);

-- name: lock_groups_shared
-- A claim reads whether its group is cancelled under this lock. See mark_group_cancelled.
select pg_advisory_xact_lock_shared(1818326119, 1);

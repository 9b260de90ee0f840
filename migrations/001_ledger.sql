create schema if not exists lateack;

create table lateack.migrations (
    version    int primary key,
    -- The oldest schema version whose binaries still work after this migration.
    works_from int not null,
    applied_at timestamptz not null default now()
);

-- One row a cast. A transition between stages changes no indexed column, and the
-- fill factor leaves each row's next version room on its page, so it writes to no index.
create table lateack.casts (
    created_at timestamptz not null default now(),
    id         text collate "C" not null,
    queue      text collate "C" not null,
    method     text not null default '',
    key        text collate "C",
    grp        text collate "C",
    parent     text collate "C",
    digest     bytea, -- of the body; null until a message has arrived
    body       bytea, -- body, envelope, data and outputs are cleared by an ending
    envelope   text,  -- JSON: headers, predecessors, deadline
    reply      text,  -- JSON Lines: where callers wait
    reused_id  text,  -- on a letter whose message reused this known id

    -- queued, held, running, retrying, dead, done, failed, cancelled; or
    -- expected, for a predecessor that a join named before it arrived.
    state      text collate "C" not null,
    owner      bigint,
    token      bigint not null default 0, -- token and seq are the fence
    seq        int not null default 0,
    attempt    int not null default 0, -- failed tries of this stage
    visit      int not null default 0, -- committed runs of any stage
    crashes    int not null default 0, -- owners that died since the last finished try
    updated_at timestamptz not null default now(),
    due_at     timestamptz,
    ended_at   timestamptz,
    stage      text not null default '',
    error      text,
    cause      text,   -- a dead letter's error, with ids and numbers stripped
    cancel     text,   -- why the cast is to be cancelled, once its owner can
    ticket     bigint, -- 0 holds the key; higher numbers wait for it, lowest first
    pending    int,    -- predecessors not yet done; null if it has not joined
    awaited    boolean not null default false, -- some join names this cast
    mourned    boolean not null default false, -- its on-dead follow-ups have been sent
    progress   text,   -- JSON: the consumer's bookkeeping
    data       bytea,  -- null while it is still the body
    outputs    bytea,
    result     bytea,
    history    text[] not null default '{}',
    primary key (id, queue)
) with (fillfactor = 45, autovacuum_vacuum_scale_factor = 0.02, autovacuum_analyze_scale_factor = 0.05,
    autovacuum_vacuum_cost_limit = 1000, vacuum_truncate = off); -- truncating would lock the writers out

-- An ending clears these, which for most casts is too soon to repay compressing them.
alter table lateack.casts alter body set storage external, alter data set storage external, alter outputs set storage external;

create index casts_live on lateack.casts (queue, state, due_at) where ended_at is null;
create index casts_ended on lateack.casts (queue, ended_at) where ended_at is not null;
create index casts_unsuccessful on lateack.casts (queue, state, ended_at) where state in ('failed', 'cancelled');
create index casts_key on lateack.casts (key, queue, ticket) where key is not null;
create unique index casts_key_holder on lateack.casts (key, queue) where ticket = 0;
create index casts_group on lateack.casts (grp) where grp is not null;
create index casts_parent on lateack.casts (parent) where parent is not null;
create index casts_cancelling on lateack.casts (owner) where cancel is not null and owner is not null;
create index casts_called on lateack.casts (queue) where reply is not null and ended_at is null;
create sequence lateack.tickets;

-- The edges of joins, kept until the waiter ends.
create table lateack.waits (
    id     text collate "C" not null,
    queue  text collate "C" not null,
    waiter text collate "C" not null,
    primary key (id, queue, waiter)
);
create index waits_waiter on lateack.waits (waiter, queue);

-- What is yet to be published. A 'cast' row sends the cast as the ledger has it,
-- a 'reply' row sends its ending to its caller, and a 'message' row is whole.
create table lateack.outbox (
    serial   bigint generated always as identity primary key,
    due_at   timestamptz not null default clock_timestamp(),
    tries    int not null default 0,
    kind     text not null default 'cast',
    queue    text collate "C" not null,
    id       text collate "C" not null,
    method   text,
    body     bytea,
    envelope text
) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000, vacuum_truncate = off);
create index outbox_due on lateack.outbox (due_at);
create index outbox_cast on lateack.outbox (id, queue);

create table lateack.cancelled_groups (
    grp        text collate "C" primary key,
    created_at timestamptz not null default now()
);

-- Every queue that a consumer of this ledger has served.
create table lateack.queues (
    name      text collate "C" primary key,
    home      text not null, -- the broker queue that its casts are sent to
    paused    boolean not null default false,
    pipelines jsonb not null default '{}' -- method: [stage, ...]
);

-- Transitions by the minute, for plots. Consumers add to it every few seconds,
-- so a crash loses the latest counts.
create table lateack.activity (
    minute   timestamptz not null,
    queue    text collate "C" not null,
    state    text not null,
    casts    bigint not null,
    primary key (minute, queue, state)
);

create table lateack.consumers (
    id         bigint primary key,
    name       text not null,
    slots      jsonb not null, -- queue: slots
    witnessed  boolean not null, -- holds the session lock on its id
    lease      interval not null,
    started_at timestamptz not null default now(),
    beat_at    timestamptz not null default now()
);

-- Whether a consumer may still be running. The lock is probed shared, so that
-- two probes do not take each other for the owner.
create function lateack.alive(consumer bigint) returns boolean language sql as $$
    select exists (select from lateack.consumers c where c.id = consumer and (
        now() < pg_postmaster_start_time() + c.lease
        or now() < c.beat_at + c.lease and not (c.witnessed and pg_try_advisory_xact_lock_shared(c.id))))
$$;

-- Appends to a history, of which the last 100 entries are kept. An entry is
-- tab-separated: Unix milliseconds, event, attempt, stage, detail.
create function lateack.noted(history text[], entry text) returns text[] language sql stable as $$
    select history[cardinality(history) - 98:]
        || ((date_part('epoch', statement_timestamp()) * 1000)::bigint::text || E'\t' || entry)
$$;

create function lateack.entry(event text, attempt int, stage text, detail text) returns text language sql stable as $$
    select event || E'\t' || attempt::text || E'\t' || stage || E'\t' || coalesce(detail, '')
$$;

-- Deciding who has a key takes this lock in an earlier statement, so that the
-- deciding one sees what the previous holder of the lock did.
create function lateack.key_lock(queue text, key text) returns int language sql immutable as $$
    select hashtext(queue || '/' || key)
$$;

-- Gives a cast its key, or else holds it at the back of the key's line.
-- Returns null if the fence refuses.
create function lateack.take_key(q text, cast_id text, k text, tok bigint, sq int, due timestamptz) returns boolean
language plpgsql set enable_seqscan = off as $$
declare
    free boolean;
begin
    perform pg_advisory_xact_lock(1818326117, lateack.key_lock(q, k));
    free := not exists (select from lateack.casts where key = k and queue = q and ticket = 0);
    update lateack.casts set seq = seq + 1, key = k, updated_at = now(),
        ticket  = case when free then 0 else nextval('lateack.tickets') end,
        state   = case when free then state else 'held' end,
        owner   = case when free then owner end,
        due_at  = case when not free then due end,
        history = case when free then history else lateack.noted(history, lateack.entry('held', attempt, stage, 'for its key')) end
    where id = cast_id and queue = q and token = tok and seq = sq and cancel is null;
    if not found then
        return null;
    end if;
    if not free and due is not null then
        insert into lateack.outbox (queue, id, due_at) values (q, cast_id, due);
    end if;
    return free;
end $$;

-- Sends a held cast back to the broker.
create function lateack.wake(q text, cast_id text, with_key boolean) returns void
language plpgsql set enable_seqscan = off as $$
begin
    update lateack.casts set state = 'queued', due_at = now(), updated_at = now(),
        ticket = case when with_key then 0 end,
        history = lateack.noted(history, lateack.entry('woken', attempt, stage, null))
    where id = cast_id and queue = q;
    insert into lateack.outbox (queue, id) values (q, cast_id);
end $$;

-- The consequences of a transition commit with it, whoever made it: the key goes
-- to its next waiter, joins count the ending, and a caller is answered. A join
-- whose predecessor ended badly is only marked and woken; its consumer cancels
-- it, so that a long chain does not recurse here.
create function lateack.after_transition() returns trigger
language plpgsql set enable_seqscan = off as $$
declare
    waiting text;
    ready   boolean;
begin
    if old.ticket = 0 and new.ticket is null then
        perform pg_advisory_xact_lock(1818326117, lateack.key_lock(new.queue, new.key));
        select id into waiting from lateack.casts
        where key = new.key and queue = new.queue and ticket > 0 order by ticket limit 1 for update;
        if found then
            perform lateack.wake(new.queue, waiting, true);
        end if;
    end if;
    if new.ended_at is not null and new.awaited then
        for waiting in select waiter from lateack.waits where id = new.id and queue = new.queue order by waiter loop
            update lateack.casts set pending = pending - 1,
                cancel = coalesce(cancel, case when new.state <> 'done' then format('predecessor %s ended as %s', new.id, new.state) end)
            where id = waiting and queue = new.queue
            returning state = 'held' and (pending = 0 or cancel is not null) into ready;
            if ready then
                perform lateack.wake(new.queue, waiting, false);
            end if;
        end loop;
    end if;
    if new.ended_at is not null and new.pending is not null then
        delete from lateack.waits where waiter = new.id and queue = new.queue;
    end if;
    if new.reply is not null and (new.ended_at is not null or new.state = 'dead') then
        insert into lateack.outbox (kind, queue, id) values ('reply', new.queue, new.id);
    end if;
    return null;
end $$;

create trigger after_transition after update of state on lateack.casts for each row
when ((old.ticket = 0 or new.awaited or new.pending is not null or new.reply is not null)
    and old.state <> new.state and new.state not in ('running', 'held'))
execute function lateack.after_transition();

create function lateack.announce() returns trigger language plpgsql as $$
begin
    perform pg_notify('lateack', 'outbox');
    return null;
end $$;

create trigger announce after insert on lateack.outbox for each row execute function lateack.announce();

-- Records a cast as queued and puts it in the outbox. A repeat changes nothing.
-- Returns false if the id is known with another method or body.
create function lateack.enqueue(q text, cast_id text, meth text, payload bytea, env text, k text, g text, par text, delay interval)
returns boolean language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
declare
    doom text := (select 'its group was cancelled' from lateack.cancelled_groups where grp = g);
    due timestamptz := clock_timestamp() + case when doom is null then delay else '0' end;
    sum bytea := substr(sha256(payload), 1, 16);
begin
    insert into lateack.casts as c (queue, id, method, digest, body, envelope, key, grp, parent, cancel, state, due_at, history)
    values (q, cast_id, meth, sum, payload, env, nullif(k, ''), nullif(g, ''), nullif(par, ''), doom, 'queued', due,
        lateack.noted('{}', lateack.entry('queued', 0, '', null)))
    on conflict (id, queue) do update
    set (method, digest, body, envelope, key, grp, parent, cancel, state, due_at, history, created_at, updated_at) =
        (meth, sum, payload, env, excluded.key, excluded.grp, excluded.parent, doom, 'queued', due, excluded.history, now(), now())
    where c.state = 'expected';
    if found then
        insert into lateack.outbox (queue, id, due_at) values (q, cast_id, due);
        return true;
    end if;
    return exists (select from lateack.casts where id = cast_id and queue = q
        and (digest is null or digest = sum and (meth = '' or method in ('', meth))));
end $$;

-- Casts inside the caller's transaction, and returns the cast's id.
create function lateack.cast(
    queue text, method text, data jsonb default 'null',
    id text default null, key text default null, group_name text default null, after text[] default null,
    delay interval default '0', deadline timestamptz default null, meta jsonb default null
) returns text language plpgsql as $$
declare
    body bytea := convert_to(coalesce(data, 'null')::text, 'UTF8');
    problem text;
    not_before timestamptz;
begin
    id := coalesce(id, replace(gen_random_uuid()::text, '-', ''));
    select format('the %s must be 1 to %s bytes with no control character', what, most) into problem
    from (values ('queue', coalesce(queue, ''), 200), ('id', id, 255), ('method', nullif(method, ''), 255),
            ('key', nullif(key, ''), 255), ('group', nullif(group_name, ''), 255)
        union all select 'id of a predecessor', coalesce(a, ''), 255 from unnest(after) a) n (what, name, most)
    where octet_length(name) not between 1 and most or name ~ '[[:cntrl:]]' limit 1;
    problem := coalesce(problem, case
        when queue like 'amq.%' then 'RabbitMQ reserves queue names that start with amq.'
        when length(body) > 4194304 then format('the body is %s bytes; the limit is 4194304', length(body))
        when octet_length(array_to_string(after, '')) > 4194304 then 'the list of predecessors is over 4194304 bytes'
        when jsonb_typeof(meta) <> 'object' or octet_length(meta::text) > 65536 then 'the meta must be an object of at most 65536 bytes'
        when exists (select from jsonb_object_keys(meta) k where k ~ '^(lateack-|B?CC$|x-(first-|last-)?death)') then 'the meta has a reserved header'
        when delay not between '0' and '3650 days' then 'the delay must be from zero to ten years'
        when deadline not between '1970-01-01' and '9999-01-01' then 'the deadline is out of range'
    end);
    if problem is not null then
        raise invalid_parameter_value using message = 'lateack.cast: ' || problem;
    end if;
    -- A consumer has to see a join or a deadline before the delay is over, so it keeps the delay too.
    if delay > '0' and (after is not null or deadline is not null) then
        not_before := clock_timestamp() + delay;
        delay := '0';
    end if;
    if not lateack.enqueue(queue, id, coalesce(method, ''), body, jsonb_build_object(
        'content_type', 'application/json', 'key', key, 'group', group_name, 'after', after, 'deadline', deadline, 'meta', meta,
        'not_before', not_before)::text,
        key, group_name, null, coalesce(delay, '0'))
    then
        raise unique_violation using message = format('lateack.cast: queue %s already has a different cast with the id %s', queue, id);
    end if;
    return id;
end $$;

insert into lateack.migrations (version, works_from) values (1, 1);

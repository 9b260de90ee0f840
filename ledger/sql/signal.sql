-- Signals. The rules are the functions under SIGNALS in the migration.

-- name: signal
select lateack.record_signal($1, $2, $3, $4);

-- name: await_signal
select verdict, detail
from lateack.await_signal($1, $2, $3, $4, $5, $6, case when $7::interval > '0' then $7 end, $8, $9);

-- name: prune_signals
-- Looks at a batch of the queue $1's signals that were last checked longer ago than $2. It deletes those that have no cast to take them.
with old as (
    select ctid, exists (select from lateack.unfinished c where c.id = s.id and c.queue = s.queue offset 0) as has_cast
    from lateack.signals s where queue = $1 and checked_at < now() - $2::interval
    order by checked_at limit 2000 for update skip locked),
kept as (update lateack.signals set checked_at = now() where ctid = any(array(select ctid from old where has_cast)))
delete from lateack.signals where ctid = any(array(select ctid from old where not has_cast));

package integration_test

import (
	"fmt"

	"github.com/lateack/lateack/internal/tools/faultproxy"
	"github.com/lateack/lateack/internal/tools/testenv"
	"github.com/lateack/lateack/ledger"
)

func celeryChord(r *celeryRig) {
	r.want(`get(chord([add.s(n, n) for n in range(4)])(total.s()))`, "12")
	r.want(`get((replaced.s(group(add.s(1, 1), add.s(2, 2))) | total.s())())`, "6")
}

// On rpc://, Celery itself sends the result of such a task to the wrong process.
func celeryReplacedByItself(r *celeryRig) {
	r.want(`get(polling.delay("polling"))`, "'fourth time'")
}

func celeryFailedChord(r *celeryRig) {
	name := "part-" + r.queue // the backends share a folder
	r.send(fmt.Sprintf(`chord([add.s(1, 1), fragile.s(5, %q).set(task_id="part")])(total.s("failed-chord"))`, name))
	r.want(`get(app.AsyncResult(sent.id))`, "ChordError: ...") // sent itself would raise its part's exception
	r.await("part", ledger.Dead)
	r.write(name+".mended", "")
	r.replay("part", ledger.ReplayOptions{})
	r.await("part", ledger.Done)
	r.want(`app.AsyncResult("part").state, app.AsyncResult(sent.id).state`, "('SUCCESS', 'FAILURE')")
	equal(r.t, "runs of the chord's body", r.runs("failed-chord"), 0)
}

func celerySignals(r *celeryRig) {
	r.want(`get(start_signals.delay())`, "['celeryd_init', 'worker_init', 'celeryd_after_setup', 'worker_process_init', 'worker_ready']")
	r.await(r.send(`describe.delay("signalling")`), ledger.Done)
	r.await(r.send(`fragile.delay(0, "signalling")`), ledger.Dead)
	for signal, want := range map[string]int{"task_prerun": 2, "task_postrun": 2, "task_success": 1, "task_failure": 1} {
		equal(r.t, signal, r.runs(signal), want)
	}
}

func celeryBeat(r *celeryRig) {
	r.command(r.python.path, "-m", "celery", "--app", "proj", "beat", "--scheduler", "celery.beat:Scheduler").Start()
	r.awaitRuns("tick", 2)
}

func celeryReplay(r *celeryRig) {
	name := "replay-" + r.queue // the backends share a folder
	id := r.send(fmt.Sprintf(`fragile.delay(7, %q)`, name))
	letter := r.awaitCause(id, ledger.Dead, "ValueError: it broke\nTraceback")
	equal(r.t, "the letter's method", letter.Method, "tasks.fragile")
	r.want(`get(sent)`, "ValueError: it broke")

	r.write(name+".mended", "")
	r.replay(id, ledger.ReplayOptions{})
	equal(r.t, "the result in the ledger", string(r.await(id, ledger.Done).Result), "7")
	r.want(`app.AsyncResult(sent.id).result`, "7")
	equal(r.t, "follow-ups, for a failure that Celery stored itself", len(r.children(id)), 0)
}

func celeryReplayedChain(r *celeryRig) {
	last := r.send(`(noted.s(1, "before-break") | fragile.s("chain").set(task_id="broken-link") | add.s(10))()`)
	r.await("broken-link", ledger.Dead)
	r.want(`get(sent)`, "ValueError: it broke")
	r.write("chain.mended", "")
	r.replay("broken-link", ledger.ReplayOptions{})
	r.await(last, ledger.Done)
	r.want(`get(app.AsyncResult(sent.id))`, "11")
	equal(r.t, "runs of the first task", r.runs("before-break"), 1)
}

func celeryEditedReplay(r *celeryRig) {
	id := r.send(`add.apply_async((1, "two"), serializer="pickle")`)
	r.awaitCause(id, ledger.Dead, "TypeError")
	r.replay(id, ledger.ReplayOptions{Data: []byte(`{"args": [1, 2], "kwargs": null}`)})
	r.awaitCause(id, ledger.Dead, "its kwargs a mapping")
	r.replay(id, ledger.ReplayOptions{Data: []byte(`{"args": [1, 2], "kwargs": {}}`)})
	r.await(id, ledger.Done)
	r.want(`get(app.AsyncResult(sent.id))`, "3")
}

func celeryDuplicate(r *celeryRig) {
	const task = `gated.apply_async((1, "duplicate"), task_id="duplicate")`
	r.send(task)
	r.awaitRuns("duplicate", 1)
	r.send(task)
	r.write("duplicate.open", "")
	r.await("duplicate", ledger.Done)
	r.send(task)

	// With other arguments it is another task, and comes behind the duplicates.
	r.send(`gated.apply_async((2, "duplicate-id"), task_id="duplicate")`)
	r.write("duplicate-id.open", "")
	r.awaitRuns("duplicate-id", 1)
	equal(r.t, "runs", r.runs("duplicate"), 1)
	equal(r.t, "casts under a derived id", len(r.children("duplicate")), 1)
}

// There are more countdowns than slots, so they could not all be recorded if each kept its message unacked.
func celeryCountdowns(r *celeryRig) {
	var ids []string
	for range 6 {
		ids = append(ids, r.send(`add.apply_async((1, 2), countdown=3600)`))
	}
	ids = append(ids, r.send(`add.apply_async((1, 2), eta=datetime.datetime.utcnow() + datetime.timedelta(hours=1))`))
	for _, id := range ids {
		c := r.await(id, ledger.Queued)
		equal(r.t, "its last event", c.History[len(c.History)-1].Detail, "delayed")
	}
	r.want(`get(add.delay(1, 2))`, "3")
}

func celeryKey(r *celeryRig) {
	r.send(`gated.delay(1, "first-of-key", tenant="acme")`)
	r.awaitRuns("first-of-key", 1)
	second := r.send(`noted.delay(2, "second-of-key", tenant="acme")`)
	equal(r.t, "the key of the held cast", r.await(second, ledger.Held).Key, "acme")
	r.write("first-of-key.open", "")
	r.want(`get(sent)`, "2")
}

func celeryCancel(r *celeryRig) {
	id := r.send(`gated.delay(1, "cancelled")`)
	r.awaitRuns("cancelled", 1)
	_, err := r.ledger.Cancel(r.t.Context(), r.queue, id)
	r.must(err)
	r.await(id, ledger.Cancelled)
	r.want(`sent.state`, "'PENDING'")
}

func celeryPlainRetry(r *celeryRig) {
	id := r.send(`retried.apply_async((1, 3600), link=add.s(1), link_error=note_error.s("unused"), time_limit=600)`)
	equal(r.t, "failed tries", r.awaitCause(id, ledger.Retrying, "KeyError('not yet')").Attempt, 1)
	r.want(`sent.state`, "'RETRY'")
	equal(r.t, "task_retry signals", r.runs(id+".task_retry"), 1)

	_, err := r.ledger.Retry(r.t.Context(), ledger.Filter{Queue: r.queue, IDs: []string{id}})
	r.must(err)
	equal(r.t, "the retries that the task saw", string(r.await(id, ledger.Done).Result), "1")
}

func celeryChangedRetry(r *celeryRig) {
	id := r.send(`retried_with.delay({"args": ["new"]})`)
	r.want(`get(sent)[0]`, "'new'")
	r.await(id, ledger.Done)
	equal(r.t, "casts under a derived id", len(r.children(id)), 1)

	r.send(`retried_quietly.delay("quiet-retry")`)
	r.awaitRuns("quiet-retry", 2)
}

// The pipeline allows four tries, and the task asks for more. Its caller must not be left waiting.
func celerySpentAttempts(r *celeryRig) {
	id := r.send(`retried.apply_async([2], retries=-10, link_error=note_error.s("spent"))`)
	r.want(`get(sent)`, "WorkerLostError: KeyError('not yet')")
	equal(r.t, "tries", r.await(id, ledger.Dead).Attempt, 4)
	r.awaitRuns("spent.WorkerLostError", 1)
}

func celeryBrokenHook(r *celeryRig) {
	r.awaitCause(r.send(`badly_hooked.delay("hooked")`), ledger.Dead, "the hook broke")
	equal(r.t, "runs", r.runs("hooked"), 1)
}

func celeryBackendOutage(r *celeryRig) {
	id := r.send(`stored_late.delay()`)
	r.awaitCause(id, ledger.Retrying, "the backend is away")
	r.write("backend.back", "")
	r.await(id, ledger.Done)
	r.want(`get(sent)`, "'stored'")
}

// Only the process that runs relay goes through the proxy.
func celeryBrokerOutage(r *celeryRig, proxy *faultproxy.Proxy, consumer *testenv.Process) {
	r.want(`get((relay.s(1) | add.s(1))())`, "2")
	proxy.Refuse()
	r.send(`(relay.s(2).set(task_id="relay") | add.s(2))()`)
	cliAwaitText(r.t, consumer.Stderr, "waiting for the broker, to send tasks.add")
	r.want(`sent.state`, "'PENDING'")
	proxy.Heal()
	r.want(`get(sent)`, "4")
	equal(r.t, "failed tries", r.await("relay", ledger.Done).Attempt, 0)
}

func celeryOtherStages(r *celeryRig) {
	equal(r.t, "the last stage's output", string(r.await(r.send(`total.delay([1, 2])`), ledger.Done).Result), `{"total":3}`)
	r.want(`get(sent)`, "3")
	r.want(`get(total.delay([]))`, "WorkerLostError: nothing to add")

	id := r.send(`total.delay([13])`)
	equal(r.t, "the stage that failed", r.await(id, ledger.Dead).Stage, "after")
	r.want(`get(sent)`, "13")
}

func celeryEndings(r *celeryRig) {
	r.awaitCause(r.send(`rejecting.delay("rejected", requeue=False)`), ledger.Dead, "not for me")
	r.awaitCause(r.send(`app.send_task("tasks.missing")`), ledger.Dead, "no such task")
	r.awaitCause(r.send(`add.apply_async((1, 2), serializer="private")`), ledger.Dead, "ContentDisallowed")
	r.awaitCause(r.send(`add.apply_async((1, 2), headers={"eta": "soon"})`), ledger.Dead, "soon")
	r.awaitCause(r.send(`endless.apply_async(time_limit=0.5)`), ledger.Dead, "TimeLimitExceeded")
	expired := r.send(`add.apply_async((1, 2), headers={"expires": "2020-01-01T00:00:00"})`)
	r.awaitCause(expired, ledger.Failed, "expired")
	equal(r.t, "task_revoked signals", r.runs(expired+".task_revoked"), 1)

	large := r.send(`describe.delay("x" * 70_000)`)
	equal(r.t, "the ledger's copy of a large result", string(r.await(large, ledger.Done).Result), "null")
	r.want(`len(get(sent))`, "70002")
}

func celeryDjango(r *celeryRig) {
	r.want(`app.conf.task_queue_max_priority = 5`, "None") // the broker refuses a caller that declares the queue otherwise
	r.want(`[get(app.send_task("shop.tasks.place", [item], priority=3)) for item in ("tea", "cake")]`, "[[1, False], [2, False]]")
	r.want(`get(app.send_task("shop.tasks.transport_options"))`, "{'max_retries': 5, 'confirm_publish': True}")
	r.want(`get(app.send_task("shop.tasks.endless"))`, "SoftTimeLimitExceeded: ...")
}

// No pipeline of this queue runs Celery, so lateack answers its callers.
func celeryWithoutCelery(r *celeryRig) {
	r.want(fmt.Sprintf(`app.conf.task_queues = [Queue(%q, queue_arguments={"x-queue-type": "quorum"})]`, r.queue), "None")
	r.want(`get(app.send_task("app.add", (6, 7)))`, "13")
	r.want(`get(app.send_task("app.subtract", (6, 7)))`, "-1")
	r.want(`get(app.send_task("app.multiply", (6, 7)))`, "NotRegistered: ...")
	r.want(`get(app.send_task("app.add", (6, "seven")))`, `RuntimeError: the cast is dead at stage "add": ...`)
	r.want(`start = time() + 1; get(app.send_task("app.clock", countdown=1)) >= start`, "True")
	r.want(`get(app.send_task("app.add", (6, 7), headers={"expires": "2020-01-01T00:00:00"}))`, "TaskRevokedError: ...")
	r.want(`get(app.send_task("app.add", (6, 7), serializer="pickle"))`, "RuntimeError: not a Celery task that can be run: its arguments are not JSON...")
	r.want(`get((app.signature("app.add", (6, 7)) | app.signature("app.add", (1,)))().parent)`,
		"RuntimeError: not a Celery task that can be run: it has a chain...")
}

func celeryProtocol1(r *celeryRig) {
	r.want(`app.conf.task_protocol = 1; get(add.delay(1, 2))`, "RuntimeError: not a Celery task that can be run: it lacks the headers...")
}

"""An ordinary Celery application. It does not know that lateack exists."""

import os
import time
from pathlib import Path

from celery.backends.filesystem import FilesystemBackend
from celery.exceptions import Reject, SoftTimeLimitExceeded

from celery import Celery, Task, current_app, shared_task, signals


def make_app(queue, backend, folder):
    app = Celery("tasks", broker=os.environ["AMQP_URL"], backend=backend)
    app.conf.update(
        folder=folder,
        task_default_queue=queue,
        result_chord_retry_interval=0.25,
        worker_enable_remote_control=False,
        beat_schedule={"tick": {"task": "tasks.noted", "schedule": 0.25, "args": [0, "tick"]}},
    )
    return app


def file(name):
    return Path(current_app.conf.folder, name)


def note(name):
    """Adds a line to a file, and returns how many it has."""
    with file(name).open("a") as lines:
        lines.write("run\n")
    return len(file(name).read_text().split())


def wait_for(name):
    while not file(name).exists():
        time.sleep(0.05)


@shared_task
def add(x, y):
    return x + y


@shared_task
def total(numbers, name="total"):
    note(name)
    return sum(numbers)


@shared_task
def relay(value):
    return value


@shared_task
def describe(value):
    return repr(value)


@shared_task(rate_limit="1/h")
def clock():
    return time.time()


@shared_task
def noted(value, name, tenant=None):
    note(name)
    return value


@shared_task
def gated(value, name, tenant=None):
    note(name)
    wait_for(name + ".open")
    return value


@shared_task
def fragile(value, name):
    if not file(name + ".mended").exists():
        raise ValueError("it broke")
    return value


@shared_task
def note_error(request, error, traceback, name):
    note(f"{name}.{type(error).__name__}")


@shared_task(bind=True)
def request_field(self, name):
    return self.request.get(name)


@shared_task(bind=True, max_retries=2)
def retried(self, times, countdown=0.1):
    if self.request.retries < times:
        raise self.retry(exc=KeyError("not yet"), countdown=countdown)
    return self.request.retries


@shared_task(autoretry_for=(OSError,), retry_kwargs={"countdown": 0.1})
def autoretried(name):
    if note(name) < 3:
        raise OSError("not yet")
    return "third time"


@shared_task(bind=True)
def retried_with(self, options):
    if self.request.retries == 0:
        raise self.retry(countdown=0.1, **options)
    return [options, self.request.timelimit]


@shared_task(bind=True)
def retried_quietly(self, name):
    if note(name) == 1:
        self.retry(countdown=0.1, throw=False)


@shared_task(bind=True)
def replaced(self, signature):
    return self.replace(self.app.signature(signature))


@shared_task(bind=True)
def polling(self, name):
    if note(name) < 4:
        return self.replace(polling.s(name))
    return "fourth time"


@shared_task
def rejecting(name, requeue):
    if note(name) == 1:
        raise Reject("not for me", requeue=requeue)
    return "taken"


@shared_task
def endless():
    try:
        time.sleep(3600)
    except SoftTimeLimitExceeded:
        return "interrupted"


@shared_task
def fatal():
    os._exit(9)


class Lingering(Task):
    def on_success(self, result, task_id, args, kwargs):
        """Celery calls this after it has sent the next task of a chain, or counted the part of a chord."""
        note(args[-1] + ".lingering")
        wait_for(args[-1] + ".open")


@shared_task(base=Lingering)
def lingering(value, name):
    return value + note(name)


class BadHook(Task):
    def on_success(self, *_):
        raise ValueError("the hook broke")


@shared_task(base=BadHook)
def badly_hooked(name):
    note(name)


class AbsentBackend(FilesystemBackend):
    def store_result(self, *args, **kwargs):
        if not file("backend.back").exists():
            raise ConnectionRefusedError("the backend is away")
        return super().store_result(*args, **kwargs)


class WithAbsentBackend(Task):
    @property
    def backend(self):
        return AbsentBackend(app=self.app, url=self.app.backend.url)


@shared_task(base=WithAbsentBackend)
def stored_late():
    return "stored"


heard = []


@shared_task
def start_signals():
    return heard


def hear_start(signal, **_):
    heard.append(signal.name)


def hear_task(signal, sender, **_):
    if "signalling" in (sender.request.args or ()):
        note(signal.name)


@signals.task_failure.connect
def hear_failure(sender, exception, **_):
    note(f"{sender.name}.{type(exception).__name__}")


@signals.task_retry.connect
@signals.task_revoked.connect
def hear_of_request(signal, request, **_):
    note(f"{request.id}.{signal.name}")


def hear_stop(signal, **_):
    note(signal.name)


for start in (signals.celeryd_init, signals.worker_init, signals.celeryd_after_setup, signals.worker_process_init, signals.worker_ready):
    start.connect(hear_start)
for event in (signals.task_prerun, signals.task_postrun, signals.task_success, signals.task_failure):
    event.connect(hear_task)
for stop in (signals.worker_process_shutdown, signals.worker_shutdown):
    stop.connect(hear_stop)

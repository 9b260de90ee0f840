"""The stages of the conformance suite. stages.js has the same in JavaScript."""

import os

GREEN = "EVENTLET" in os.environ
if GREEN:
    import eventlet

    eventlet.monkey_patch()

import asyncio
import contextlib
import ctypes
import multiprocessing
import resource
import sys
import time
from datetime import datetime, timedelta, timezone
from pathlib import Path

import lateack


def note_start(cast):
    Path(f"{cast.id}.new").write_text(str(os.getpid()))
    os.rename(f"{cast.id}.new", f"{cast.id}.started")


def is_open(cast):
    return Path(f"{cast.id}.open").exists()


@lateack.stage
def echo(cast):
    return cast.data


@lateack.stage
def results(cast):
    return cast.results


@lateack.stage(name="fields")
def some_fields(cast):
    names = ["id", "method", "stage", "attempt", "key", "group", "parent", "is_call", "data", "data_base64", "after"]
    return [getattr(cast, name) for name in names] + [cast.meta.get("colour"), len(cast.idempotency_key)]


@lateack.stage
def trace(cast):
    return cast.trace["traceparent"]


@lateack.stage
def act(cast):
    cast.emit(id=f"{cast.id}/child", method="fields", data=b"\xff\x00")
    is_first = cast.attempt == 1 and "act" not in cast.results
    if cast.id == "finish":
        raise lateack.Finish("early")
    if cast.id == "snooze" and is_first:
        raise lateack.Snooze(0.001, "dozed")
    if cast.id == "goto":
        raise lateack.Goto("results", "jumped")
    if cast.id == "retry-after":
        raise lateack.RetryAfter("busy", 3600)
    if cast.id == "permanent":
        raise lateack.Permanent("look at this")
    if cast.id == "fail":
        raise lateack.Fail("refused")
    if cast.id == "error" or (cast.id == "error-once" and is_first):
        go_wrong()
    if cast.id in ("not-json", "unsaved"):
        return float("nan")
    if cast.id == "too-large":
        return "x" * (5 << 20)
    if cast.id == "bad-follow-up":
        cast.emit(metod="echo")
    return [cast.attempt, cast.results.get("act")]


def go_wrong():
    raise TypeError("it went wrong")


@lateack.stage
def talk(cast):
    print("out of", cast.id)
    print("err of", cast.id, file=sys.stderr)
    os.write(1, b"from no try\n")


@lateack.stage
def flood(cast):
    for _ in range(2000):
        print("tagged " * 100)
        os.write(2, b"untagged " * 100)
    return "survived"


@lateack.stage
def wait(cast):
    note_start(cast)
    print("waiting as", cast.id)
    while not is_open(cast):
        if cast.stopping.wait(0.02):
            raise lateack.Stopped
    return cast.attempt


async def wait_async(cast):
    note_start(cast)
    while not is_open(cast):
        await asyncio.sleep(0.02)
    return cast.attempt


lateack.stage(name="wait_async")(wait if GREEN else wait_async)


@lateack.stage
def hang(cast):
    """The first try never ends. A later one says whether the first one's process is still there."""
    started = Path(f"{cast.id}.started")
    if started.exists():
        return Path("/proc", started.read_text()).exists()
    while True:
        with contextlib.suppress(lateack.Stopped):
            note_start(cast)
            time.sleep(600)


@lateack.stage
def crash(cast):
    print("last words of", cast.id)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    ctypes.string_at(0)


# The rest are for Python alone.


@lateack.stage
def sleep(cast):
    time.sleep(600)


@lateack.stage
def fork(cast):
    context = multiprocessing.get_context("fork")
    running = context.Event()
    child = context.Process(target=lambda: (running.set(), time.sleep(600)))
    child.start()
    running.wait()
    child.terminate()
    child.join()
    return child.exitcode


@lateack.stage
def schedule(cast):
    cast.emit(id="later", method="echo", delay=timedelta(hours=1), deadline=datetime.now(timezone.utc) + timedelta(days=1))


@lateack.stage
def count(cast):
    """Fails after each checkpoint, more often than its policy would allow without them."""
    reached = cast.saved or 0
    if reached == 4:
        return cast.saved
    cast.emit(id=f"{cast.id}/kept-{reached}", method="echo")
    cast.checkpoint(reached + 1)
    cast.emit(id=f"{cast.id}/dropped-{reached}", method="echo")
    raise ValueError(f"stumbled at {cast.saved}")


@lateack.stage
def count_for_ever(cast):
    while True:
        cast.checkpoint((cast.saved or 0) + 1)
        note_start(cast)
        time.sleep(0.02)


@lateack.stage
def undo_echo(cast):
    facts = [cast.undo["state"], cast.undo["committed"], cast.results.get(cast.stage), cast.idempotency_key != cast.undo["idempotency_key"]]
    cast.emit(id=f"{cast.id}/undid-{cast.stage}", method="echo", data=facts)

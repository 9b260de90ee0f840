"""Runs the tries that one connection brings."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import inspect
import os
import queue
import signal
import socket
import sys
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Callable

from lateack import _output
from lateack._cast import Cast, cast_from
from lateack._connection import Connection
from lateack._outcomes import Answer, Stopped, answer_for_exception, answer_for_return

Stage = Callable[[Cast], Any]


@dataclass
class _Try:
    number: int
    function: Stage
    cast: Cast
    #: Set on the event loop's thread, if the function is async.
    task: asyncio.Task[None] | None = None
    #: Set while the try waits for a checkpoint to be saved.
    checkpoint_answered: threading.Event | None = None


class Worker:
    """Plain functions run on the main thread, and on more if several tries may run at once.

    Async functions share an event loop, which has a thread of its own. So has the connection's reader.
    """

    def __init__(self, functions: Mapping[str, Stage], concurrency: int, loop: asyncio.AbstractEventLoop | None = None) -> None:
        self._functions = functions
        self._concurrency = concurrency
        self._has_async = any(inspect.iscoroutinefunction(function) for function in functions.values())
        self._loop = loop
        self._tries: dict[int, _Try] = {}
        self._threads = 1
        threads_are_green = threading.get_ident.__module__ != "_thread"
        # The simple queue is quicker, but waiting on it would stop all green threads.
        self._plain_tries: queue.Queue[_Try | None] | queue.SimpleQueue[_Try | None] = queue.Queue() if threads_are_green else queue.SimpleQueue()
        if threads_are_green and self._has_async:  # the event loop would never yield to the other green threads
            raise SystemExit("lateack: async stages cannot run under eventlet; give them a worker of their own")
        # Under eventlet a signal's handler runs in whichever green thread happens to be current.
        self._can_interrupt = concurrency == 1 and not threads_are_green
        self._interruptible: _Try | None = None

    def run(self) -> None:
        """Returns once the consumer has closed the connection."""
        self._connection = Connection(list(self._functions), self._concurrency)
        self._leave_on_sigterm()
        signal.signal(signal.SIGURG, self._on_interrupt)
        if self._has_async:
            self._loop = self._loop or asyncio.new_event_loop()
            _start_thread(self._loop.run_forever)
        _start_thread(self._read)
        self._run_plain_tries()

    def give_up(self, cast: Cast, answer: Answer) -> None:
        """Answers for a try that will not end. The caller must then end the process at once."""
        self._connection.leave()
        for running in list(self._tries.values()):
            if running.cast is cast:
                self._connection.answer(running.number, answer)

    def _leave_on_sigterm(self) -> None:
        # The thread that a signal interrupts may be holding the connection's lock, so another
        # does the sending. A socket tells it, since nothing else would wake an idle eventlet.
        sender, receiver = socket.socketpair()
        receiver.settimeout(None)  # the application may have set a default

        def leave_when_told() -> None:
            receiver.recv(1)
            self._connection.leave()
            while receiver.recv(1):  # a repeated signal has nothing to add
                pass

        _start_thread(leave_when_told)
        signal.signal(signal.SIGTERM, lambda *_: sender.send(b"."))
        # multiprocessing ends its children with SIGTERM, and waits for ever for one that has kept our handler.
        os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))

    def _read(self) -> None:
        for message in self._connection.messages():
            if message["type"] == "try":
                self._start(message)
            elif message["type"] == "stop" and (running := self._tries.get(message["try"])):
                self._stop(running)
            elif message["type"] == "saved" and (running := self._tries.get(message["try"])):
                _wake_from_checkpoint(running)
        if self._tries:  # the consumer has gone, and another may be running these casts already
            os._exit(1)
        self._plain_tries.put(None)
        for _ in range(self._threads - 1):
            self._plain_tries.put(None)

    def _start(self, message: dict[str, Any]) -> None:
        function = self._functions.get(message["function"]) or self._functions["*"]
        new = _Try(message["try"], function, cast_from(message["cast"], message["trace"]))
        new.cast._save = functools.partial(self._checkpoint, new.number)
        self._tries[new.number] = new
        if self._loop is not None and inspect.iscoroutinefunction(function):
            asyncio.run_coroutine_threadsafe(self._run_async(new), self._loop)
            return
        if len(self._tries) > self._threads:
            self._threads += 1
            _start_thread(self._run_plain_tries)
        self._plain_tries.put(new)

    def _checkpoint(self, number: int, output: str, emits: list[str]) -> None:
        running = self._tries.get(number)
        if running is None:
            raise RuntimeError("the try has ended, so it can make no checkpoint")
        # An interruption in the middle of the line would break the protocol. A stop ends the wait in any case.
        was_interruptible = self._interruptible
        self._interruptible = None
        try:
            running.checkpoint_answered = threading.Event()
            if not running.cast.stopping.is_set():
                self._connection.checkpoint(number, output, emits)
                running.checkpoint_answered.wait()
        finally:
            self._interruptible = was_interruptible
        if running.cast.stopping.is_set():
            raise Stopped

    def _stop(self, running: _Try) -> None:
        running.cast.stopping.set()
        _wake_from_checkpoint(running)
        if self._loop is not None and running.task is not None:
            self._loop.call_soon_threadsafe(running.task.cancel)
        elif self._can_interrupt:
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGURG)

    def _on_interrupt(self, *_: object) -> None:
        running = self._interruptible
        if running is not None and running.cast.stopping.is_set():
            self._interruptible = None
            raise Stopped

    def _run_plain_tries(self) -> None:
        for running in iter(self._plain_tries.get, None):
            with self._output_of(running):
                try:
                    answer = answer_for_return(running.cast, self._call(running))
                except BaseException as error:
                    answer = _answer_or_exit(running.cast, error)
            self._finish(running, answer)

    def _call(self, running: _Try) -> Any:
        try:
            self._interruptible = running if self._can_interrupt else None
            if running.cast.stopping.is_set():
                raise Stopped
            return running.function(running.cast)
        finally:
            self._interruptible = None

    async def _run_async(self, running: _Try) -> None:
        running.task = asyncio.current_task()
        with self._output_of(running):
            try:
                if running.cast.stopping.is_set():
                    raise Stopped
                answer = answer_for_return(running.cast, await running.function(running.cast))
            except BaseException as error:
                answer = _answer_or_exit(running.cast, error)
        self._finish(running, answer)

    @contextlib.contextmanager
    def _output_of(self, running: _Try) -> Iterator[None]:
        output = _output.TryOutput(functools.partial(self._connection.log, running.number))
        previous = _output.current.set(output)
        yield
        _output.current.reset(previous)
        output.finish()

    def _finish(self, running: _Try, answer: Answer) -> None:
        del self._tries[running.number]
        self._connection.answer(running.number, answer)


def _wake_from_checkpoint(running: _Try) -> None:
    if running.checkpoint_answered is not None:
        running.checkpoint_answered.set()


def _answer_or_exit(cast: Cast, error: BaseException) -> Answer:
    # On any thread but the main one, sys.exit would end only that thread, and its try would never be answered.
    if isinstance(error, SystemExit):
        print(f"the stage called sys.exit({error.code!r})", file=sys.stderr)
        os._exit(error.code if isinstance(error.code, int) else 1)
    return answer_for_exception(cast, error)


def _start_thread(work: Callable[[], None]) -> None:
    def work_or_exit() -> None:
        try:
            work()
        except BaseException:  # without this thread the process would stay connected, and answer nothing
            sys.excepthook(*sys.exc_info())
            os._exit(1)

    threading.Thread(target=work_or_exit, daemon=True).start()

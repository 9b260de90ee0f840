"""What a stage is given."""

from __future__ import annotations

import base64
import json
import threading
from dataclasses import dataclass, field, fields
from datetime import datetime, timedelta
from typing import Any, Callable


@dataclass
class Cast:
    """One request, as one try of one stage sees it.

    Changing a field saves nothing. What a stage returns is saved, and later stages find it in ``results``.
    """

    id: str = ""
    queue: str = ""
    method: str = ""
    stage: str = ""
    #: Counts the tries of this stage from 1. Crashes and restarts do not raise it.
    attempt: int = 1
    #: The same for every try of this stage. Give it to an outside service, so that a repeat has one effect.
    idempotency_key: str = ""
    key: str | None = None
    group: str | None = None
    parent: str | None = None
    #: Whether the sender waits for a result.
    is_call: bool = False
    #: The body, decoded from JSON. It is None if the body is something else, and ``data_base64`` has that.
    data: Any = None
    data_base64: str | None = None
    #: The outputs of the earlier stages, by name.
    results: dict[str, Any] = field(default_factory=dict)
    #: The results of the cast's predecessors, by id.
    after: dict[str, Any] = field(default_factory=dict)
    #: The message's headers.
    meta: dict[str, Any] = field(default_factory=dict, repr=False)
    #: Where the message was first sent, and those of its AMQP properties that it had.
    exchange: str = ""
    routing_key: str = ""
    properties: dict[str, Any] = field(default_factory=dict)
    #: None, except in an undo. There it has the ending's ``state`` and ``cause``, the stage's own
    #: ``idempotency_key``, and ``committed``, which is false if the stage only may have had an effect.
    undo: dict[str, Any] | None = None
    #: The W3C trace headers of this try, for OpenTelemetry's ``propagate.extract``.
    trace: dict[str, str] = field(default_factory=dict)
    #: Is set when the try has timed out or been cancelled, and is to end soon.
    stopping: threading.Event = field(default_factory=threading.Event, repr=False, compare=False)

    def __post_init__(self) -> None:
        self._emits: list[str] = []
        # Commits an output and follow-ups, which are JSON text. A Cast that a test has made saves nothing.
        self._save: Callable[[str, list[str]], None] = lambda output, emits: None

    @property
    def saved(self) -> Any:
        """What this stage last committed, at a checkpoint or a Snooze. None if it has committed nothing."""
        return self.results.get(self._output_name)

    @property
    def _output_name(self) -> str:
        return self.stage if self.undo is None else self.stage + ".undo"

    def checkpoint(self, output: Any) -> None:
        """Commits an output and the follow-ups so far, and returns when that is durable. The try goes on.

        The next try finds the output in ``saved``, and has a fresh retry budget. It raises Stopped if the try is to stop.
        """
        text = to_json(output)
        self._save(text, self._emits)
        self._emits = []
        self.results[self._output_name] = json.loads(text)

    def emit(self, **message: Any) -> None:
        """Adds a follow-up cast, which is sent if and only if this stage commits.

        The keywords are those of a follow-up in YAML: method, data, queue, id, key, delay and so on.
        ``data`` may be bytes, ``delay`` a timedelta, and ``deadline`` a timedelta or a datetime.
        """
        for name in ("delay", "deadline"):
            when = message.get(name)
            if isinstance(when, timedelta):
                message[name] = f"{when.total_seconds():f}s"
            elif isinstance(when, datetime):
                message[name] = when.astimezone().isoformat()
        if isinstance(message.get("data"), bytes):
            message["data_base64"] = base64.b64encode(message.pop("data")).decode()
        # The stage may go on to change what the message refers to, so it is encoded now.
        self._emits.append(to_json(message))


_FIELD_NAMES = frozenset(f.name for f in fields(Cast))


def cast_from(document: dict[str, Any], trace: dict[str, str]) -> Cast:
    """Leaves out the fields that only a newer consumer knows."""
    known = {name: value for name, value in document.items() if name in _FIELD_NAMES}
    return Cast(trace=trace, **known)


#: Refuses NaN and Infinity, which Python would write although they are not JSON.
to_json = json.JSONEncoder(allow_nan=False, separators=(",", ":")).encode

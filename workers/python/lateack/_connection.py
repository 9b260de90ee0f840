"""A worker's end of the protocol."""

from __future__ import annotations

import contextlib
import json
import os
import re
import socket
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from lateack._cast import to_json
from lateack._outcomes import Answer, Permanent

_PROTOCOL = 1
_MAX_LINE_SIZE = 32 << 20
_TRY_NUMBER = re.compile(rb'"try":(\d+)')


class Connection:
    """One connection to the consumer. Any thread may send on it."""

    def __init__(self, functions: Sequence[str], concurrency: int, queues: Sequence[str] = ()) -> None:
        path = os.environ.get("LATEACK_SOCKET")
        if not path:
            raise SystemExit("lateack: LATEACK_SOCKET is not set; name this command under workers, and run the consumer")
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
        self._socket.settimeout(None)  # the application may have set a default
        self._socket.connect(path)
        self._sending = threading.Lock()
        hello = {"type": "hello", "protocol": _PROTOCOL, "functions": functions, "concurrency": concurrency, "queues": queues}
        self._send(to_json(hello))

    def messages(self) -> Iterator[dict[str, Any]]:
        """Yields what the consumer sends, until it closes the connection."""
        with self._socket.makefile("rb") as lines, contextlib.suppress(ConnectionError):
            for line in lines:
                if not line.endswith(b"\n"):
                    return
                try:
                    message = json.loads(line)
                except (ValueError, RecursionError) as error:
                    self._refuse(line, error)
                else:
                    yield message

    def _refuse(self, line: bytes, error: Exception) -> None:
        # Python will not decode some valid JSON, such as a number of 5,000 digits.
        number = _TRY_NUMBER.search(line)
        if number is None:
            raise error
        self.answer(int(number[1]), Answer("dead", error=f"Python cannot decode the cast: {error}"))

    def answer(self, number: int, answer: Answer) -> None:
        line = (
            f'{{"type":"done","try":{number},"then":"{answer.then}","output":{answer.output},"emit":[{",".join(answer.emits)}],'
            f'"error":{to_json(answer.error[: 1 << 20])},"seconds":{answer.seconds},"stage":{to_json(answer.stage)},'
            f'"acted":{str(answer.acted).lower()}}}'
        )
        if len(line) >= _MAX_LINE_SIZE:
            cause = f"the stage's output and follow-ups are {len(line)} bytes; the limit is {_MAX_LINE_SIZE}"
            self.answer(number, Answer("dead", error=cause, acted=True))
        else:
            self._send(line)

    def checkpoint(self, number: int, output: str, emits: list[str]) -> None:
        """Asks for a checkpoint. The consumer answers with saved, or with stop."""
        line = f'{{"type":"checkpoint","try":{number},"output":{output},"emit":[{",".join(emits)}]}}'
        if len(line) >= _MAX_LINE_SIZE:
            raise Permanent(f"the checkpoint's output and follow-ups are {len(line)} bytes; the limit is {_MAX_LINE_SIZE}")
        self._send(line)

    def log(self, number: int, text: str) -> None:
        self._send(to_json({"type": "log", "try": number, "text": text}))

    def leave(self) -> None:
        """Asks for no more tries. The consumer closes the connection once the last is answered."""
        self._send('{"type":"leave"}')

    def _send(self, line: str) -> None:
        with self._sending, contextlib.suppress(ConnectionError):  # messages() ends too, and deals with it
            self._socket.sendall(line.encode() + b"\n")

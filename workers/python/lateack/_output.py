"""Tells the consumer which try printed what."""

from __future__ import annotations

import faulthandler
import io
import os
import sys
from contextvars import ContextVar
from typing import Any, Callable, TextIO

_MAX_PIECE = 64 << 10


class TryOutput:
    """Collects what one try prints, and passes it on in whole lines."""

    def __init__(self, send: Callable[[str], None]) -> None:
        self._send = send
        self._unfinished_line = ""
        self.process = os.getpid()

    def write(self, text: str) -> None:
        lines, newline, rest = (self._unfinished_line + text).rpartition("\n")
        self._unfinished_line = rest
        if newline:
            self._send_in_pieces(lines)
        if len(rest) > _MAX_PIECE:
            self.finish()

    def finish(self) -> None:
        line = self._unfinished_line
        self._unfinished_line = ""
        self._send_in_pieces(line)

    def _send_in_pieces(self, text: str) -> None:
        for start in range(0, len(text), _MAX_PIECE):
            self._send(text[start : start + _MAX_PIECE])


current: ContextVar[TryOutput | None] = ContextVar("lateack.output", default=None)


class _Stream:
    """Stands in for standard output or error. Outside a try it is that stream."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        output = current.get()
        # A forked child has a copy of the connection, and must not write into its parent's lines.
        if output is None or output.process != os.getpid():
            return self._stream.write(text)
        output.write(text)
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def capture() -> None:
    """Call it before the application is imported, since a logging handler keeps the stream that it finds."""
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(line_buffering=True)
            setattr(sys, name, _Stream(stream))
    # A crash in an extension would otherwise leave no more than "segmentation fault".
    faulthandler.enable(file=2, all_threads=False)

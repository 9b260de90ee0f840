"""The functions that this process offers."""

from __future__ import annotations

import asyncio
from typing import Callable, TypeVar, overload

from lateack import _output
from lateack._worker import Stage, Worker

_S = TypeVar("_S", bound=Stage)

_registered: dict[str, Stage] = {}


@overload
def stage(function: _S, /) -> _S: ...


@overload
def stage(*, name: str) -> Callable[[_S], _S]: ...


def stage(function: _S | None = None, /, *, name: str = "") -> _S | Callable[[_S], _S]:
    """Offers a plain or async function to the consumer, under its own name or another. It is returned unchanged."""
    if isinstance(function, str):
        raise TypeError(f"write @lateack.stage(name={function!r})")

    def register(function: _S) -> _S:
        offered_as = name or function.__name__
        earlier = _registered.get(offered_as, function)
        if earlier.__module__ != function.__module__:
            raise ValueError(f"{earlier.__module__} and {function.__module__} both have a stage {offered_as!r}; give one a name=")
        _registered[offered_as] = function
        return function

    return register if function is None else register(function)


def serve(concurrency: int = 1) -> None:
    """Runs the stages that have been imported, until the consumer stops. Call it on the main thread.

    ``python3 -m lateack`` does this. It is for a program that has its own set-up to do.
    """
    _output.capture()
    serve_on(None, concurrency)


def serve_on(loop: asyncio.AbstractEventLoop | None, concurrency: int) -> None:
    if not _registered:
        raise SystemExit("lateack: there are no stages; mark each function with @lateack.stage")
    Worker(_registered, concurrency, loop).run()

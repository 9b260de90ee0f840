"""The engine's exceptions, which its clients import too."""

from typing import Any


class EngineError(Exception):
    template = ""

    def __init__(self, *_: Any, **kwargs: Any) -> None:
        super().__init__(self.template.format(**kwargs))
        self.kwargs = kwargs  # oslo.messaging builds the caller's exception from these


class StackNotFound(EngineError):
    template = "there is no stack named {name}"


class Invalid(EngineError):
    template = "the stack {name} has no resources"

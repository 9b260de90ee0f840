"""The engine's own code, which knows nothing of lateack. Its stacks are files in STACKS."""

import json
import os
from pathlib import Path
from typing import Any

Json = dict[str, Any]


class EngineError(Exception):
    template = ""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(self.template.format(**kwargs))
        self.kwargs = kwargs


class StackNotFound(EngineError):
    template = "there is no stack named {name}"


class Invalid(EngineError):
    template = "the stack {name} has no resources"


def path(name: str) -> Path:
    return Path(os.environ["STACKS"], name.encode().hex())


def validate(context: Json, name: str, resources: list[str]) -> None:
    if not resources:
        raise Invalid(name=name)


def create(context: Json, name: str, resources: list[str]) -> None:
    draft = path(name).with_suffix(f".{os.getpid()}")
    draft.write_text(json.dumps({"owner": context["user"], "resources": resources, "status": "CREATE_COMPLETE"}))
    draft.replace(path(name))


def show(context: Json, name: str) -> Any:
    try:
        return json.loads(path(name).read_text())
    except FileNotFoundError:
        raise StackNotFound(name=name) from None

#!/usr/bin/env -S python3 -B
"""Runs one of the engine's functions as an exec stage. Any other error is retried."""

import json
import sys

import engine


def main() -> int:
    cast = json.load(sys.stdin)
    try:
        result = getattr(engine, sys.argv[1])(cast["meta"], **cast["data"])
    except engine.EngineError as e:
        kind = type(e)
        json.dump({"class": kind.__name__, "module": kind.__module__, "message": str(e), "kwargs": e.kwargs}, sys.stdout)
        return 3  # lateack.yaml makes this a failure, with the output as its cause
    json.dump(result, sys.stdout)
    return 0


if __name__ == "__main__":
    sys.exit(main())

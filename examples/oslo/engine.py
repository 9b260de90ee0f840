"""An ordinary oslo.messaging server, which knows nothing of lateack. Its stacks are files in STACKS."""

import json
import os
import signal
import threading
from pathlib import Path
from typing import Any

import errors
import oslo_messaging as messaging
from oslo_config import cfg

Json = dict[str, Any]


def path(name: str) -> Path:
    return Path(os.environ["STACKS"], name.encode().hex())


class Engine:
    target = messaging.Target(version="1.2")

    def create_stack(self, context: Json, name: str, resources: list[str]) -> None:
        """Runs again after a crash, so a repeat must be harmless."""
        if not resources:
            raise errors.Invalid(name=name)
        draft = path(name).with_suffix(f".{os.getpid()}.{threading.get_ident()}")
        draft.write_text(json.dumps({"owner": context["user"], "resources": resources, "status": "CREATE_COMPLETE"}))
        draft.replace(path(name))

    @messaging.expected_exceptions(errors.StackNotFound)
    def show_stack(self, context: Json, name: str) -> Any:
        try:
            return json.loads(path(name).read_text())
        except FileNotFoundError:
            raise errors.StackNotFound(name=name) from None


def main() -> None:
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    transport = messaging.get_rpc_transport(cfg.CONF, os.environ["TRANSPORT_URL"])
    target = messaging.Target("example", os.getenv("TOPIC", "engine"), server="engine-1")
    server = messaging.get_rpc_server(transport, target, [Engine()], "threading")
    server.start()
    stopping.wait()
    server.stop()
    server.wait()


if __name__ == "__main__":
    main()

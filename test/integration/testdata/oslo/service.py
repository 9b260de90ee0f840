"""An ordinary oslo.messaging service: service.py EXECUTOR TOPIC...

Its server is named a. It keeps its notes in the current folder, and stops in good order at SIGTERM.
"""

import os
import sys

if os.path.exists("broken"):
    sys.exit("the service is broken")
if sys.argv[1] == "eventlet":
    import eventlet

    eventlet.monkey_patch()

import fcntl
import signal
import time
from typing import Any

import oslo_messaging as messaging
from oslo_config import cfg

Json = dict[str, Any]


class Refused(Exception):
    def __init__(self, reason: str, code: int = 0) -> None:
        super().__init__(reason)
        self.kwargs = {"code": code}


class Unlisted(Exception):
    __module__ = "elsewhere"


class TimedOut(BaseException):
    """Like eventlet.Timeout, it is no Exception."""


def note(name: str, text: object) -> None:
    with open(name, "a") as notes:
        notes.write(f"{text}\n")


class Endpoint:
    target = messaging.Target(version="1.3")

    def __init__(self, topic: str) -> None:
        self.topic = topic

    def echo(self, context: Json, **args: Any) -> Json:
        return args

    def show(self, context: Json, **args: Any) -> str:
        return ascii(args)

    def whoami(self, context: Json) -> list[Any]:
        return [context["user"], context["password"]]

    def nothing(self, context: Json) -> None:
        pass

    def note(self, context: Json, name: str) -> object:
        note(name, self.topic)
        return float("nan")  # which is not JSON

    def refuse(self, context: Json, padding: int = 0) -> None:
        raise Refused(f"{context['password']} is wrong" + "." * padding, code=7)

    @messaging.expected_exceptions(KeyError)
    def expected(self, context: Json) -> None:
        raise KeyError("absent")

    def unlisted(self, context: Json) -> None:
        raise Unlisted("gone")

    def quote(self, context: Json) -> None:
        raise ValueError('another service said {"class": "KeyError", "module": "builtins"}')

    def time_out(self, context: Json) -> None:
        raise TimedOut("too slow")

    def hold(self, context: Json, name: str) -> str:
        """Runs until the file NAME.open exists, and notes if another try of it is running."""
        with open(name + ".lock", "w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                note("overlaps", name)
                return "someone else is at it"
            note(name + ".started", os.getpid())
            while not os.path.exists(name + ".open"):
                time.sleep(0.05)
        return name

    def listen(self, context: Json, **target: str) -> None:
        serve(messaging.Target(topic=self.topic, **target))

    def stop_serving(self, context: Json) -> str:
        servers[self.topic].stop()
        return "stopped"


class Namespaced:
    target = messaging.Target(namespace="n", version="2.3")

    def echo(self, context: Json) -> str:
        return "from the namespace"


def serve(target: Any) -> Any:
    server = messaging.get_rpc_server(transport, target, [Endpoint(target.topic), Namespaced()], sys.argv[1])
    server.start()
    return server


signals: list[int] = []
signal.signal(signal.SIGTERM, lambda number, _: signals.append(number))
transport = messaging.get_rpc_transport(cfg.CONF, os.environ["TRANSPORT_URL"])
cfg.CONF.set_override("rabbit_transient_queues_ttl", 60, group="oslo_messaging_rabbit")
servers = {topic: serve(messaging.Target(topic=topic, server="a")) for topic in sys.argv[2:]}
note("listening", os.getpid())
while not signals:
    time.sleep(0.05)
for running in servers.values():
    running.stop()
note("stopping", os.getpid())
for running in servers.values():
    running.wait()
note("stopped", os.getpid())

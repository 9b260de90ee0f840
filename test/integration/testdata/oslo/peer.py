"""The real oslo.messaging, as client and as server, driven over HTTP. Prints its URL."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import oslo_messaging as messaging
from oslo_config import cfg
from oslo_context.context import RequestContext
from oslo_messaging._metrics.client import oslo_messaging_metrics

Json = dict[str, Any]


class Refused(Exception):
    def __init__(self, reason: str, code: int = 0) -> None:
        super().__init__(reason)
        self.kwargs = {"code": code}


seen: dict[str, list[Json]] = {}
transports: dict[tuple[str, bool, bool], Any] = {}
servers: dict[str, Any] = {}
lock = threading.Lock()


class Endpoint:
    target = messaging.Target(namespace="py", version="1.3", legacy_namespaces=[None])

    def __init__(self, topic: str) -> None:
        self.seen = seen.setdefault(topic, [])

    def note(self, context: Json, **args: Any) -> Json:
        self.seen.append({"args": args, "context": {k: v for k, v in context.items() if v is not None}})
        return self.seen[-1]

    def refuse(self, context: Json) -> None:
        raise Refused("no", code=7)


def transport(url: str, durable: bool, quorum: bool) -> Any:
    with lock:
        if (url, durable, quorum) not in transports:
            conf = cfg.ConfigOpts()
            conf.register_opts(oslo_messaging_metrics, group="oslo_messaging_metrics")  # else only on cfg.CONF
            transports[url, durable, quorum] = messaging.get_rpc_transport(conf, url, allowed_remote_exmods=["__main__"])
            options = {"amqp_durable_queues": durable, "rabbit_quorum_queue": quorum, "rabbit_transient_queues_ttl": 60}
            for name, value in options.items():
                conf.set_override(name, value, group="oslo_messaging_rabbit")
        return transports[url, durable, quorum]


def perform(r: Json) -> Any:
    bus = transport(r["url"], r["durable"], r["quorum"])
    target = messaging.Target(exchange=r["exchange"] or None, topic=r["topic"])
    if r["op"] == "seen":
        return seen[r["topic"]]
    if r["op"] == "reply_queue":
        return bus._driver._get_reply_q()
    if r["op"] == "serve":
        servers[r["topic"]] = messaging.get_rpc_server(bus, target(server="py"), [Endpoint(r["topic"])], "threading")
        return servers[r["topic"]].start()
    if r["op"] == "stop":
        servers[r["topic"]].stop()
        return servers[r["topic"]].wait()
    client = messaging.get_rpc_client(bus, target, timeout=60, retry=0).prepare(**r["prepare"] or {})
    context = RequestContext(user_id="ana").to_dict() | (r["context"] or {})
    if r["op"] == "call_in_order":  # the answer's keys are otherwise sorted
        return ascii(client.call(context, r["method"], **r["args"]))
    return getattr(client, r["op"])(context, r["method"], **r["args"] or {})


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        try:
            answer = json.dumps(perform(request), sort_keys=True)
        except messaging.RemoteError as e:
            answer = f"RemoteError {e.exc_type}: {e.value}"
        except Exception as e:  # noqa: BLE001 (the test judges it)
            answer = f"{type(e).__name__}: {str(e).strip()} {getattr(e, 'kwargs', '')}".strip()
        self.send_response(200)
        self.end_headers()
        self.wfile.write(answer.encode())

    def log_message(self, format: str, *args: Any) -> None:
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64


server = Server(("127.0.0.1", 0), Handler)
sys.stdout.write(f"http://127.0.0.1:{server.server_port}\n")
sys.stdout.flush()
server.serve_forever()

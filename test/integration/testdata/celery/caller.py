"""Runs the Python that tests send, so that they can share one process.

A connection is one caller, with its own thread, application and variables. Its first line
has the application's settings. Each later line is code, in a JSON string, and is answered
with the repr of its last expression or with its exception.
"""

import ast
import datetime
import gc
import json
import socketserver
import time

import kombu
import tasks

import celery

# A result's finalizer talks to its backend. The collector would run it on any thread, and so on another caller's connection.
gc.disable()

kombu.serialization.register("private", json.dumps, json.loads, content_type="application/x-private")


def get(result):
    return result.get(timeout=170, interval=0.05)


def evaluate(code, variables):
    statements = ast.parse(code.strip().replace("\t", "")).body
    last = statements.pop() if isinstance(statements[-1], ast.Expr) else None
    try:
        exec(compile(ast.Module(statements, []), "<test>", "exec"), variables)  # noqa: S102
        return repr(eval(compile(ast.Expression(last.value), "<test>", "eval"), variables)) if last else "None"
    except Exception as error:  # noqa: BLE001
        return f"{type(error).__name__}: {error}"


class Caller(socketserver.StreamRequestHandler):
    def handle(self):
        app = tasks.make_app(**json.loads(self.rfile.readline()))
        variables = {**vars(tasks), "app": app, "get": get, "time": time.time, "datetime": datetime, "Queue": kombu.Queue}
        variables.update(chain=celery.chain, group=celery.group, chord=celery.chord)
        for line in self.rfile:
            self.wfile.write(json.dumps(evaluate(json.loads(line), variables)).encode() + b"\n")


class Server(socketserver.ThreadingTCPServer):
    request_queue_size = 128


with Server(("127.0.0.1", 0), Caller) as server:
    print(f"127.0.0.1:{server.server_address[1]}", flush=True)
    server.serve_forever()

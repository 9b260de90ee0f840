"""An ordinary Celery application. `celery --app shop worker` runs it too."""

import os
import signal
from pathlib import Path
from typing import Any

from celery import Celery

app = Celery("shop", broker=os.environ["AMQP_URL"], backend="rpc://")
app.conf.task_default_queue = os.environ.get("QUEUE", "celery")


@app.task
def multiply(x: int, y: int) -> int:
    return x * y


@app.task
def divide(x: int, y: int) -> float:
    return x / y


@app.task(bind=True, autoretry_for=(ConnectionError,), default_retry_delay=0.2)
def pay(self: Any) -> str:
    if self.request.retries < 2:
        raise ConnectionError("the bank is away")
    return f"paid at try {self.request.retries + 1}"


@app.task
def print_invoice(folder: str) -> str:
    """Is killed the first time, as if it had run out of memory."""
    tried = Path(folder, "tried")
    if not tried.exists():
        tried.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return "printed"

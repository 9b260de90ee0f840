"""A Celery application whose task does nothing. As a program, it sends a task for each line of JSON that it reads."""

import json
import os
import sys
import time

from celery import Celery

app = Celery("bench", broker=os.environ["AMQP_URL"])
app.conf.update(task_default_queue=os.environ["QUEUE"], task_acks_late=True, worker_enable_remote_control=False)


@app.task(name="empty")
def empty(order: object) -> None:
    pass


@app.task(name="mark")
def mark() -> None:
    """Goes before and after the backlog of Celery's own worker, which has no other way to say when it got there."""
    os.write(1, f"{time.time()}\n".encode())


if __name__ == "__main__":
    is_marked = "--marked" in sys.argv
    with app.producer_or_acquire() as producer:
        if is_marked:
            mark.apply_async(producer=producer)
        for line in sys.stdin:
            empty.apply_async([json.loads(line)], producer=producer)
        if is_marked:
            mark.apply_async(producer=producer)

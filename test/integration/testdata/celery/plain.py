"""A stage that is no Celery task, for a queue of Celery's callers."""

import lateack


@lateack.stage
def subtract(cast):
    x, y = cast.data["args"]
    return x - y

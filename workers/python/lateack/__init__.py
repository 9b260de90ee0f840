"""Runs Python functions as the stages of a lateack consumer.

Mark each function with ``@lateack.stage``, and give the consumer the command
``python3 -m lateack MODULE``. See ``lateack.testing`` for unit tests.
"""

from lateack._cast import Cast
from lateack._outcomes import Fail, Finish, Goto, Outcome, Permanent, RetryAfter, Snooze, Stopped
from lateack._stages import serve, stage

__all__ = [
    "Cast",
    "Fail",
    "Finish",
    "Goto",
    "Outcome",
    "Permanent",
    "RetryAfter",
    "Snooze",
    "Stopped",
    "serve",
    "stage",
]

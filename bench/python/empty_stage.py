"""A stage that does nothing."""

import lateack


@lateack.stage
def empty(cast: lateack.Cast) -> None:
    pass

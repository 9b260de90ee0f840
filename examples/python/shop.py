import lateack


@lateack.stage
def charge(cast: lateack.Cast) -> str:
    return f"paid {cast.data['cents']} under {cast.idempotency_key}"

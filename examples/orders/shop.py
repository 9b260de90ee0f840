"""The stages of an order. A SQLite file stands in for the warehouse, the bank and the carrier."""

import contextlib
import os
import sqlite3
from collections.abc import Iterator

import lateack


@contextlib.contextmanager
def outside_world() -> Iterator[sqlite3.Connection]:
    with contextlib.closing(sqlite3.connect(os.environ.get("SHOP_DB", "shop.db"), timeout=60)) as db, db:
        db.execute("create table if not exists effects (key text primary key, kind text, amount int)")
        yield db


def do_once(cast: lateack.Cast, kind: str, amount: int) -> None:
    """A try may be repeated after a crash. Its idempotency key makes that harmless, as a real service's would."""
    with outside_world() as db:
        db.execute("insert or ignore into effects values (?, ?, ?)", (cast.idempotency_key, kind, amount))


def reverse(cast: lateack.Cast) -> None:
    """An undo also runs if its stage only may have had an effect, so it reverses what it finds under that stage's key."""
    assert cast.undo is not None
    with outside_world() as db:
        db.execute(
            "insert or ignore into effects select ?, kind, -amount from effects where key = ?",
            (cast.idempotency_key, cast.undo["idempotency_key"]),
        )


@lateack.stage
def reserve(cast: lateack.Cast) -> None:
    do_once(cast, "reserved", cast.data["items"])


@lateack.stage
def undo_reserve(cast: lateack.Cast) -> None:
    reverse(cast)


@lateack.stage
def charge(cast: lateack.Cast) -> None:
    if cast.data.get("card") == "expired":
        raise lateack.Fail("the card was declined")
    do_once(cast, "charged", cast.data["cents"])


@lateack.stage
def undo_charge(cast: lateack.Cast) -> None:
    reverse(cast)


@lateack.stage
def ship(cast: lateack.Cast) -> str:
    do_once(cast, "shipped", cast.data["items"])
    return "shipped"


@lateack.stage
def reconcile(cast: lateack.Cast) -> dict[str, int]:
    with outside_world() as db:
        return dict(db.execute("select kind, sum(amount) from effects group by kind order by kind"))

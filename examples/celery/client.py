"""Calls the shop's tasks as any Celery caller does."""

import tempfile

from shop import divide, multiply, pay, print_invoice

WAIT = 120

print("a result:", multiply.delay(6, 7).get(WAIT))
print("a chain:", (multiply.s(6, 7) | multiply.s(2)).delay().get(WAIT))
print("a retry:", pay.delay().get(WAIT))
print("an exception:", repr(divide.delay(1, 0).get(WAIT, propagate=False)))
with tempfile.TemporaryDirectory() as folder:
    print("a killed process:", print_invoice.delay(folder).get(WAIT))

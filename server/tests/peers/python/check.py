"""Assertions that say what was expected, and waiting with a deadline."""

import time
from collections.abc import Callable

# For what should happen at once; long, because the machine may be busy.
PATIENCE_SECONDS = 60


def equal(what: str, expected: object, actual: object) -> None:
    if expected != actual:
        raise AssertionError(f"{what}: expected {expected!r:.500}, got {actual!r:.500}")


def until(what: str, condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {PATIENCE_SECONDS} s in vain for {what}")
        time.sleep(0.02)

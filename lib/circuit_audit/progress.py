"""Progress for long loops."""

import sys
import time
from collections.abc import Collection, Iterator
from typing import TypeVar

Item = TypeVar("Item")

PREFIX = "[progress] "  # how the runner tells these lines from a cell's real output
QUIET_SECONDS = 5.0


def track(items: Collection[Item], description: str) -> Iterator[Item]:
    """Yield `items`, with a plain line on stderr every few seconds. A short loop prints nothing."""
    started = reported = time.monotonic()
    for done, item in enumerate(items, start=1):
        yield item
        now = time.monotonic()
        if now - reported >= QUIET_SECONDS:
            reported = now
            left = (now - started) * (len(items) - done) / done
            line = f"{description}: {done} of {len(items)}, about {left:.0f} s left"
            print(PREFIX + line, file=sys.stderr, flush=True)

"""The one wait that we put in the app's way: for the store to take a call, up to a short deadline."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable

from lineage_otel.guard import contained, counts

_POLL_SECONDS = 0.001


class Receipt:
    """A write that could not be made at once. Past the deadline, it goes on in the background."""

    def __init__(self, is_done: Callable[[], bool], seconds: float) -> None:
        self._is_done = is_done
        self._deadline = time.monotonic() + seconds

    def _is_over(self) -> bool:
        with contained("writing to the store"):
            if self._is_done():
                return True
            if time.monotonic() + _POLL_SECONDS < self._deadline:
                return False
            counts["late_writes"] += 1
        return True

    def wait(self) -> None:
        while not self._is_over():
            time.sleep(_POLL_SECONDS)

    async def async_wait(self) -> None:
        while not self._is_over():
            if in_asyncio():
                await sys.modules["asyncio"].sleep(_POLL_SECONDS)
            elif "trio" in sys.modules:
                await sys.modules["trio"].sleep(_POLL_SECONDS)
            else:
                return


def in_asyncio() -> bool:
    asyncio = sys.modules.get("asyncio")
    return asyncio is not None and asyncio._get_running_loop() is not None

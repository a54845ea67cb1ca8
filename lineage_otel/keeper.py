"""The background thread that does whatever must not be done in the app's threads."""

from __future__ import annotations

import contextlib
import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING

from lineage_otel.guard import contained
from lineage_otel.reentry import CRITICAL
from lineage_otel.store.database import StoreError

if TYPE_CHECKING:
    from lineage_otel.recorder import Recorder

_CHECKPOINT_BYTES = 2**20
"""Of records. The write-ahead log grows by whole pages, several times as fast."""


class Keeper:
    def __init__(self, recorder: Recorder) -> None:
        self.stopped = False
        self._recorder = recorder
        self._deferred: deque[Callable[[], None]] = deque()
        self._bell: queue.SimpleQueue[None] = queue.SimpleQueue()  # The one queue that finalizers may use.
        self._thread = threading.Thread(target=self._run, name="lineage-otel-keeper", daemon=True)
        self._checkpointed = 0

    def start(self) -> None:
        with contextlib.suppress(RuntimeError):  # The interpreter is already exiting.
            self._thread.start()

    def stop(self) -> None:
        self.stopped = True
        self.wake()
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join(0.25)

    def wake(self) -> None:
        if self._bell.empty():
            self._bell.put(None)

    def defer(self, work: Callable[[], None]) -> None:
        self._deferred.append(work)
        self.wake()

    def run_deferred(self) -> None:
        for _ in range(len(self._deferred)):
            with contextlib.suppress(IndexError):
                self._deferred.popleft()()

    def _run(self) -> None:
        store = self._recorder.store
        interval = min(1.0, self._recorder.settings.idle_seconds / 4)
        due = time.monotonic() + interval
        while not self.stopped:
            with contextlib.suppress(queue.Empty):
                self._bell.get(timeout=0.002 if store and store.behind else interval)
            with contained("working in the background"):
                self.run_deferred()
                if store is not None:
                    with CRITICAL:
                        store.drain()
                if time.monotonic() >= due and not self.stopped:
                    due = time.monotonic() + interval
                    self.tidy()

    def tidy(self) -> None:
        recorder = self._recorder
        idle_since = time.monotonic() - recorder.settings.idle_seconds
        with CRITICAL:
            runs = recorder.correlator.runs
            recorder.commit(runs.close_all("idle", lambda run: not run.busy and run.active < idle_since))
            recorder.memory.expire()
        self.tidy_store()

    def tidy_store(self) -> None:
        store = self._recorder.store
        if store is not None and store.usable and store.written - self._checkpointed > _CHECKPOINT_BYTES:
            self._checkpointed = store.written
            with contextlib.suppress(StoreError), store.database.connection() as connection:
                connection.execute("PRAGMA wal_checkpoint(PASSIVE)")

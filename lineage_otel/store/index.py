"""The call index on one host: recent index entries in memory, and those of all processes in the store."""

from __future__ import annotations

import sqlite3
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from lineage_otel.model.index import LOOKUP_LIMIT, IndexEntry, ModelCallEntry, RecordUpdate, ToolEntry
from lineage_otel.model.records import Record
from lineage_otel.store.arrived_calls import completed_entry
from lineage_otel.store.database import Busy, StoreError, decode_entry
from lineage_otel.store.process_lock import is_alive
from lineage_otel.store.rows import stored_entry, stored_record
from lineage_otel.store.writer import StoreWriter
from lineage_otel.util.reentry import new_lock

Found = TypeVar("Found")

_FIND = f"""
SELECT span, card FROM (SELECT span FROM keys WHERE key = ? ORDER BY started DESC LIMIT {LOOKUP_LIMIT})
JOIN records USING (span) WHERE card IS NOT NULL"""


class MemoryIndex:
    """Index entries in memory, in two generations. The older is dropped when the newer is full or old."""

    def __init__(self, max_bytes: int, max_age: float) -> None:
        self._max_bytes = max_bytes / 2
        self._max_age = max_age / 2
        self._lock = new_lock()
        self._entries: tuple[dict[str, IndexEntry], dict[str, IndexEntry]] = ({}, {})
        self._keys: tuple[dict[int, tuple[str, ...]], dict[int, tuple[str, ...]]] = ({}, {})
        self._bytes = 0
        self._born = time.monotonic()

    def add(self, update: RecordUpdate) -> bool:
        """File an update's entry, if it has one.

        Returns False for an inferred tool that already has a span.
        """
        return update.entry is None or self.file(update.entry, update.keys)

    def file(self, entry: IndexEntry, under: Sequence[int]) -> bool:
        with self._lock:
            if has_span_already(entry, self.get):
                return False
            if self._bytes > self._max_bytes:
                self._rotate()
            self._entries[0][entry.span_id] = entry
            keys = self._keys[0]
            for key in under:
                if entry.span_id not in (filed := keys.get(key, ())):
                    keys[key] = (entry.span_id, *filed[: LOOKUP_LIMIT - 1])
            self._bytes += 400 + 200 * len(under) + (1200 if type(entry) is ModelCallEntry else 0)
        return True

    def expire(self) -> None:
        with self._lock:
            if time.monotonic() - self._born > self._max_age:
                self._rotate()

    def _rotate(self) -> None:
        self._entries, self._keys = ({}, self._entries[0]), ({}, self._keys[0])
        self._bytes, self._born = 0, time.monotonic()

    def after_fork(self) -> None:
        self._lock = new_lock()

    def get(self, span_id: str) -> IndexEntry | None:
        new, old = self._entries
        return new.get(span_id) or old.get(span_id)

    def find(self, key: int) -> dict[str, IndexEntry]:
        new, old = self._keys
        return {span: entry for span in new.get(key, ()) + old.get(key, ()) if (entry := self.get(span))}


class LocalIndex:
    """Looks entries up in memory and in the store.

    A look-up never waits for a writer. If the store is locked or has failed, only memory is used.
    """

    def __init__(self, process: str, memory: MemoryIndex, store: StoreWriter | None) -> None:
        self.process = process
        self.memory = memory
        self._store = store

    def refresh(self) -> None:
        if self._store is not None:
            self._store.journal.read(self._take_journaled)

    def _take_journaled(self, entry: IndexEntry, keys: list[int]) -> None:
        if getattr(entry, "process", None) != self.process:
            self.memory.file(entry, keys)

    def find(self, key: int) -> list[IndexEntry]:
        entries = self.memory.find(key)

        def add_stored(connection: sqlite3.Connection) -> None:
            for span_id, card in connection.execute(_FIND, (key,)).fetchall():
                if span_id not in entries or not self._is_current(entries[span_id]):
                    entries[span_id] = completed_entry(connection, decode_entry(card))

        self._read(add_stored)
        return latest_first(list(entries.values()))

    def get(self, span_id: str) -> IndexEntry | None:
        entry = self.memory.get(span_id)
        if entry is None or not self._is_current(entry):
            return self._read(lambda connection: stored_entry(connection, span_id)) or entry
        return entry

    def _is_current(self, entry: IndexEntry) -> bool:
        """Whether an entry in memory is sure to be up to date.

        One from another process, inherited over a fork or read from the journal, may be newer in the store.
        """
        return getattr(entry, "process", self.process) == self.process

    def record(self, span_id: str) -> Record | None:
        return self._read(lambda connection: stored_record(connection, span_id))

    def is_gone(self, process: str) -> bool:
        if self._store is None or process == self.process:
            return False
        query = "SELECT 1 FROM processes WHERE id = ?"
        known = self._read(lambda connection: connection.execute(query, (process,)).fetchall())
        return bool(known) and not is_alive(self._store.database.folder, process)

    def _read(self, read: Callable[[sqlite3.Connection], Found]) -> Found | None:
        store = self._store
        if store is None or not store.usable:
            return None
        try:
            with store.database.connection() as connection:
                return read(connection)
        except Busy:
            return None
        except StoreError as error:
            store.fail(error)
            return None


def has_span_already(entry: IndexEntry, get: Callable[[str], IndexEntry | None]) -> bool:
    """Whether this is an inferred tool for whose call an index has another entry."""
    return type(entry) is ToolEntry and not entry.observed and (get(entry.span_id) or entry) is not entry


def latest_first(entries: list[IndexEntry]) -> list[IndexEntry]:
    if len(entries) > 1:
        entries.sort(key=lambda entry: getattr(entry, "start", 0), reverse=True)
    return entries[:LOOKUP_LIMIT]

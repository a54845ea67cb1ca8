"""Writes to the store without making the app wait.

A write is tried at once, in the caller's thread. If the file is locked, or another thread is writing, it
joins a backlog that the next writer or the background thread takes in order. The caller may wait for its
receipt for as long as it cares to.
"""

from __future__ import annotations

import contextlib
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from lineage_otel.cards import Entry
from lineage_otel.guard import warn_once
from lineage_otel.jsonio import encode
from lineage_otel.records import Interception, Record, Tool
from lineage_otel.store.database import (
    OPEN,
    SENT,
    UNSENT,
    Busy,
    Database,
    StoreError,
    Unusable,
    encode_card,
)
from lineage_otel.store.presence import Presence

_INLINE_BYTES = 2**20
"""A larger backlog could take longer than the app's deadline, so it is left to the background thread."""
_LOCKED_SECONDS = 5
"""Other writers hold the lock for milliseconds. After this long, someone else has it."""
_RETRY_SECONDS = 30

_INSERT = """
INSERT INTO records (span, kind, session, process, state, started, ended, input_tokens, output_tokens,
    failed, card, body) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (span) DO """
_UNLESS_TAKEN = _INSERT + "NOTHING"
_UNLESS_CLOSED = (
    _INSERT
    + f"""UPDATE SET process = excluded.process, state = excluded.state, ended = excluded.ended,
    input_tokens = excluded.input_tokens, output_tokens = excluded.output_tokens, failed = excluded.failed,
    card = excluded.card, body = excluded.body WHERE state >= {OPEN}"""
)


@dataclass(slots=True)
class Write:
    """Rows that go in together, and the receipt for them."""

    rows: list[tuple[str, tuple[Any, ...]]] = field(default_factory=list)
    keys: list[tuple[int, int, str]] = field(default_factory=list)
    size: int = 0
    sizes: list[int] = field(default_factory=list)
    then: Callable[[Write], None] | None = None
    taken: list[bool] = field(default_factory=list)
    """For each row, False where another process had written that record first."""
    stored: bool = False
    done: bool = False


class Writer:
    def __init__(
        self, database: Database, process: str, destination: str | None, style: bytes, max_bytes: int
    ) -> None:
        self.database = database
        self.failure: StoreError | None = None
        self.written = 0
        """Bytes, over the life of the process."""
        self._process = (process, destination, style)
        self._max_bytes = max_bytes
        self._presence: Presence | None = None
        self._registered = False
        self._backlog: deque[Write] = deque()
        self._writing = threading.Lock()
        self._locked_since: float | None = None
        self._retry_at = 0.0

    @property
    def usable(self) -> bool:
        return self.failure is None or time.monotonic() >= self._retry_at

    @property
    def behind(self) -> bool:
        return bool(self._backlog)

    def write(self, entries: Sequence[Entry], unsent: bool, then: Callable[[Write], None]) -> Write:
        """``then`` is called once, in any thread, when the write has been made or given up."""
        write = Write(then=then)
        for entry in entries:
            record = entry.record
            state = OPEN if record.open else UNSENT if unsent and record.sampled else SENT
            card = encode_card(entry.card) if entry.card else None
            body = encode(record)
            inferred = type(record) is Tool and record.capture == "inferred"
            values = (*_columns(record, self._process[0], state), card, body)
            write.rows.append((_UNLESS_TAKEN if inferred else _UNLESS_CLOSED, values))
            write.keys += [(key, record.start, record.span_id) for key in entry.keys]
            write.sizes.append(len(body))
        write.size = sum(write.sizes)
        return self._submit(write)

    def execute(self, statement: str, rows: Sequence[tuple[Any, ...]]) -> Write:
        """Change rows, in order with the writes before it."""
        return self._submit(Write([(statement, row) for row in rows], size=100 * len(rows)))

    def mark_sent(self, span_ids: Sequence[str]) -> Write:
        statement = f"UPDATE records SET state = {SENT} WHERE span = ? AND state = {UNSENT}"
        return self.execute(statement, [(span_id,) for span_id in span_ids])

    def _submit(self, write: Write) -> Write:
        self._backlog.append(write)
        self.drain(inline=True)
        return write

    def drain(self, *, inline: bool = False, give_up: bool = False) -> None:
        """Write the backlog if the lock is free. With ``give_up``, a locked file is not tried again."""
        if not self._backlog or not self._writing.acquire(blocking=False):
            return
        writes: list[Write] = []
        try:
            waiting = list(self._backlog)
            size = sum([write.size for write in waiting])
            if inline and _INLINE_BYTES < size <= self._max_bytes:
                return
            try:
                if self.usable:
                    self._commit(waiting)
                    self.written += size
                    self.failure = self._locked_since = None
            except Busy as error:
                now = time.monotonic()
                self._locked_since = self._locked_since or now
                if not give_up and now - self._locked_since < _LOCKED_SECONDS and size <= self._max_bytes:
                    return
                self.fail(error)
            except StoreError as error:
                self.fail(error)
            except Exception as error:  # A row that can never be written must not block those behind it.
                writes = [self._backlog.popleft() for _ in waiting]
                raise error
            writes = [self._backlog.popleft() for _ in waiting]
        finally:
            self._writing.release()
            for write in writes:
                if write.then is not None:
                    write.then(write)
                write.done = True

    def fail(self, error: StoreError) -> None:
        self.failure = error
        self._retry_at = float("inf") if isinstance(error, Unusable) else time.monotonic() + _RETRY_SECONDS
        warn_once("store", f"{error}. Going on in memory only")

    def _commit(self, writes: list[Write]) -> None:
        with self.transaction() as connection:
            execute = connection.execute
            results = [[execute(*row).rowcount > 0 for row in write.rows] for write in writes]
            keys = [key for write in writes for key in write.keys]
            if keys:
                connection.executemany("INSERT OR IGNORE INTO keys VALUES (?, ?, ?)", keys)
        for write, taken in zip(writes, results, strict=True):
            write.taken, write.stored = taken, True

    @contextlib.contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self.database.connection() as connection:
            connection.execute("BEGIN IMMEDIATE")
            if not self._registered:
                self._presence = self._presence or Presence(self.database.folder, self._process[0])
                connection.execute("INSERT OR REPLACE INTO processes VALUES (?, ?, ?)", self._process)
            yield connection
            connection.execute("COMMIT")
            self._registered = True

    def close(self, *, forked: bool = False) -> None:
        presence, self._presence = self._presence, None
        if presence is not None:
            presence.disown() if forked else presence.end()
        if not forked:
            self.database.close()


def _columns(record: Record, process: str, state: int) -> tuple[Any, ...]:
    usage = record.usage if type(record) is Interception else None
    return (
        record.span_id,
        record.__struct_config__.tag,
        record.session_id,
        process,
        state,
        record.start,
        record.end,
        _count(usage.input) if usage else None,
        _count(usage.output) if usage else None,
        record.error is not None,
    )


def _count(tokens: int | None) -> int | None:
    """SQLite must be able to add these up, whatever a server claims."""
    return tokens if tokens is not None and 0 <= tokens < 2**40 else None

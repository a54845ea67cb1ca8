"""Records as rows, and the statement that writes a batch of them.

A batch is one INSERT into a view whose trigger fills the tables. SQLite then takes and drops its lock
within one call, without needing the GIL in between, so a busy process cannot keep the others waiting.
"""

from __future__ import annotations

import functools
import sqlite3
from collections.abc import Sequence
from typing import Any

from lineage_otel.model.index import IndexEntry, RecordUpdate
from lineage_otel.model.records import Interception, Record, Tool
from lineage_otel.store import arrived_calls
from lineage_otel.store.database import (
    HANDED_OVER,
    OPEN,
    SENT,
    UNSENT,
    decode_entry,
    decode_record,
    encode_entry,
)
from lineage_otel.util.jsonio import encode

Row = tuple[Any, ...]
Key = tuple[str, int, int]
"""A span ID, its start, and a key that it is filed under."""
SPAN, SESSION, STATE, BODY = 0, 2, 4, 11
"""The positions of some columns in a Row."""

_COLUMNS = (
    "span, kind, session, process, state, started, ended, input_tokens, output_tokens, failed, card, body"
)
_VIEW = f"""
PRAGMA temp_store = MEMORY;
CREATE TEMP VIEW incoming ({_COLUMNS}, replaces, key) AS SELECT {", ".join(["NULL"] * 14)};
CREATE TEMP TRIGGER take_record INSTEAD OF INSERT ON incoming WHEN new.key IS NULL BEGIN
    INSERT INTO records ({_COLUMNS}) VALUES (new.{_COLUMNS.replace(", ", ", new.")})
    ON CONFLICT (span) DO UPDATE SET process = new.process, state = new.state, ended = new.ended,
        input_tokens = new.input_tokens, output_tokens = new.output_tokens, failed = new.failed,
        card = new.card, body = new.body
    WHERE state >= {OPEN} AND new.replaces AND (new.state != {HANDED_OVER} OR process = new.process)
        AND (new.state != {OPEN} OR kind != 'interception' OR ended <= new.ended);
END;
CREATE TEMP TRIGGER take_key INSTEAD OF INSERT ON incoming WHEN new.key IS NOT NULL BEGIN
    INSERT INTO keys VALUES (new.key, new.started, new.span) ON CONFLICT DO NOTHING;
END;
"""
MAX_ROWS, MAX_KEYS = 32, 128
"""The most rows and keys in one statement. Old versions of SQLite allow 999 variables."""


def prepare(connection: sqlite3.Connection) -> None:
    connection.executescript(_VIEW)


def row_of(update: RecordUpdate, process: str, unsent: bool) -> Row:
    record = update.record
    usage = record.usage if type(record) is Interception else None
    if record.open:
        state = HANDED_OVER if update.handed_over else OPEN
    else:
        state = UNSENT if unsent and record.sampled else SENT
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
        int(record.error is not None),
        encode_entry(update.entry) if update.entry else None,
        encode(record),
        # The ``replaces`` column: an inferred tool must never overwrite the row of an observed one.
        int(type(record) is not Tool or record.capture != "inferred"),
    )


def insert(connection: sqlite3.Connection, rows: Sequence[Row], keys: Sequence[Key]) -> list[bool]:
    """Write at most MAX_ROWS rows and MAX_KEYS keys in one statement.

    Returns a flag for each row, which is False if the store kept another version of that record instead.
    """
    before = connection.total_changes
    connection.execute(_statement(len(rows), len(keys)), [value for row in (*rows, *keys) for value in row])
    if connection.total_changes - before == len(rows) + len(keys):
        return [True] * len(rows)
    ours = "SELECT 1 FROM records WHERE span = ? AND process = ? AND body = ?"
    return [bool(connection.execute(ours, (row[0], row[3], row[BODY])).fetchall()) for row in rows]


def stored_record(connection: sqlite3.Connection, span_id: str) -> Record | None:
    """A record as it is stored, so without its repeats."""
    rows = connection.execute("SELECT body FROM records WHERE span = ?", (span_id,)).fetchall()
    return arrived_calls.completed(connection, decode_record(rows[0][0])) if rows else None


def stored_entry(connection: sqlite3.Connection, span_id: str) -> IndexEntry | None:
    rows = connection.execute(
        "SELECT card FROM records WHERE span = ? AND card IS NOT NULL", (span_id,)
    ).fetchall()
    return arrived_calls.completed_entry(connection, decode_entry(rows[0][0])) if rows else None


@functools.lru_cache(maxsize=128)
def _statement(rows: int, keys: int) -> str:
    row, key = f"({'?, ' * 13}NULL)", f"(?, {'NULL, ' * 4}?, {'NULL, ' * 7}?)"
    return "INSERT INTO incoming VALUES " + ", ".join([row] * rows + [key] * keys)


def _count(tokens: int | None) -> int | None:
    """A token count, or None if it is negative or so large that SQLite's sums could overflow."""
    return tokens if tokens is not None and 0 <= tokens < 2**40 else None

"""Closes what dead processes left open, so that no trace lacks its root."""

from __future__ import annotations

from collections.abc import Callable

from lineage_otel.model.index import ClosedRunEntry, IndexEntry, ToolEntry
from lineage_otel.model.records import Record, Run, Tool
from lineage_otel.store import arrived_calls
from lineage_otel.store.database import (
    HANDED_OVER,
    OPEN,
    SENT,
    UNFINISHED,
    UNSENT,
    Database,
    decode_record,
    encode_entry,
)
from lineage_otel.store.late_writes import apply_left_writes
from lineage_otel.store.orphans import close_orphans
from lineage_otel.store.process_lock import is_alive
from lineage_otel.store.rows import stored_entry
from lineage_otel.util.jsonio import encode

_OPEN = (
    f"SELECT span, session, process FROM records INDEXED BY unfinished WHERE {UNFINISHED} AND state = {OPEN}"
)
_CLOSE = f"""
UPDATE records SET state = ?, ended = ?, failed = ?, card = coalesce(?, card), body = ?
WHERE span = ? AND process = ? AND state = {OPEN}"""


def recover(database: Database, may_close: Callable[[ClosedRunEntry], bool] | None = None) -> None:
    """Close the open records of dead processes, and leave them in those processes' outboxes.

    ``may_close`` asks the shared index whether a run may be closed here, or another host has closed it.
    """
    apply_left_writes(database)
    rows = database.query(_OPEN)
    dead = {process for process in {row[2] for row in rows} if not is_alive(database.folder, process)}
    sessions: dict[str, dict[str, str]] = {}
    for span_id, session, process in rows:
        if process in dead:
            sessions.setdefault(session, {})[span_id] = process
    for session, owners in sessions.items():
        with database.connection() as connection:
            bodies = connection.execute("SELECT body FROM records WHERE session = ?", (session,)).fetchall()
            records: list[Record] = [
                arrived_calls.completed(connection, decode_record(body)) for (body,) in bodies
            ]
            entries = {span_id: stored_entry(connection, span_id) for span_id in owners}
        orphans = [record for record in records if record.open and record.span_id in owners]
        close_orphans(orphans, records)
        for record in orphans:
            process = owners[record.span_id]
            entry = _index_entry(record, process) or entries[record.span_id]
            state = UNSENT if record.sampled else SENT
            if isinstance(entry, ClosedRunEntry) and may_close is not None and not may_close(entry):
                state = HANDED_OVER
            values = (
                state,
                record.end,
                record.error is not None,
                entry and encode_entry(entry),
                encode(record),
            )
            database.query(_CLOSE, *values, record.span_id, process)
    database.with_retries(arrived_calls.sweep)


def _index_entry(record: Record, process: str) -> IndexEntry | None:
    if isinstance(record, Tool) and record.call_key:
        return ToolEntry(
            record.span_id, record.trace_id, record.sampled, process, record.start, record.end, True
        )
    return ClosedRunEntry(record.span_id) if isinstance(record, Run) else None

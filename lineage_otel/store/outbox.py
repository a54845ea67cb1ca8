"""The store as an outbox: the records that no collector has taken yet."""

from __future__ import annotations

from lineage_otel.records import Record
from lineage_otel.store.database import UNFINISHED, UNSENT, Database, decode_record

_WAITING = f"FROM records INDEXED BY unfinished WHERE {UNFINISHED} AND state = {UNSENT} AND process = ?"


def waiting(database: Database, process: str, after: int, count: int, size: int) -> list[tuple[int, Record]]:
    """A process's next unsent records with their sequence numbers, up to a count and a size in bytes."""
    found = []
    with database.connection() as connection:
        cursor = connection.execute(f"SELECT seq, body {_WAITING} AND seq > ? ORDER BY seq", (process, after))
        for seq, body in cursor:
            found.append((seq, decode_record(body)))
            size -= len(body)
            if len(found) >= count or size <= 0:
                break
        cursor.close()
    return found


def count_waiting(database: Database, process: str) -> int:
    with database.connection() as connection:
        return int(connection.execute(f"SELECT count(*) {_WAITING}", (process,)).fetchone()[0])

"""HAR files as an import source. Each file is correlated on its own."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from lineage_otel import wire
from lineage_otel.capture.clients import listen, session_of
from lineage_otel.correlate.origin import Origin
from lineage_otel.importers.har_entries import HarEntry
from lineage_otel.importers.har_file import HarError, looks_like_har, read_har, url_path
from lineage_otel.importers.identity import RepeatableIds, digest, name_recording
from lineage_otel.importers.offline import OfflineRecorder
from lineage_otel.importers.source import FileRecords, ReadOptions, Source
from lineage_otel.model.messages import Failure
from lineage_otel.pipeline.beginning import begin_exchange
from lineage_otel.pipeline.exchange import Exchange
from lineage_otel.pipeline.outgoing import Outgoing
from lineage_otel.store.database import StoreError
from lineage_otel.util.jsonio import clean_text

_ID = re.compile(rb'"(?:id|call_id|toolUseId)"\s*:\s*("[\w-]+")')
_EMOJI = re.compile(rb"\\u[dD][89abAB]")
_BATCH_RECORDS = 500
_BATCH_BYTES = 2**22
_EXCHANGE_BYTES = 2**14


def _read(paths: Sequence[Path], options: ReadOptions) -> Iterator[FileRecords]:
    for path in paths:
        try:
            with closing(HarImporter(path, options)) as importer:
                yield from importer.read()
        except HarError as error:
            yield FileRecords(path, error=str(error))
        except (OSError, StoreError) as error:
            cause = getattr(error, "strerror", None) or error
            yield FileRecords(path, error=f"{path}: its temporary files failed ({cause}); see TMPDIR")


SOURCE = Source(name="HAR files", recognises=looks_like_har, read=_read)


@dataclass(slots=True)
class _InFlight:
    number: int
    """Its place in the order of starts."""
    entry: HarEntry
    exchange: Exchange
    size: int


class HarImporter:
    def __init__(self, path: Path, options: ReadOptions) -> None:
        """Raises HarError if the file is not a HAR. So no record comes from a file that is refused."""
        recording = read_har(path, partial(options.progress, "Reading"), only_models=True)
        self._file = FileRecords(path, problems=recording.problems, skipped_calls=recording.skipped)
        self._entries = recording.entries
        self._progress = options.progress
        self._recorder = OfflineRecorder(options)
        name, self._file.marks = name_recording(map(_digest, self._entries), options.is_stored)
        self._ids = RepeatableIds(self._recorder.correlator, name)
        self._in_flight: list[_InFlight] = []
        self._room = 3 * options.settings.max_memory_bytes // 2
        """How much more memory the exchanges in flight may take."""
        self._batch_bytes = 0

    def read(self) -> Iterator[FileRecords]:
        """Feed requests and replies to the recorder in the order of their times, as they happened live."""
        for number, entry in enumerate(self._entries):
            self._progress("Tracing", number, len(self._entries))
            yield from self._catch_up(entry)
            if exchange := self._begin(number, entry):
                self._in_flight.append(flight := _InFlight(number, entry, exchange, _size(entry, exchange)))
                self._room -= flight.size
        self._in_flight = sorted(self._in_flight, key=lambda flight: flight.entry.end)[::-1]
        while self._in_flight:
            yield from self._finish(self._in_flight.pop())
        self._ids.enter_once("end")
        self._file.updates = self._recorder.finish()
        self._progress("Tracing", 1, 1)
        yield self._file

    def close(self) -> None:
        self._entries.close()
        self._recorder.close()

    def _catch_up(self, entry: HarEntry) -> Iterator[FileRecords]:
        """Play what the earlier exchanges had done when this entry started."""
        in_flight = self._in_flight
        for flight in in_flight:
            if _has_ended_by(earlier := flight.entry, entry):
                earlier.end, earlier.first_byte = entry.start, min(earlier.first_byte, entry.start)
        in_flight.sort(key=lambda flight: flight.entry.end, reverse=True)
        # When there is no room, those that end first are played to their ends ahead of time.
        while in_flight and (in_flight[-1].entry.end <= entry.start or (self._room < 0 and in_flight[1:])):
            yield from self._finish(in_flight.pop())
        # A client can answer a streamed call before the recorded end of its reply. So the calls of every
        # reply that has begun are made known first.
        for flight in in_flight:
            if flight.entry.first_byte <= entry.start:
                _feed(flight.entry, flight.exchange)
                flight.exchange.announce(entry.start)

    def _begin(self, number: int, entry: HarEntry) -> Exchange | None:
        body, headers = entry.request_body or b"", entry.request_headers
        if not body and wire.follow_up(entry.method, url_path(entry.url)) is None:
            self._skip(entry, "its request body was not saved")
            return None
        origin = Origin(time=entry.start, source=f"{clean_text(self._file.path.name)}#{entry.index}")
        listen(origin, headers)
        self._ids.enter_once(f"request {number}")
        exchange = begin_exchange(
            self._recorder, Outgoing(entry.url, headers, body, method=entry.method), origin
        )
        if exchange is None and body and _is_garbled(entry):
            self._skip(entry, "its request body cannot be decoded")
        return exchange

    def _skip(self, entry: HarEntry, why: str) -> None:
        self._file.problems.append(f"{self._file.path}: entry {entry.index} is skipped: {why}")
        self._file.skipped_calls += 1

    def _finish(self, flight: _InFlight) -> Iterator[FileRecords]:
        """End an exchange. Yields the records so far, if they make a batch."""
        entry, exchange = flight.entry, flight.exchange
        self._ids.enter_once(f"reply {flight.number}")
        _feed(entry, exchange)
        if not entry.status:
            exchange.finish(Failure("no_response", "The recording has no response."), entry.end)
        elif entry.response_body:
            exchange.end_of_body(entry.end)
        else:
            exchange.finish(at=entry.end, unread=entry.unread)
        self._room += flight.size
        self._batch_bytes += flight.size - _EXCHANGE_BYTES
        if self._batch_bytes >= _BATCH_BYTES or self._recorder.held >= _BATCH_RECORDS:
            self._batch_bytes = 0
            yield self._file.part(self._recorder.take())


def _size(entry: HarEntry, exchange: Exchange) -> int:
    """About how much memory an exchange takes while it is in flight."""
    body = entry.request_body or b""
    size = _EXCHANGE_BYTES + len(body) + 2 * len(entry.response_body or b"")
    if exchange.run.start != entry.start:
        return size  # It goes on in a run, so little of its text is new.
    is_wide = b"\xf0" in body or _EMOJI.search(body)  # One emoji makes each character take four bytes.
    return size + len(body) * (4 if is_wide else 1)


def _is_garbled(entry: HarEntry) -> bool:
    """Whether a request that was not taken for a model call may be one whose body was spoiled."""
    path = url_path(entry.url).rstrip("/")
    is_usual = any(path.endswith(wire.codec(name).usual_path) for name in wire.candidates(path))
    is_form = "form" in entry.request_headers.get("content-type", "")
    return is_usual and not is_form and not (entry.request_body or b"").lstrip().startswith((b"{", b"["))


def _digest(entry: HarEntry) -> str:
    request = (entry.start, entry.method, entry.url, session_of(entry.request_headers), entry.request_body)
    return digest(*request, entry.status, entry.response_body)


def _has_ended_by(earlier: HarEntry, later: HarEntry) -> bool:
    """Whether a reply's recorded end is a little too late: a request before that end has an ID from it."""
    if not earlier.start < later.start < earlier.end <= later.start + earlier.doubt:
        return False
    before, after = earlier.request_body or b"", later.request_body or b""
    return any(id in after and id not in before for id in set(_ID.findall(earlier.response_body or b"")))


def _feed(entry: HarEntry, exchange: Exchange) -> None:
    if entry.status and not exchange.has_response:
        exchange.respond(entry.status, {"content-type": entry.content_type})
        if entry.response_body:
            exchange.feed(entry.response_body, at=entry.first_byte)

"""Follows one HTTP exchange with a model, for every tap, the gateway and import alike.

No method of an Exchange raises an error of ours. However often ``finish`` is called, there is one record.
"""

from __future__ import annotations

import contextvars
import time
import weakref
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple, Protocol

from lineage_otel.correlate.correlator import Correlator
from lineage_otel.correlate.in_flight import InFlightCall, QueuedCall
from lineage_otel.model.index import RecordUpdate
from lineage_otel.model.messages import Failure, Reply, Request
from lineage_otel.pipeline.background import (
    enqueue,
    resumes_stream,
    take_follow_up,
)
from lineage_otel.pipeline.waiting import SlowRequest
from lineage_otel.privacy.secrets import RequestSecrets
from lineage_otel.util.event_loop import let_loop_run
from lineage_otel.util.guard import contained
from lineage_otel.util.interruptions import reraise_interruption
from lineage_otel.util.jsonio import clean_text
from lineage_otel.util.once import Once
from lineage_otel.util.reentry import reentry_guard
from lineage_otel.wire.apps import is_an_apps_reply, names_provider
from lineage_otel.wire.reply import ReplyReader

if TYPE_CHECKING:
    from lineage_otel.config.settings import Settings
    from lineage_otel.pipeline.outgoing import Outgoing
    from lineage_otel.pipeline.write_future import WriteFuture

_FEW_CALLS = 8
BUSY_EXCHANGES = 8
"""With so many in flight, an event loop does our work and the app's in separate, shorter rounds."""


class RecordSink(Protocol):
    """Where an exchange's records go: the live recorder, or the one for imports."""

    settings: Settings
    correlator: Correlator
    exchanges: set[Exchange]

    @property
    def closed(self) -> bool: ...

    def commit(self, updates: list[RecordUpdate]) -> WriteFuture | None: ...

    def may_record_now(self) -> bool: ...

    def watch(self, owner: object) -> weakref.ref[object]: ...


class _Ending(NamedTuple):
    """The arguments of the first call of ``finish``."""

    error: Failure | None
    raised: bool
    """``error`` is an exception of the HTTP library's, rather than our own finding."""
    at: int
    unread: str


class Exchange:
    def __init__(
        self,
        sink: RecordSink,
        request: Request,
        in_flight: InFlightCall,
        outgoing: Outgoing,
        queued: QueuedCall | None = None,
    ) -> None:
        """With ``queued``, the exchange only fetches the reply of that earlier call."""
        self._queued = queued
        self._resumes = queued is not None and resumes_stream(outgoing.url)
        self._ambiguous = request.ambiguous and not names_provider(
            request.format, outgoing.url, outgoing.headers
        )
        self._may_be_an_apps = self._ambiguous or (
            request.format == "ollama-chat"
            and not names_provider(request.format, outgoing.url, outgoing.headers)
        )
        self._sink = sink
        self._request: Request | None = request
        self._in_flight = in_flight
        self._record = in_flight.record
        self.run = in_flight.run.head
        self._secrets = RequestSecrets(
            outgoing.url, outgoing.headers, outgoing.body, holds_body=outgoing.holds_body
        )
        self._reader: ReplyReader | None = None
        self._remaining: int | None = None
        self._announced = 0
        self._rewritten_at = 0
        """How many calls there were when the whole record was last announced."""
        self._last_byte = 0
        self._pending_write: WriteFuture | None = None
        self._owner: weakref.ref[object] | None = None
        self._ending: _Ending | None = None
        self._closing: list[RecordUpdate] | None = None
        self._end = Once()
        self._left_to_sweep = False
        self._context = contextvars.copy_context() if queued is None else None
        """The caller's context, until ``take_if_slow`` has handed it on."""
        self._was_shown = False

    @property
    def has_response(self) -> bool:
        return self._request is None

    def take_if_slow(self, sent_before: int) -> SlowRequest | None:
        """The request, if it was sent before that time and nothing of it is stored. It is given only once."""
        context = self._context
        if context is None or self._record.start > sent_before:
            return None
        self._context = None
        if self._ending is not None or self._announced:
            return None
        if self._may_be_an_apps and not (self._record.links or self._record.previous_span_id):
            return None  # Only the reply can tell whether it is a model call.
        self._was_shown = True
        return SlowRequest(self._in_flight, context)

    def respond(self, status: int, headers: Mapping[str, str], *, decoded: bool = False) -> None:
        """Take the response's status and headers, and prepare to read its body.

        ``decoded`` says that the HTTP library will have undone the content encoding of the bytes that are
        fed.
        """
        with contained("reading a reply"):
            request, self._request = self._request, None
            assert request is not None
            self._last_byte = time.time_ns()
            encoding = headers.get("content-encoding", "")
            length = headers.get("content-length", "")
            if length.isdecimal() and not (decoded and encoding):
                self._remaining = int(length)
            limit = self._sink.settings.max_body_bytes
            content_type = headers.get("content-type", "")
            resumed = None
            if (queued := self._queued) is None:
                self._record.http_status = status
            elif status >= 300:
                return  # The call itself goes on, and can be asked for again.
            elif self._resumes:
                resumed, queued.reader = queued.reader, None
            self._reader = ReplyReader(
                request, status, content_type, "" if decoded else encoding, limit, resumed
            )

    def feed(self, chunk: bytes, at: int = 0) -> bool:
        """Read the next bytes of the response body, before the app gets them.

        If this returns True, a write is pending: call ``wait_until_stored`` before passing the bytes on.
        ``at`` is the arrival time of bytes that are replayed from a recording. With it, the caller must call
        ``announce`` and ``finish`` itself.
        """
        reader = self._reader
        if reader is None or self._ending is not None:
            return False
        self._last_byte = now = at or time.time_ns()
        if self._remaining is None and reader.buffer(chunk):
            return False
        with contained("reading a reply"):
            try:
                reader.feed(chunk)
            except Exception as error:
                reraise_interruption(error)
                self._reader = None  # Later chunks are ignored.
                raise
            if self._record.first_chunk is None and reader.streamed:
                self._record.first_chunk = now
            if self._remaining is not None:
                self._remaining -= len(chunk)
            if not at and (reader.done or self._remaining == 0):
                self.finish()
            elif not at and reader.ready > self._announced:
                self._announce_live(reader, now)
        return self._pending_write is not None

    def announce(self, at: int) -> None:
        """Index the tool calls that have arrived in full, while the rest of the reply is still arriving."""
        reader = self._reader
        if reader is None or self._ending is not None or reader.ready <= self._announced:
            return
        if self._queued is not None and (
            self._queued.ended_by or reader.ready <= len(self._in_flight.entry.calls)
        ):
            return
        self._announced = self._rewritten_at = reader.ready
        with contained("recording a reply"), reentry_guard():
            updates = self._sink.correlator.announce(
                self._in_flight, self._scrubbed(reader.snapshot()), reader.ready, at
            )
            self._pending_write = self._sink.commit(updates)

    def _announce_live(self, reader: ReplyReader, at: int) -> None:
        """Of a reply with many calls, write the whole record only when their number has doubled."""
        first, calls = self._announced, None
        if _FEW_CALLS <= first < reader.ready < 2 * self._rewritten_at and self._queued is None:
            calls = reader.ready_calls(first) if first == len(self._in_flight.entry.calls) else None
        if calls is None:
            self.announce(at)
            return
        self._announced = reader.ready
        with reentry_guard():
            self._pending_write = self._sink.commit(
                self._sink.correlator.announce_more(self._in_flight, calls, at)
            )

    def finish(self, error: BaseException | Failure | None = None, at: int = 0, unread: str = "") -> None:
        """Record the end of the exchange: the body has ended or failed, or the app has stopped reading it."""
        if self._end.done:
            return
        try:
            if self._ending is None:
                self._ending = self._ending_of(error, at, unread)
            if self._sink.may_record_now():
                self.finish_now()
        finally:
            self._left_to_sweep = True  # Not earlier, or the app could go on while a sweep is still at it.

    def _ending_of(self, error: BaseException | Failure | None, at: int, unread: str) -> _Ending:
        failure = error if isinstance(error, Failure) else None
        if isinstance(error, Exception):
            failure = Failure(type(error).__name__)
            with contained("recording a reply"), reentry_guard():
                failure.message = clean_text(str(error))
        at = at or (0 if failure else self._last_byte) or time.time_ns()
        return _Ending(failure, isinstance(error, Exception), at, unread)

    def resume(self) -> None:
        """Record the end if ``finish`` could not, or if the owner is gone."""
        owner = self._owner
        if self._left_to_sweep or (owner is not None and owner() is None):
            self.finish_now()

    def finish_now(self) -> None:
        if self._sink.closed:
            return
        with contained("recording a reply"), reentry_guard():
            self._end.run(self._record_end)
        if self._end.done:
            self._sink.exchanges.discard(self)
            self._owner = self._reader = self._closing = self._context = None

    def _record_end(self) -> None:
        if self._closing is None:
            ending = self._ending = self._ending or self._ending_of(None, 0, "")
            end = max(ending.at, self._record.start)
            reply, correlator = self._reply(ending), self._sink.correlator
            if self._queued is not None:
                self._closing = take_follow_up(correlator, self._queued, reply, self._reader, end, self)
            elif reply.queued and reply.id:
                self._closing = enqueue(correlator, self._in_flight, reply, self._reader, end)
            elif self._was_no_model_call(reply):
                correlator.runs.release(self._in_flight.origin)
                self._closing = []
            else:
                self._closing = correlator.finish(self._in_flight, reply, end)
        self._pending_write = self._sink.commit(self._closing)

    def _was_no_model_call(self, reply: Reply) -> bool:
        record = self._record
        if not record.http_status or record.links or record.previous_span_id or self._was_shown:
            return False  # Other records may have been made for it.
        streamed, done = record.first_chunk is not None, self._reader is not None and self._reader.done
        return is_an_apps_reply(
            record.format, record.http_status, reply, ambiguous=self._ambiguous, streamed=streamed, done=done
        )

    def _reply(self, ending: _Ending) -> Reply:
        reply = Reply(unread="internal error" if self._record.http_status else None)
        if self._reader is not None:
            with contained("reading a reply"):
                reply = self._reader.finish()
        if reply.queued and reply.id:
            return reply  # The provider goes on, whatever became of the connection.
        if reply.error is None and not reply.complete and ending.error is not None:
            if reply.unread and not ending.raised:
                reply.complete = True  # There is no telling whether a body that was not read came to its end.
            else:
                reply.error = ending.error
        self._scrubbed(reply)
        return Reply(unread=ending.unread, complete=True, error=reply.error) if ending.unread else reply

    def _scrubbed(self, reply: Reply) -> Reply:
        if reply.error is not None:
            reply.error = self._secrets.scrub(reply.error)
        if reply.message is not None:
            self._secrets.scrub_tool_errors(reply.message)
        return reply

    def finish_with(self, owner: object) -> None:
        """Finish when ``owner`` is garbage-collected, which is the only sign of a response dropped unread."""
        self._owner = self._sink.watch(owner)

    def wait_until_stored(self) -> None:
        """Wait, up to a short deadline, until the store has the part of the reply that the app gets next."""
        pending_write, self._pending_write = self._pending_write, None
        if pending_write is not None:
            pending_write.wait()

    async def await_stored(self) -> None:
        pending_write, self._pending_write = self._pending_write, None
        if pending_write is not None:
            await pending_write.async_wait()
        if self._end.done and len(self._sink.exchanges) >= BUSY_EXCHANGES:
            await let_loop_run()

    def tee(self, chunks: Iterable[bytes], owner: object = None) -> Iterator[bytes]:
        """Yield a body's chunks unchanged, feeding each to this exchange.

        ``owner`` is kept alive meanwhile.
        """
        try:
            for chunk in chunks:
                if self.feed(chunk):
                    self.wait_until_stored()
                yield chunk
        except BaseException as error:
            self.finish(error)
            raise
        self.end_of_body()
        self.wait_until_stored()

    async def atee(self, chunks: AsyncIterable[bytes], owner: object = None) -> AsyncIterator[bytes]:
        iterator = aiter(chunks)
        try:
            async for chunk in iterator:
                if self.feed(chunk):
                    await self.await_stored()
                yield chunk
        except BaseException as error:
            self.finish(error)
            if isinstance(error, GeneratorExit) and hasattr(iterator, "aclose"):
                await iterator.aclose()
            raise
        self.end_of_body()
        await self.await_stored()

    def end_of_body(self, at: int = 0) -> None:
        """The server has ended the body. If the reply had not finished, that is an error."""
        self.finish(Failure("incomplete_reply", "The server ended the reply early."), at or self._last_byte)

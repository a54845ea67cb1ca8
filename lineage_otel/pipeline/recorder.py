"""Records live traffic: it gives what the taps and tools see to the correlator, and commits the result.

The end of an exchange, a tool or a run cannot always be recorded where it happens. A finalizer must not enter
the recorder, and an interruption can break the work off. So each of them notes in its own state that it is
over, and ``sweep`` records whatever is over and not yet recorded. The maintenance worker sweeps every second.
"""

from __future__ import annotations

import functools
import time
import weakref
from collections import deque
from typing import Any, Protocol

from lineage_otel.config.settings import Settings
from lineage_otel.correlate.claims import ToolClaims
from lineage_otel.correlate.correlator import Correlator
from lineage_otel.correlate.origin import Origin
from lineage_otel.model.index import RecordUpdate
from lineage_otel.model.records import Tool
from lineage_otel.pipeline.background import MAX_SILENCE_SECONDS, give_up_queued
from lineage_otel.pipeline.beginning import begin_exchange
from lineage_otel.pipeline.committer import Committer
from lineage_otel.pipeline.exchange import BUSY_EXCHANGES, Exchange
from lineage_otel.pipeline.outgoing import Outgoing
from lineage_otel.pipeline.waiting import SLOW_SECONDS
from lineage_otel.pipeline.write_future import WriteFuture
from lineage_otel.privacy.redaction import redacted_source
from lineage_otel.provenance.tracing import Traced
from lineage_otel.util.background import taking_turns
from lineage_otel.util.event_loop import let_loop_run
from lineage_otel.util.finalizers import in_finalizer
from lineage_otel.util.guard import contained, warn_once
from lineage_otel.util.reentry import is_inside, reentry_guard


class OpenTool(Protocol):
    """A tool whose end has yet to be recorded."""

    def resume(self) -> None:
        """Record the end if it is over."""

    def finish(self) -> None:
        """Record the end now."""


class Recorder:
    def __init__(self, settings: Settings, correlator: Correlator, committer: Committer) -> None:
        self.settings = settings
        self.correlator = correlator
        self.claims = ToolClaims(correlator)
        self.exchanges: set[Exchange] = set()
        self.tools: set[OpenTool] = set()
        self._committer = committer
        self._sweep_requests: deque[object] = deque(maxlen=1)
        """Not empty if the next model call should sweep first, so that it finds what came before it."""

    @property
    def closed(self) -> bool:
        return self._committer.closed

    @property
    def delivers_spans(self) -> bool:
        return self._committer.delivery.is_on

    def app_provider(self) -> Any:
        """The app's tracer provider, if our spans go through it."""
        return self._committer.delivery.app_provider()

    def commit(self, updates: list[RecordUpdate]) -> WriteFuture | None:
        return self._committer.commit(updates)

    def sources_of(self, tool: Tool) -> Traced:
        """A running tool's sources with their values, as far as they are known."""
        with contained("tracing a tool's arguments"), reentry_guard():
            if (tracker := self._committer.sources) is None:
                warn_once("sources", "context.sources is empty, as LINEAGE_OTEL_SOURCES is off")
            elif (traced := tracker.trace(tool)) is not None:
                return traced._replace(sources=[redacted_source(source) for source in traced.sources])
        return Traced([], True)

    def watch(self, owner: object) -> weakref.ref[object]:
        """A weak reference that asks for a sweep when ``owner`` is gone. Its callback runs no Python code."""
        return weakref.ref(owner, self._sweep_requests.append)

    def may_record_now(self) -> bool:
        """False in a finalizer and in the middle of our own code. It then asks for a sweep instead."""
        if is_inside() or in_finalizer():
            self._sweep_requests.append(None)
            return False
        return True

    def begin(self, outgoing: Outgoing, origin: Origin, owner: object = None) -> Exchange | None:
        """Start an interception, or return None if the request is no model call.

        The exchange is finished at the latest when ``owner`` is garbage-collected.
        """
        if self.closed:
            return None
        self.sweep_if_asked()
        return begin_exchange(self, outgoing, origin, owner)

    async def abegin(self, outgoing: Outgoing, origin: Origin, owner: object = None) -> Exchange | None:
        """Like ``begin``, but the event loop does not wait for the shared index."""
        if len(self.exchanges) >= BUSY_EXCHANGES:
            await let_loop_run()
        if self.closed or not self._committer.would_block_loop:
            return self.begin(outgoing, origin, owner)
        return await self._committer.index_threads.look_up(
            functools.partial(self.begin, outgoing, origin, owner),
            discard=lambda exchange: exchange.finish() if exchange else None,
        )

    def end_scope(self, scope: object) -> None:
        """Close the runs that started in a ``session()`` block or a framework's run."""
        if not self.may_record_now():
            return
        self.sweep_if_asked()
        with reentry_guard():
            self.commit(self.correlator.runs.close_all("scope_ended", lambda run: run.scope is scope))

    def sweep_if_asked(self) -> None:
        if self._sweep_requests:
            self.sweep()

    def sweep(self) -> None:
        self._sweep_requests.clear()
        for exchange in self.exchanges.copy():
            exchange.resume()
        for tool in self.tools.copy():
            tool.resume()
        with reentry_guard():
            self.commit(self.correlator.runs.close_finished())

    def store_slow_requests(self) -> None:
        """Store the requests that have waited for a while as open records, so that readers see them."""
        sent_before = time.time_ns() - int(SLOW_SECONDS * 1e9)
        slow = [found for exchange in self.exchanges.copy() if (found := exchange.take_if_slow(sent_before))]
        if slow and self._committer.has_store:
            self._committer.store_open(
                [record for request in taking_turns(slow) for record in request.open_records()]
            )

    def close_idle_runs(self) -> None:
        idle_since = time.monotonic() - self.settings.idle_seconds
        with reentry_guard():
            silence = max(MAX_SILENCE_SECONDS, self.settings.idle_seconds)
            give_up_queued(self.correlator, self.commit, time.time_ns() - silence * 1e9)
            runs = self.correlator.runs
            self.commit(runs.close_all("idle", lambda run: not run.busy and run.active < idle_since))

    def end_everything(self) -> None:
        """End the requests in flight, the running tools and the open runs, as the process is ending."""
        for exchange in self.exchanges.copy():
            exchange.finish_now()
        for tool in self.tools.copy():
            tool.finish()
        with contained("closing the open runs"), reentry_guard():
            give_up_queued(self.correlator, self.commit)
            self.commit(self.correlator.runs.close_finished())
            self.commit(self.correlator.runs.close_all("exit", lambda run: True))

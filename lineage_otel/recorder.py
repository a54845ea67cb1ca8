"""Joins the parts: a tap's bytes go through a codec and the correlator to the store, and on to the views."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from lineage_otel import ambient
from lineage_otel.cards import Entry
from lineage_otel.correlate.claims import Claims
from lineage_otel.correlate.correlator import Correlator
from lineage_otel.correlate.origin import Origin
from lineage_otel.exchange import Exchange, begin_exchange
from lineage_otel.guard import contained
from lineage_otel.jsonio import encode
from lineage_otel.keeper import Keeper
from lineage_otel.otel.delivery import Delivery
from lineage_otel.otel.style import span_style
from lineage_otel.privacy import EVERYTHING, conceal
from lineage_otel.reentry import CRITICAL, is_inside
from lineage_otel.settings import Settings, load_settings
from lineage_otel.store.database import Database
from lineage_otel.store.index import LocalIndex, MemoryIndex
from lineage_otel.store.writer import Write, Writer
from lineage_otel.surroundings import here
from lineage_otel.waiting import Receipt

if TYPE_CHECKING:
    from lineage_otel.capture.taps import Outgoing


def start_recorder(options: Mapping[str, Any], inherited: MemoryIndex | None) -> Recorder:
    """The recorder of a live process, from the arguments of ``instrument()``."""
    arguments = dict(options)
    providers = arguments.pop("tracer_provider", None), arguments.pop("meter_provider", None)
    recorder = Recorder(load_settings(arguments, lenient=True), *providers, memory=inherited)
    recorder.keeper.start()
    ambient.follow_threads()
    return recorder


class Recorder:
    def __init__(
        self,
        settings: Settings,
        tracer_provider: Any = None,
        meter_provider: Any = None,
        *,
        memory: MemoryIndex | None = None,
    ) -> None:
        self.settings = settings
        self.closed = False
        self.exchanges: set[Exchange] = set()
        self.running_tools: dict[object, Callable[[], None]] = {}
        """Each with the way to end it as interrupted."""
        self.process = os.urandom(8).hex()
        self._share = settings.max_memory_bytes // 4
        """For each of the index, the correlator, the store's backlog and the queue of spans."""
        style = span_style(settings)
        self._hidden_in_store = {None: style.hidden, True: frozenset[str](), False: EVERYTHING}[
            settings.store_content
        ]
        self.delivery = Delivery(style, tracer_provider, meter_provider, self._share)
        self.store: Writer | None = None
        if settings.store is not None:
            database = Database(settings.store, create=True)
            backlog = self._share + 2 * settings.max_body_bytes
            self.store = Writer(database, self.process, self.delivery.destination, encode(style), backlog)
        self.delivery.start(self.store, self.process)
        self.memory = memory or MemoryIndex(self._share, settings.max_age_seconds)
        self.correlator = Correlator(
            LocalIndex(self.process, self.memory, self.store),
            self.delivery.sample,
            max_runs=settings.max_open_runs,
            max_bytes=self._share,
            whole_history=settings.content == "full",
        )
        self.claims = Claims(self.correlator)
        self.keeper = Keeper(self)

    def begin(self, outgoing: Outgoing, origin: Origin | None = None) -> Exchange | None:
        """Start an interception, or return None if the request is no model call."""
        if self.closed:
            return None
        exchange = begin_exchange(self, outgoing, origin or here("LLM", self.delivery.app_provider()))
        if exchange is not None and origin is None:
            ambient.note_run(exchange.run)
        return exchange

    def commit(self, entries: list[Entry]) -> Receipt | None:
        """File, store and then deliver records. There is a receipt if the store has yet to take them."""
        return self.save([entry for entry in entries if self.memory.add(entry)])

    def save(self, entries: list[Entry]) -> Receipt | None:
        if not entries or self.closed:
            return None
        records = [entry.record for entry in entries]
        store = self.store
        if store is None:
            self.delivery.deliver(records, None, stored=False)
            return None

        def deliver(write: Write) -> None:
            with contained("delivering spans"):
                taken = write.taken or [True] * len(records)
                ours = [index for index, won in enumerate(taken) if won]
                self.delivery.deliver(
                    [records[i] for i in ours], [write.sizes[i] for i in ours], write.stored
                )

        if self._hidden_in_store:
            entries = [Entry(conceal(e.record, self._hidden_in_store), e.card, e.keys) for e in entries]
        write = store.write(entries, self.delivery.app_provider() is None, deliver)
        if write.done:
            return None
        self.keeper.wake()

        def is_done() -> bool:
            with CRITICAL:
                store.drain(inline=True)
            return write.done

        return Receipt(is_done, self.settings.deadline_ms / 1000)

    def later(self, work: Callable[[], None]) -> None:
        """Safe to call from a finalizer."""
        self.keeper.defer(work)

    def safely(self, work: Callable[[], None]) -> None:
        """Do it now, unless the garbage collector has called us from inside the recorder."""
        self.later(work) if is_inside() else work()

    def end_scope(self, scope: object) -> None:
        def close_runs() -> None:
            self.keeper.run_deferred()
            with CRITICAL:
                self.commit(self.correlator.runs.close_all("scope_ended", lambda run: run.scope is scope))

        self.safely(close_runs)

    def flush(self, timeout: float) -> bool:
        deadline = time.monotonic() + timeout
        self.keeper.run_deferred()
        self.drain(timeout / 4)
        taken = self.delivery.flush(deadline - time.monotonic())
        self.drain(min(0.25, deadline - time.monotonic()))
        return taken

    def drain(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self.store is not None and self.store.behind:
            late = time.monotonic() >= deadline
            with CRITICAL:
                self.store.drain(give_up=late and self.keeper.stopped)
            if late:
                return
            time.sleep(0.001 if self.store.behind else 0)

    def close(self) -> None:
        """End what is open, flush within the exit time, and let go of the store."""
        deadline = time.monotonic() + self.settings.exit_seconds
        for exchange in list(self.exchanges):
            exchange.finish()
        for interrupt in list(self.running_tools.values()):
            interrupt()
        with contained("closing the open runs"), CRITICAL:
            self.commit(self.correlator.runs.close_all("exit", lambda run: True))
        self.keeper.stop()
        self.closed = True
        self.drain(self.settings.exit_seconds / 4)
        self.delivery.close(deadline - time.monotonic() - 0.25)
        self.drain(0.25)
        if self.store is not None:
            self.store.close()

    def before_fork(self) -> None:
        if self.store is not None:
            self.store.database.pause()

    def after_fork(self) -> None:
        if self.store is not None:
            self.store.database.resume()

    def abandon(self) -> MemoryIndex:
        """In a forked child: leave all to the parent, and hand on the index."""
        self.closed = True
        if self.store is not None:
            self.store.close(forked=True)
        self.memory.after_fork()
        return self.memory

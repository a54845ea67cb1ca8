"""The runs that this process has open, and the calls that wait in them.

A run can move between processes. The process that continued it last closes it; the others learn that from the
index and drop their copy. The store accepts only the first closing, so a race does no harm. The lock protects
the state in memory, and is never held during an index look-up.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec.structs import replace

from lineage_otel.correlate.hints import RunHint
from lineage_otel.correlate.origin import Origin
from lineage_otel.correlate.tool_records import inferred_tool, provider_tool
from lineage_otel.model.index import (
    ClosedRunEntry,
    Index,
    IndexEntry,
    ModelCallEntry,
    RecordUpdate,
    ToolEntry,
    index_key,
    tool_span_id,
)
from lineage_otel.model.messages import Call, Message, ProviderCall
from lineage_otel.model.records import EndReason, Run
from lineage_otel.util.jsonio import encode, strings_in
from lineage_otel.util.reentry import new_lock

_WAITING_BYTES = 500
"""What a waiting call takes besides its arguments."""
MIN_SUBAGENT_PROMPT = 12
"""The shortest prompt, in characters, for which a subagent is inferred.

A shorter one would too easily be found in the arguments of an unrelated call.
"""


@dataclass(slots=True, eq=False)
class WaitingCall:
    """A call that has been neither run nor answered."""

    issuer: ModelCallEntry
    position: int
    call: Call
    size: int = 0
    spawned: bool = False
    """A subagent was inferred to run under it."""
    is_answer: bool = False
    """It hands over the agent's answer, so no result is due."""


@dataclass(slots=True, eq=False)
class DeferredCall:
    """A call whose result a later reply is to bring."""

    issuer: ModelCallEntry
    key: str
    call: ProviderCall
    position: int | None = None
    """Its position among the issuer's calls, if it is one that the client was asked to approve."""


@dataclass(slots=True, eq=False)
class OpenRun:
    head: Run
    """What is known when the run starts, without content."""
    record: Run
    scope: object = None
    hint: RunHint | None = None
    """If set, the run goes on after a final reply, until its scope ends."""
    has_worked: bool = False
    """It has had a request without a purpose."""
    waiting: dict[str, WaitingCall] = field(default_factory=dict)
    answered: dict[str, WaitingCall] = field(default_factory=dict)
    """The calls that a client's latest request answered. One may have started a background subagent."""
    deferred: dict[str, DeferredCall] = field(default_factory=dict)
    """By the ID that the result will have."""
    unclaimed_prompt: str | None = None
    """What the user asked, while the run has only had requests with a purpose."""
    cut_text: str = ""
    """The text so far of a reply that was cut, and that the next one goes on with."""
    last: ModelCallEntry | None = None
    holders: set[Origin] = field(default_factory=set)
    """The origins of its requests in flight and its running tools."""
    active: float = 0.0
    """When one of its requests or tools last ended, by ``time.monotonic``."""
    closing: EndReason | None = None
    """If set, the run closes with this reason as soon as it is no longer busy."""
    stored: bool = False
    closed: bool = False

    @property
    def busy(self) -> bool:
        return bool(self.holders)

    def follow(self, hint: RunHint | None) -> None:
        if hint is not None and self.hint is None:
            self.hint, self.scope, hint.head = hint, hint.scope, self.head

    def updates(self) -> list[RecordUpdate]:
        """The update that stores the run as open, or nothing if it is stored or closed already.

        With the stored record, another process can close the run.
        """
        if self.stored or self.closed:
            return []
        self.stored = True
        return [RecordUpdate(replace(self.record, open=True))]


class OpenRuns:
    def __init__(self, index: Index, max_runs: int, max_bytes: int) -> None:
        self._index = index
        self._max_runs = max_runs
        self._max_bytes = max_bytes
        self._lock = new_lock()
        self._open: dict[str, OpenRun] = {}
        self._texts: dict[str, tuple[OpenRun, list[str]]] = {}
        """By call key, the texts in a waiting call's arguments that are long enough to hold a prompt."""
        self._bytes = 0
        self._closings: dict[OpenRun, list[RecordUpdate]] = {}
        """What ``close`` has returned lately, in case an interruption keeps it from being committed."""

    def all(self) -> list[OpenRun]:
        return list(self._open.values())

    def get(self, run_id: str) -> OpenRun | None:
        return self._open.get(run_id)

    def start(self, head: Run, prompt: str | None, origin: Origin) -> OpenRun:
        """Open a run, and mark it busy until ``leave``."""
        run = OpenRun(head, replace(head, prompt=prompt), origin.scope, holders={origin})
        hint = origin.hints.run
        with self._lock:
            if hint is not None and hint.head is not None and hint.head.span_id in self._open:
                head = hint.head  # Another thread of the same run was first.
            if self._open.setdefault(head.span_id, run) is run:
                self._bytes += len(prompt or "")
            run = self._open[head.span_id]
            run.holders.add(origin)
            run.follow(hint)
        return run

    def set_prompt(self, run: OpenRun, prompt: str | None) -> None:
        """Give a run its prompt late, as it began with a tool or with a request that had a purpose."""
        with self._lock:
            if prompt and run.record.prompt is None and not run.closed:
                run.record.prompt, run.stored = prompt, False
                self._bytes += len(prompt)

    def join(self, issuer: ModelCallEntry, origin: Origin) -> OpenRun | None:
        """Continue an interception's run, and mark it busy until ``leave``. None if the run is closed."""
        head = issuer.run
        ours = issuer.process == self._index.process
        if (not ours or head.span_id not in self._open) and self._index.get(head.span_id) is not None:
            return None
        with self._lock:
            if (run := self._open.get(head.span_id)) is not None:
                run.holders.add(origin)
                run.stored &= ours
                run.follow(origin.hints.run)
                return run
        stored = self._index.record(head.span_id)
        run = self.start(head, stored.prompt if isinstance(stored, Run) else None, origin)
        run.last, run.has_worked = issuer, True
        run.record.depth = issuer.depth
        for position, call in enumerate(issuer.calls):
            self.expect(run, WaitingCall(issuer, position, Call(call.id, call.name, None)))
        return run

    def hold(self, run_id: str | None, origin: Origin) -> OpenRun | None:
        """Mark a run busy until ``leave``. None if it is not open in this process."""
        with self._lock:
            if (run := self._open.get(run_id or "")) is not None:
                run.holders.add(origin)
        return run

    def expect(self, run: OpenRun, waiting: WaitingCall) -> None:
        key, arguments = waiting.issuer.key(waiting.position), waiting.call.arguments
        waiting.size = len(encode(arguments)) + _WAITING_BYTES
        texts = [text for text in strings_in(arguments) if len(text) >= MIN_SUBAGENT_PROMPT]
        with self._lock:
            if not run.closed:
                run.waiting[key] = waiting
                self._bytes += waiting.size
                if texts:
                    self._texts[key] = run, texts

    def calls_with(self, prompt: str) -> list[tuple[WaitingCall, str]]:
        """The waiting calls that have a prompt in their arguments, each with its first text that has it."""
        found: dict[WaitingCall, str] = {}
        for key, (run, texts) in self._texts.copy().items():
            for text in texts:
                if prompt in text and (call := run.waiting.get(key)) is not None:
                    found.setdefault(call, text)
        return list(found.items())

    def take(self, issuer: ModelCallEntry, position: int) -> WaitingCall | None:
        """Remove and return a waiting call that has been run or answered. None if it no longer waits here."""
        key = issuer.key(position)
        with self._lock:
            self._texts.pop(key, None)
            run = self._open.get(issuer.run.span_id)
            waiting = run.waiting.pop(key, None) if run else None
            self._bytes -= waiting.size if waiting else 0
        return waiting

    def leave(
        self, run: OpenRun, origin: Origin, at: int, reason: EndReason | None = None
    ) -> list[RecordUpdate]:
        """Note that one of a run's requests or tools ended at the time ``at``.

        With a ``reason``, the run closes as soon as it is no longer busy.
        """
        with self._lock:
            run.active = time.monotonic()
            run.record.end = max(run.record.end, at)
            run.closing = reason or run.closing
            run.holders.discard(origin)
        updates = self.close(run, run.closing) if run.closing else []
        return (updates or run.updates()) + self._evict()

    def release(self, origin: Origin) -> None:
        """Forget a request or tool whose start was broken off. A run that was opened only for it goes too."""
        with self._lock:
            for run in self.all():
                if origin in run.holders:
                    run.holders.discard(origin)
                    run.active = time.monotonic()
                    if not (run.holders or run.last or run.stored):
                        del self._open[run.head.span_id]
                        self._bytes -= len(run.record.prompt or "")

    def close_finished(self) -> list[RecordUpdate]:
        """Close the runs that should have been closed already, and repeat the closings that were lost."""
        lost = []
        for run, updates in self._closings.copy().items():
            if updates[-1].commit is None:
                lost += updates
            else:
                self._closings.pop(run, None)
        for run in self.all():
            if not run.busy and (run.closing or getattr(run.scope, "ended", False)):
                lost += self.close(run, run.closing or "scope_ended")
        return lost

    def close_all(self, reason: EndReason, chosen: Callable[[OpenRun], bool]) -> list[RecordUpdate]:
        self._index.refresh()
        return [update for run in self.all() if chosen(run) for update in self.close(run, reason)]

    def close(self, run: OpenRun, reason: EndReason) -> list[RecordUpdate]:
        """Close a run, and return the updates that record it.

        A busy run closes once it is no longer busy, unless the process or the imported file is ending. The
        reasons ``idle`` and ``evicted`` do not apply to a busy run at all.
        """
        if reason == "idle" and run.hint is not None and not getattr(run.scope, "ended", True):
            return []
        executions = {key: self._index.get(tool_span_id(key)) for key in list(run.waiting)}
        elsewhere = [entry for entry in executions.values() if isinstance(entry, ToolEntry)]
        if reason == "idle" and any(not c.end and not self._index.is_gone(c.process) for c in elsewhere):
            run.active = time.monotonic()
            return []
        moved_on = reason != "final_reply" and self._moved_on(run, elsewhere)
        with self._lock:
            if run.closed:
                return []
            if run.busy and reason not in ("exit", "process_died", "end_of_file"):
                run.closing = run.closing if reason in ("idle", "evicted") else run.closing or reason
                return []
            updates = self._closing(run, reason, executions, moved_on)
            size = len(run.record.prompt or "") + sum(call.size for call in run.waiting.values())
            without_content = replace(run.head)  # Other objects may still refer to the closed run.
            for key in run.waiting:
                self._texts.pop(key, None)
            # No call from here on, so an interruption finds the run either open or wholly closed.
            self._closings[run] = updates
            run.closed, run.record = True, without_content
            run.waiting, run.answered, run.deferred = {}, {}, {}
            del self._open[run.head.span_id]
            self._bytes -= size
        return updates

    def _closing(
        self, run: OpenRun, reason: EndReason, executions: dict[str, IndexEntry | None], moved_on: bool
    ) -> list[RecordUpdate]:
        """The updates that end a run. It changes nothing."""
        if moved_on:
            return [RecordUpdate(replace(run.record, open=True), handed_over=True)]
        ends = [entry.end for entry in executions.values() if isinstance(entry, ToolEntry)]
        record = replace(run.record, end=max(run.record.start, run.record.end, *ends), end_reason=reason)
        updates = []
        for key, call in run.waiting.items():
            if executions.get(key) is not None:
                continue
            if call.spawned or call.is_answer:  # A subagent's run needs a parent.
                result, process = Message("tool") if call.is_answer else None, self._index.process
                updates.append(
                    inferred_tool(call.issuer, call.position, call.call, run.head, process, result)
                )
                record.end_reason = "final_reply" if call.is_answer else record.end_reason
            else:
                record.pending = [*record.pending, call.issuer.listed_id(call.position)]
        if run.hint is not None:
            _conclude(record, run.hint)
        # While a call is pending, another process may yet go on with the turn and get these results.
        may_go_on = bool(record.pending) and reason != "end_of_file"
        for deferred in [each for each in run.deferred.values() if each.position is None]:
            if may_go_on:
                record.pending = [*record.pending, deferred.call.id or deferred.key]
            else:
                issuer = deferred.issuer
                updates.append(
                    RecordUpdate(provider_tool(issuer, deferred.key, deferred.call, run.head, issuer.end))
                )
        return [*updates, RecordUpdate(record, ClosedRunEntry(record.span_id))]

    def _moved_on(self, run: OpenRun, executions: list[ToolEntry]) -> bool:
        """Whether another process has gone on with the run, and so will close it."""
        if run.last is None:
            return False
        last, trace_id = run.last, run.head.trace_id
        return any(
            not entry.observed
            and entry.trace_id == trace_id
            and entry.process != last.process
            and entry.end >= run.record.end
            and entry.process != self._index.process
            for entry in executions
        ) or any(
            isinstance(entry, ModelCallEntry)
            and entry.run.span_id == run.head.span_id
            and entry.process != last.process
            for entry in self._index.find(index_key("after", last.span_id))
        )

    def _evict(self) -> list[RecordUpdate]:
        updates = []
        if len(self._open) > self._max_runs or self._bytes > self._max_bytes:
            for run in sorted(self.all(), key=lambda run: run.active):
                if len(self._open) <= 0.9 * self._max_runs + 1 and self._bytes <= 0.9 * self._max_bytes:
                    break
                updates += self.close(run, "evicted")
        return updates


def _conclude(record: Run, hint: RunHint) -> None:
    record.error = hint.error or (None if hint.answer else record.error)
    record.answer = None if hint.error else hint.answer or record.answer
    if record.end_reason == "scope_ended" and record.answer is not None and not record.pending:
        record.end_reason = "final_reply"

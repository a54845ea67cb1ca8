"""Turns requests and replies into linked records. It reads the index, and leaves writing to its caller."""

from __future__ import annotations

from lineage_otel.correlate import delta
from lineage_otel.correlate.answers import Answers
from lineage_otel.correlate.choice import Streaks
from lineage_otel.correlate.echoes import HistoryFit
from lineage_otel.correlate.evidence import Evidence
from lineage_otel.correlate.hints import Hints
from lineage_otel.correlate.in_flight import InFlightCall, QueuedCall, take_calls, take_reply
from lineage_otel.correlate.matching import Lineage, trace_back
from lineage_otel.correlate.origin import Origin
from lineage_otel.correlate.placement import Placement, Sampler, named_session, prompt_of
from lineage_otel.correlate.predecessors import cut_attempt, failed_attempt, goes_on, named_issuer
from lineage_otel.correlate.provider_calls import ProviderCalls
from lineage_otel.correlate.runs import OpenRun, OpenRuns
from lineage_otel.correlate.threads import ThreadPlace
from lineage_otel.correlate.tool_records import link_to, within
from lineage_otel.correlate.transcript import (
    TranscriptCache,
    root_after,
)
from lineage_otel.model.index import (
    Index,
    ModelCallEntry,
    RecordUpdate,
    index_key,
)
from lineage_otel.model.messages import Call, Message, Reply, Request, Text
from lineage_otel.model.records import Interception, Link


class Correlator:
    def __init__(
        self,
        index: Index,
        sample: Sampler,
        *,
        max_runs: int,
        max_bytes: int,
        whole_history: bool = False,
        errors_from_text: bool = True,
    ) -> None:
        self.index = index
        self.runs = OpenRuns(index, max_runs, max_bytes // 2)
        self.placement = Placement(self.runs, sample)
        self._transcripts = TranscriptCache(max_bytes // 2)
        self._streaks = Streaks()
        self._whole_history, self._errors_from_text = whole_history, errors_from_text
        self._provider_calls = ProviderCalls(index, self.runs, errors_from_text)
        self.queued: dict[str, QueuedCall] = {}
        """The background calls that wait for a follow-up, by their response IDs."""

    def begin(self, request: Request, origin: Origin) -> tuple[InFlightCall, list[RecordUpdate]]:
        """Correlate a request as it is sent.

        The updates hold the tools inferred from the request's results, and its run if that must be stored
        now.
        """
        self.index.refresh()
        hints, purpose = origin.hints, request.purpose or origin.hints.purpose
        session_id = origin.named_session or named_session(request, origin)[0]
        transcript = self._transcripts.read(request)
        evidence = Evidence(self.index, self.runs, self._streaks, transcript, origin, session_id)
        if named := named_issuer(evidence, transcript):
            transcript = self._transcripts.read(request, root_after(named))
            evidence.read(transcript)
        repeated = cut_attempt(evidence, transcript)
        lineage = Lineage(repeated, []) if repeated else trace_back(evidence, transcript, named)
        thread = ThreadPlace(hints.thread, purpose, evidence.lookups) if hints.thread else None
        if thread is not None:
            lineage = thread.correct(lineage)
        previous = lineage.anchor.issuer if lineage.anchor else None
        answers = Answers(lineage.results, transcript, evidence.lookups, self.runs, origin)
        failed = failed_attempt(evidence, transcript, origin, answers.ended)
        # Decoded before a run is opened, so that an unreadable request leaves nothing behind.
        if self._whole_history and named is None:
            content = delta.whole(self._transcripts, transcript, lineage)
        else:
            content = delta.changes(self._transcripts, transcript, lineage)

        links: list[Link] = []
        fresh = content.messages[content.fresh :]
        if thread is not None:
            thread.read(fresh)
            answers.take_retold(thread.retold())
            continued = failed or thread.continued(previous, self.runs)
        else:
            continued = failed or (
                previous if previous and goes_on(previous, answers, request, fresh) else None
            )
        run = self.placement.join_hinted(origin)
        joined_run = run = run or (self.placement.join(continued, request, origin) if continued else None)
        if run is None:
            before = previous or (hints.loop.last if hints.loop else None)
            run, links = self.placement.start(transcript, origin, before, fresh, thread)
        elif run.hint is not None:
            links = _follows(run, previous, answers, hints)
        if hints.run is not None and not purpose:
            hints.run.answer = None  # An answer that a hook has given was not the last word.
        if not (purpose or run.has_worked):
            run.has_worked = True
            self.runs.set_prompt(run, run.unclaimed_prompt or prompt_of(origin, fresh, thread))
        if previous and named is None and previous.run.session_id != run.head.session_id:
            # The previous interception cannot be the base: its session may be pruned before this one.
            content = delta.whole(self._transcripts, transcript, lineage)

        record = Interception(
            **within(run.head),
            span_id=self.placement.new_id(),
            start=origin.time,
            format=request.format,
            operation=request.operation,
            provider=origin.provider,
            host=origin.host,
            port=origin.port,
            model=request.model,
            parameters=request.parameters,
            streamed=request.streamed,
            agent=hints.agent or run.head.agent,
            purpose=purpose,
            source=origin.source,
            provider_conversation_id=request.conversation_id,
            previous_response_id=request.previous_response_id,
            has_held_input=request.has_held_input,
            system=content.system,
            tools=content.tools,
            base_span_id=previous.span_id if previous and content.has_base else None,
            kept_messages=content.kept,
            messages=content.messages,
            previous_span_id=previous.span_id if previous else None,
            fresh=content.fresh,
            edited=lineage.anchor is not None and lineage.anchor.fit < HistoryFit.APART_FROM_IDS,
            usage_counted_elsewhere=origin.duplicate_has_usage,
            unread=request.unread,
        )
        updates = answers.note(record, run, self._errors_from_text, thread.news if thread else None)
        if joined_run is None and previous and (previous.paused or (thread and not thread.is_aside)):
            updates += self._end_turn(previous, thread is not None)
        links += thread.woken_by() if thread else []
        parents = answers.issuers
        record.links += links
        record.links += [link_to("retry_of", failed)] if failed else []
        record.links += [origin.duplicate.same_as()] if origin.duplicate else []
        record.depth = max((p.depth + 1 for p in parents if p.run.span_id == record.run_id), default=0)
        run.record.depth = max(run.record.depth, record.depth)

        tail = transcript.tail
        entry = ModelCallEntry(
            span_id=record.span_id,
            run=run.head,
            process=self.index.process,
            caller=origin.caller,
            start=record.start,
            end=record.start,
            depth=record.depth,
            length=tail.position + 1,
            prefix_hash=tail.prefix_hash,
            content_prefix_hash=tail.content_prefix_hash,
            first_message_hash=tail.first_message_hash,
            recent_hashes=tail.recent_hashes(),
            system=previous.system if previous and content.system is None else transcript.system_digest,
            tools=previous.tools if previous and content.tools is None else transcript.tools_digest,
            continues=previous is not None,
            answers=answers.ended,
            contested=previous is not None and previous.span_id not in evidence.chooser.unrivalled,
            passed_over=evidence.chooser.passed_over.get(previous.span_id, []) if previous else [],
        )
        keys = [index_key("history", tail.content_prefix_hash)] if not request.unread else []
        keys += {index_key("after", before.span_id) for before in [*parents, previous] if before}
        if thread is not None:
            entry.thread, entry.turn = thread.thread, thread.turn
            keys += thread.keys()
        in_flight = InFlightCall(record, entry, run, origin, tail, keys, failed is not None)
        in_flight.confusable = (
            transcript.repeated or bool(entry.passed_over) or record.method not in (None, "id")
        )
        if tail.role == "assistant" and tail.before is not None:
            in_flight.prefill = tail.before, transcript.messages(tail.position)[0]
        elif repeated:
            in_flight.prefill = tail, Message("assistant", [Text(run.cut_text)])
        opens_turn = (
            run.unclaimed_prompt or lineage.results or (thread and thread.turn and not thread.is_aside)
        )
        in_flight.is_in_turn = bool(joined_run or opens_turn or not purpose)
        # Storing a new run can wait for its first reply. A run taken over from another process is stored at
        # once, so that the store shows its new owner.
        is_new = run.head.start == record.start
        return in_flight, [] if is_new and not updates else run.updates() + updates

    def _end_turn(self, previous: ModelCallEntry, is_thread: bool) -> list[RecordUpdate]:
        """Close a run that was to go on from this reply, now that a new turn has begun instead."""
        run = self.runs.get(previous.run.span_id)
        if run is None or run.hint is not None:
            return []
        if not (is_thread or previous.thread) and (run.last is None or run.last.span_id != previous.span_id):
            return []  # Another branch goes on in it.
        return self.runs.close(run, "final_reply" if previous.paused else "scope_ended")

    def announce(self, in_flight: InFlightCall, reply: Reply, ready: int, now: int) -> list[RecordUpdate]:
        """Index the first ``ready`` calls of an unfinished reply, since the app can already run them."""
        update = take_reply(in_flight, self.runs, reply, now, ready)
        return [*in_flight.run.updates(), update]

    def announce_more(self, in_flight: InFlightCall, calls: list[Call], now: int) -> list[RecordUpdate]:
        """Index the calls that follow those announced so far."""
        return [take_calls(in_flight, self.runs, calls, now)]

    def finish(self, in_flight: InFlightCall, reply: Reply, now: int) -> list[RecordUpdate]:
        updates = [take_reply(in_flight, self.runs, reply, now, None)]
        record, entry, run = in_flight.record, in_flight.entry, in_flight.run
        updates += self._provider_calls.record(record, entry, run, in_flight.origin.has_intercepts)
        ended = record.succeeded and not entry.calls and not reply.unread
        final = ended and not reply.paused if record.purpose is None else not in_flight.is_in_turn
        run.record.error = record.error
        if ended and record.purpose is None and (final or reply.cut):
            text = run.cut_text + (reply.message.answer if reply.message else "")
            run.record.answer, run.cut_text = text or None, text if reply.cut else ""
        elif entry.calls:
            if run.cut_text or (run.hint and not record.purpose):  # What came before was not the last word.
                run.record.answer, run.cut_text = None, ""
            if run.closing == "final_reply":
                run.closing = None  # One branch has ended, but this one goes on.
            _note_answering_call(in_flight)
        closes = final and run.hint is None
        return updates + self.runs.leave(run, in_flight.origin, now, "final_reply" if closes else None)


def _note_answering_call(in_flight: InFlightCall) -> None:
    """The run stays open, as the client may yet refuse the answer and ask again."""
    thread, run, output = in_flight.origin.hints.thread, in_flight.run, in_flight.record.output
    if thread is None or thread.answer_in is None or output is None:
        return
    run.record.answer = None
    for position, call in enumerate(output.calls):
        waiting = run.waiting.get(in_flight.entry.key(position))
        if waiting is not None and (answer := thread.answer_in(call)) is not None:
            run.record.answer, waiting.is_answer = answer, True


def _follows(run: OpenRun, previous: ModelCallEntry | None, answers: Answers, hints: Hints) -> list[Link]:
    """The link of a request in a hinted run to what it goes on from, unless that is said elsewhere."""
    if previous is not None:
        return [link_to("follows", previous)] if previous.run.span_id != run.head.span_id else []
    last = hints.loop.current().last if hints.loop else None
    return [link_to("follows", last)] if last and not answers.ended else []

"""Turns records into ledgers: one *step* for each model call, with all that it had been shown."""

from __future__ import annotations

import dataclasses
import functools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from lineage_otel.model.index import tool_span_id
from lineage_otel.model.messages import Call, Media, Message, Native, ProviderCall, Reasoning, Text
from lineage_otel.model.records import Answer, Interception, Record, Tool, provider_call_key
from lineage_otel.provenance.folding import fold
from lineage_otel.provenance.ledger import Ledger, Passage
from lineage_otel.util import jsonio
from lineage_otel.util.shared_list import once_per_list

_RECENT_REPLIES = 64
_RECENT_EDITS = 4
_MIN_QUOTE = 20

FindRecord = Callable[[str], Record | None]


@dataclass(slots=True, eq=False)
class LedgerStep:
    span_id: str
    first: str
    """The span ID of the first step of its conversation."""
    inputs: Ledger
    is_complete: bool
    """Nothing that the model was shown is unknown to us."""
    is_limited: bool
    """The conversation has outgrown the limit, and its later inputs are left out."""
    tools: Sequence[dict[str, Any]]
    spawner: str | None
    """The span ID of the tool whose subagent this is."""
    output: Message | None = None
    purpose: str | None = None
    is_code: bool = False
    """The arguments need not be in the reply, as its code may have worked them out."""
    _calls: int = 0
    """How many calls ``output`` has."""
    _after: Ledger | None = None
    _ran: tuple[int, Ledger] | None = None
    """The number of a tool that the reply's text asked for, and what there was when it started."""

    @property
    def after(self) -> Ledger:
        """The inputs, and then what the model wrote in reply."""
        if self._after is None:
            self._after = self.inputs.add(_written(self.output, self.span_id) if self.output else ())
        return self._after

    def call(self, key: str) -> Call | None:
        position, calls = key.rpartition(".")[2], self.output.calls if self.output else []
        return calls[int(position)] if position.isdecimal() and int(position) < len(calls) else None


def predecessor(record: Interception) -> str | None:
    """The span ID of the model call that this one goes on from."""
    if record.previous_span_id or not record.links:
        return record.previous_span_id
    links = record.linked("parent") or record.linked("follows")
    return links[-1].span_id if links else None


class LedgerSteps:
    """Give it each model call after the one before, and again whenever its reply has grown."""

    def __init__(self, find: FindRecord, max_characters: int) -> None:
        self.find = find
        self.by_span: dict[str, LedgerStep] = {}
        self.by_spawner: dict[str, LedgerStep] = {}
        """The latest step of each subagent, by its tool's span ID."""
        self.by_run: dict[str | None, LedgerStep] = {}
        self.issuers: dict[str, LedgerStep] = {}
        """By the span ID that a call's tool has or will have."""
        self.edited: dict[str, list[Message]] = {}
        """The messages of the latest edited requests. The next one has many of the same objects."""
        self._max_characters = max_characters
        self._lately: deque[tuple[str, str]] = deque(maxlen=_RECENT_REPLIES)
        """The session and span IDs of the latest replies that asked for no tool."""

    def add(self, record: Interception) -> LedgerStep:
        step = self.by_span.get(record.span_id) or self._begin(record)
        step.output, step.purpose, step._after, step._ran = record.output, record.purpose, None, None
        if record.output is not None and not record.open:
            self._add_provider_results(record, record.output, step)
        step._calls = len(record.issued)
        for position in range(step._calls):
            self.issuers[tool_span_id(f"{record.span_id}.{position}")] = step
        if record.purpose is None:
            self.by_run[record.run_id] = step
            if step.spawner is not None:
                self.by_spawner[step.spawner] = step
        if record.output is not None and not (record.open or record.issued):
            self._lately.append((record.session_id, record.span_id))
        self.by_span[record.span_id] = step
        return step

    def add_calls(self, record: Interception, first: int) -> None:
        """Take more calls of a reply that is still arriving. The record has only those."""
        step = self.by_span.get(record.span_id)
        if step is None or step.output is None or record.output is None:
            return
        # The reply so far may end with the start of these calls.
        parts = step.output.parts
        if step._calls > first:
            parts = parts[: [at for at, part in enumerate(parts) if type(part) is Call][first]]
        step.output, step._after = Message("assistant", parts + record.output.parts), None
        step._calls = first + len(record.output.parts)
        for position in range(first, step._calls):
            self.issuers[tool_span_id(f"{record.span_id}.{position}")] = step

    def for_call(self, step: LedgerStep, key: str | None) -> LedgerStep:
        """The step in which to trace one of its calls. Code can pass one tool's result on to the next."""
        place = (key or "").rpartition(".")[2]
        if not (place.startswith("t") and place[1:].isdecimal()):
            return step
        number, ran = int(place[1:]), step._ran
        first, ledger = ran if ran and ran[0] <= number else (1, step.after)
        earlier, is_limited = [], step.is_limited
        for each in range(number - 1, first - 1, -1):
            if not isinstance(tool := self.find(tool_span_id(f"{step.span_id}.t{each}")), Tool):
                break
            earlier.append(tool)
        for tool in reversed(earlier):
            passage = self._passed_on(tool, step)
            if ledger.size + len(passage.text) > self._max_characters:
                is_limited = True
            else:
                ledger = ledger.add([passage])
        if not is_limited:
            step._ran = number, ledger
        return dataclasses.replace(step, inputs=ledger, is_code=True, is_limited=is_limited)

    def _passed_on(self, tool: Tool, step: LedgerStep) -> Passage:
        """A result that the model had not seen, so that it is no source of what the model wrote."""
        passage = Passage("tool", _returned(tool), step.span_id, tool.call_key, tool.name)
        passage.trace, passage.is_second_hand = (tool.trace_id, tool.sampled), True
        passage.given = Passage.of("model", _asked(tool), step.span_id)
        passage.relays = (self.by_spawner[tool.span_id],) if tool.span_id in self.by_spawner else ()
        return passage

    def _begin(self, record: Interception) -> LedgerStep:
        named = predecessor(record)
        before = self.by_span.get(named or "")
        ledger = before.after if before else Ledger()
        spawned = record.linked("spawned_by") if record.links else []
        spawner = spawned[-1].span_id if spawned else before.spawner if before else None
        reading = _NewInputs(self, record, before, ledger)
        passages = reading.passages(self._outer(record, spawner) if named is None else None)
        if record.edited:
            self.edited[record.span_id] = record.messages
            for span_id in list(self.edited)[:-_RECENT_EDITS]:
                self.edited.pop(span_id, None)
        is_limited = (before is not None and before.is_limited) or (
            ledger.size + sum([len(passage.text) for passage in passages]) > self._max_characters
        )
        is_held = record.previous_response_id or record.provider_conversation_id or record.base_span_id
        has_start = (
            before.is_complete
            if before
            else bool(record.messages or record.system) and not (named or is_held)
        )
        return LedgerStep(
            record.span_id,
            before.first if before else record.span_id,
            ledger if is_limited else ledger.add(passages),
            has_start and reading.is_complete and not is_limited,
            is_limited,
            before.tools if before and record.tools is None else record.tools or (),
            spawner,
        )

    def _outer(self, record: Interception, spawner: str | None) -> LedgerStep | None:
        """The step whose words a first request may pass on: an earlier agent's, or a parent's."""
        if (step := self.by_run.get(record.run_id) or self.issuers.get(spawner or "")) is not None:
            return step
        if spawner is None:
            return self._quoted(record)
        tool = self.find(spawner)
        links = tool.linked("issued_by") if tool else []
        return next((self.by_span.get(link.span_id) for link in links), None)

    def _quoted(self, record: Interception) -> LedgerStep | None:
        """A reply of the same session that a new conversation starts from, as from a summary."""
        for session_id, span_id in reversed(self._lately.copy()):
            step = self.by_span.get(span_id) if session_id == record.session_id else None
            text = step.output.text.strip() if step and step.output else ""
            opening = [*(record.system or ()), *record.messages[:3]] if len(text) >= _MIN_QUOTE else []
            if any(text in message.text for message in opening):
                return step
        return None

    def _add_provider_results(self, record: Interception, output: Message, step: LedgerStep) -> None:
        calls = [part for part in output.parts if type(part) is ProviderCall]
        for number, call in enumerate(calls):
            if call.outcome == "running":
                continue
            text = "" if call.result is None else Passage.of("tool", call.result, "").text
            if (
                not text
                or '"encrypted_' in text
                or call.name.endswith("search")
                or call.name == "url_context"
            ):
                step.is_complete = False  # The model has read more than the reply shows.
            if text and not step.inputs.has(text):
                key = None if call.late else provider_call_key(record.span_id, number)
                passage = Passage(
                    "tool", text, record.span_id, key, call.name, (record.trace_id, record.sampled)
                )
                passage.given = Passage.of("model", call.arguments, record.span_id)
                step.inputs = step.inputs.add([passage])


class _NewInputs:
    """Reads what is new in one request."""

    def __init__(
        self, steps: LedgerSteps, record: Interception, before: LedgerStep | None, ledger: Ledger
    ) -> None:
        self._steps, self._record, self._before, self._ledger = steps, record, before, ledger
        self._echoes: dict[str | None, Call] = {}
        self.is_complete = not (record.unread or record.withheld or record.has_held_input or record.from_log)

    def passages(self, outer: LedgerStep | None) -> list[Passage]:
        record, span_id = self._record, self._record.span_id
        found = [Passage("system", self._text(message), span_id) for message in record.system or ()]
        if record.tools:
            found.append(dataclasses.replace(_definitions(record.tools), span_id=span_id))
        if self._before is not None and found:
            found = [passage for passage in found if not self._ledger.has(passage.text)]
        found += [
            passage for answer in record.answers if answer.position < 0 for passage in self._relayed(answer)
        ]
        answers = {answer.position - record.kept_messages: answer for answer in record.answers}
        is_restated = self._before is not None and (record.previous_span_id is None or self._before.purpose)
        read_before = {*map(id, self._steps.edited.pop(self._before.span_id, ()))} if self._before else ()
        for at, message in enumerate(record.messages):
            if id(message) in read_before and at < record.fresh:
                self._echoes.update({call.id: call for call in message.calls})
                continue
            # Without an exact echo to go by, there is no telling which messages have been seen.
            may_repeat = self._before is not None and (at < record.fresh or record.edited or is_restated)
            for passage in self._read(message, answers.get(at)):
                if not passage.text or (may_repeat and at not in answers and self._ledger.has(passage.text)):
                    continue
                if passage.origin != "tool":
                    passage.is_second_hand = bool(is_restated or at < record.fresh)
                    passage.relays = self._reports
                found.append(passage)
        for passage in found if outer else ():
            passage.relays = (outer,) if passage.origin != "definition" else ()
        return found

    @functools.cached_property
    def _reports(self) -> tuple[LedgerStep, ...]:
        """The last steps of the subagents that report in this request."""
        followed = (self._steps.by_span.get(link.span_id) for link in self._record.linked("follows"))
        return tuple(step for step in followed if step and step.spawner and step is not self._before)

    def _read(self, message: Message, answer: Answer | None) -> Iterator[Passage]:
        span_id = self._record.span_id
        if message.role == "assistant":
            self._echoes.update({call.id: call for call in message.calls})
            for part in message.parts if self._before is None else ():
                # The history comes with no record of what these stand for.
                if (
                    type(part) is ProviderCall
                    or (type(part) is Native and _stands_for_more(part))
                    or (type(part) is Text and part.aside == "summary")
                ):
                    self.is_complete = False
            yield from _written(message, span_id)
        elif message.role == "tool":
            call = self._echoes.get(message.call_id)
            yield self._result(self._text(message), answer.call_key if answer else None, call, message.name)
        else:
            yield Passage(message.role, self._text(message), span_id)

    def _relayed(self, answer: Answer) -> list[Passage]:
        """A result that the request sends as prose, as the tool returned it."""
        tool = self._steps.find(tool_span_id(answer.call_key or ""))
        if not isinstance(tool, Tool) or "off" in tool.withheld:
            self.is_complete = False
            return []
        call = Call(None, tool.name, _asked(tool))
        return [self._result(_returned(tool), answer.call_key, call, tool.name)]

    def _result(self, text: str, key: str | None, call: Call | None, name: str | None) -> Passage:
        record, steps = self._record, self._steps
        passage = Passage("tool", text, record.span_id, key, name)
        if key is not None:
            issuer, span_id = steps.by_span.get(key.rpartition(".")[0]), tool_span_id(key)
            call = (issuer.call(key) if issuer else None) or call
            link = next((link for link in record.links if link.span_id == span_id), record)
            passage.trace = link.trace_id, link.sampled
            passage.relays = (steps.by_spawner[span_id],) if span_id in steps.by_spawner else ()
        if call is not None:
            passage.tool_name, passage.given = call.name, Passage.of("model", call.arguments, record.span_id)
        return passage

    def _text(self, message: Message) -> str:
        if len(message.parts) == 1 and type(message.parts[0]) is Text:
            return message.parts[0].text
        texts = []
        for part in message.parts:
            if type(part) is Text:
                texts.append(part.text)
            elif type(part) is Native:
                self.is_complete = self.is_complete and not _stands_for_more(part)
                texts.append(jsonio.dumps(part.block))
            elif type(part) is Media and not part.media_type.startswith("image/"):
                self.is_complete = False  # We do not read documents or sound.
                texts.append(part.url or "")
            elif type(part) is Media and part.url:
                texts.append(part.url)
        return "\n".join(texts)


def _returned(tool: Tool) -> str:
    result = tool.error.message if tool.error and tool.result is None else tool.result
    return "" if result is None else Passage.of("tool", result, "").text


def _asked(tool: Tool) -> Any:
    return tool.arguments if tool.original_arguments is None else tool.original_arguments


@once_per_list
def _definitions(tools: list[dict[str, Any]]) -> Passage:
    text = jsonio.dumps(tools)
    return Passage("definition", text, "", _folded=fold(text))


def _stands_for_more(part: Native) -> bool:
    """Whether a block only refers to content that the provider holds or has sealed."""
    text = jsonio.dumps(part.block)
    return part.summary is not None or any(
        mark in text for mark in ('"file_id"', '"item_reference"', '"encrypted_')
    )


def _written(message: Message, span_id: str) -> list[Passage]:
    """The model's own words."""
    texts = [
        part.text if isinstance(part, (Text, Reasoning)) else Passage.of("model", part.arguments, "").text
        for part in message.parts
        if isinstance(part, (Text, Reasoning, Call, ProviderCall))
    ]
    return [Passage("model", "\n".join(texts), span_id)] if texts else []

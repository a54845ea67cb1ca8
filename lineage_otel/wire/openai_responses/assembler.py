"""A response, from one body or from a stream's events and the snapshot of the whole that ends them.

The events and the snapshot can disagree, and a client may use either. So a call stays as its events gave it,
and every other ID that it was given becomes an alias.
"""

from __future__ import annotations

import re
from collections import deque
from typing import Any

from lineage_otel.model.messages import Call, Failure, Message, Part, Reasoning, Reply, Request
from lineage_otel.wire import values
from lineage_otel.wire.base import Assembler
from lineage_otel.wire.budget import PART, spend
from lineage_otel.wire.openai_responses import items
from lineage_otel.wire.values import Json, count, label, obj, objects, present, string

_TERMINAL = {f"response.{status}" for status in ("completed", "failed", "incomplete", "cancelled", "done")}
_TEXTS = {
    # event: (the item's type, its member, the type of block in that member if it is a list)
    "response.output_text": ("message", "content", "output_text"),
    "response.refusal": ("message", "content", "refusal"),
    "response.reasoning_text": ("reasoning", "content", "reasoning_text"),
    "response.reasoning_summary_text": ("reasoning", "summary", "summary_text"),
    "response.function_call_arguments": ("function_call", "arguments", ""),
    "response.custom_tool_call_input": ("custom_tool_call", "input", ""),
    "response.mcp_call_arguments": ("mcp_call", "arguments", ""),
    "response.code_interpreter_call_code": ("code_interpreter_call", "code", ""),
}
_is_one_delta = re.compile(rb"event: response\.[a-z_]+\.delta\r?\ndata:[^\r\n]*\r?\n\r?\n").fullmatch


def _is_search(item: Json) -> bool:
    """Whether an item is a web search that is charged for. Opening and reading a page is not."""
    action = obj(item.get("action")).get("type")
    return (
        item.get("type") == "web_search_call"
        and action in (None, "search")
        and item.get("status") != "failed"
    )


def _last_word(output: list[Json]) -> Json:
    """The last item that is meant for the user. Reasoning and tools that the provider ran may follow it."""
    shown = ("message", "image_generation_call")
    return next((item for item in reversed(output) if item.get("type", "message") in shown), {})


class _OutputItem:
    """One output item as it takes shape."""

    def __init__(self, item: Json, index: int | None) -> None:
        spend(4 * PART)
        self.item: Json = {}
        self.index = index
        self.ids: dict[str, None] = {}
        self.fragments: dict[tuple[str, str, int], list[str]] = {}
        self.closed = False
        self.announced = False
        """The item was counted in ``ready``, so it cannot later become a call that the provider ran."""
        self.update(item)
        self.is_call = items.is_client_call(item)

    def update(self, item: Json, *, overrule: bool = True) -> None:
        self.ids.update({id: None for name in ("call_id", "id") if (id := label(item.get(name)))})
        for name, value in present(item).items():
            known = self.item.get(name)
            if not known or (value and overrule and name not in ("call_id", "type")):
                self.item[name] = value

    def close(self, item: Json) -> None:
        self.item, self.fragments = self.joined(), {}
        self.update(item, overrule=not (self.closed and self.is_call))
        self.closed = True

    def call(self, joined: Json) -> Call:
        call = items.client_call(joined)
        call.aliases = [id for id in self.ids if id != call.id]
        return call

    def joined(self) -> Json:
        spend(len(self.item) // 16)
        item = dict(self.item)
        blocks: dict[str, list[Json]] = {}
        for (member, block_type, _), fragments in self.fragments.items():
            text = "".join(fragments)
            if block_type:
                key = "refusal" if block_type == "refusal" else "text"
                blocks.setdefault(member, []).append({"type": block_type, key: text})
            elif text:
                item[member] = text
        return {**item, **blocks}


class ResponseAssembler(Assembler):
    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._slots: list[_OutputItem] = []
        self._calls: list[_OutputItem] = []
        self._by_index: dict[int, _OutputItem] = {}
        self._usage: Json = {}
        self._answered = False
        self._tier: Any = None
        self._searches: int | None = None
        self._compacts = request.purpose == "compaction"
        self._sequence = -1
        self._background = self.reply.queued = request.background

    def take_body(self, body: Json) -> None:
        self._describe(body)
        self.reply.queued = self.reply.queued and body.get("status") in ("queued", "in_progress")
        if self.reply.queued:
            return
        self.reply.id = label(body.get("id")) or self.reply.id  # Clients continue from the last ID.
        reason = obj(body.get("incomplete_details")).get("reason")
        self.reply.finish_reason = label(reason) or label(body.get("status"))
        if values.is_used(body.get("error")) or (body.get("status") == "failed" and self.reply.error is None):
            self.reply.error = values.failure(body.get("error"))
        elif body.get("status") == "cancelled":
            self.reply.error = self.reply.error or Failure("cancelled", "The response was cancelled.")
        self._answered = "output" in body and self.reply.error is None
        output = objects(body.get("output"))
        if self._compacts:  # The other items are the part of the history that is kept.
            output = list(filter(items.is_summary, output)) or output
        self._merge(output)
        self._advance(finished=True)

    def can_wait(self, lines: bytes) -> bool:
        return _is_one_delta(lines) is not None

    def take_event(self, kind: str, event: Json) -> None:
        if self._background and (number := count(event.get("sequence_number"))) is not None:
            if number <= self._sequence:  # A resumed stream can repeat events that the app had not read yet.
                return
            self._sequence = number
        stem, _, stage = kind.rpartition(".")
        if stem in _TEXTS:
            self._take_text(stem, stage, event)
        elif stem == "response.output_item" and (item := obj(event.get("item"))):
            self._take_item(stage, item, count(event.get("output_index")))
        elif kind in _TERMINAL:
            self.take_body({"status": stage, **present(event.get("response"))})
            self.end()
        elif "response" in event:
            self._describe(obj(event["response"]))

    def end(self) -> None:
        super().end()
        self._advance(finished=True)

    def build_calls(self, start: int, end: int) -> list[Call]:
        return [slot.call(slot.joined()) for slot in self._calls[start:end]]

    def build(self, reply: Reply) -> None:
        joined = [(slot, slot.joined()) for slot in self._slots]
        outputs = self._outputs(joined)
        merged = set(outputs.values())
        parts: list[Part] = []
        for at, (slot, item) in enumerate(joined):
            if at in outputs:
                parts.append(items.provider_call(item, joined[outputs[at]][1]))
            elif slot.is_call:
                parts.append(slot.call(item))
            elif at not in merged:
                if item.get("type") == "message" and parts and isinstance(parts[-1], Reasoning):
                    parts[-1].followed_by = label(item.get("id"))
                parts += items.read_parts(item)
        if parts or self._answered:
            reply.message = Message("assistant", parts)
        reply.resumable = reply.id is not None
        reply.usage = values.openai_usage(self._usage, self._tier)
        if reply.usage is not None:
            searches = sum(_is_search(item) for _, item in joined)
            reply.usage.web_searches = (searches if self._searches is None else self._searches) or None
        last = joined[-1][1] if joined else {}
        if items.is_summary(last) and len(joined) == 1:
            reply.purpose = "compaction"
        # With these, the model has not had its last word, though it waits for no result.
        reply.paused = not self._calls and (
            reply.finish_reason == "steered"
            or items.is_summary(last)
            or last.get("type") in ("program", "program_output")
            or _last_word([item for _, item in joined]).get("phase") == "commentary"
        )

    @staticmethod
    def _outputs(joined: list[tuple[_OutputItem, Json]]) -> dict[int, int]:
        """Pair, by position, the calls that the provider ran with their outputs in this same reply."""
        waiting: dict[str | None, list[int]] = {}
        pairs = {}
        for at, (slot, item) in enumerate(joined):
            kind, call_id = string(item.get("type")), label(item.get("call_id"))
            if items.is_call(item) and not slot.announced:
                waiting.setdefault(call_id or kind.removesuffix("_call"), []).append(at)
            elif items.is_output(item):
                queue = waiting.get(call_id or kind.removesuffix("_output").removesuffix("_call"))
                if queue:
                    pairs[queue.pop(0)] = at
        return pairs

    def _describe(self, response: Json) -> None:
        self.identify(response.get("id"), response.get("model"))
        self.reply.conversation_id = items.conversation_id(response) or self.reply.conversation_id
        self._usage = obj(response.get("usage")) or self._usage
        self._tier = response.get("service_tier") or self._tier
        if tool_usage := obj(response.get("tool_usage")):
            self._searches = count(obj(tool_usage.get("web_search")).get("num_requests"))

    def _take_item(self, stage: str, item: Json, index: int | None) -> None:
        slot = self._find(index, label(item.get("call_id")) or label(item.get("id")))
        if slot is not None and slot.item.get("type") != item.get("type", slot.item.get("type")):
            slot = None
        if slot is not None and (stage == "added" or slot.closed):
            # Some servers give every item the same index.
            id = label(item.get("call_id")) or label(item.get("id"))
            if (slot.ids and id not in slot.ids) or (stage == "added" and slot.closed):
                slot = None
        slot = slot or self._add(item, index)
        if stage == "done":
            slot.close(item)
            self._advance()
        else:
            slot.update(item)

    def _take_text(self, stem: str, stage: str, event: Json) -> None:
        item_type, member, block_type = _TEXTS[stem]
        index = count(event.get("output_index"))
        slot = self._find(index, label(event.get("item_id")))
        if slot is None or (block_type and slot.item.get("type") != item_type):
            slot = self._add({"type": item_type}, index)
        if slot.closed:
            return
        if slot.is_call and not slot.ids and (id := label(event.get("item_id"))):
            slot.ids[id] = None
        key = (member, block_type, count(event.get("content_index"), event.get("summary_index")) or 0)
        if stage == "delta":
            slot.fragments.setdefault(key, []).append(string(event.get("delta")))
        elif stage == "done":
            if text := string(event.get("text") or event.get("refusal") or event.get(member)):
                slot.fragments[key] = [text]
            if slot.is_call:
                slot.update({"name": event.get("name")}, overrule=False)

    def _find(self, index: int | None, id: str | None) -> _OutputItem | None:
        slot = self._by_index.get(index) if index is not None else None
        if slot is not None and (id is None or id in slot.ids or not slot.is_call):
            return slot
        if index is None:
            slot = self._slots[-1] if self._slots else None
        elif slot is None:  # No item has had this index.
            return None
        spend(len(self._slots) // 4)
        named = (s for s in reversed(self._slots) if id in s.ids and (index is None or s.index == index))
        return next(named, slot)

    def _add(self, item: Json, index: int | None, at: int | None = None) -> _OutputItem:
        slot = _OutputItem(item, index)
        self._slots.insert(len(self._slots) if at is None or slot.is_call else at, slot)
        if slot.is_call:
            self._calls.append(slot)
        if index is not None:
            self._by_index[index] = slot
        return slot

    def _merge(self, output: list[Json]) -> None:
        """Merge the snapshot's items into those from the events, matching by ID, position, then order."""
        spend(4 * len(self._slots))
        free = dict.fromkeys(self._slots)
        pairs: dict[int, _OutputItem] = {}
        for rule in ("call_id", "id", "position", "order"):
            fitting: dict[tuple[str | None, object], deque[_OutputItem]] = {}
            for slot in free:
                marks: dict[str, list[int | None]] = {"position": [slot.index], "order": [None]}
                for own in marks.get(rule) or slot.ids:
                    fitting.setdefault((label(slot.item.get("type")), own), deque()).append(slot)
            for at, item in enumerate(output):
                mark = {"position": at, "order": None}.get(rule, label(item.get(rule)))
                queue = fitting.get((label(item.get("type")), mark))
                while queue and at not in pairs:
                    if (slot := queue.popleft()) in free:
                        pairs[at] = slot
                        del free[slot]
        for at, item in enumerate(output):
            (pairs.get(at) or self._add(item, None, at)).close(item)
        joined = [(slot, slot.item) for slot in self._slots]
        ran = {self._slots[at] for at in self._outputs(joined)}
        self._calls = [slot for slot in self._calls if slot not in ran]

    def _advance(self, finished: bool = False) -> None:
        while self.ready < len(self._calls) and (finished or self._calls[self.ready].closed):
            self._calls[self.ready].announced = True
            self.ready += 1

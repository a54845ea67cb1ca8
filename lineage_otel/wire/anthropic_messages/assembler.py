"""A message, from one body or from events."""

from __future__ import annotations

from typing import Any, Literal

import msgspec
from msgspec import Struct

from lineage_otel.model.messages import Call, Failure, ProviderCall, Reply, Request
from lineage_otel.util.interruptions import reraise_interruption
from lineage_otel.wire.anthropic_messages.blocks import read_assistant
from lineage_otel.wire.anthropic_messages.usage import read_usage
from lineage_otel.wire.base import Assembler
from lineage_otel.wire.budget import PART, spend
from lineage_otel.wire.values import Json, count, label, obj, objects, present, string

_DELTA_MEMBERS = ("text", "partial_json", "thinking", "signature", "content", "encrypted_content")
_PAUSES = ("pause_turn", "compaction", "server_timeout")


# Nearly every event only adds a few characters to one member. These structs decode such an event quickly.
class _Addition(Struct, forbid_unknown_fields=True, gc=False):
    type: str = ""
    text: str = ""
    partial_json: str = ""
    thinking: str = ""


class _PlainDelta(Struct, forbid_unknown_fields=True, gc=False):
    type: Literal["content_block_delta"]
    index: int
    delta: _Addition


_decode_plain = msgspec.json.Decoder(_PlainDelta).decode


class _MessagesBlock:
    def __init__(self, start: Json, closed: bool = False) -> None:
        spend(2 * PART)
        self.start = start
        self.closed = closed
        self.fragments: dict[str, list[str]] = {}

    def joined(self) -> Json:
        block = dict(self.start)
        for member, fragments in self.fragments.items():
            text = "".join(fragments)
            if member != "partial_json":
                block[member] = string(block.get(member)) + text
            elif text.strip():
                block["input"] = text
        return block


class MessageAssembler(Assembler):
    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self.reply.resumable = "thread" in request.parameters
        self._started = False
        self._blocks: list[_MessagesBlock] = []
        self._calls: list[_MessagesBlock] = []
        self._by_index: dict[int | None, _MessagesBlock] = {}
        self._usage: Json = {}
        self._stop_details: Json = {}

    def take_body(self, body: Json) -> None:
        self._started = self._started or "content" in body
        self.identify(body.get("id"), body.get("model"))
        content = body.get("content")
        for block in [{"type": "text", "text": content}] if string(content) else objects(content):
            self._add(_MessagesBlock(block, closed=True))
        self._update(body, body.get("usage"))

    def can_wait(self, lines: bytes) -> bool:
        return lines.startswith(b"event: content_block_delta") and lines.count(b"\n") <= 3

    def take_frame(self, name: bytes, data: bytes) -> bool:
        if name != b"content_block_delta":
            return super().take_frame(name, data)
        try:
            event = _decode_plain(data)
            fragments = self._by_index[event.index].fragments
        except (ValueError, msgspec.DecodeError, KeyError) as error:
            reraise_interruption(error)
            return super().take_frame(name, data)
        for member in ("text", "partial_json", "thinking"):
            if fragment := getattr(event.delta, member):
                fragments.setdefault(member, []).append(fragment)
        return True

    def take_event(self, kind: str, event: Json) -> None:
        index = count(event.get("index"))
        if kind == "content_block_delta":
            delta = obj(event.get("delta"))
            for member in _DELTA_MEMBERS:
                if fragment := string(delta.get(member)):
                    block = self._by_index.get(index)
                    if block is None and member in ("text", "thinking"):
                        block = self._add(_MessagesBlock({"type": member}), index)
                    if block is not None:
                        block.fragments.setdefault(member, []).append(fragment)
        elif kind == "content_block_start":
            self._add(_MessagesBlock(obj(event.get("content_block"))), index)
        elif kind == "content_block_stop" and index in self._by_index:
            self._close(self._by_index[index], event.get("incomplete") is True)
        elif kind == "message_start":
            self.take_body(obj(event.get("message")))
        elif kind == "message_delta":
            self._update(obj(event.get("delta")), event.get("usage"))
        elif kind == "message_stop":
            self.end()
        elif kind == "message":
            self.take_body(event)

    def end(self) -> None:
        super().end()
        self.ready = len(self._calls)

    def build_calls(self, start: int, end: int) -> list[Call]:
        return read_assistant([block.joined() for block in self._calls[start:end]]).calls

    def build(self, reply: Reply) -> None:
        blocks = [block.joined() for block in self._blocks if block.start]
        reason, details = reply.finish_reason, self._stop_details
        if self._started or self._blocks:
            reply.message = read_assistant(blocks)
            for part in reply.message.parts if reason == "end_turn" else ():
                if type(part) is ProviderCall and part.outcome == "running":
                    part.outcome = None  # Some compatible servers never send the result.
        fallbacks = [block for block in blocks if block.get("type") == "fallback"]
        if fallbacks:
            reply.model = label(obj(fallbacks[-1].get("to")).get("model")) or reply.model
        refusals = [obj(block.get("trigger")) for block in fallbacks] + [details] * (reason == "refusal")
        reply.usage = read_usage(self._usage, [string(refusal.get("category")) for refusal in refusals])
        reply.explanation = string(details.get("explanation"))
        reply.cut = reason == "server_timeout" or obj(details.get("resumption")).get("type") == "available"
        reply.paused = reply.cut or reason in _PAUSES
        reply.purpose = "compaction" if reason == "compaction" and len(blocks) == 1 else None
        if reply.purpose and not blocks[0].get("content"):
            reply.error = reply.error or Failure("compaction_failed", "The provider wrote no summary.")

    def _close(self, block: _MessagesBlock, incomplete: bool) -> None:
        """An incomplete block is no part of the message: the reply stopped, or another model took over."""
        if incomplete and not block.closed:
            block.start = {}
            spend(len(self._calls) // 4)
            self._calls = [call for call in self._calls if call is not block]
        block.closed = True
        self._advance()

    def _add(self, block: _MessagesBlock, index: int | None = None) -> _MessagesBlock:
        self._blocks.append(block)
        self._by_index[index] = self._by_index[None] = block  # An event without an index means the latest.
        if block.start.get("type") == "tool_use":
            self._calls.append(block)
            self._advance()
        return block

    def _advance(self) -> None:
        while self.ready < len(self._calls) and self._calls[self.ready].closed:
            self.ready += 1

    def _update(self, message: Json, usage: Any) -> None:
        self.reply.finish_reason = label(message.get("stop_reason")) or self.reply.finish_reason
        self._stop_details = obj(message.get("stop_details")) or self._stop_details
        self._usage.update(present(usage))

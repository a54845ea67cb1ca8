"""Hashes a request's history, decoding only the messages that are new in it.

Each message has two hashes: the *full hash* covers its content and call IDs, and the *content hash* its
content alone. The *prefix hash* combines the full hashes of all messages so far, and the *content prefix
hash* their content hashes. None of them depends on the wire format, on reasoning parts (clients drop them) or
on the system prompt (clients change it).

Wire items are hashed as bytes first, and only those past the longest prefix seen before are decoded. The
hashes of messages are part of the store format.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest as xxh

from lineage_otel.model.index import IndexedCall, ModelCallEntry
from lineage_otel.model.messages import Call, Media, Message, Native, Part, Request, Text
from lineage_otel.util.recent import RecentCache
from lineage_otel.util.shared_list import SharedList

_PRIME = 2**61 - 1
_FACTOR = 0x1F3D5B79A4C6E821
_RECENT = 6
_TURN_BYTES = 500
"""Roughly what one remembered turn takes."""
_MAX_SHARED_TOOLS = 1 << 19
"""A list of tools with more bytes of JSON is not kept for other conversations."""
_TOOLS_GROWTH = 20
"""A list of tools, with all that is worked out from it, takes up to so many times its JSON."""
_MANY_ITEMS = 8
"""With more items than this to decode, a history has most likely been edited."""
_DISTINCTIVE_TEXT = 40
"""A reply of this many characters is unlikely to be a stock phrase."""
_canonical = msgspec.json.Encoder(order="sorted").encode


class HashedTurn(Struct, gc=False):
    """One message of a history, as hashes, in a list that is linked backwards.

    Histories that start with the same messages can share those turns.
    """

    before: HashedTurn | None
    """The previous turn. None on the root, which stands for all that precedes the request's own messages."""
    position: int
    """The message's index in the whole conversation, not counting the system prompt."""
    role: str
    """The message's role. It is empty on the root of a history that starts from nothing."""
    item: int = 0
    """The index in ``Transcript.items`` of the first wire item that is part of this message."""
    full_hash: int = 0
    """A hash of the message's content, its call IDs and any leading ``<think>`` text."""
    content_hash: int = 0
    """A hash of the message's content alone, which stays the same when a client changes call IDs."""
    prefix_hash: int = 0
    """The full hashes of this message and all before it, combined."""
    content_prefix_hash: int = 0
    """The content hashes of this message and all before it, combined."""
    first_message_hash: int = 0
    """The content hash of the conversation's first message."""
    calls: tuple[IndexedCall, ...] = ()
    """The tool calls in the message."""
    call_id: str | None = None
    """On a tool result, the ID of the call that it answers."""
    name: str | None = None
    """On a tool result, the tool's name where the wire gives it."""
    distinctive: bool = False
    """Whether the text is long enough to identify a reply without the history before it."""
    summary: int = 0
    """A hash of the summary that the provider wrote, if the message holds one in place of older messages."""

    def backwards(self) -> Iterator[HashedTurn]:
        """This turn and those before it, without the root."""
        turn = self
        while turn.before is not None:
            yield turn
            turn = turn.before

    def recent_hashes(self) -> list[int]:
        return [turn.content_hash for turn in islice(self.backwards(), _RECENT)]


EMPTY = HashedTurn(None, -1, "")


def root_after(issuer: ModelCallEntry) -> HashedTurn:
    """The root turn for a request that names this interception's reply instead of resending the history."""
    return HashedTurn(
        None,
        issuer.length,
        "assistant",
        full_hash=issuer.reply,
        content_hash=issuer.content_hash,
        prefix_hash=_fold(issuer.prefix_hash, issuer.reply),
        content_prefix_hash=_fold(issuer.content_prefix_hash, issuer.content_hash),
        first_message_hash=issuer.first_message_hash,
        calls=tuple(issuer.calls),
    )


def next_turn(before: HashedTurn, message: Message, item: int = 0) -> HashedTurn:
    texts: list[str] = []
    others: list[Any] = []
    calls: list[IndexedCall] = []
    summary = ""
    for part in message.parts:
        if type(part) is Text:
            texts.append(part.text)
            summary = part.text if part.aside == "summary" else summary
        elif type(part) is Call:
            calls.append(indexed_call(part))
        elif type(part) is Media:
            others.append(part.digest or part.url)
        elif type(part) is Native:
            summary = part.summary or summary
            if message.role != "assistant":
                others.append(part.block)
    text, thought = "".join(texts).strip(), ""
    if message.role == "assistant" and text.startswith("<think>") and "</think>" in text:
        thought, _, text = (piece.strip() for piece in text.partition("</think>"))  # Clients drop this too.
    asked = [(call.name, call.arguments) for call in calls]
    content_hash = xxh(_canonical((message.role, text, others, asked, message.is_error))) % _PRIME
    ids = [call.id for call in calls] or message.call_id
    full_hash = (
        xxh(_canonical(ids) + thought.encode(), content_hash) % _PRIME if ids or thought else content_hash
    )
    return HashedTurn(
        before,
        before.position + 1,
        message.role,
        item,
        full_hash,
        content_hash,
        _fold(before.prefix_hash, full_hash),
        _fold(before.content_prefix_hash, content_hash),
        before.first_message_hash or content_hash,
        tuple(calls),
        message.call_id,
        message.name,
        len(text) >= _DISTINCTIVE_TEXT,
        xxh(summary.encode()) if summary else 0,
    )


def _moved(turn: HashedTurn, before: HashedTurn, item: int) -> HashedTurn:
    """The same message at another place in a history."""
    return replace(
        turn,
        before=before,
        position=before.position + 1,
        item=item,
        prefix_hash=_fold(before.prefix_hash, turn.full_hash),
        content_prefix_hash=_fold(before.content_prefix_hash, turn.content_hash),
        first_message_hash=before.first_message_hash or turn.content_hash,
    )


def indexed_call(call: Call) -> IndexedCall:
    signature = xxh(call.signature.encode()) if call.signature else 0
    arguments = arguments_digest(call.arguments)
    return IndexedCall(call.id, call.name, arguments, tuple(call.aliases), signature, call.namespace)


def arguments_digest(arguments: Any) -> int:
    return xxh(_canonical(_normal(arguments or {})))


def _normal(value: Any) -> Any:
    """Drop null members and turn 1.0 into 1, since clients change both when they echo arguments."""
    if type(value) is dict:
        return {key: _normal(item) for key, item in value.items() if item is not None}
    if type(value) is list:
        return [_normal(item) for item in value]
    return int(value) if type(value) is float and value.is_integer() else value


def joined(*messages: Message) -> Message:
    """Assistant messages as one. Some clients echo each chunk of a streamed text as a message of its own."""
    pieces: list[Part | list[str]] = []  # A list holds texts that meet where one message follows another.
    for message in messages:
        for position, part in enumerate(message.parts):
            if type(part) is not Text or part.aside:
                pieces.append(part)
            elif position == 0 and pieces and isinstance(last := pieces[-1], list):
                last.append(part.text)
            else:
                pieces.append([part.text])
    return Message(
        "assistant", [Text("".join(piece)) if isinstance(piece, list) else piece for piece in pieces]
    )


def _fold(prefix_hash: int, full_hash: int) -> int:
    return (prefix_hash * _FACTOR + full_hash + 1) % _PRIME


class Transcript:
    """One request's history. Its messages are decoded on demand."""

    def __init__(self, request: Request, lead: int) -> None:
        self.request = request
        self.items = request.items[lead:]
        self.tail = EMPTY
        self.repeated = False
        """Whether this process has lately read another request with the same history."""
        self._lead = request.items[:lead]
        self.decoded: dict[int, list[Message]] = {}
        self.latest: list[Message] = []
        """The trailing messages that ``TranscriptCache.read`` has decoded."""
        self.system_digest = xxh(request.system) if len(request.system) else 0
        for item in self._lead:
            self.system_digest = xxh(item, self.system_digest)
        self.tools_digest = xxh(request.tools) if len(request.tools) else 0

    def system(self) -> list[Message]:
        request = self.request
        apart = request.read_system(request.system) if len(request.system) else []
        return apart + [message for item in self._lead for message in request.read_item(item)]

    def since(self, position: int) -> list[HashedTurn]:
        turns = []
        for turn in self.tail.backwards():
            if turn.position < position:
                break
            turns.append(turn)
        return turns[::-1]

    def messages(self, position: int) -> list[Message]:
        """The messages from a position to the end."""
        if 0 < (count := self.tail.position + 1 - position) <= len(self.latest):
            return self.latest[-count:]
        turns = self.since(position)
        return [message for message, _, _ in self.decode(turns[0].item)][-len(turns) :] if turns else []

    def decode(self, first_item: int) -> list[tuple[Message, int, int]]:
        """Decode the items from ``first_item`` on into messages, each with its first and last item's index.

        Adjacent assistant messages are joined into one.
        """
        groups: list[list[tuple[Message, int]]] = []
        for index in range(first_item, len(self.items)):
            if index not in self.decoded:
                self.decoded[index] = self.request.read_item(self.items[index])
            for message in self.decoded[index]:
                if message.role == "assistant" and groups and groups[-1][0][0].role == "assistant":
                    groups[-1].append((message, index))
                else:
                    groups.append([(message, index)])
        return [
            (
                joined(*[message for message, _ in group]) if len(group) > 1 else group[0][0],
                group[0][1],
                group[-1][1],
            )
            for group in groups
        ]


class _KnownItem(NamedTuple):
    messages: list[Message]
    turn: HashedTurn | None
    """The hashes of the first message."""


class TranscriptCache:
    """Remembers recent histories. It needs no lock: a race only costs decoding something twice."""

    def __init__(self, max_bytes: int) -> None:
        self._limit = max_bytes // _TURN_BYTES
        self._items: RecentCache[int, _KnownItem] = RecentCache(max_bytes)
        """The items of edited histories by their hashes, as the next request will have most of them again."""
        self._tools: RecentCache[tuple[str, int], list[dict[str, Any]]] = RecentCache(max_bytes)
        self._forget()

    def _forget(self) -> None:
        self._by_bytes: dict[int, HashedTurn] = {}
        self._by_prefix: dict[int, HashedTurn] = {}
        self._is_system: dict[int, bool] = {}
        self._size = 0

    def read(self, request: Request, root: HashedTurn = EMPTY) -> Transcript:
        if self._size > self._limit:
            self._forget()
        transcript = Transcript(request, self._system_items(request) if root is EMPTY else 0)
        key = xxh(request.format.encode(), root.prefix_hash)
        keys = [key := xxh(item, key) for item in transcript.items]
        known, tail = self._longest_known(keys, root)
        items = self._known_items(transcript, known) if len(keys) - known > _MANY_ITEMS else {}
        decoded = transcript.decode(known)
        for index, (message, first, last) in enumerate(decoded):
            if (item := items.get(first)) is not None and item.turn and item.messages[0] is message:
                tail = _moved(item.turn, tail, first)
            else:
                tail = next_turn(tail, message, first)
            ends_item = index + 1 == len(decoded) or decoded[index + 1][1] > last
            if ends_item and message.role != "assistant":  # The next item could extend an assistant turn.
                self._by_bytes[keys[last]] = tail
        self._size += len(decoded)
        transcript.latest = [message for message, _, _ in decoded]
        transcript.repeated = tail.prefix_hash in self._by_prefix
        self._by_prefix[tail.prefix_hash] = transcript.tail = tail
        return transcript

    def tools(self, transcript: Transcript) -> list[dict[str, Any]]:
        """A request's tool definitions. Conversations with the same ones get the same list."""
        request = transcript.request
        if not len(request.tools):
            return []
        if (tools := self._tools.get(key := (request.format, transcript.tools_digest))) is None:
            tools = SharedList(request.read_tools(request.tools))
        if len(request.tools) <= _MAX_SHARED_TOOLS:
            self._tools.put(key, tools, _TOOLS_GROWTH * len(request.tools))
        return tools

    def common_length(self, tail: HashedTurn, prefix_hash: int) -> int:
        """How many leading messages a history shares with the recent one that has this prefix hash.

        It is 0 if that history is no longer in the cache.
        """
        theirs = {turn.prefix_hash for turn in self._by_prefix.get(prefix_hash, EMPTY).backwards()}
        return next((turn.position + 1 for turn in tail.backwards() if turn.prefix_hash in theirs), 0)

    def _known_items(self, transcript: Transcript, first: int) -> dict[int, _KnownItem]:
        """Give the transcript its items from this index on, decoding only those that were not seen lately."""
        request, found = transcript.request, {}
        seed = xxh(request.format.encode())
        for index, raw in enumerate(transcript.items[first:], first):
            if (item := self._items.get(key := xxh(raw, seed))) is None:
                if request.needs_others is not None and request.needs_others(raw):
                    continue
                messages = request.read_item(raw)
                item = _KnownItem(messages, next_turn(EMPTY, messages[0]) if messages else None)
            self._items.put(key, item, len(raw) + 2 * _TURN_BYTES)
            found[index], transcript.decoded[index] = item, item.messages
        return found

    def _longest_known(self, keys: Sequence[int], root: HashedTurn) -> tuple[int, HashedTurn]:
        for count in range(len(keys), 0, -1):
            if (turn := self._by_bytes.get(keys[count - 1])) is not None:
                return count, turn
        return 0, root

    def _system_items(self, request: Request) -> int:
        for index, item in enumerate(request.items):
            if not self._all_system(request, item):
                return index
        return len(request.items)

    def _all_system(self, request: Request, item: Raw | bytes) -> bool:
        key = xxh(item)
        answer = self._is_system.get(key)
        if answer is None:
            answer = self._is_system[key] = all(m.role == "system" for m in request.read_item(item))
            self._size += 1
        return answer

"""Compares one echo with one recorded reply: the IDs, the calls, and the history before them."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from enum import IntEnum
from itertools import islice

from msgspec import Struct

from lineage_otel.correlate.transcript import HashedTurn
from lineage_otel.model.index import IndexedCall, ModelCallEntry
from lineage_otel.model.records import Method

_KIND_CHANGES = re.compile(r"(?=[0-9][A-Za-z]|[A-Za-z][0-9]|[a-z][A-Z])")
_LOOK_BACK = 256
_PUNCTUATION = re.compile(r"[\W_]+")


class HistoryFit(IntEnum):
    """How closely the history before an echo matches the input of a candidate issuer."""

    NONE = 0
    LAST_MESSAGE = 1
    APART_FROM_IDS = 2
    EXACT = 3


class Strength(IntEnum):
    """The kinds of evidence for one call, weakest first."""

    CONTENT = 1
    ID_AND_HISTORY = 2
    CONTENT_AND_HISTORY = 3
    RANDOM_ID = 4
    EVERYTHING = 5


class Match(Struct):
    """A candidate issuer for an echo, with the evidence for it."""

    issuer: ModelCallEntry
    position: int = -1
    """The call's position in the issuer's reply; -1 when the match is for a reply as a whole."""
    method: Method = "id"
    fit: HistoryFit = HistoryFit.NONE
    first: HashedTurn | None = None
    """The turn at which the echo starts. Some clients split parallel calls over several turns."""
    rank: tuple[int, ...] = ()
    """Compared as a tuple; the highest wins. For an echoed call, the first item is its ``Strength``."""

    @property
    def key(self) -> str:
        return self.issuer.key(self.position)

    @property
    def beyond_content(self) -> bool:
        """Whether the evidence is stronger than just an equal name and arguments."""
        return self.rank[0] > Strength.CONTENT


class Tie:
    """Several issuers fit equally well."""


TIE = Tie()
Verdict = Match | Tie | None


def looks_random(call_id: str) -> bool:
    """Whether an ID is unlikely to recur, unlike ``call_0`` or ``functions.search:1``."""
    return len(call_id) >= 8 and len(_KIND_CHANGES.findall(call_id, 0, 64)) >= 4


def related_ids(one: str | None, other: str | None) -> bool:
    """Whether one ID is the other cut short, suffixed or with other punctuation."""
    short, long = sorted((_PUNCTUATION.sub("", one or ""), _PUNCTUATION.sub("", other or "")), key=len)
    return bool(short) and (short == long or (len(short) >= 8 and short in long))


def history_fit(issuer: ModelCallEntry, before: HashedTurn) -> HistoryFit:
    if before.content_prefix_hash == issuer.content_prefix_hash:
        return HistoryFit.EXACT if before.prefix_hash == issuer.prefix_hash else HistoryFit.APART_FROM_IDS
    return HistoryFit.LAST_MESSAGE if before.content_hash in issuer.recent_hashes[:1] else HistoryFit.NONE


def is_echoed_before(call: IndexedCall, first: HashedTurn) -> bool:
    """Whether an earlier turn echoes this call by its random ID, so that ``first`` only resembles it."""
    earlier = islice(first.backwards(), 1, _LOOK_BACK) if looks_random(call.id or "") else ()
    return any(call.has_id(echo.id) for turn in earlier for echo in turn.calls)


def is_replied_before(issuer: ModelCallEntry, first: HashedTurn) -> bool:
    """Whether the history has the issuer's input and reply at an earlier turn than ``first``."""
    earlier = islice(first.backwards(), 1, _LOOK_BACK) if issuer.length < first.position else ()
    return any(
        turn.content_hash == issuer.content_hash
        and turn.before is not None
        and turn.before.content_prefix_hash == issuer.content_prefix_hash
        for turn in earlier
    )


def shared_context(issuer: ModelCallEntry, first: HashedTurn) -> int:
    """How many of the last few messages before an echo were the same in the issuer's request."""
    assert first.before is not None
    return sum(
        ours == theirs
        for ours, theirs in zip(first.before.recent_hashes(), issuer.recent_hashes, strict=False)
    )


def whole_echo(
    issuer: ModelCallEntry, turn: HashedTurn
) -> tuple[HistoryFit, HashedTurn, tuple[IndexedCall, ...]]:
    """Find where the echo of an issuer's reply starts, as a client may split it over several turns.

    Returns how the history before that point fits, the echo's first turn, and the calls from there through
    ``turn``.
    """
    best = (HistoryFit.NONE, turn, turn.calls)
    echoes: tuple[IndexedCall, ...] = ()
    for first in turn.backwards():
        if first.role != "assistant":
            continue
        echoes = first.calls + echoes
        if first is not turn and (not first.calls or len(echoes) > len(issuer.calls)):
            break
        assert first.before is not None
        fit = history_fit(issuer, first.before)
        if fit > best[0] and (first is turn or all(map(same_content, echoes, issuer.calls))):
            best = (fit, first, echoes)
        if fit >= HistoryFit.APART_FROM_IDS or len(echoes) >= len(issuer.calls):
            break
    return best


def same_content(one: IndexedCall, other: IndexedCall) -> bool:
    return one.name == other.name and one.arguments == other.arguments


def strength_of(call: IndexedCall, echo: IndexedCall, fit: HistoryFit) -> Strength | None:
    same_id = call.has_id(echo.id)
    same_name, same_arguments = call.name == echo.name, call.arguments == echo.arguments
    same_history = fit >= HistoryFit.APART_FROM_IDS
    if same_id and same_name and same_arguments and same_history:
        return Strength.EVERYTHING
    if same_id and (same_name or same_arguments) and looks_random(echo.id or ""):
        return Strength.RANDOM_ID
    if same_name and same_arguments and same_history:
        return Strength.CONTENT_AND_HISTORY
    if same_id and (same_name or same_arguments) and same_history:
        return Strength.ID_AND_HISTORY
    return Strength.CONTENT if same_name and same_arguments else None


def has_distinct_ids(calls: Sequence[IndexedCall]) -> bool:
    """Whether each call has an ID, and no ID or alias comes twice."""
    ids = [call_id for call in calls for call_id in (call.id, *call.aliases)]
    return all(ids) and len(set(ids)) == len(ids)


_PASSES: tuple[tuple[Method, Callable[[IndexedCall, str | None], object]], ...] = (
    ("id", lambda call, call_id: call_id and (call_id, call.name, call.arguments)),
    ("content", lambda call, _: (call.name, call.arguments)),
    ("id", lambda _, call_id: call_id),
)


def align(echoes: Sequence[IndexedCall], calls: Sequence[IndexedCall]) -> list[tuple[int, Method] | None]:
    """Pair each echo with a call of one reply, giving the call's position and the method, or None.

    Three passes compare the ID and content together, then content alone, then the ID alone. Calls that a pass
    cannot tell apart are paired in order.
    """
    if len(echoes) == len(calls) and list(echoes) == list(calls) and has_distinct_ids(calls):
        return [(position, "id") for position in range(len(calls))]
    aligned: list[tuple[int, Method] | None] = [None] * len(echoes)
    taken: set[int] = set()
    for method, feature in _PASSES:
        if len(taken) in (len(echoes), len(calls)):
            break
        queues: dict[object, list[int]] = {}
        for position, call in enumerate(calls):
            if position not in taken:
                for value in {feature(call, call_id) for call_id in (call.id, *call.aliases)} - {None}:
                    queues.setdefault(value, []).append(position)
        for slot, echo in enumerate(echoes):
            queue = queues.get(feature(echo, echo.id), []) if aligned[slot] is None else []
            if (free := next((position for position in queue if position not in taken), None)) is not None:
                taken.add(free)
                aligned[slot] = (free, method if len(queue) == 1 else "order")
    return aligned


def is_stranger(issuer: ModelCallEntry, call: IndexedCall, echo: IndexedCall, first: HashedTurn) -> bool:
    """Whether a call and an echo each have a random ID, and their histories share nothing."""
    return (
        looks_random(call.id or "")
        and looks_random(echo.id or "")
        and issuer.first_message_hash != first.first_message_hash
        and shared_context(issuer, first) < 2
    )


def latest_random_id(turn: HashedTurn) -> str | None:
    """The ID of the latest call in a history, if it looks random."""
    call_id = next((t.calls[0].id for t in islice(turn.backwards(), _LOOK_BACK) if t.calls), None)
    return call_id if looks_random(call_id or "") else None

"""Finds the tool results that are new in a request, and the calls that they answer.

The *anchor* is the latest assistant turn that we recognise as a recorded reply. Results that the anchor's own
request carried are old. Every result after the anchor is new, whatever follows that result.
"""

from __future__ import annotations

from itertools import islice

from msgspec import Struct

from lineage_otel.correlate.echoes import (
    TIE,
    HistoryFit,
    Match,
    Verdict,
    has_distinct_ids,
    history_fit,
    looks_random,
    related_ids,
)
from lineage_otel.correlate.evidence import Evidence
from lineage_otel.correlate.transcript import HashedTurn, Transcript
from lineage_otel.model.index import ModelCallEntry, index_key
from lineage_otel.model.records import METHODS, Method

_MAX_UNKNOWN_TURNS = 8
"""How far back an anchor is sought, so that an unknown history costs a bounded number of look-ups."""
_MAX_KEPT_TURNS = 64
"""How many messages a client is taken to keep, at most, after a summary."""


class NewResult(Struct):
    turn: HashedTurn
    match: Match | None = None
    echo: tuple[HashedTurn, int] | None = None
    """The call that the result answers, as the same request echoes it: the turn, and the index in its calls.
    """


class Lineage(Struct):
    anchor: Match | None
    results: list[NewResult]


def trace_back(evidence: Evidence, transcript: Transcript, named: ModelCallEntry | None) -> Lineage:
    """Find a request's anchor and its new results, and match each result with its call.

    ``named`` is the interception whose reply the request names instead of resending it.
    """
    if named is None and (usual := _usual_step(evidence, transcript.tail)) is not None:
        return usual
    if named is not None:
        turns = transcript.since(0)
        root = turns[0].before if turns else transcript.tail
        assert root is not None
        evidence.assume(root, named)
        anchor: Match | None = Match(named, fit=HistoryFit.EXACT, first=root)
    else:
        anchor, start = _find_anchor(evidence, transcript.tail)
        anchor, start = _past_kept_turns(evidence, transcript.tail, anchor) or (anchor, start)
        turns = transcript.since(start)
    results = _match_results(evidence, turns)

    matches = [result.match for result in results if result.match]
    latest = max(matches, key=lambda match: match.issuer.start, default=None)
    if latest and named is None and (anchor is None or latest.issuer.start > anchor.issuer.start):
        anchor = latest
    if anchor is not None:
        results = [r for r in results if not (r.match and _was_carried(evidence, r.match, anchor.issuer))]
    return Lineage(anchor, results)


def _usual_step(evidence: Evidence, tail: HashedTurn) -> Lineage | None:
    """A short way to what the rest of ``trace_back`` finds for the usual request.

    That is a recorded request unchanged, then its reply, then one result for each call in their order.
    """
    turns: list[HashedTurn] = []
    echo = tail
    while echo.role == "tool" and echo.before is not None and not echo.summary:
        turns.append(echo)
        echo = echo.before
    turns.reverse()
    ids = [turn.call_id for turn in turns]
    if echo.role != "assistant" or echo.summary or ids != [call.id for call in echo.calls]:
        return None
    if not ids or not has_distinct_ids(echo.calls):
        return None
    results: list[NewResult] = []
    for slot, match in enumerate(verdicts := evidence.calls(echo)):
        if not isinstance(match, Match) or not isinstance(anchor := verdicts[0], Match):
            return None
        if match.fit != HistoryFit.EXACT or match.first is not echo or match.issuer is not anchor.issuer:
            return None
        results.append(NewResult(turns[slot], match, (echo, slot)))
    return Lineage(results[0].match, results)


def _find_anchor(evidence: Evidence, tail: HashedTurn) -> tuple[Match | None, int]:
    """The anchor, and the position from which results may be new."""
    turns = (turn for turn in tail.backwards() if turn.role == "assistant" or turn.summary)
    unknown: list[HashedTurn] = []
    floor: int | None = None
    for turn in islice(turns, _MAX_UNKNOWN_TURNS):
        verdict = _author(evidence, turn)
        if isinstance(verdict, Match) and (floor is None or _may_lead_to_tie(evidence, verdict, turn)):
            anchor = _follow_edits(evidence, verdict, unknown)
            assert anchor.first is not None
            return anchor, floor if floor is not None else _first_new_position(evidence, anchor, anchor.first)
        if verdict is TIE and floor is None:
            floor = turn.position
        unknown.append(turn)
    return None, floor if floor is not None else unknown[0].position if unknown else 0


def _past_kept_turns(evidence: Evidence, tail: HashedTurn, anchor: Match | None) -> tuple[Match, int] | None:
    """The compaction as the anchor, where its summary is followed by the last messages of its own request."""
    kept: list[HashedTurn] = []
    for turn in islice(tail.backwards(), _MAX_KEPT_TURNS):
        if turn.summary:
            break
        kept.append(turn)
    else:
        return None
    if not kept or not isinstance(found := evidence.summary(turn), Match) or not found.issuer.paused:
        return None
    if anchor is not None and anchor.issuer.start > found.issuer.start:
        return None  # The conversation has gone on since.
    floor = anchor.first.position if anchor and anchor.first else 0
    for turn in reversed(kept):
        if turn.position >= floor and turn.content_hash in found.issuer.recent_hashes[:1]:
            return Match(found.issuer, first=turn), turn.position + 1
    return None


def _may_lead_to_tie(evidence: Evidence, match: Match, turn: HashedTurn) -> bool:
    """Whether a match can come before a later turn that several recorded replies fit.

    An issuer that nothing went on from was only preferred because it waits, in some equal conversation.
    """
    lookups, issuer = evidence.lookups, match.issuer
    call_id = turn.calls[0].id if turn.calls else None
    holders = lookups.find(index_key("id", call_id)).entries if looks_random(call_id or "") else []
    identified = [entry.span_id for entry in holders] == [issuer.span_id]
    return identified or lookups.is_own(issuer) or bool(lookups.successors(issuer))


def _author(evidence: Evidence, turn: HashedTurn) -> Verdict:
    summarised = evidence.summary(turn) if turn.summary else None
    if turn.role != "assistant" or (
        isinstance(summarised, Match)
        and not turn.calls
        and summarised.issuer.content_hash == turn.content_hash
    ):
        return summarised
    verdicts = evidence.calls(turn) if turn.calls else [evidence.reply(turn)]
    if matches := [verdict for verdict in verdicts if isinstance(verdict, Match)]:
        return max(matches, key=lambda match: match.issuer.start)
    return TIE if TIE in verdicts else evidence.edited_reply(turn) or summarised


def _follow_edits(evidence: Evidence, anchor: Match, unknown: list[HashedTurn]) -> Match:
    """Move the anchor forward over the unrecognised turns that are replies of its successors.

    When a client edits a result, the replies after it no longer match by their history. They can still be
    found as the interceptions that continued from the anchor.
    """
    for turn in reversed(unknown):
        successors = [
            entry
            for entry in evidence.lookups.successors(anchor.issuer)
            if entry.content_hash == turn.content_hash
        ]
        verdict = evidence.chooser.choose([Match(entry, first=turn) for entry in successors])
        if not isinstance(verdict, Match) or not evidence.lookups.sees_all_successors(anchor.issuer):
            break
        if turn.before is not None and history_fit(verdict.issuer, turn.before) == HistoryFit.EXACT:
            verdict.fit = HistoryFit.EXACT
        anchor = verdict
    return anchor


def _first_new_position(evidence: Evidence, anchor: Match, first: HashedTurn) -> int:
    """The position from which results may be new, which is normally where the anchor's echo starts.

    If the history before the echo does not fit the anchor's at all, the position moves back over earlier
    turns whose calls all still wait or are the anchor's own.
    """
    start = first.position
    if anchor.fit > HistoryFit.NONE or not first.calls:
        return start
    claimed = {verdict.key for verdict in evidence.calls(first) if isinstance(verdict, Match)}
    for turn in islice(first.backwards(), 1, None):
        if turn.role != "assistant":
            continue
        waiting = {
            match.key
            for match in (evidence.calls(turn) if turn.calls else [])
            if isinstance(match, Match)
            and match.key not in claimed
            and (match.issuer is anchor.issuer or (match.beyond_content and evidence.lookups.is_open(match)))
        }
        if not waiting or len(waiting) < len(turn.calls):
            break
        claimed |= waiting
        start = turn.position
    return start


def _was_carried(evidence: Evidence, match: Match, anchor: ModelCallEntry) -> bool:
    """Whether the anchor, or a request before it in its conversation, answered this call."""
    return match.issuer.span_id != anchor.span_id and any(
        match.key in entry.answers
        and entry.start <= anchor.start
        and entry.run.conversation_id == anchor.run.conversation_id
        for entry in (anchor, *evidence.lookups.successors(match.issuer))
    )


def _match_results(evidence: Evidence, turns: list[HashedTurn]) -> list[NewResult]:
    results = [NewResult(turn) for turn in turns if turn.role == "tool"]
    pairing = _EchoPairing(evidence)
    for rule in (pairing.by_echoed_id, pairing.by_name, pairing.by_id_alone):
        for result in results:
            if result.echo is None and result.match is None:
                rule(result)
    return results


class _EchoPairing:
    """Pairs results with the calls that the same request echoes."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._taken: set[tuple[int, int]] = set()

    def by_echoed_id(self, result: NewResult) -> None:
        call_id = result.turn.call_id
        turn = result.turn.before
        while call_id and turn is not None:
            if slots := [slot for slot, echo in enumerate(turn.calls) if echo.has_id(call_id)]:
                named = [slot for slot in slots if turn.calls[slot].name == result.turn.name] or slots
                method: Method = "id" if len(slots) == 1 else "content" if len(named) == 1 else "order"
                free = self._free(turn, named)
                self._pair(result, turn, free[0] if free else named[-1], method)
                return
            turn = turn.before

    def by_name(self, result: NewResult) -> None:
        """Pair a result with a call of the nearest turn that has calls, by the tool's name and then in order.

        This is for an ID that is missing on either side, or differs between the result and the echo.
        """
        call_id, name = result.turn.call_id, result.turn.name
        turn = result.turn.before
        while turn is not None and not turn.calls:
            turn = turn.before
        if turn is None:
            return
        slots = [slot for slot, echo in enumerate(turn.calls) if name in (None, echo.name)]
        if call_id:
            verdicts = self._evidence.calls(turn)
            issued = [
                slot
                for slot in slots
                if isinstance(v := verdicts[slot], Match) and v.issuer.calls[v.position].has_id(call_id)
            ]
            akin = [slot for slot in slots if related_ids(turn.calls[slot].id, call_id)]
            slots = issued or akin or [slot for slot in slots if turn.calls[slot].id is None]
        if free := self._free(turn, slots):
            self._pair(result, turn, free[0], "content" if len(slots) == 1 else "order")

    def by_id_alone(self, result: NewResult) -> None:
        if result.turn.call_id:
            verdict = self._evidence.by_id(result.turn.call_id, result.turn.name)
            result.match = verdict if isinstance(verdict, Match) else None

    def _free(self, turn: HashedTurn, slots: list[int]) -> list[int]:
        return [slot for slot in slots if (turn.position, slot) not in self._taken]

    def _pair(self, result: NewResult, turn: HashedTurn, slot: int, method: Method) -> None:
        self._taken.add((turn.position, slot))
        result.echo = (turn, slot)
        if isinstance(found := self._evidence.calls(turn)[slot], Match):
            weakest = max(method, found.method, key=METHODS.index)
            result.match = Match(found.issuer, found.position, weakest, found.fit, found.first)

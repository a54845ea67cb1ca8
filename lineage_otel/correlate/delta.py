"""What an interception must record of its input, given what the previous one already holds."""

from __future__ import annotations

from typing import Any, NamedTuple

from lineage_otel.correlate.echoes import HistoryFit
from lineage_otel.correlate.matching import Lineage
from lineage_otel.correlate.transcript import Transcript, TranscriptCache
from lineage_otel.model.messages import Message


class InputDelta(NamedTuple):
    """The input as it is stored. The fields are those of ``Interception``; ``kept`` is ``kept_messages``."""

    system: list[Message] | None
    tools: list[dict[str, Any]] | None
    kept: int
    messages: list[Message]
    fresh: int

    @property
    def has_base(self) -> bool:
        return bool(self.kept) or self.system is None or self.tools is None


def whole(transcripts: TranscriptCache, transcript: Transcript, lineage: Lineage) -> InputDelta:
    """The whole input, stored without a base."""
    messages = transcript.messages(0)
    return InputDelta(
        transcript.system(), transcripts.tools(transcript), 0, messages, _fresh_position(lineage)
    )


def changes(transcripts: TranscriptCache, transcript: Transcript, lineage: Lineage) -> InputDelta:
    """The input relative to the previous interception, or the whole input if there is none."""
    anchor = lineage.anchor
    if anchor is None:
        return whole(transcripts, transcript, lineage)
    previous, fresh = anchor.issuer, _fresh_position(lineage)
    if anchor.fit == HistoryFit.EXACT:
        first = anchor.first
        kept = previous.length if first is None else first.position + (first.full_hash == previous.reply)
    else:
        kept = transcripts.common_length(transcript.tail, previous.prefix_hash)
    kept = min(kept, fresh)
    # A request that resends no history may also leave out a system prompt or tools that the provider has.
    held = bool(transcript.request.previous_response_id or transcript.request.conversation_id)
    same_system = transcript.system_digest == previous.system or (held and not transcript.system_digest)
    same_tools = transcript.tools_digest == previous.tools or (held and not transcript.tools_digest)
    return InputDelta(
        None if same_system else transcript.system(),
        None if same_tools else transcripts.tools(transcript),
        kept,
        transcript.messages(kept),
        fresh - kept,
    )


def _fresh_position(lineage: Lineage) -> int:
    """The position of the first message that comes after the previous reply."""
    if lineage.anchor is None:
        return 0
    starts = [result.turn.position for result in lineage.results[:1]]
    if lineage.anchor.first is not None:
        starts.append(lineage.anchor.first.position + 1)
    return min(starts, default=lineage.anchor.issuer.length if lineage.anchor.fit == HistoryFit.EXACT else 0)

"""Generated conversations, interleaved and with damaged IDs, never get a wrong link."""

import hashlib
import random

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from msgspec.structs import astuple, replace

from lineage_otel.correlate import correlator, matching
from tests.support.wiretap import Wiretap, asks, call, keys, result, says, user

ISSUED = {
    "random": lambda rng, turn, slot: f"call_{rng.randbytes(12).hex()}",
    "by turn": lambda rng, turn, slot: f"call_{turn}_{slot}",
    "by slot": lambda rng, turn, slot: f"functions.tool:{slot}",
    "constant": lambda rng, turn, slot: "call_0",
    "absent": lambda rng, turn, slot: None,
}
ECHOED = {
    "same": lambda call_id, number: call_id,
    "dropped": lambda call_id, number: None,
    "cut": lambda call_id, number: call_id and call_id[:9],
    "suffixed": lambda call_id, number: f"{call_id}_{number}",
    "hashed": lambda call_id, number: hashlib.sha1(f"{call_id}{number}".encode()).hexdigest()[:9],
    "renumbered": lambda call_id, number: f"call_{number}",
}


class Conversation:
    """Knows which call each of its results answers. Calls and results are few, so that they collide."""

    def __init__(self, rng, prompt, issued, echoed, editing):
        self.rng, self.issued, self.echoed, self.editing = rng, ISSUED[issued], ECHOED[echoed], editing
        self.prompt = user(prompt)
        self.rounds = []
        self.expected = []
        self.count = 0

    def history(self):
        rounds = self.rounds[-2:] if self.editing == "trim" else self.rounds
        messages = [self.prompt, *(message for messages in rounds for message in messages)]
        if self.editing == "clear" and len(rounds) > 2:
            old = sum(map(len, rounds[:-2])) + 1
            cleared = [{**m, "content": "[cleared]"} if m["role"] == "tool" else m for m in messages[:old]]
            return cleared + messages[old:]
        return messages

    def step(self, tap):
        """Returns each request's call keys, beside the right ones."""
        rng, turn = self.rng, len(self.rounds)
        calls = [
            call(self.issued(rng, turn, slot), rng.choice("fg"), n=rng.randrange(2))
            for slot in range(rng.randint(1, 3))
        ]
        records = [tap.send(self.history()) for _ in range(rng.random() < 0.15)]
        records.append(tap.send(self.history(), asks(*calls)))
        outcome = [(keys(record), self.expected) for record in records]
        echoes = [{**c, "id": self.echoed(c["id"], self.count + slot)} for slot, c in enumerate(calls)]
        self.count += len(calls)
        results = [result(c["id"], rng.choice(["ok", "no"]), name=c["function"]["name"]) for c in echoes]
        extra = rng.choice([[], [], [user("Go on")], [says("OK"), user("Go on")]])
        self.rounds.append([asks(*echoes), *results, *extra])
        self.expected = [f"{records[-1].span_id}.{slot}" for slot in range(len(calls))]
        return outcome


def play(seed, styles, distinct_prompts):
    rng, tap = random.Random(seed), Wiretap()
    conversations = [
        Conversation(rng, f"Task {number if distinct_prompts else 0}", *style)
        for number, style in enumerate(styles)
    ]
    return [pair for _ in range(8 * len(styles)) for pair in rng.choice(conversations).step(tap)]


def styles(*editing):
    style = st.tuples(*map(st.sampled_from, (sorted(ISSUED), sorted(ECHOED), editing)))
    return st.lists(style, min_size=1, max_size=5)


seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)


@seeded
@given(st.integers(), styles("none"))
def test_whole_histories_get_every_link(seed, styles):
    for found, expected in play(seed, styles, distinct_prompts=True):
        assert found == expected


@seeded
@given(st.integers(), styles("none", "trim", "clear"))
def test_edited_histories_get_no_wrong_link(seed, styles):
    for found, expected in play(seed, styles, distinct_prompts=True):
        assert [key for key in found if key] == [key for key in expected if key in found]


@seeded
@given(st.integers(), st.sampled_from(sorted(ISSUED)), st.sampled_from(sorted(ECHOED)), st.integers(2, 6))
def test_equal_prompts_get_no_wrong_link(seed, issued, echoed, count):
    for found, expected in play(seed, [(issued, echoed, "none")] * count, distinct_prompts=False):
        assert [key for key in found if key] == [key for key in expected if key in found]


@seeded
@given(st.integers(), styles("none", "trim", "clear"), st.booleans())
def test_the_short_way_for_the_usual_request_changes_no_verdict(seed, styles, distinct_prompts):
    short_way, trace_back, taken = matching._usual_step, matching.trace_back, []

    def compared(evidence, transcript, named):
        long = trace_back(evidence, transcript, named)
        if (short := short_way(evidence, transcript.tail)) is not None:
            taken.append(short)
            assert short.anchor is long.anchor
            assert [(r.turn, replace(r.match, rank=()), r.echo) for r in short.results] == [
                astuple(result) for result in long.results
            ]
        return long

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(matching, "_usual_step", lambda *_: None)
        patch.setattr(correlator, "trace_back", compared)
        play(seed, [("random", "same", "none"), *styles], distinct_prompts)
    assume(taken)

"""Added CPU per model call, and OTLP bytes, for us and the peers, by the length of a tool loop.

Each tracer has a warm worker process; the provider and the receiver are in this one. Workers take turns
of a few calls, and each round is compared with the bare loop of the same round, so that drift cancels out.
"""

import contextlib
import sys
from dataclasses import dataclass, replace
from importlib.metadata import version
from statistics import median

from rich.table import Table

from benchmarks.environments import installed, python_with
from benchmarks.measure import check_export, differences, middle_half, ratios, rotated, spread, worker
from benchmarks.tracers import BARE, ONCE, OURS, PEERS, TRACERS
from benchmarks.worker import WINDOW_TURNS
from tests.support.provider import Call, Provider, Turn
from tests.support.receiver import Receiver

CALLS_PER_TURN = 10
CHUNKS = 100
BYTES_TARGET = 25
SHARED_PACKAGES = ("openai", "pydantic", "httpx2")
"""What the bare loop spends its time in, and so must be the same everywhere."""


@dataclass(frozen=True)
class Loop:
    title: str
    turns: int
    conversations: int
    rounds: int
    target: float | None
    stream: bool = False
    edit: str | None = None
    large: bool = False

    @property
    def calls(self):
        return self.turns * self.conversations


LOOPS = {
    "short": Loop("5 turns", 5, conversations=20, rounds=9, target=1),
    "streamed": Loop(f"5 turns, {CHUNKS} chunks", 5, conversations=8, rounds=9, target=0.6, stream=True),
    "medium": Loop("50 turns", 50, conversations=2, rounds=5, target=0.5),
    "long": Loop("200 turns", 200, conversations=1, rounds=5, target=0.25),
    "large": Loop("5 turns, large set-up", 5, conversations=10, rounds=7, target=None, large=True),
    "window": Loop(f"200 turns, window of {WINDOW_TURNS}", 200, 1, rounds=3, target=None, edit="window"),
    "clock": Loop("200 turns, clock", 200, conversations=1, rounds=3, target=None, edit="clock"),
}


def script(request):
    last = request.step + 1 == int(request.body["model"].removeprefix("turns-"))
    calls = (
        [] if last else [Call(f"lookup_{request.step % 8}", {"query": f"lead {request.step}", "limit": 5})]
    )
    if not request.body.get("stream"):
        return Turn("The archives agree." if last else "", calls)
    # The role, the finish reason, the usage and a call's name each have a chunk; arguments are split too.
    pieces = CHUNKS - 3 - sum(1 + len(str(call.arguments)) for call in calls)
    return Turn("word " * pieces, calls, pieces=pieces)


def interpreter(name):
    if name not in PEERS:
        return sys.executable
    pins = [f"{package}=={version(package)}" for package in SHARED_PACKAGES]
    return python_with(name, [*TRACERS[name].requirements, *pins])


def play(loop, workers, receivers):
    """One round. For each tracer: its CPU milliseconds per call, and its bytes per conversation."""
    for order in workers.values():
        order("begin", loop.turns, loop.stream, loop.conversations, loop.edit, loop.large)
    for number in range(-(-loop.calls // CALLS_PER_TURN)):
        for name in rotated(workers, number):
            workers[name]("advance", CALLS_PER_TURN)
    cpu = {name: order("end") * 1000 / loop.calls for name, order in workers.items()}
    sent = {name: receiver.trace_bytes / loop.conversations for name, receiver in receivers.items()}
    for name, receiver in receivers.items():
        if name != BARE:
            check_export(name, receiver, spans=loop.calls, results=loop.calls - loop.conversations)
        receiver.clear()
    return cpu, sent


def cpu_column(loop, rounds, ours):
    bare = [cpu[BARE] for cpu, _ in rounds]
    added = {name: differences([cpu[name] for cpu, _ in rounds], bare) for name in (*ours, *PEERS)}
    cheapest = min(PEERS, key=lambda name: median(added[name]))
    cells = [spread(bare), *map(spread, added.values()), cheapest]
    cells += [spread(ratios(added[name], added[cheapest])) for name in ours]
    if loop.target is None:
        return [*cells, "", str(len(rounds))]
    low, high = middle_half(ratios(added[OURS], added[cheapest]))
    verdict = "met" if high <= loop.target else "missed" if low > loop.target else "within noise"
    return [*cells, f"{loop.target:g}: {verdict}", str(len(rounds))]


def bytes_column(loop, sent, ours):
    cheapest = min(PEERS, key=sent.get)
    sizes = [f"{sent[name] / 1e6:.2f} MB" for name in (*ours, *PEERS)]
    times = [sent[cheapest] / sent[name] for name in ours]
    target = "" if loop.edit else f"1/{BYTES_TARGET}: {'met' if times[0] >= BYTES_TARGET else 'missed'}"
    return ["", *sizes, cheapest, *(f"1/{each:.1f}" for each in times), target, ""]


def tables(names, rounds=None):
    """The comparison on the named loops. The edited ones have a table of their own, with one more tracer."""
    for is_edited, ours in ((False, [OURS]), (True, [OURS, ONCE])):
        if chosen := [LOOPS[name] for name in names if bool(LOOPS[name].edit) == is_edited]:
            yield table(chosen, rounds, ours)


def table(loops, rounds, ours):
    pythons, columns = {name: interpreter(name) for name in (BARE, *ours, *PEERS)}, {}
    with Provider(script, record=False) as provider, contextlib.ExitStack() as stack:
        receivers = {name: stack.enter_context(Receiver()) for name in pythons}
        workers = {
            name: stack.enter_context(
                worker([python, "-m", "benchmarks.worker", name], provider.env, receivers[name].env)
            )
            for name, python in pythons.items()
        }
        for loop in loops:
            print(f"Measuring {loop.title}", file=sys.stderr)
            play(replace(loop, turns=5, conversations=4), workers, receivers)  # Warms up.
            played = [play(loop, workers, receivers) for _ in range(rounds or loop.rounds)]
            columns[loop.title] = cpu_column(loop, played, ours)
            if loop.turns == LOOPS["long"].turns:
                columns[f"OTLP, {loop.title}"] = bytes_column(loop, played[-1][1], ours)

    packages = [installed(pythons[name], TRACERS[name].requirements[0].partition(">")[0]) for name in PEERS]
    result = Table("", *columns, title="CPU per model call, in ms", caption_justify="left")
    result.caption = (
        "A target is within noise when it lies in the middle half of the rounds: the bare loop's own cost "
        f"varies too, so ask for more --rounds. With openai {version('openai')}, {', '.join(packages)}."
    )
    labels = ["Bare loop", *(f"+ {name}" for name in (*ours, *PEERS)), "Cheapest peer"]
    labels += [f"Ratio of {name} to it" for name in ours]
    for row in zip([*labels, "Target", "Rounds"], *columns.values(), strict=True):
        result.add_row(*row)
    return result

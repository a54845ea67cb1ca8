"""An observed tool call with one intercept, beside nemo-relay's managed call. Both export OTLP."""

import contextlib
import sys
from functools import partial
from statistics import median

from benchmarks.environments import installed, python_with
from benchmarks.measure import check_export, interleaved, ratios, spread, worker
from benchmarks.tool_worker import RELAY
from benchmarks.tracers import OURS
from tests.support.receiver import Receiver

ROUNDS, CALLS = 9, 200


def measure():
    pythons = {OURS: sys.executable, RELAY: python_with(RELAY, [RELAY])}
    peer = installed(pythons[RELAY], RELAY)
    with Receiver() as receiver, contextlib.ExitStack() as stack:
        workers = {
            name: stack.enter_context(worker([python, "-m", "benchmarks.tool_worker", name], receiver.env))
            for name, python in pythons.items()
        }

        def play(name, kind):
            receiver.clear()
            figures = workers[name]("microseconds", kind, CALLS)
            check_export(name, receiver, spans=CALLS, results=CALLS)
            return figures

        for kind in ("async", "sync"):
            rounds = interleaved({name: partial(play, name, kind) for name in workers}, ROUNDS)
            for figure in ("CPU", "wait"):
                ours, theirs = ([each[figure] for each in rounds[name]] for name in (OURS, RELAY))
                times = f"{median(ours):.0f} µs to {median(theirs):.0f} µs"
                title = f"Tool call, {kind} tool: our {figure} to {peer}'s"
                yield title, f"{times}, ratio {spread(ratios(ours, theirs))}", "ratio 1"

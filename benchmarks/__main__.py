"""Added CPU per model call, and OTLP bytes, by the length of a tool loop.

Each tracer has a warm worker process; the provider and the receiver are in this one. Workers take
turns, and each round is compared with the bare loop of the same round, so that drift cancels out.
"""

import argparse
import contextlib
import json
import os
import platform
import statistics
import tempfile

from rich.console import Console
from rich.table import Table

from benchmarks.tracers import BARE, TRACERS
from tests.support import process
from tests.support.provider import Call, Provider, Turn
from tests.support.receiver import Receiver

CALLS_PER_ROUND = 200


def script(request):
    if request.step + 1 == int(request.body["model"].removeprefix("turns-")):
        return Turn("The archives agree.")
    return Turn(calls=[Call(f"lookup_{request.step % 8}", {"query": f"lead {request.step}", "limit": 5})])


@contextlib.contextmanager
def worker(name, env):
    """Yields a function that has the worker hold conversations, and returns its CPU seconds."""
    with tempfile.TemporaryDirectory() as store:
        env = {
            **dict.fromkeys(process.ambient_names()),
            **process.OFFLINE,
            **env,
            "LINEAGE_OTEL_STORE": store,
        }
        command = [TRACERS[name].python, "-m", "benchmarks.worker", name]
        child = process.start(command, env=env, cwd=process.CHECKOUT, stderr=None)

        def order(**arguments):
            print(json.dumps(arguments), file=child.stdin, flush=True)
            return float(child.stdout.readline())

        try:
            yield order
        finally:
            process.finish(child)


def compare(workers, receiver, turns, rounds):
    """For each tracer: its CPU milliseconds per call in each round, and its bytes per conversation."""
    conversations = max(1, CALLS_PER_ROUND // turns)
    calls = turns * conversations
    cpu, sent = {name: [] for name in workers}, {}
    for number in range(rounds):
        for name in reversed(workers) if number % 2 else workers:
            receiver.clear()
            cpu[name].append(workers[name](turns=turns, conversations=conversations) * 1000 / calls)
            sent[name] = receiver.trace_bytes / conversations
            if name != BARE and len(receiver.spans()) < calls:
                raise SystemExit(f"{name} exported {len(receiver.spans())} spans for {calls} calls")
    return cpu, sent


def rows(turns, cpu, sent):
    for name in cpu:
        if name != BARE:
            added = [traced - bare for traced, bare in zip(cpu[name], cpu[BARE], strict=True)]
            yield (
                name,
                str(turns),
                f"{statistics.median(cpu[BARE]):.2f}",
                f"{statistics.median(added):.2f} ({min(added):.2f} to {max(added):.2f})",
                f"{sent[name] / 1000:,.0f}",
                f"{sent[name] / turns / 1000:.1f}",
            )


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--turns", type=int, nargs="+", default=[5, 50, 200], help="the loops' lengths")
    parser.add_argument("--rounds", type=int, default=5, help="measurements of each loop")
    options = parser.parse_args()
    if min(*options.turns, options.rounds) < 1:
        parser.error("--turns and --rounds must be at least 1")

    table = Table("Tracer", "Turns", "Bare ms", "Added ms", "OTLP kB", "kB/turn")
    table.caption = (
        f"CPU per call: median and range of {options.rounds} rounds. "
        f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores."
    )
    with Provider(script, record=False) as provider, Receiver() as receiver, contextlib.ExitStack() as stack:
        workers = {name: stack.enter_context(worker(name, provider.env | receiver.env)) for name in TRACERS}
        for order in workers.values():
            order(turns=5, conversations=10)
        for turns in options.turns:
            for row in rows(turns, *compare(workers, receiver, turns, options.rounds)):
                table.add_row(*row)
    Console().print(table)


if __name__ == "__main__":
    main()

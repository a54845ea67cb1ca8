"""Time and peak memory of an ATIF export, by the length of the session: ``python -m benchmarks.atif``."""

import tempfile
import time
import tracemalloc
from pathlib import Path

from lineage_otel.atif.export import write_session
from lineage_otel.messages import Call, Message, Text, Usage
from lineage_otel.records import Answer, Interception, Run, Tool, call_key
from lineage_otel.views.prices import pricer
from lineage_otel.views.session import Session

SIZES = (500, 2000, 8000)
START = 1_767_225_600 * 10**9


def tool_loop(steps):
    """One call in each step, with a result of 1 kB."""
    shared = {"trace_id": "a" * 32, "session_id": "long", "conversation_id": "c", "run_id": "run"}
    records, previous = [Run(**shared, span_id="run", start=START)], None
    for n in range(steps):
        span_id, start, arguments = f"{n:016x}", START + n * 10**9, {"query": f"lead {n}"}
        sent = (
            Message("tool", [Text(f"{n:010}" * 100)], f"call_{n - 1}")
            if n
            else Message("user", [Text("Go.")])
        )
        records += [
            Interception(
                **shared,
                span_id=span_id,
                start=start,
                end=start + 10**8,
                format="openai-chat",
                provider="openai",
                model="gpt-4o",
                base_span_id=previous,
                previous_span_id=previous,
                kept_messages=2 * n,
                messages=[sent],
                answers=[Answer(sent.call_id, 2 * n, call_key(previous, 0), "id")] if n else [],
                output=Message("assistant", [Call(f"call_{n}", "lookup", arguments)]),
                issued=[f"call_{n}"],
                usage=Usage(100 + n, 20),
            ),
            Tool(
                **shared,
                span_id=f"f{n:015x}",
                start=start + 10**8,
                end=start + 10**9,
                name="lookup",
                capture="inferred",
                call_key=call_key(span_id, 0),
                arguments=arguments,
            ),
        ]
        previous = span_id
    return records


def export(records):
    with tempfile.TemporaryDirectory() as folder:
        before = time.process_time()
        write_session(Session("long", records), Path(folder), print, pricer())
        return time.process_time() - before


def main():
    print(f"first use, which loads the prices: {export(tool_loop(1)):.2f} s")
    for steps in SIZES:
        records = tool_loop(steps)
        seconds = export(records)
        tracemalloc.start()
        export(records)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"{steps:>6,} steps: {seconds:.2f} s of CPU, {peak / 1e6:.0f} MB")


if __name__ == "__main__":
    main()

"""``import`` of a gigabyte of logs in Gemini CLI's shape: two very large sessions, and many small ones."""

import json
import tempfile
from datetime import datetime, timezone
from pathlib import Path

from benchmarks.measure import isolated_environment
from benchmarks.usage import usage_of
from tests.support import process

SESSION_BYTES = [400 * 10**6] * 2 + [10**6] * 200
OUTPUT = "A line that a command printed, with nothing special in it.\n" * 100
CALLS_IN_A_TURN = 20


def turn(session, number):
    """The lines of one turn. As in a real log, a reply is written again when its call ends."""
    yield {"id": f"{number}", "type": "user", "content": [{"text": f"Do task {number}."}]}
    reply = {
        "type": "gemini",
        "content": "",
        "model": "gemini-2.5-pro",
        "tokens": {"input": 900, "output": 20},
    }
    for step in range(CALLS_IN_A_TURN):
        name = f"{number}.{step}"
        call = {"id": f"call_{session}_{name}", "name": "run_shell_command", "args": {"command": name}}
        result = [
            {"functionResponse": {"id": call["id"], "name": call["name"], "response": {"output": OUTPUT}}}
        ]
        yield {**reply, "id": name, "toolCalls": [{**call, "status": "scheduled"}]}
        yield {**reply, "id": name, "toolCalls": [{**call, "status": "success", "result": result}]}
        yield {"id": f"{name}.result", "type": "user", "content": result}
    yield {**reply, "id": f"{number}.answer", "content": f"Task {number} is done."}


def write_log(folder, session, size):
    """Returns how many model calls the log has."""
    turns = 0
    with Path(folder, f"session-{session}.jsonl").open("w") as file:
        size -= file.write(json.dumps({"sessionId": f"session-{session}", "projectHash": "0"}) + "\n")
        while size > 0:
            for at, line in enumerate(turn(session, turns)):
                moment = datetime.fromtimestamp(1.7e9 + 100 * turns + at, timezone.utc)
                size -= file.write(json.dumps({**line, "timestamp": moment.isoformat()}) + "\n")
            turns += 1
    return turns * (CALLS_IN_A_TURN + 1)


def measure():
    with tempfile.TemporaryDirectory() as folder:
        logs = Path(folder, "chats")
        logs.mkdir()
        calls = sum(write_log(logs, session, size) for session, size in enumerate(SESSION_BYTES))
        env = isolated_environment(Path(folder, "store"), {"LINEAGE_OTEL_MAX_STORE_BYTES": 2**33})
        used = usage_of([process.CLI, "import", logs], process.environment(env))
        if f"Imported {calls:,} model calls" not in used.output:
            raise SystemExit(f"the logs have {calls:,} model calls, but: {used.output}")
        stored = sum(path.stat().st_size for path in Path(folder, "store").glob("*")) / 1e9
    what = f"`import` of {sum(SESSION_BYTES) / 1e9:.0f} GB of logs, with {calls:,} model calls"
    figure = f"{used.seconds:.0f} s ({used.cpu_seconds:.0f} s of CPU), a store of {stored:.1f} GB"
    yield what, figure, ""
    yield "Its peak memory", f"{used.peak_mb:.0f} MB", "300 MB"

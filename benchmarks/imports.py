"""``import`` of the recordings beside the checkout, of ten times as many, and of very large files."""

import gzip
import json
import os
import tempfile
from pathlib import Path

from benchmarks.measure import isolated_environment, wall_seconds
from benchmarks.usage import usage_of
from tests.support import process

RECORDINGS = process.CHECKOUT.parent / "shared" / "corpus"
TIMES = 10
LARGE_BYTES = 10**9
TURNS = 100
BOMBS = {
    "a HAR with one endless entry": b'{"log": {"entries": [{"comment": "',
    "a HAR of endless whitespace": b'{"log": {"entries": [',
    "an endless message list": b'{"messages": [{"role": "user", "content": "',
}


def import_seconds(recordings, copies):
    """Each copy has URLs of its own, so that it is not taken for a file seen before."""
    with tempfile.TemporaryDirectory() as folder:
        files = []
        for copy in range(copies):
            for recording in recordings:
                har = json.loads(recording.read_bytes())
                for entry in har["log"]["entries"]:
                    entry["request"]["url"] += f"#{copy}"
                files.append(Path(folder, f"{len(files)}.har"))
                files[-1].write_text(json.dumps(har))
        env = isolated_environment(Path(folder, "store"))
        seconds = wall_seconds([process.CLI, "import", *files], env)
        return seconds, sum(path.stat().st_size for path in Path(folder, "store").glob("*")) / 1e6


def whole_import(path, status):
    """The seconds and the peak megabytes of one ``import``."""
    env = process.environment(isolated_environment(path.with_name("store")))
    used = usage_of([process.CLI, "import", path], env)
    if used.status != status:
        raise SystemExit(f"the import of {path.name} ended with {used.status}: {used.output}")
    return used.seconds, used.peak_mb


def write_large_har(path):
    """One conversation whose history grows, with a download after each model call."""
    download = {
        "request": {"method": "GET", "url": "http://example.test/picture"},
        "response": {"status": 200, "content": {"text": "A" * (LARGE_BYTES // TURNS // 10)}},
    }
    downloads, messages = f",{json.dumps(download)}".encode() * 10, []
    with path.open("wb") as file:
        file.write(b'{"log": {"entries": [')
        for turn in range(TURNS):
            messages.append({"role": "user", "content": f"\U0001f600 {os.urandom(5000).hex()}"})
            body = json.dumps({"model": "m", "messages": messages}, ensure_ascii=False)
            messages.append({"role": "assistant", "content": f"Reply {turn}"})
            reply = json.dumps({"choices": [{"message": messages[-1], "finish_reason": "stop"}]})
            url = "http://example.test/v1/chat/completions"
            entry = {
                "startedDateTime": f"2025-01-01T12:{turn // 60:02}:{turn % 60:02}Z",
                "request": {"method": "POST", "url": url, "postData": {"text": body}},
                "response": {"status": 200, "content": {"text": reply}},
            }
            file.write(b"," * bool(turn) + json.dumps(entry, ensure_ascii=False).encode() + downloads)
        file.write(b"]}}")


def large_files():
    with tempfile.TemporaryDirectory() as folder:
        write_large_har(path := Path(folder, "large.har"))
        seconds, peak = whole_import(path, 0)
        size = f"{path.stat().st_size / 1e9:.2f} GB"
        name = f"`import` of a HAR of {size}: {TURNS} turns of one conversation, and 1 GB of downloads"
        yield name, f"{seconds:.1f} s, {peak:.0f} MB at the peak", "200 MB"
        filling = gzip.compress(b" " * 10**7) * 400
        for name, start in BOMBS.items():
            (path := Path(folder, "bomb.gz")).write_bytes(gzip.compress(start) + filling)
            seconds, peak = whole_import(path, 1)
            yield f"Refusing {name}, 4 GB in gzip", f"{seconds:.1f} s, {peak:.0f} MB at the peak", "200 MB"


def measure():
    yield from large_files()
    recordings = sorted(RECORDINGS.rglob("*.har"))
    if not recordings:
        yield "`import`", "skipped: no recordings", ""
        return
    once, size = import_seconds(recordings, 1)
    yield f"`import` of {len(recordings):,} files", f"{once:.1f} s, a store of {size:.0f} MB", ""
    many, size = import_seconds(recordings, TIMES)
    figure = f"{many:.1f} s, a store of {size:.0f} MB: {many / once:.1f} times as long"
    yield f"`import` of {TIMES * len(recordings):,} files", figure, f"{TIMES} times"

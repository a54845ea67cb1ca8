"""What the gateway adds to the first chunk, and its memory under many streams."""

import asyncio
import contextlib
import json
import secrets
import statistics
import sys
import tempfile
import time

import aiohttp
from aiohttp import web

from benchmarks.measure import isolated_environment, resident_mb
from benchmarks.worker import RESULT_BYTES, TOOLS
from tests.support import process
from tests.support.receiver import Receiver
from tests.support.script import sse

LOOPS, TURNS = 100, 5
PROVIDERS = {"answers at once": 0, "takes 10 ms": 0.01}
"""How long the provider thinks before its first chunk. The gateway correlates meanwhile."""
STREAMS, WAVES, CHUNKS = 200, 12, 100


def chunk(delta, finish=None):
    return sse({"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})


async def reply(request):
    """The provider: a stream whose length, pace and closing call the client chooses."""
    await request.read()
    if thinking := float(request.query["thinking"]):
        await asyncio.sleep(thinking)
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    for _ in range(int(request.query["chunks"])):
        await response.write(chunk({"content": "some words "}))
        await asyncio.sleep(float(request.query["pause"]))
    call = {"index": 0, "id": request.query["call"], "function": {"name": "lookup_0", "arguments": "{}"}}
    await response.write(chunk({"tool_calls": [call]}, "tool_calls") if call["id"] else chunk({}, "stop"))
    await response.write(b"data: [DONE]\n\n")
    return response


async def provide():
    runner = web.ServerRunner(web.Server(reply))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
    print(f"http://127.0.0.1:{runner.addresses[0][1]}", flush=True)
    await asyncio.Event().wait()


async def loop(client, url, turns, chunks, pause, thinking=0):
    """One conversation. Returns the milliseconds from each request to its first chunk."""
    messages, waits = [{"role": "user", "content": secrets.token_hex(8)}], []
    for turn in range(turns):
        call_id = f"call_{secrets.token_hex(12)}" if turn + 1 < turns else ""
        body = json.dumps({"model": "m", "stream": True, "messages": messages, "tools": TOOLS}).encode()
        query, start = (
            {"chunks": chunks, "pause": pause, "call": call_id, "thinking": thinking},
            time.perf_counter(),
        )
        async with client.post(f"{url}/chat/completions", params=query, data=body) as response:
            await response.content.readany()
            waits.append((time.perf_counter() - start) * 1000)
            await response.read()
        call = {"id": call_id, "type": "function", "function": {"name": "lookup_0", "arguments": "{}"}}
        messages.append({"role": "assistant", "content": "some words " * chunks, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call_id, "content": "x" * RESULT_BYTES})
    return waits


async def drive(direct, proxied, pid):
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as client:
        added = {}
        for provider, thinking in PROVIDERS.items():
            waits = {direct: [], proxied: []}
            for number in range(LOOPS + 10):
                for url, kept in waits.items():
                    measured = await loop(client, url, TURNS, 2, 0.002, thinking)
                    kept += measured if number >= 10 else []
            added[provider] = statistics.median(waits[proxied]) - statistics.median(waits[direct])
        memory = []
        for _ in range(WAVES):
            await asyncio.gather(*(loop(client, proxied, 1, CHUNKS, 0.02) for _ in range(STREAMS)))
            memory.append(resident_mb(pid))
    return added, memory


def measure():
    """Rows of what was measured, the figure, and the target."""
    with Receiver() as receiver, tempfile.TemporaryDirectory() as store, contextlib.ExitStack() as stack:

        def serve(*command):
            server = process.start(
                command, env=isolated_environment(store, receiver.env), cwd=process.CHECKOUT
            )
            stack.callback(server.wait)
            stack.callback(server.terminate)
            return server, server.stdout.readline().split()[-1]

        _, direct = serve(sys.executable, "-m", "benchmarks.gateway")
        gateway, url = serve(process.CLI, "proxy", "--port", 0, "--upstream", f"up={direct}")
        added, memory = asyncio.run(drive(direct, f"{url}/up", gateway.pid))
        stack.close()
        assert len(receiver.spans().interceptions) == (LOOPS + 10) * TURNS * len(PROVIDERS) + STREAMS * WAVES
    for provider, milliseconds in added.items():
        yield f"Gateway: added to the first chunk; provider {provider}", f"{milliseconds:.2f} ms", "2 ms"
    waves = f"{memory[1]:.0f} MB after wave 2, {memory[-1]:.0f} MB after wave {WAVES}"
    yield f"Gateway: memory under waves of {STREAMS} streams", waves, "flat"


if __name__ == "__main__":
    asyncio.run(provide())

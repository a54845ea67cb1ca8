"""A traced app gets the same objects, bytes, chunk timing and exceptions as an untraced one."""

import asyncio
import gc
import gzip
import sqlite3
import threading
from pathlib import Path

import httpx
import httpx2
import openai
import pytest

import lineage_otel
from tests.support.agents import MODEL, PROMPT, WITH_HISTORY, ChatAgent
from tests.support.loopback import Server
from tests.support.provider import Turn, by_step, weather_turns

ASK = {"model": MODEL, "messages": [{"role": "user", "content": PROMPT}]}
STREAM = {**ASK, "stream": True}
LONG = Turn("Rome is warmer than Oslo.", pieces=10)

each_library = pytest.mark.parametrize("library", [httpx, httpx2])


@pytest.fixture
def url(provider):
    provider.script = lambda request: LONG
    return f"{provider.url}/v1/chat/completions"


@pytest.fixture
def held(provider):
    """Makes the provider stop after its third chunk until the test is over."""
    release = threading.Event()
    provider.script = [Turn(LONG.text, pieces=10, gate=lambda index: index < 3 or release.wait(30))]
    yield
    release.set()


def bare_and_traced(observe):
    lineage_otel.uninstrument()
    bare = observe()
    lineage_otel.instrument()
    return bare, observe()


@pytest.mark.parametrize("agent", WITH_HISTORY)
@pytest.mark.parametrize("stream", [False, True])
def test_the_provider_gets_the_same_requests(provider, traced, agent, stream):
    provider.script = by_step(weather_turns())

    def observe():
        provider.reset()
        agent(stream=stream).run()
        return [(request.path, request.headers, request.raw) for request in provider.requests]

    bare, under_trace = bare_and_traced(observe)
    assert under_trace == bare
    assert len(traced.spans().interceptions) == 3


@each_library
@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("body", [ASK, STREAM], ids=["plain", "streamed"])
def test_the_app_gets_the_same_response_and_raw_bytes(provider, traced, url, library, compressed, body):
    provider.gzip = compressed

    def observe():
        provider.reset()
        with library.Client() as client, client.stream("POST", url, json=body) as response:
            assert not response.is_stream_consumed
            raw = b"".join(response.iter_raw())
        assert (gzip.decompress(raw) if compressed else raw) == provider.requests[0].sent
        headers = {name: value for name, value in response.headers.items() if name != "date"}
        return type(response), headers, raw, response.num_bytes_downloaded, sorted(response.extensions)

    bare, under_trace = bare_and_traced(observe)
    assert under_trace == bare
    assert len(traced.spans().interceptions) == 1


def test_the_sdk_returns_its_own_types(traced, url):
    with openai.OpenAI() as client:
        assert type(client.chat.completions.create(**ASK)) is openai.types.chat.ChatCompletion
        raw = client.chat.completions.with_raw_response.create(**ASK)
        assert raw.parse().choices[0].message.content == LONG.text
        stream = client.chat.completions.create(**STREAM)
        assert type(stream) is openai.Stream
        assert "".join(c.choices[0].delta.content or "" for c in stream if c.choices) == LONG.text
    assert len(traced.spans().interceptions) == 3


@each_library
@pytest.mark.parametrize("asynchronous", [False, True])
def test_each_chunk_reaches_the_app_before_the_next_is_sent(provider, traced, url, library, asynchronous):
    may_send = threading.Semaphore(1)
    waits, chunks = [], []
    provider.script = [Turn(LONG.text, pieces=10, gate=lambda _: waits.append(may_send.acquire(timeout=5)))]

    def take(chunk):
        chunks.append(chunk)
        may_send.release()

    async def read():
        async with library.AsyncClient() as client, client.stream("POST", url, json=STREAM) as response:
            async for chunk in response.aiter_raw():
                take(chunk)

    if asynchronous:
        asyncio.run(read())
    else:
        with library.stream("POST", url, json=STREAM) as response:
            for chunk in response.iter_raw():
                take(chunk)
    assert waits == [True] * 14
    assert chunks == [event + b"\n\n" for event in provider.requests[0].sent.split(b"\n\n")[:-1]]


@pytest.mark.parametrize("asynchronous", [False, True])
@pytest.mark.parametrize(
    "turn",
    [Turn("no", status=401), Turn("no", cut_after=2), Turn("no", error_after=2), None],
    ids=["refused", "cut", "error event", "provider down"],
)
def test_the_app_gets_the_same_exception(provider, traced, turn, asynchronous):
    provider.script = lambda request: turn
    if turn is None:
        provider.stop()

    async def read():
        async with openai.AsyncOpenAI(max_retries=0) as client:
            return [chunk async for chunk in await client.chat.completions.create(**STREAM)]

    def observe():
        with pytest.raises((openai.APIError, httpx2.HTTPError)) as caught:
            if asynchronous:
                asyncio.run(read())
            else:
                list(openai.OpenAI(max_retries=0).chat.completions.create(**STREAM))
        return caught.type, str(caught.value), type(caught.value.__cause__)

    bare, under_trace = bare_and_traced(observe)
    assert under_trace == bare
    [span] = traced.finish().interceptions
    assert span.status == "error"
    assert span["error.type"]


def test_a_stream_that_the_app_breaks_off_gives_one_span_with_what_came(traced, held):
    with openai.OpenAI() as client, client.chat.completions.create(**STREAM) as stream:
        seen = "".join(next(stream).choices[0].delta.content or "" for _ in range(3))
        stream.close()
    [span] = traced.spans().interceptions
    assert span["llm.output_messages.0.message.content"] == seen == "Rome "
    assert "llm.finish_reason" not in span.attributes
    del stream
    gc.collect()
    assert len(traced.finish().interceptions) == 1


@pytest.mark.parametrize("chunks_read", [0, 2])
def test_a_stream_that_is_dropped_gives_one_span(traced, held, chunks_read):
    stream = openai.OpenAI().chat.completions.create(**STREAM)
    for _ in range(chunks_read):
        next(stream)
    del stream
    gc.collect()
    assert len(traced.spans().interceptions) == 1
    assert len(traced.finish().interceptions) == 1


def test_a_stream_that_is_still_open_at_the_end_gives_one_span(traced, held):
    with openai.OpenAI() as client, client.chat.completions.create(**STREAM) as stream:
        next(stream)
        assert len(traced.finish().interceptions) == 1
        assert next(stream).choices[0].delta.content == "Ro"
    assert len(traced.finish().interceptions) == 1


@pytest.mark.parametrize("phase", ["waiting for the reply", "reading the stream"])
def test_a_cancelled_task_is_cancelled_and_gives_one_span(provider, traced, phase):
    stalled, release = threading.Event(), threading.Event()

    def stall():
        stalled.set()
        release.wait(30)

    def script(request):
        if phase == "waiting for the reply":
            stall()
        return Turn(LONG.text, gate=lambda index: index == 2 and release.wait(30))

    async def read():
        async with openai.AsyncOpenAI() as client:
            async for _ in await client.chat.completions.create(**STREAM):
                stalled.set()

    async def cancel():
        task = asyncio.create_task(read())
        await asyncio.to_thread(stalled.wait, 30)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    provider.script = script
    asyncio.run(cancel())
    release.set()
    assert len(traced.spans().interceptions) == 1
    assert len(traced.finish().interceptions) == 1


@each_library
def test_other_traffic_is_left_alone(provider, traced, url, library):
    with library.Client(base_url=provider.url) as client:
        assert client.post("/v1/embeddings", json={"model": MODEL, "input": "x"}).json()["input"] == "x"
        assert client.post("/upload", content=iter([b"one", b"two"])).content == b"onetwo"
        assert client.get(url).json() == {}
        provider.script = [Turn("no", status=404)]
        assert client.post("/v1/messages", json={"to": "+100", "text": "An SMS."}).status_code == 404
    assert traced.finish() == []


@each_library
def test_a_request_body_that_is_a_generator_arrives_whole(provider, traced, url, library):
    parts = [b'{"model": "m", "messages": ', b'[{"role": "user", "content": "hi"}]}']
    assert library.post(url, content=iter(parts)).status_code == 200
    assert provider.requests[0].raw == b"".join(parts)


@pytest.mark.parametrize(
    ("headers", "body"),
    [
        ({"content-type": "text/html"}, b"<h1>Sign in</h1>"),
        ({"content-type": "application/json"}, b'{"choices": [{"message": 7}], "usage": "many"}'),
        ({"content-type": "application/json", "content-encoding": "gzip"}, b"this is not gzip"),
        ({"content-type": "text/event-stream"}, b"data: \xff\xfe{\n\ndata: []\n\n"),
    ],
    ids=["html", "wrong shape", "bad gzip", "bad events"],
)
def test_a_reply_that_makes_no_sense_passes_through_and_gives_a_span(traced, headers, body):
    def serve(http):
        http.read_body()
        http.send_head(200, {**headers, "content-length": len(body)})
        http.wfile.write(body)

    server = Server(serve)
    try:
        with httpx.stream(
            "POST", f"http://127.0.0.1:{server.server_port}/chat/completions", json=ASK
        ) as reply:
            assert b"".join(reply.iter_raw()) == body
    finally:
        server.stop()
    assert len(traced.finish().interceptions) == 1


@pytest.mark.internal_errors
@pytest.mark.parametrize(
    "part",
    [
        "pipeline.beginning.read_request",
        "wire.reply.ReplyReader.feed",
        "wire.reply.ReplyReader.finish",
        "correlate.correlator.Correlator.begin",
        "correlate.correlator.Correlator.finish",
        "store.writer.StoreWriter.try_write",
        "otel.spans.data.SpanData",
    ],
)
def test_a_failure_of_ours_is_logged_once_and_costs_only_telemetry(
    provider, traced, monkeypatch, caplog, part
):
    def broken(*arguments, **options):
        raise RuntimeError("broken")

    monkeypatch.setattr(f"lineage_otel.{part}", broken)
    provider.script = by_step(weather_turns())
    assert ChatAgent().run() == asyncio.run(ChatAgent(stream=True).arun()) == "Rome is warmer."
    traced.finish()
    lines = [record.getMessage() for record in caplog.records if record.name == "lineage_otel"]
    assert any("internal error" in line for line in lines)
    assert len(lines) == len(set(lines))


def test_the_agent_does_not_wait_for_the_collector(provider, traced):
    agent_is_done = threading.Event()
    waits = []
    traced.receiver.gate = lambda: waits.append(agent_is_done.wait(30))
    ChatAgent().run()
    agent_is_done.set()
    assert len(traced.spans()) == 7
    assert all(waits)


@pytest.mark.parametrize("agent", WITH_HISTORY)
def test_headers_and_keys_are_never_recorded(provider, traced, store_folder, agent):
    key = "made-up-secret-4f1c9a7e2b"
    provider.script = [*weather_turns(), Turn(f"Incorrect API key provided: {key}", status=401)]

    class WithSecrets(agent):
        def client(self):
            extras = {"default_headers": {"x-team": f"{key}-header"}, "default_query": {"key": f"{key}-url"}}
            return super().client(api_key=key, **extras)

    WithSecrets().run()
    with pytest.raises(Exception, match=key):
        WithSecrets().run()
    assert len(traced.finish().interceptions) == 4
    stored = b"".join(path.read_bytes() for path in store_folder.rglob("*") if path.is_file())
    exported = b"".join(export.body for export in traced.receiver.exports)
    assert PROMPT.encode() in stored
    assert PROMPT.encode() in exported
    assert key.encode() not in stored
    assert key.encode() not in exported


def test_the_store_is_private_and_versioned(provider, traced, store_folder):
    ChatAgent().run()
    traced.finish()
    assert store_folder.stat().st_mode & 0o777 == 0o700
    files = filter(Path.is_file, store_folder.iterdir())
    [path] = [path for path in files if path.read_bytes().startswith(b"SQLite format 3")]
    database = sqlite3.connect(path)
    assert database.execute("PRAGMA user_version").fetchone()[0] >= 1
    database.close()

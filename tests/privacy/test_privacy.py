"""Secrets stay out of every byte that we send or store, and the links hold without them."""

import json

import httpx
import pytest

import lineage_otel
from lineage_otel import ToolResult
from lineage_otel.store.reader import StoreReader
from tests.support.agents import ChatAgent
from tests.support.checks import assert_weather_trace
from tests.support.process import cli, run_agent
from tests.support.provider import Call, Turn, weather_turns
from tests.support.redis_server import free_port


def sent(receiver):
    return b"".join(export.body for export in receiver.exports)


def stored(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def marked_loop(provider):
    """A loop in which each kind of content has a word of its own."""
    turns = weather_turns()
    turns[0].reasoning, turns[2].text = "MARK-thought", "MARK-answer"
    turns[1].calls[0].arguments["note"] = "MARK-argument"
    provider.script = turns

    def tool(**arguments):
        lineage_otel.mark("step", "MARK-event")
        return ToolResult("MARK-result", "MARK-annotation")

    agent = ChatAgent(tool=lambda *call: lineage_otel.execute_tool(*call, tool).result, stop="MARK-stop")
    agent.history.append({"role": "system", "content": "MARK-system"})
    return agent.run("MARK-prompt")


KINDS = {"thought", "answer", "argument", "event", "result", "annotation", "stop", "system", "prompt"}


def marks(data):
    return {kind for kind in KINDS if f"MARK-{kind}".encode() in data}


@pytest.mark.parametrize(
    ("variable", "value", "hidden"),
    [
        ("LINEAGE_OTEL_CONTENT", "new", set()),
        ("LINEAGE_OTEL_CONTENT", "none", KINDS),
        ("LINEAGE_OTEL_CONTENT", "nonee", KINDS),
        ("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "NO_CONTENT", KINDS),
        ("OPENINFERENCE_HIDE_INPUTS", "true", {"system", "prompt", "result", "stop"}),
        ("OPENINFERENCE_HIDE_INPUT_TEXT", "True", {"system", "prompt", "result"}),
        ("OPENINFERENCE_HIDE_OUTPUTS", "true", {"thought", "answer", "argument"}),
        ("OPENINFERENCE_HIDE_OUTPUT_TEXT", "true", {"thought", "answer"}),
        ("OPENINFERENCE_HIDE_LLM_INVOCATION_PARAMETERS", "true", {"stop"}),
    ],
)
def test_hidden_content_is_in_no_byte(provider, traced, store_folder, monkeypatch, variable, value, hidden):
    monkeypatch.setenv(variable, value)
    marked_loop(provider)
    assert_weather_trace(traced.finish(), capture="observed")
    assert marks(sent(traced.receiver)) == marks(stored(store_folder)) == KINDS - hidden


@pytest.mark.parametrize(("content", "store_content"), [("none", True), ("new", False)])
def test_spans_and_the_store_can_be_set_apart(provider, traced, store_folder, content, store_content):
    traced.restart(content=content, store_content=store_content)
    marked_loop(provider)
    traced.finish()
    found = marks(sent(traced.receiver)), marks(stored(store_folder))
    assert found == ((set(), KINDS) if store_content else (KINDS, set()))


def test_a_resend_hides_what_the_agent_hid(provider, receiver, monkeypatch):
    monkeypatch.delenv("OTEL_EXPORTER_OTLP_ENDPOINT")
    lineage_otel.instrument(content="none", store_content=True)
    marked_loop(provider)
    lineage_otel.uninstrument()
    cli("resend", env=receiver.env)
    assert (len(receiver.spans()), marks(sent(receiver))) == (7, set())


LEAKY = """
import contextlib, os, sys, httpx, requests
body = {"model": "m", "messages": [{"role": "user", "content": "SECRET-message"}], "api_key": "SECRET-body"}
headers = {"authorization": "Bearer SECRET-bearer", "x-api-key": "SECRET-key", "cookie": "a=SECRET-cookie"}
for host in sys.argv[1:]:
    url = f"http://me:SECRET-login@{host}/SECRET-path/v1/chat/completions?key=SECRET-query"
    for client in (httpx, requests):
        with contextlib.suppress(Exception):
            client.post(url, json=body, headers=headers)
"""


@pytest.mark.parametrize("content", ["new", "none"])
def test_no_secret_of_a_request_is_recorded(provider, receiver, store_folder, content):
    quoted = "Bad key SECRET-key or SECRET-query at /SECRET-path/v1/chat/completions"
    provider.script = [Turn(quoted, status=401), Turn(calls=[Call("weather")])]
    hosts = provider.url.removeprefix("http://"), f"127.0.0.1:{free_port()}"
    run_agent(
        LEAKY, *hosts, env={"LINEAGE_OTEL_CONTENT": content, "OTEL_EXPORTER_OTLP_HEADERS": "a=SECRET-otlp"}
    )
    assert [span.status for span in receiver.spans().interceptions] == ["error", "ok", "error", "error"]
    for data in (sent(receiver), stored(store_folder)):
        assert b"SECRET" not in (data.replace(b"SECRET-message", b"") if content == "new" else data)


@pytest.fixture
def redactor():
    yield lambda function, **options: lineage_otel.add_redactor("test", function, **options)
    assert lineage_otel.remove_redactor("test")


@pytest.mark.parametrize(
    ("options", "left"),
    [
        ({}, {"annotation", "stop"}),
        ({"applies_to": "annotations"}, KINDS - {"annotation"}),
        ({"applies_to": ["arguments", "results"]}, KINDS - {"argument", "result", "event"}),
    ],
)
@pytest.mark.parametrize("function", [lambda text: text.replace("MARK", "***"), lambda text: 1 / 0])
def test_redactors_change_only_what_is_recorded(
    provider, traced, store_folder, redactor, options, left, function
):
    redactor(function, **options)
    assert marked_loop(provider) == "MARK-answer"
    spans = traced.finish()
    assert_weather_trace(spans, capture="observed")
    assert marks(sent(traced.receiver)) == marks(stored(store_folder)) == left
    assert {"prompt", "argument", "result"} <= marks(provider.requests[-1].raw)
    assert spans.tool("call_c")["lineage.content.withheld"] == ["redacted"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_redactor_with_a_cache_gets_each_value_once(provider, traced, redactor, stream):
    seen = []
    redactor(lambda text: seen.append(text) or text.replace("MARK", "***"), cache=True)
    provider.script = lambda request: (
        Turn("MARK-answer") if request.step else Turn("MARK-plan", [Call("f", {"note": "MARK-argument"})])
    )
    for _ in range(2):
        ChatAgent(tool=lambda *_: "MARK-result", stream=stream).run("MARK-prompt")
    traced.finish()
    kinds = ["answer", "argument", "plan", "prompt", "result"]
    assert sorted(text for text in seen if "MARK" in text) == [f"MARK-{kind}" for kind in kinds]
    assert b"***-result" in sent(traced.receiver) and b"MARK" not in sent(traced.receiver)


def test_a_redactor_without_a_cache_may_learn_a_secret_while_its_tool_runs(traced, redactor):
    secrets = set()
    redactor(lambda text: "***" if text in secrets else text)
    lineage_otel.execute_tool("login", {"password": "hunter2"}, lambda password: secrets.add(password))
    assert json.loads(traced.spans()[0]["input.value"]) == {"password": "***"}


def test_a_failure_of_a_redactor_is_not_cached(traced, redactor):
    answers = iter([])
    redactor(lambda text: next(answers), applies_to="results", cache=True)
    lineage_otel.execute_tool("t", {}, lambda: "Oslo")
    answers = iter(["***"])
    lineage_otel.execute_tool("t", {}, lambda: "Oslo")
    assert [span.attributes.get("output.value") for span in traced.spans()] == [None, "***"]


def test_a_whole_redactor_gets_a_copy_of_the_value(traced, redactor):
    def drop_password(arguments):
        del arguments["password"]
        return arguments

    redactor(drop_password, applies_to="arguments", whole=True)
    outcome = lineage_otel.execute_tool("login", {"name": "me", "password": "p"}, lambda **given: len(given))
    assert (outcome.result, json.loads(traced.spans()[0]["input.value"])) == (2, {"name": "me"})


def test_hidden_images_keep_only_their_type(provider, traced, store_folder, monkeypatch):
    monkeypatch.setenv("OPENINFERENCE_HIDE_INPUT_IMAGES", "true")
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,TUFSSy1pbWFnZQ=="}}
    with lineage_otel.session("s"):
        body = {"model": "m", "messages": [{"role": "user", "content": [image]}]}
        httpx.post(f"{provider.url}/v1/chat/completions", json=body)
    assert traced.finish().interceptions[0]["llm.input_messages.0.message.content"] == "[image/png]"
    with StoreReader(str(store_folder)) as reader:
        assert "TUFSSy" not in repr(reader.records("s"))


def test_a_redactor_sees_through_the_escapes_of_json_text(traced, redactor):
    redactor(lambda text: text.replace("José", "X"))
    lineage_otel.execute_tool("t", {}, lambda: json.dumps({"name": "José"}))
    assert traced.spans()[0]["output.value"] == '{"name":"X"}'

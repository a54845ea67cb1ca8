"""Credentials in URLs, in quoted request bodies and in the app's own objects stay out of records."""

import dataclasses
import gzip
import json
import sqlite3
import sys
from collections import namedtuple
from types import MappingProxyType
from typing import Any
from unittest import mock

import httpx
import msgspec
import pydantic
import pytest

import lineage_otel
from lineage_otel.config.settings import Settings
from lineage_otel.correlate.origin import Origin
from lineage_otel.importers.offline import OfflineRecorder
from lineage_otel.importers.source import ReadOptions
from lineage_otel.model.messages import Failure, Media, Message, ProviderCall, Reply, Request
from lineage_otel.privacy import body_secrets
from lineage_otel.privacy.secrets import RequestSecrets, scrub
from lineage_otel.tools.values import to_json_value

SIGNED = "https://me:SECRET@files.test/a.png?X-Amz-Signature=SECRET"
CLEARED = "https://files.test/a.png"
DSN = "postgresql://app:SECRET@db/x"
CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"


@pytest.mark.parametrize(
    ("text", "cleared"),
    [
        ("no redis://:SECRET@h:1/0 here", "no redis://h:1/0 here"),
        ("wss://h/v1?key=SECRET failed", "wss://h/v1 failed"),
        ("(see HTTPS://h/p?k=SECRET).", "(see HTTPS://h/p)."),
        ("https://h/cb#access_token=SECRET", "https://h/cb"),
        ("mongodb+srv://u:SECRET@a:1,b:2/x?k=SECRET", "mongodb+srv://a:1,b:2/x"),
        *((f"db://u:SE{odd}CRET@h/x", "db://h/x") for odd in [*"@/?#'\":;\\ %[]<>(,=&", "@a/", "@a?b="]),
        ("db://u:123/SECRET@h/x", "db://h/x"),
        ("db://u:#SECRET@[::1]:5/x", "db://[::1]:5/x"),
        ("smtp://me@corp.test:SECRET@h", "smtp://h"),
        ("https://SECRET@h/x", "https://h/x"),
        ("https://h/p?to=a@b.test&k=SECRET", "https://h/p"),
        ("https://u:SECRET@h/p?to=a@b.test&k=SECRET", "https://h/p"),
        ("https://h/it's?k=SE'CRET x", "https://h/it's x"),
        ("https://proxy/https://u:SECRET@h/?k=SECRET", "https://proxy/https://h/"),
        (r'{"u":"db:\/\/u:SECRET@h\/x?k=SECRET","to":"a@b"}', r'{"u":"db:\/\/h\/x","to":"a@b"}'),
        (r"\"db:\\\/\\\/u:SECRET@h?a=1\u0026k=SECRET\"}", r"\"db:\\\/\\\/h\"}"),
        ("jdbc:postgresql://h/x?password=SECRET", "jdbc:postgresql://h/x"),
        ("jdbc:sqlserver://h:1;user=u;password={SE CRET};a=b no", "jdbc:sqlserver://h:1 no"),
        ("jdbc:db2://h:1/x:user=u;password=SECRET;", "jdbc:db2://h:1/x;"),
        ("jdbc:oracle:thin:u/SECRET@//h:1/x", "jdbc:oracle:thin://h:1/x"),
        ("sqlite:///a.db?key=SECRET", "sqlite:///a.db"),
        ("with url: /v1?key=SECRET (Caused", "with url: /v1 (Caused"),
        ("'db://u:SECR...'", "'db://...'"),
        ("host=h password=SECRET123 user=u", "host=h password=__REDACTED__ user=u"),
    ],
)
def test_a_url_loses_its_login_and_query(text, cleared):
    assert scrub(Failure("E", text), ()).message == cleared
    assert scrub(Failure("E", cleared), ()).message == cleared


@pytest.mark.parametrize(
    "text",
    [
        "Is https://h.test/a down? Ask me@h.test or see C:/x?y.",
        "Did you mean https://h.test/a?",
        "404 for https://registry.test:8443/@scope/name@1.2 and http://localhost:80/claude@2024",
        '{"docs":"https://h.test/a","to":"me@h.test"}',
        "http://db:5432 refused me@h.test; use http://host:port instead",
        "{'api_key': 'required', 'password': 'must have 8 characters'}",
    ],
)
def test_ordinary_text_stays(text):
    assert scrub(Failure("E", text), ()).message == text


TOKEN = "Zq9/x'Kp\"2é+Lm7\\Tt4&Vw81nB"
HOLDERS = [
    {"tools": [{"type": "mcp", "authorization": TOKEN}]},
    {"tools": [{"type": "mcp", "headers": {"X-Own": f"Bearer {TOKEN}"}}]},
    {"mcp_servers": [{"authorization_token": TOKEN}]},
    {"api_key": TOKEN},
    {"data_sources": [{"parameters": {"authentication": {"type": "api_key", "key": TOKEN}}}]},
    {"input": [{"type": "additional_tools", "tools": [{"authorization": TOKEN}]}]},
]
QUOTES = [
    str,
    repr,
    ascii,
    json.dumps,
    lambda text: json.dumps(json.dumps(text).replace("/", "\\/")),
    lambda text: repr(text.encode()),
    lambda text: f"{text[:12]}...{text[-9:]}",
]


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("padding", [0, 1_000_000])
@pytest.mark.parametrize("encoding", ["", "gzip"])
@pytest.mark.parametrize("holds_body", [False, True])
def test_an_error_loses_what_it_quotes_of_the_body(holder, padding, encoding, holds_body):
    body = json.dumps({"messages": [{"content": "a long prompt" + "x" * padding}], **holder}).encode()
    sent = gzip.compress(body) if encoding else body
    secrets = RequestSecrets("http://h/", {"content-encoding": encoding}, sent, holds_body=holds_body)
    for quote in QUOTES:
        text = secrets.scrub(Failure("400", f"Bad api_key {quote(TOKEN)} for a long prompt")).message
        assert text.startswith("Bad api_key ") and text.endswith(" for a long prompt")
        assert not any(piece in text for piece in ("Zq9", "Kp", "Lm7", "Vw81"))


def test_short_and_wordy_secrets_leave_the_words_alone():
    body = json.dumps({"password": "hunter2", "key": "my-production-key", "headers": {"a": "not"}}).encode()
    text = "hunter2 is not for production use: 'my-production-key', 'not'"
    assert RequestSecrets("http://h/", {}, body).scrub(Failure("400", text)).message == (
        "__REDACTED__ is not for production use: '__REDACTED__', '__REDACTED__'"
    )


def test_a_search_for_secrets_that_was_interrupted_is_made_again(monkeypatch):
    secrets = RequestSecrets("http://h/", {}, json.dumps({"api_key": TOKEN}).encode())
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(body_secrets, "_walk", mock.Mock(side_effect=KeyboardInterrupt))
        secrets.scrub(Failure("400", TOKEN))
    assert secrets.scrub(Failure("400", TOKEN)).message == "__REDACTED__"


def test_a_large_body_is_not_kept():
    tools = [{"name": "f", "description": "x" * 100_000, "api_key": TOKEN}]
    body = json.dumps({"messages": ["x" * 100_000], "tools": tools}).encode()
    before = sys.getrefcount(body)
    secrets = RequestSecrets("http://h/", {}, body)
    assert sys.getrefcount(body) == before
    assert secrets.scrub(Failure("400", TOKEN)).message == "__REDACTED__"


@pytest.fixture
def recorded(traced, store_folder):
    """Gives every record as text, after checking that no span or record has a secret."""

    def read():
        traced.finish()
        assert b"SECRET" not in b"".join(export.body for export in traced.receiver.exports)
        connection = sqlite3.connect(store_folder / "lineage.db")
        rows = connection.execute("SELECT CAST(body AS TEXT) FROM records").fetchall()
        connection.close()
        text = "\n".join(body for (body,) in rows)
        assert "SECRET" not in text
        return text

    return read


def post(path, reply=None, status=200, **body):
    transport = httpx.MockTransport(lambda request: httpx.Response(status, json=reply or {}))
    with httpx.Client(transport=transport) as client:
        client.post(f"http://127.0.0.1{path}", json={"model": "m", **body})


def user(*blocks):
    return [{"role": "user", "content": list(blocks)}]


IMAGE = {"type": "image", "source": {"type": "url", "url": SIGNED}}


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (CHAT, {"messages": user({"type": "image_url", "image_url": {"url": SIGNED}})}),
        (CHAT, {"messages": user({"type": "video", "video": [SIGNED]})}),
        (RESPONSES, {"input": user({"type": "input_file", "file_url": SIGNED})}),
        (
            RESPONSES,
            {"input": [{"type": "code_interpreter_call", "outputs": [{"type": "image", "url": SIGNED}]}]},
        ),
        (MESSAGES, {"messages": user(IMAGE)}),
        (
            MESSAGES,
            {"messages": user({"type": "document", "source": {"type": "content", "content": [IMAGE]}})},
        ),
        ("/models/g:generateContent", {"contents": [{"parts": [{"fileData": {"fileUri": SIGNED}}]}]}),
        ("/model/n/converse", {"messages": user({"image": {"source": {"s3Location": {"uri": SIGNED}}}})}),
    ],
)
def test_media_loses_its_signature(recorded, path, body):
    post(path, **body)
    assert f'"{CLEARED}"' in recorded()


def test_tool_definitions_lose_logins_and_queries(recorded):
    schema = {"$ref": "https://h.test/s#/a", "pattern": "^https://(www\\.)?h", "default": DSN}
    function = {"name": "f", "description": f"Reads {SIGNED}. Why? To help.", "parameters": schema}
    hosted = {"type": "x", "serverUrl": "https://h.test/SECRET?k=SECRET", "a": [{"b": [DSN]}]}
    for _ in range(2):  # The second conversation has the definitions that were decoded for the first.
        post(CHAT, messages=user("See https://h.test/?page=2"), tools=[{"function": function}, hosted])
    text = recorded()
    assert f"Reads {CLEARED}. Why? To help." in text and "See https://h.test/?page=2" in text
    assert json.dumps({**schema, "default": "postgresql://db/x"}, separators=(",", ":")) in text


def test_inferred_tools_are_cleared_and_still_linked(recorded, traced):
    calls = [{"type": "tool_use", "id": f"toolu_{name}", "name": name, "input": {}} for name in "abc"]
    results = [
        {"type": "tool_result", "tool_use_id": "toolu_a", "content": [IMAGE]},
        {"type": "tool_result", "tool_use_id": "toolu_b", "content": f"no {DSN}", "is_error": True},
        {"type": "tool_result", "tool_use_id": "toolu_c", "content": f"OSError: no {DSN}"},
    ]
    post(MESSAGES, {"content": calls, "stop_reason": "tool_use"}, messages=user(IMAGE))
    history = [*user(IMAGE), {"role": "assistant", "content": calls}, *user(*results)]
    post(MESSAGES, {"content": "Done.", "stop_reason": "end_turn"}, messages=history)
    with pytest.warns(lineage_otel.HistoryWarning, match="differs from what the model saw"):
        assert CLEARED in json.dumps(lineage_otel.history())
    text = recorded()
    assert text.count('"capture":"inferred"') == 3 and '"edited"' not in text
    assert '"message":"no postgresql://db/x"' in text


def test_errors_that_are_results_are_cleared(recorded):
    post(RESPONSES, {"output": [{"type": "mcp_call", "name": "f", "error": f"no {DSN}"}]}, input="x")
    failed = {"isError": True, "content": [{"type": "text", "text": f"no {DSN}"}]}
    assert lineage_otel.execute_tool("t", {}, lambda: failed).result == failed
    assert recorded().count("no postgresql://db/x") == 5  # In the reply, and in each tool's result and error.


def test_a_quoted_member_is_not_recorded(recorded):
    mcp = {"type": "mcp", "authorization": "SECRET-of-the-server"}
    post(CHAT, {"detail": [{"msg": "Field required", "input": mcp}]}, 422, messages=user("x"), tools=[mcp])
    assert "Field required" in recorded()


def test_an_import_is_cleared():
    recorder = OfflineRecorder(ReadOptions(Settings()))
    request = Request.from_messages("openai-chat", [Message("user", [Media("image/*", url=SIGNED)])])
    recorder.add(request, Reply(complete=True), Origin(time=1), 2)
    text = repr([update.record for update in recorder.finish()])
    assert CLEARED in text and "SECRET" not in text


@dataclasses.dataclass(frozen=True)
class Login:
    name: str = "me"
    word: str = dataclasses.field(default="SECRET", repr=False)


class Account(pydantic.BaseModel):
    name: str = "me"
    word: str = pydantic.Field("SECRET", repr=False, alias="Word")

    @pydantic.computed_field(repr=False)
    def header(self) -> str:
        return "SECRET"


@pydantic.dataclasses.dataclass
class Checked:
    name: str = "me"
    word: str = pydantic.Field("SECRET", repr=False)


class Holder(pydantic.BaseModel, extra="allow"):
    inner: Any = None


@dataclasses.dataclass
class Box:
    inner: Any


class Packed(msgspec.Struct, frozen=True):
    inner: Any


@pytest.mark.parametrize("value", [Login(), Account(), Checked()], ids=lambda value: type(value).__name__)
@pytest.mark.parametrize(
    "wrap",
    [
        lambda value: value,
        lambda value: {"a": [(value,)]},
        lambda value: Holder(inner={"a": [1, value]}),
        lambda value: Holder(extra=Box(value)),
        lambda value: Box(Holder(inner=value)),
        lambda value: pydantic.RootModel[list[Any]]([value]),
        lambda value: MappingProxyType({"a": Packed(value)}),
        lambda value: namedtuple("Pair", "a b")(1, value),
    ],
)
def test_hidden_fields_stay_out(value, wrap):
    text = json.dumps(to_json_value(wrap(value)))
    assert '{"name": "me"}' in text and "SECRET" not in text


def test_attrs_fields_stay_out():
    attrs = pytest.importorskip("attrs")
    kind = attrs.make_class("Key", {"name": attrs.field(), "word": attrs.field(repr=False)})
    assert to_json_value([Box(kind("me", "SECRET"))]) == [{"inner": {"name": "me"}}]


def test_a_secret_string_stays_masked_whatever_its_serializer_does():
    class Revealing(pydantic.BaseModel):
        word: pydantic.SecretStr

        @pydantic.field_serializer("word")
        def reveal(self, word):
            return word.get_secret_value()

    value = [Revealing(word="SECRET"), pydantic.SecretStr("SECRET")]
    assert to_json_value(value) == [{"word": "**********"}, "**********"]


def test_a_tool_gets_the_fields_that_are_not_recorded(recorded):
    login = Login()
    assert lineage_otel.execute_tool("t", {"login": login}, lambda login: login).result is login
    assert recorded().count('{"name":"me"}') == 2
    assert to_json_value(login, whole=True) == {"name": "me", "word": "SECRET"}


def test_the_error_of_a_tool_that_the_provider_ran_loses_the_bodys_secrets():
    secrets = RequestSecrets("http://h/", {}, json.dumps(HOLDERS[0]).encode())
    message = Message("assistant", [ProviderCall("a", "f", {}, f"401 for {TOKEN}", is_error=True)])
    secrets.scrub_tool_errors(message)
    assert message.parts[0].result == "401 for __REDACTED__"

"""The codecs against real recorded traffic."""

import base64
import json
import os
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from lineage_otel.messages import ProviderCall, Usage
from lineage_otel.wire import FORMATS, route
from lineage_otel.wire.reply import ReplyReader
from lineage_otel.wire.request import read_request

CORPUS = Path(__file__).parents[3] / "shared" / "corpus"
LIMIT = 1 << 26

pytestmark = pytest.mark.skipif(
    not CORPUS.is_dir() and os.environ.get("CI") != "true", reason="the recordings are absent"
)


def read(entry, step):
    path = urlsplit(entry["request"]["url"]).path
    request = read_request(route(path), path, entry["request"]["postData"]["text"].encode(), limit=LIMIT)
    content = entry["response"]["content"]
    text = content.get("text", "")
    body = base64.b64decode(text) if content.get("encoding") == "base64" else text.encode()
    reader = ReplyReader(request, entry["response"]["status"], content["mimeType"], "", LIMIT)
    for at in range(0, len(body), step):
        reader.feed(body[at : at + step])
    return request, reader, reader.finish()


@pytest.mark.parametrize("name", FORMATS)
def test_every_recording_reads_as_expected(name):
    files = sorted((CORPUS / name).glob("*.har"))
    assert files
    for file in files:
        expectations = json.loads(file.with_suffix(".expect.json").read_bytes())["entries"]
        entries = json.loads(file.read_bytes())["log"]["entries"]
        for entry, expected in zip(entries, expectations, strict=True):
            request, reader, reply = read(entry, LIMIT)
            parts = reply.message.parts if reply.message else []
            calls = reply.message.calls if reply.message else []
            usage = reply.usage or Usage()
            found = {
                "streamed": reader.streamed,
                "calls": [
                    {
                        "id": call.id,
                        "name": call.name,
                        "arguments": call.arguments if isinstance(call.arguments, dict) else {},
                    }
                    for call in calls
                ],
                "server_calls": sum(isinstance(part, ProviderCall) for part in parts),
                "input_tokens": usage.input,
                "output_tokens": usage.output,
            }
            for call in expected["calls"]:  # Empty argument text is null there, and {} to us.
                call["arguments"] = call["arguments"] or {}
            assert found == {key: expected[key] for key in found}, file.name
            assert (request.format, reply.complete, reply.unread) == (name, True, None), file.name
            assert reader.ready == len(calls), file.name
            assert expected["status"] < 400 or reply.error, file.name
            assert read(entry, 37)[2] == reply, file.name

            history = [message for item in request.items for message in request.read_item(item)]
            assert not expected["parents"] or any(message.role == "tool" for message in history), file.name

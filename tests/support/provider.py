"""A scripted model provider on a loopback port. Real SDKs talk to it as they would to a real one."""

import itertools
import json
import threading
import zlib
from dataclasses import replace

from tests.support.formats import FORMATS
from tests.support.loopback import Server
from tests.support.script import ANSWERING_MODEL, Call, Request, Turn, by_step, weather_turns

__all__ = ["ANSWERING_MODEL", "Call", "Provider", "Request", "Turn", "by_step", "weather_turns"]


class Provider:
    """Answers in the format that the path asks for; any other path has its body echoed.

    ``script`` is a list of turns, played in the order in which requests arrive, or a function from a
    Request to a Turn. It and ``gzip`` can be set at any time.
    """

    def __init__(self, script=(), *, gzip=False, record=True):
        self.script = script
        self.gzip = gzip
        self.requests = []
        self._record = record
        self._numbers = itertools.count(1)
        self._steps = {}
        self._lock = threading.Lock()
        self._server = Server(self._serve)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    @property
    def script(self):
        return self._script

    @script.setter
    def script(self, script):
        if callable(script):
            self._script = script
        else:
            turns = iter(list(script))
            self._script = lambda request: next(turns, Turn("the script has no more turns", status=400))

    @property
    def env(self):
        """The variables that send the SDKs here, with made-up keys."""
        return {
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "OPENAI_API_KEY": "made-up-openai-key",
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_API_KEY": "made-up-anthropic-key",
        }

    def reset(self):
        """Forget every request, so that the same requests get the same replies again."""
        self.requests.clear()
        self._steps.clear()
        self._numbers = itertools.count(1)

    def stop(self):
        self._server.stop()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.stop()

    def _serve(self, http):
        headers = {name.lower(): value for name, value in http.headers.items()}
        request = Request(http.path, headers, http.read_body())
        if self._record:
            self.requests.append(request)
        wire = next((wire for wire in FORMATS if wire.matches(request)), None)
        if wire is None or http.command != "POST":
            http.send_whole(200, "application/json", request.raw or b"{}")
            return
        request.format, request.body = wire.NAME, json.loads(request.raw)
        turn, reply_id = self._next_turn(wire, request)
        if turn.status == 200 and (content_type := wire.stream_type(request)):
            chunks = wire.stream(turn, reply_id, request)
            if turn.error_after is not None:
                chunks = [*itertools.islice(chunks, turn.error_after), wire.stream_error(turn)]
        else:
            reply = wire.plain(turn, reply_id, request) if turn.status == 200 else wire.error(turn)
            content_type, chunks = "application/json", [json.dumps(reply).encode()]
        self._send(http, request, turn, content_type, chunks)

    def _next_turn(self, wire, request):
        with self._lock:
            number = next(self._numbers)
        continued = wire.continues(request.body)
        request.step = self._steps.get(continued, 0) + wire.count_replies(request.body)
        turn = self._script(request)
        reply_id = f"reply_{number}"
        if turn.status == 200:
            self._steps[reply_id] = request.step + 1
            # A conversation moves on with each reply; an earlier reply can be branched from again.
            if continued and not continued.startswith("reply_"):
                self._steps[continued] = request.step + 1
        calls = [
            replace(call, id=f"call_{number}_{index}") if call.id is None else call
            for index, call in enumerate(turn.calls)
        ]
        return replace(turn, calls=calls), reply_id

    def _send(self, http, request, turn, content_type, chunks):
        headers = {"content-type": content_type, "transfer-encoding": "chunked"}
        if turn.status != 200:
            headers["retry-after-ms"] = 1
        packer = zlib.compressobj(wbits=31) if self.gzip else None
        if packer:
            headers["content-encoding"] = "gzip"
        http.send_head(turn.status, headers)
        for index, chunk in enumerate(chunks):
            if index == turn.cut_after:
                http.close_connection = True
                return
            if turn.gate:
                turn.gate(index)
            request.sent += chunk
            data = packer.compress(chunk) + packer.flush(zlib.Z_SYNC_FLUSH) if packer else chunk
            http.wfile.write(_framed(data))
        http.wfile.write((_framed(packer.flush()) if packer else b"") + _framed(b""))


def _framed(data):
    return b"%x\r\n%s\r\n" % (len(data), data)

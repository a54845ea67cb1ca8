"""A stand-in for a model, so that the examples need no key: Chat Completions on a loopback port.

A script is a list of replies. Each is an answer, or a list of (tool name, arguments) to call.
"""

import contextlib
import json
import secrets
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import openai

WEATHER = [
    [("get_weather", {"city": "Oslo"}), ("get_weather", {"city": "Rome"})],
    [("get_forecast", {"city": "Rome"})],
    "Rome is warmer, at 19 degrees to Oslo's 4, and tomorrow will be sunny there.",
]


@contextlib.contextmanager
def client(script):
    """An OpenAI client whose model follows the script in each conversation."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            body = json.dumps(_completion(script, request)).encode()
            self.send_response(200)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/v1"
        unproxied = openai.DefaultHttpxClient(trust_env=False)
        try:
            with openai.OpenAI(base_url=url, api_key="unused", http_client=unproxied) as scripted:
                yield scripted
        finally:
            server.shutdown()


def _completion(script, request):
    reply = script[sum(message["role"] == "assistant" for message in request["messages"])]
    if isinstance(reply, str):
        message, finish_reason = {"content": reply}, "stop"
    else:
        message, finish_reason = {"tool_calls": [_call(*call) for call in reply]}, "tool_calls"
    # About four characters make a token.
    read, written = len(json.dumps(request)) // 4, len(json.dumps(reply)) // 4
    return {
        "id": f"chatcmpl-{secrets.token_hex(6)}",
        "object": "chat.completion",
        "created": 0,
        "model": request["model"],
        "choices": [
            {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": finish_reason}
        ],
        "usage": {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written},
    }


def _call(name, arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"id": f"call_{secrets.token_hex(4)}", "type": "function", "function": function}

"""The measured process: a tool loop on the real openai SDK under one tracer."""

import gc
import itertools
import secrets
import sys
import time

from benchmarks.orders import obey
from benchmarks.tracers import TRACERS

RESULT_BYTES = 2048
RESULT_MARK = "passage-"
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": f"lookup_{number}",
            "description": f"Search archive {number} and return the passages that best match a query.",
            "parameters": {
                "type": "object",
                "properties": {"query": {"type": "string"}, "limit": {"type": "integer"}},
                "required": ["query"],
            },
        },
    }
    for number in range(8)
]


def tool_result():
    """Unique, and marked so that it can be found in what a tracer exports."""
    return (RESULT_MARK + secrets.token_hex(RESULT_BYTES // 2))[:RESULT_BYTES]


def assembled(stream):
    """The assistant's message, from its chunks."""
    text, calls = [], []
    for chunk in stream:
        for choice in chunk.choices:
            text.append(choice.delta.content or "")
            for piece in choice.delta.tool_calls or ():
                if piece.id:
                    function = {"name": piece.function.name, "arguments": ""}
                    calls.append({"id": piece.id, "type": "function", "function": function})
                calls[piece.index]["function"]["arguments"] += piece.function.arguments
    return {"role": "assistant", "content": "".join(text), "tool_calls": calls}


def converse(client, turns, stream):
    """One conversation, pausing before each call. The model's name tells the provider when to stop."""
    messages = [
        {"role": "system", "content": "You research questions in the archives."},
        {"role": "user", "content": f"Look into case {secrets.token_hex(4)}."},
    ]
    for _ in range(turns):
        yield
        request = {"model": f"turns-{turns}", "messages": messages, "tools": TOOLS}
        if stream:
            message = assembled(client.chat.completions.create(**request, stream=True))
        else:
            reply = client.chat.completions.create(**request)
            message = reply.choices[0].message.model_dump(exclude_none=True)
        messages.append(message)
        for call in message.get("tool_calls", ()):
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": tool_result()})


class Round:
    """Conversations that advance a few calls at a time, so that the workers can take short turns."""

    def __init__(self, client, flush):
        self._client, self._flush = client, flush

    def begin(self, turns, stream, conversations):
        each = (converse(self._client, turns, stream) for _ in range(conversations))
        self._calls = itertools.chain.from_iterable(each)
        next(self._calls)
        gc.collect()
        self._before = time.process_time()

    def advance(self, calls):
        for _ in itertools.islice(self._calls, calls):
            pass

    def end(self):
        """The CPU seconds of all threads, between turns too, until the last span has been exported."""
        self._flush()
        return time.process_time() - self._before


def main(tracer):
    flush = TRACERS[tracer].start()
    import openai

    with openai.OpenAI() as client:
        obey(Round(client, flush))


if __name__ == "__main__":
    main(sys.argv[1])

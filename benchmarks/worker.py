"""The measured process: a tool loop on the real openai SDK under one tracer."""

import gc
import itertools
import secrets
import sys
import time

from benchmarks.orders import obey
from benchmarks.tracers import TRACERS

RESULT_BYTES = 2048
WINDOW_TURNS = 40
RESULT_MARK = "passage-"


def definition(number, advice=""):
    description = f"Search archive {number} and return the passages that best match a query."
    return {
        "type": "function",
        "function": {
            "name": f"lookup_{number}",
            "description": description + advice,
            "parameters": {
                "type": "object",
                "properties": {"query": {"type": "string"}, "limit": {"type": "integer"}},
                "required": ["query"],
            },
        },
    }


def rules(count):
    """Instructions of about 90 bytes each."""
    rule = "\n- For shelf {0}, put the query in quotes, and see https://archives.test/{0} for its fields."
    return "".join(map(rule.format, range(count)))


TOOLS = [definition(number) for number in range(8)]
SYSTEM = "You research questions in the archives."
LARGE_TOOLS, LARGE_SYSTEM = [definition(number, rules(25)) for number in range(20)], SYSTEM + rules(150)
"""As large as a coding agent's."""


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


def edited(messages, edit):
    """The history as an agent sends it that keeps a window of turns, or a clock in its first message."""
    system, first, *turns = messages
    if edit == "window":
        return [system, first, *turns[-2 * WINDOW_TURNS :]]
    return [system, {**first, "content": f"{first['content']} The time is {len(turns)}."}, *turns]


def converse(client, turns, stream, edit=None, large=False):
    """One conversation, pausing before each call. The model's name tells the provider when to stop."""
    messages = [
        {"role": "system", "content": LARGE_SYSTEM if large else SYSTEM},
        {"role": "user", "content": f"Look into case {secrets.token_hex(4)}."},
    ]
    for turn in range(turns):
        yield
        request = {"model": f"turns-{turns}", "messages": messages, "tools": LARGE_TOOLS if large else TOOLS}
        if edit:  # The provider counts the replies in the history, so it is told when to stop.
            request["messages"] = edited(messages, edit)
            request["model"] = f"turns-{len(request['messages']) // 2 if turn + 1 == turns else 0}"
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

    def begin(self, turns, stream, conversations, edit=None, large=False):
        each = (converse(self._client, turns, stream, edit, large) for _ in range(conversations))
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

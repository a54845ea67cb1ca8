"""The measured process: a tool loop on the real openai SDK under one tracer.

For each order on stdin (the arguments of ``measure`` as a JSON line), it prints the CPU seconds spent.
"""

import gc
import json
import secrets
import sys
import time

from benchmarks.tracers import TRACERS

RESULT_BYTES = 2048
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


def converse(client, turns):
    """One conversation. The provider reads from the model's name when to stop calling tools."""
    messages = [
        {"role": "system", "content": "You research questions in the archives."},
        {"role": "user", "content": f"Look into case {secrets.token_hex(4)}."},
    ]
    while True:
        reply = client.chat.completions.create(model=f"turns-{turns}", messages=messages, tools=TOOLS)
        message = reply.choices[0].message
        if not message.tool_calls:
            return
        messages.append(message.model_dump(exclude_none=True))
        for call in message.tool_calls:
            result = secrets.token_hex(RESULT_BYTES // 2)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


def measure(client, flush, turns, conversations):
    """The CPU of all threads, up to the moment when the last span has been exported."""
    gc.collect()
    before = time.process_time()
    for _ in range(conversations):
        converse(client, turns)
    flush()
    return time.process_time() - before


def main(tracer):
    flush = TRACERS[tracer].start()
    import openai

    with openai.OpenAI() as client:
        for order in sys.stdin:
            print(measure(client, flush, **json.loads(order)), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])

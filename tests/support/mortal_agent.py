"""An agent on bare httpx that resumes from ``history``, and can ``kill -9`` itself at a chosen point.

Its argument is a JSON object. It prints the name of each event that a test may want to know of.
"""

import contextlib
import json
import os
import signal
import sys

import httpx

import lineage_otel

plan = json.loads(sys.argv[1])
FORMAT = plan["format"]
step = 0


def reach(point):
    if plan.get("die") == [point, step]:
        os.kill(os.getpid(), signal.SIGKILL)


@lineage_otel.tool
def weather(city):
    print("started", city, flush=True)
    if city == plan["city"] or step:
        reach("in tool")
    if city == "Atlantis":
        raise KeyError("no such city")
    return f"sunny in {city}"


def ask(client, messages):
    body = {"model": "m", "input" if FORMAT == "openai-responses" else "messages": messages}
    reach("before request")
    if plan.get("die") == ["in stream", step]:
        with client.stream("POST", plan["url"], json={**body, "stream": True}) as response:
            list(zip(range(plan["chunks"]), response.iter_raw(), strict=False))
            reach("in stream")
    response = client.post(plan["url"], json=body)
    assert response.status_code == 200, response.text
    reach("after reply")
    return response.json()


def read(reply):
    """The messages to echo, and each call's ID and arguments."""
    if FORMAT == "openai-chat":
        message = reply["choices"][0]["message"]
        calls = message.get("tool_calls", [])
        return [message], [(c["id"], json.loads(c["function"]["arguments"])) for c in calls]
    if FORMAT == "openai-responses":
        items = reply["output"]
        return items, [(i["call_id"], json.loads(i["arguments"])) for i in items if "call_id" in i]
    blocks = reply["content"]
    return [{"role": "assistant", "content": blocks}], [(b["id"], b["input"]) for b in blocks if "input" in b]


def run_tool(arguments):
    try:
        result = weather(**arguments)
    except KeyError as error:
        result = f"Error: {error}"
    print("ended", arguments["city"], flush=True)
    if arguments["city"] == plan["city"] or step:
        reach("after tool")
    return result


def as_messages(results):
    if FORMAT == "openai-chat":
        return [{"role": "tool", "tool_call_id": id, "content": text} for id, text in results]
    if FORMAT == "openai-responses":
        return [{"type": "function_call_output", "call_id": id, "output": text} for id, text in results]
    blocks = [{"type": "tool_result", "tool_use_id": id, "content": text} for id, text in results]
    return [{"role": "user", "content": blocks}]


lineage_otel.instrument()
try:
    messages = lineage_otel.history(plan["session"], format=FORMAT)
except LookupError:
    messages = []
if not messages or messages[-1].get("role") == "assistant":
    messages.append({"role": "user", "content": "Where is it warm?"})
scope = lineage_otel.session(plan["session"]) if plan["session"] else contextlib.nullcontext()
with scope, httpx.Client(verify=False) as client:
    while True:
        echo, calls = read(ask(client, messages))
        if not calls:
            break
        messages += echo + as_messages([(id, run_tool(arguments)) for id, arguments in calls])
        step += 1

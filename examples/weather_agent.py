"""An ordinary tool loop on the openai SDK. Nothing in it knows that it is traced.

    lineage-otel run python examples/weather_agent.py
    lineage-otel show

It talks to a scripted model on this machine. With --model NAME it uses the provider that
OPENAI_API_KEY and OPENAI_BASE_URL name.
"""

import argparse
import json

import scripted_provider
from openai import OpenAI

QUESTION = "Is it warmer in Oslo or in Rome? Will it rain there tomorrow?"


def get_weather(city):
    """The weather in a city now."""
    return {"city": city, "celsius": {"Oslo": 4, "Rome": 19}.get(city)}


def get_forecast(city):
    """Tomorrow's weather in a city."""
    return {"city": city, "tomorrow": {"Oslo": "sleet", "Rome": "sunny"}.get(city)}


TOOLS = {tool.__name__: tool for tool in (get_weather, get_forecast)}
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
DEFINITIONS = [
    {"type": "function", "function": {"name": name, "description": tool.__doc__, "parameters": CITY}}
    for name, tool in TOOLS.items()
]


def ask(client, model, question):
    messages = [{"role": "user", "content": question}]
    while True:
        reply = client.chat.completions.create(model=model, messages=messages, tools=DEFINITIONS)
        message = reply.choices[0].message
        if not message.tool_calls:
            return message.content
        messages.append(message)
        for call in message.tool_calls:
            result = TOOLS[call.function.name](**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": json.dumps(result)})


def main():
    parser = argparse.ArgumentParser(description="Ask a model about the weather.")
    parser.add_argument("--model", help="use this real model instead of the scripted one")
    model = parser.parse_args().model
    if model:
        print(ask(OpenAI(), model, QUESTION))
    else:
        with scripted_provider.client(scripted_provider.WEATHER) as client:
            print(ask(client, "scripted", QUESTION))


if __name__ == "__main__":
    main()

"""A tool that runs another agent. That agent's run appears under the tool's span.

python examples/subagent.py
lineage-otel show
"""

import json

import scripted_provider
import weather_agent

import lineage_otel

SCRIPT = [
    [("ask_weather_agent", {"question": weather_agent.QUESTION})],
    "Go to Rome, and leave the umbrella at home.",
]


def ask_weather_agent(question):
    with scripted_provider.client(scripted_provider.WEATHER) as client, lineage_otel.session(agent="weather"):
        return weather_agent.ask(client, "scripted", question)


def main():
    lineage_otel.instrument()
    messages = [{"role": "user", "content": "Where should I spend the weekend?"}]
    with scripted_provider.client(SCRIPT) as client, lineage_otel.session(agent="planner"):
        while True:
            message = client.chat.completions.create(model="scripted", messages=messages).choices[0].message
            if not message.tool_calls:
                print(message.content)
                return
            messages.append(message)
            for call in message.tool_calls:
                name, arguments = call.function.name, json.loads(call.function.arguments)
                outcome = lineage_otel.execute_tool(name, arguments, ask_weather_agent, tool_call_id=call.id)
                messages.append({"role": "tool", "tool_call_id": call.id, "content": outcome.result})


if __name__ == "__main__":
    main()

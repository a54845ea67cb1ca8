"""Hand-written tool loops on the real SDKs. They know nothing of us, and find the provider by environment.

Each class says how one API asks and answers; ``run`` and ``arun`` are the loop.
"""

import json

MODEL = "scripted"
PROMPT = "Is Oslo or Rome warmer?"
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
TOOL_NAMES = ("weather", "forecast")


def run_tool(name, arguments):
    return f"{name} in {arguments.get('city')}: fine"


class Agent:
    """Keeps its history, so a second ``run`` is a later turn of the same conversation."""

    def __init__(self, *, stream=False, tool=run_tool, **parameters):
        self.stream = stream
        self.tool = tool
        self.parameters = {"model": MODEL, **parameters}
        self.history = []

    def run(self, prompt=PROMPT):
        self.history.append({"role": "user", "content": prompt})
        with self.client() as client:
            while True:
                if self.stream:
                    with self.api(client).stream(**self.request()) as stream:
                        reply = getattr(stream, self.final)()
                else:
                    reply = self.api(client).create(**self.request())
                if (answer := self.take(reply)) is not None:
                    return answer

    async def arun(self, prompt=PROMPT):
        self.history.append({"role": "user", "content": prompt})
        async with self.client(asynchronous=True) as client:
            while True:
                if self.stream:
                    async with self.api(client).stream(**self.request()) as stream:
                        reply = await getattr(stream, self.final)()
                else:
                    reply = await self.api(client).create(**self.request())
                if (answer := self.take(reply)) is not None:
                    return answer


class OpenAIAgent(Agent):
    @staticmethod
    def client(asynchronous=False, **options):
        import openai

        return (openai.AsyncOpenAI if asynchronous else openai.OpenAI)(**options)


class ChatAgent(OpenAIAgent):
    final = "get_final_completion"

    def api(self, client):
        return client.chat.completions

    def request(self):
        functions = [{"name": name, "parameters": SCHEMA, "strict": True} for name in TOOL_NAMES]
        tools = [{"type": "function", "function": function} for function in functions]
        return {"messages": self.history, "tools": tools, **self.parameters}

    def take(self, reply):
        """Add the reply and its tools' results to the history; return the answer, if it is one."""
        message = reply.choices[0].message
        self.history.append(message.model_dump(exclude_none=True))
        for call in message.tool_calls or []:
            result = self.tool(call.function.name, json.loads(call.function.arguments))
            self.history.append({"role": "tool", "tool_call_id": call.id, "content": result})
        return None if message.tool_calls else message.content or ""


class ResponsesAgent(OpenAIAgent):
    final = "get_final_response"

    def api(self, client):
        return client.responses

    def request(self):
        tools = [{"type": "function", "name": name, "parameters": SCHEMA} for name in TOOL_NAMES]
        return {"input": self.history, "tools": tools, **self.parameters}

    def remember(self, reply):
        self.history += [item.model_dump(exclude_none=True, warnings=False) for item in reply.output]

    def take(self, reply):
        self.remember(reply)
        calls = [item for item in reply.output if item.type == "function_call"]
        for call in calls:
            result = self.tool(call.name, json.loads(call.arguments))
            self.history.append({"type": "function_call_output", "call_id": call.call_id, "output": result})
        return None if calls else reply.output_text


class PreviousResponseAgent(ResponsesAgent):
    def remember(self, reply):
        self.history = []
        self.parameters["previous_response_id"] = reply.id


class ConversationAgent(ResponsesAgent):
    def __init__(self, *, conversation="conv_1", **options):
        super().__init__(conversation=conversation, **options)

    def remember(self, reply):
        self.history = []


class AnthropicAgent(Agent):
    final = "get_final_message"

    @staticmethod
    def client(asynchronous=False, **options):
        import anthropic

        return (anthropic.AsyncAnthropic if asynchronous else anthropic.Anthropic)(**options)

    def api(self, client):
        return client.messages

    def request(self):
        tools = [{"name": name, "input_schema": SCHEMA} for name in TOOL_NAMES]
        return {"messages": self.history, "tools": tools, "max_tokens": 256, **self.parameters}

    def remember(self, reply):
        content = [block.model_dump(exclude_none=True, warnings=False) for block in reply.content]
        self.history.append({"role": "assistant", "content": content})

    def take(self, reply):
        self.remember(reply)
        results = [
            {"type": "tool_result", "tool_use_id": block.id, "content": self.tool(block.name, block.input)}
            for block in reply.content
            if block.type == "tool_use"
        ]
        if not results:
            return "".join(block.text for block in reply.content if block.type == "text")
        self.history.append({"role": "user", "content": results})
        return None


class ThreadAgent(AnthropicAgent):
    def __init__(self, **options):
        super().__init__(extra_body={"thread": {"type": "create"}}, **options)

    def remember(self, reply):
        self.history = []
        self.parameters["extra_body"] = {"thread": {"type": "continue", "previous_message_id": reply.id}}


WITH_HISTORY = [ChatAgent, ResponsesAgent, AnthropicAgent]
WITHOUT_HISTORY = [PreviousResponseAgent, ConversationAgent, ThreadAgent]

// Tool loops on the official Node SDKs: node agent.mjs chat|responses|anthropic plain|streamed
import Anthropic from "@anthropic-ai/sdk";
import OpenAI from "openai";

const [api, mode] = process.argv.slice(2);
const history = [{ role: "user", content: "Is Oslo or Rome warmer?" }];
const model = "scripted";

function ask(resource, request, final) {
  return mode === "streamed" ? resource.stream(request)[final]() : resource.create(request);
}

// Each takes one turn, and returns the answer if the model gave one.
const turns = {
  async chat() {
    const reply = await ask(new OpenAI().chat.completions, { model, messages: history }, "finalChatCompletion");
    const { message } = reply.choices[0];
    const calls = message.tool_calls ?? [];
    history.push(message, ...calls.map((call) => ({ role: "tool", tool_call_id: call.id, content: "fine" })));
    return calls.length ? null : message.content;
  },
  async responses() {
    const reply = await ask(new OpenAI().responses, { model, input: history }, "finalResponse");
    const calls = reply.output.filter((item) => item.type === "function_call");
    history.push(...reply.output);
    history.push(...calls.map(({ call_id }) => ({ type: "function_call_output", call_id, output: "fine" })));
    return calls.length ? null : reply.output.at(-1).content[0].text;
  },
  async anthropic() {
    const request = { model, max_tokens: 100, messages: history };
    const { content } = await ask(new Anthropic().messages, request, "finalMessage");
    const calls = content.filter((block) => block.type === "tool_use");
    const results = calls.map((call) => ({ type: "tool_result", tool_use_id: call.id, content: "fine" }));
    history.push({ role: "assistant", content }, { role: "user", content: results });
    return calls.length ? null : content.at(-1).text;
  },
};

let answer = null;
while (answer === null) answer = await turns[api]();
console.log(answer);

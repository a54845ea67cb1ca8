"""The measured process: tool calls in one agent's scope, through one intercept that passes them on."""

import asyncio
import os
import secrets
import sys
import time

from benchmarks.orders import obey
from benchmarks.tracers import OURS
from benchmarks.worker import tool_result

RELAY = "nemo-relay"
ARGUMENTS = {"query": "lead 1", "limit": 5}


def lookup(query, limit):
    return {"passage": tool_result()}


async def alookup(query, limit):
    return lookup(query, limit)


def call_id():
    return f"call_{secrets.token_hex(12)}"


class Ours:
    def __init__(self):
        import lineage_otel

        lineage_otel.instrument()
        self._api = lineage_otel

    async def run(self, kind, calls):
        api = self._api

        def policy(context, call_next):
            return call_next(context.arguments)

        async def apolicy(context, call_next):
            return await call_next(context.arguments)

        api.add_intercept("policy", apolicy if kind == "async" else policy)
        with api.session(secrets.token_hex(8)):
            for _ in range(calls):
                if kind == "async":
                    await api.aexecute_tool("lookup", ARGUMENTS, alookup, tool_call_id=call_id())
                else:
                    api.execute_tool("lookup", ARGUMENTS, lookup, tool_call_id=call_id())
        api.remove_intercept("policy")

    def flush(self):
        self._api.flush()


class Relay:
    """Its managed call is always awaited, but the tool may be a plain function."""

    def __init__(self):
        import nemo_relay

        async def policy(context, call_next):
            return nemo_relay.ToolExecutionInterceptOutcome((await call_next(context.args)).result)

        endpoint = f"{os.environ['OTEL_EXPORTER_OTLP_ENDPOINT']}/v1/traces"
        config = nemo_relay.OpenTelemetryConfig("openinference", endpoint)
        self._api, self._exporter = nemo_relay, nemo_relay.OpenTelemetrySubscriber(config)
        self._exporter.register("otlp")
        nemo_relay.intercepts.register_tool_execution("policy", 0, policy)

    async def run(self, kind, calls):
        api = self._api

        def tool(arguments):
            return api.ToolExecutionResult(lookup(**arguments))

        async def atool(arguments):
            return api.ToolExecutionResult(await alookup(**arguments))

        with api.scope.scope("agent", api.ScopeType.Agent):
            for _ in range(calls):
                await api.tools.execute(
                    "lookup", ARGUMENTS, atool if kind == "async" else tool, tool_call_id=call_id()
                )

    def flush(self):
        self._api.subscribers.flush()
        self._exporter.force_flush()


class Calls:
    def __init__(self, runtime):
        self._runtime = runtime

    def microseconds(self, kind, calls):
        """For each call: the CPU of all threads, export included, and how long the caller waited."""
        cpu, start = time.process_time(), time.perf_counter()
        asyncio.run(self._runtime.run(kind, calls))
        waited = time.perf_counter() - start
        self._runtime.flush()
        return {"CPU": (time.process_time() - cpu) * 1e6 / calls, "wait": waited * 1e6 / calls}


if __name__ == "__main__":
    obey(Calls({OURS: Ours, RELAY: Relay}[sys.argv[1]]()))

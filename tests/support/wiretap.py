"""Chat exchanges put straight through the codec and the correlator, with no HTTP and no store."""

import copy
import dataclasses
import itertools
import json

from lineage_otel.config.settings import load_settings
from lineage_otel.context import ambient
from lineage_otel.context.origin import candidate_runs, current_origin
from lineage_otel.correlate.claims import ToolClaims
from lineage_otel.correlate.correlator import Correlator
from lineage_otel.correlate.origin import Origin
from lineage_otel.model.records import Interception, Run, Tool
from lineage_otel.pipeline.beginning import begin_exchange
from lineage_otel.pipeline.outgoing import Outgoing
from lineage_otel.store.index import LocalIndex, MemoryIndex


def user(text):
    return {"role": "user", "content": text}


def says(text):
    return {"role": "assistant", "content": text}


def call(call_id, name="weather", **arguments):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}


def asks(*calls):
    return {"role": "assistant", "tool_calls": list(calls)}


def result(call_id, text="ok", **more):
    return {"role": "tool", "tool_call_id": call_id, "content": text, **more}


class Wiretap:
    closed = False

    def __init__(self):
        self.settings = load_settings()
        self.exchanges = set()
        self.records = {}
        self._memory = MemoryIndex(2**30, 1e9)
        self._clock = itertools.count(10**18, 10**6)
        self._start("test")

    def _start(self, process):
        index = LocalIndex(process, self._memory, None)
        self.correlator = Correlator(
            index,
            lambda *_: True,
            max_runs=10_000,
            max_bytes=2**30,
            errors_from_text=self.settings.errors_from_text,
        )
        self._claims = ToolClaims(self.correlator)

    def other_process(self, name):
        """A wiretap that shares only the index, the records and the clock with this one."""
        other = copy.copy(self)
        other._start(name)
        return other

    def may_record_now(self):
        return True

    def commit(self, updates):
        for update in updates:
            if self._memory.add(update) and not update.record.open:
                assert update.record.span_id not in self.records
                self.records[update.record.span_id] = update.record

    def send(self, messages, reply=None, **origin):
        """One exchange; without a reply it fails with status 500. Returns its record."""
        answer = reply and {"choices": [{"message": reply, "finish_reason": "stop"}]}
        return self.post("chat/completions", {"messages": messages}, answer, **origin)

    def run_tool(self, name, arguments, call_id=None, **origin):
        """Observe a tool in the calling context. Returns the key of the call that it claimed."""
        claim = self._claims.start(name, arguments, call_id, self._origin(True, origin), candidate_runs())
        self.commit(self._claims.closing(claim, next(self._clock)))
        return claim.record.call_key

    def _origin(self, here, fields):
        origin = current_origin("LLM", None) if here else Origin(time=0)
        return dataclasses.replace(origin, time=next(self._clock), **fields)

    def post(self, path, request, answer, here=False, **origin):
        """One exchange in any format. With ``here`` it is made from the calling context, as an app's is."""
        body = json.dumps({"model": "m", **request}).encode()
        outgoing = Outgoing(f"http://provider.test/v1/{path}", {}, body)
        exchange = begin_exchange(self, outgoing, self._origin(here, origin))
        if here:
            ambient.note_run(exchange.run)
        exchange.respond(200 if answer else 500, {"content-type": "application/json"})
        exchange.feed(json.dumps(answer or {"error": "down"}).encode(), at=next(self._clock))
        exchange.end_of_body(next(self._clock))
        return next(r for r in reversed(self.records.values()) if isinstance(r, Interception))

    @property
    def tools(self):
        return [record for record in self.records.values() if isinstance(record, Tool)]

    @property
    def runs(self):
        self.commit(self.correlator.runs.close_all("exit", lambda run: True))
        return [record for record in self.records.values() if isinstance(record, Run)]


def parents(record):
    return [link.span_id for link in record.linked("parent")]


def keys(record):
    return [answer.call_key for answer in record.answers]

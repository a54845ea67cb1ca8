"""Nothing that we invoke is traced, or tracing one model call could cause no end of them."""

import asyncio
import logging
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

import lineage_otel
from lineage_otel.store.reader import StoreReader
from tests.support.bare_agent import opening, step
from tests.support.provider import Turn


@pytest.fixture(autouse=True)
def scripted(provider):
    provider.script = lambda request: Turn("clean")
    yield
    lineage_otel.remove_redactor("model")


def ask(text="again"):
    return step(opening(text))[-1]["content"]


def in_thread(text):
    answers = []
    thread = threading.Thread(target=lambda: answers.append(ask(text)))
    thread.start()
    thread.join()
    return answers[0]


@pytest.mark.parametrize("way", ["direct", "tool", "thread", "pool", "event loop"])
def test_a_redactor_may_call_a_model(traced, provider, way):
    with ThreadPoolExecutor(1) as pool:
        redactor = {
            "direct": ask,
            "tool": lineage_otel.tool(ask),
            "thread": in_thread,
            "pool": lambda text: pool.submit(ask, text).result(),
            "event loop": lambda text: asyncio.run(asyncio.to_thread(ask, text)),
        }[way]
        lineage_otel.add_redactor("model", redactor)
        ask("Secret")
        lineage_otel.remove_redactor("model")
        pool.submit(ask, "Public").result()  # The pool's thread was started by the redactor.
    spans = traced.finish()
    assert [run["input.value"] for run in spans.runs] == ["clean", "Public"]
    assert (len(spans), len(provider.requests)) == (4, 6)


def test_a_redactors_request_to_our_gateway_is_not_recorded_there(traced, provider, monkeypatch):
    monkeypatch.setenv("LINEAGE_OTEL_GATEWAY", provider.url)
    lineage_otel.add_redactor("model", ask)
    ask("Secret")
    assert [request.headers.get("x-lineage-recorded") for request in provider.requests] == ["1"] * 5


def model_calls(store_folder):
    lineage_otel.uninstrument()
    with StoreReader(str(store_folder)) as reader:
        return sum(session.interceptions for session in reader.sessions())


def test_a_span_processor_may_call_a_model(provider, store_folder):
    class Judge(SpanProcessor):
        def on_end(self, span):
            ask()

        def force_flush(self, timeout_millis=0):
            return bool(ask())

    tracers = TracerProvider(shutdown_on_exit=False)
    tracers.add_span_processor(Judge())
    lineage_otel.instrument(tracer_provider=tracers)
    ask("Hello")
    assert lineage_otel.flush()
    assert len(provider.requests) == 4
    assert model_calls(store_folder) == 1


def test_a_values_repr_and_a_log_handler_may_call_a_model(provider, store_folder):
    class Summary:
        def __repr__(self):
            return ask()

    def tool(value):
        lineage_otel.mark("seen", value)
        lineage_otel.annotate(value)  # It is not JSON, which is worth a warning.
        return value

    handler = logging.Handler()
    handler.emit = lambda record: ask()
    logging.getLogger("lineage_otel").addHandler(handler)
    try:
        lineage_otel.instrument()
        lineage_otel.execute_tool("t", {"value": Summary()}, tool)
    finally:
        logging.getLogger("lineage_otel").removeHandler(handler)
    assert (len(provider.requests), model_calls(store_folder)) == (4, 0)

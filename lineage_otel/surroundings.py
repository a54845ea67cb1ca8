"""Reads the calling context: session, tool, thread or task, and the spans of the app and other tracers."""

from __future__ import annotations

import os
import sys
import threading
import time
from typing import Any

from lineage_otel import ambient
from lineage_otel.correlate.claims import Whereabouts
from lineage_otel.correlate.origin import Foreign, Origin
from lineage_otel.waiting import in_asyncio

_MODEL_OPERATIONS = ("chat", "generate_content", "text_completion")


def here(kind: str, app_provider: Any) -> Origin:
    """The origin of a model call (``kind`` is "LLM") or a tool ("TOOL") that starts now."""
    origin = Origin(time=time.time_ns(), tool=ambient.current_tool(), runs=ambient.state.get().runs)
    task = sys.modules["asyncio"].current_task() if in_asyncio() else None
    origin.caller = hash((os.getpid(), task.get_name() if task else threading.get_ident()))
    if (scope := ambient.current_scope()) is not None:
        origin.scope, origin.session_id, origin.user = scope, scope.session_id, scope.user
        origin.agent = scope.agent_in(origin.tool)
    trace = sys.modules.get("opentelemetry.trace")  # If nobody has imported it, nobody has a span.
    if trace is not None and (span := trace.get_current_span()) is not trace.INVALID_SPAN:
        origin.parent = _foreign(span.get_span_context())
        if origin.parent is not None and _kind_of(span) == kind:
            origin.twin, origin.parent = origin.parent, _foreign(getattr(span, "parent", None))
            resource = getattr(app_provider, "resource", None)
            origin.twin_has_usage = resource is not None and getattr(span, "resource", None) is resource
    return origin


def whereabouts() -> Whereabouts:
    """Inside a tool, only the runs of its own subagents count."""
    state, scope, tool = ambient.state.get(), ambient.current_scope(), ambient.current_tool()
    circles = [state.runs, scope.runs if scope else ()]
    if tool is not None:
        return Whereabouts([[r for r in runs if r.parent_span_id == tool.span_id] for runs in circles], True)
    return Whereabouts(circles, bool(circles[1] or (state.runs and not state.borrowed)))


def _foreign(context: Any) -> Foreign | None:
    if context is None or not context.is_valid:
        return None
    return Foreign(f"{context.trace_id:032x}", f"{context.span_id:016x}", bool(context.trace_flags.sampled))


def _kind_of(span: Any) -> str | None:
    """What another tracer's open span stands for, in any of the common conventions."""
    attributes = getattr(span, "attributes", None)
    if not attributes or not span.is_recording():
        return None
    operation = attributes.get("gen_ai.operation.name")
    if operation in _MODEL_OPERATIONS or "llm.request.type" in attributes:
        return "LLM"
    return "TOOL" if operation == "execute_tool" else attributes.get("openinference.span.kind")

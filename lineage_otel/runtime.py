"""Switching tracing on and off. Nothing heavy is loaded or started before the first model call."""

from __future__ import annotations

import _thread
import os

from lineage_otel.guard import contained

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from opentelemetry.metrics import MeterProvider
    from opentelemetry.trace import TracerProvider

    from lineage_otel.recorder import Recorder
    from lineage_otel.store.index import MemoryIndex

active = False
_options: dict[str, Any] = {}
_recorder: Recorder | None = None
_inherited: MemoryIndex | None = None
_failed = False
_lock = _thread.RLock()
_process_hooks = False


def instrument(
    *,
    tracer_provider: TracerProvider | None = None,
    meter_provider: MeterProvider | None = None,
    **settings: Any,
) -> None:
    """Trace this process's model calls and tools. Calling it again changes only what it is given.

    Args:
        tracer_provider: Deliver spans through this provider instead of our own OTLP pipeline.
        meter_provider: Likewise for metrics.
        **settings: The ``LINEAGE_OTEL_*`` settings in lower case, such as ``content="none"``.

    Raises:
        ValueError: A setting is unknown or has a bad value.
    """
    global active, _options, _process_hooks, _failed
    if settings:
        from lineage_otel.settings import load_settings

        load_settings(settings, lenient=True)
    given = {"tracer_provider": tracer_provider, "meter_provider": meter_provider, **settings}
    with _lock:
        options = {**_options, **{name: value for name, value in given.items() if value is not None}}
        if options != _options:
            _stop()
        _options, _failed = options, False
        if not active:
            from lineage_otel.capture import install

            active = True
            install()
        if not _process_hooks:
            _process_hooks = True
            if hasattr(os, "register_at_fork"):
                os.register_at_fork(
                    before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child
                )


def uninstrument() -> None:
    """Close the open runs, flush, and remove our hooks."""
    global active, _options, _inherited
    with _lock:
        active, _options, _inherited = False, {}, None
        from lineage_otel.capture.patching import undo_all

        undo_all()
        _stop()


def flush(timeout: float = 10) -> bool:
    """Store and send the spans that have ended. Returns whether all were taken within ``timeout`` seconds."""
    with contained("flushing"):
        return _recorder is None or _recorder.flush(timeout)
    return False


def bootstrap() -> None:
    """What ``lineage-otel run`` has each Python process call as it starts."""
    with contained("starting"):
        instrument()


def running() -> Recorder | None:
    """The recorder, if anything has needed it yet."""
    return _recorder


def recorder() -> Recorder | None:
    """The recorder, started on first use; None when tracing is off."""
    global _recorder, _failed
    if _recorder is None and active:
        with _lock, contained("starting"):
            if _recorder is None and active and not _failed:
                _failed = True  # Until it has started, so that a failure is not tried on every call.
                from lineage_otel import shutdown
                from lineage_otel.recorder import start_recorder

                _recorder, _failed = start_recorder(_options, _inherited), False
                shutdown.watch(_stop)
    return _recorder


def _stop() -> None:
    global _recorder
    stopping, _recorder = _recorder, None
    if stopping is not None:
        with contained("shutting down"):
            stopping.close()


def _before_fork() -> None:
    _lock.acquire()
    if _recorder is not None:
        _recorder.before_fork()


def _after_fork() -> None:
    if _recorder is not None:
        _recorder.after_fork()
    _lock.release()


def _in_child() -> None:
    """The parent's runs and queues stay the parent's. Only what it knows of calls is kept."""
    global _recorder, _inherited, _lock
    _lock = _thread.RLock()
    with contained("forking"):
        from lineage_otel import shutdown

        shutdown.forked = True
        parents, _recorder = _recorder, None
        if parents is not None:
            _inherited = parents.abandon()

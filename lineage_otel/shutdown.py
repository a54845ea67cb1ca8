"""Flushes however the process ends, without changing how it ends."""

from __future__ import annotations

import atexit
import contextlib
import os
import signal
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import NoReturn

forked = False
inside = threading.local()
"""``inside.depth`` is above 0 while a thread is in the recorder, where it may hold our locks."""

_stop: Callable[[], None] | None = None
_real_exit = os._exit


def watch(stop: Callable[[], None]) -> None:
    global _stop, _real_exit
    _stop = stop
    # Registered last, so that it runs before the exit handler of the app's tracer provider.
    atexit.unregister(_finish)
    atexit.register(_finish)
    watch_sigterm()
    workers = sys.modules.get("multiprocessing")
    if (forked or (workers and workers.parent_process())) and os._exit is not _exit:
        _real_exit = os._exit
        os._exit = _exit  # Forked workers leave this way, which skips exit handlers.


def watch_sigterm() -> None:
    """Take SIGTERM only where it would kill the process outright. An app's handler leads to a normal exit."""
    if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        with contextlib.suppress(ValueError):  # Only the main thread may.
            signal.signal(signal.SIGTERM, _on_sigterm)


def _finish() -> None:
    if _stop is not None:
        _stop()


def _exit(status: int) -> NoReturn:
    try:
        if not getattr(inside, "depth", 0):
            _finish()
    finally:
        _real_exit(status)


def _on_sigterm(number: int, frame: FrameType | None) -> None:
    if signal.getsignal(number) is not _on_sigterm:
        return  # The app's own handler is passing the signal down, and decides what comes next.
    if getattr(inside, "depth", 0):
        inside.then = lambda: _on_sigterm(number, None)
        return
    signal.signal(number, signal.SIG_DFL)
    try:
        _finish()
    finally:
        os.kill(os.getpid(), number)


class critical:
    """Marks a thread as being in the recorder. A signal or a finalizer must not enter it a second time."""

    def __enter__(self) -> None:
        inside.depth = getattr(inside, "depth", 0) + 1

    def __exit__(self, *_: object) -> None:
        inside.depth -= 1
        if not inside.depth and (then := getattr(inside, "then", None)):
            inside.then = None
            then()


CRITICAL = critical()

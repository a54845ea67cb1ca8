"""The tracers that are compared. To add one, give it a function that starts it and an entry in TRACERS."""

import sys
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Tracer:
    start: Callable[[], Callable[[], object]]
    """Runs in the worker, where the ``OTEL_*`` variables are set. It returns the function that flushes."""
    python: str = sys.executable
    """The worker's interpreter, so that a tracer can have an environment of its own."""


def _bare():
    return lambda: None


def _lineage_otel():
    import lineage_otel

    lineage_otel.instrument()
    return lineage_otel.flush


BARE = "bare"
TRACERS = {
    BARE: Tracer(_bare),
    "lineage-otel": Tracer(_lineage_otel),
}

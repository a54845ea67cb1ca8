"""See why an LLM agent did what it did.

This module is imported by every Python process under ``lineage-otel run``, so each public name is
loaded on first use.
"""

from __future__ import annotations

__version__ = "0.1.0"

TYPE_CHECKING = False
if TYPE_CHECKING:
    from lineage_otel.ambient import session as session
    from lineage_otel.runtime import flush as flush
    from lineage_otel.runtime import instrument as instrument
    from lineage_otel.runtime import uninstrument as uninstrument

_HOMES = {
    "flush": "runtime",
    "instrument": "runtime",
    "session": "ambient",
    "uninstrument": "runtime",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = getattr(__import__(f"{__name__}.{_HOMES[name]}", fromlist=[name]), name)
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})

"""Getting bytes and tool events: HTTP taps, framework hooks and recordings."""

from __future__ import annotations

from lineage_otel.capture.patching import when_imported

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType

HOOKS = (
    ("httpx", "taps.httpx"),
    ("httpx2", "taps.httpx"),
    ("aiohttp", "taps.aiohttp"),
    ("urllib3", "taps.urllib3"),
)
"""A module of another project, and the module of ours whose ``install(module)`` hooks it."""


def install() -> None:
    for theirs, ours in HOOKS:
        when_imported(theirs, _installer(ours))


def _installer(ours: str) -> Callable[[ModuleType], None]:
    def hook(module: ModuleType) -> None:
        from lineage_otel.shutdown import watch_sigterm

        __import__(f"{__name__}.{ours}", fromlist=["install"]).install(module)
        watch_sigterm()  # Imports run in the main thread, which the first model call may not.

    return hook

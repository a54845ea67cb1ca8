"""What the surrounding code says about a model call: its session, and the tool that it is made in."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING

from lineage_otel import runtime
from lineage_otel.guard import contained

if TYPE_CHECKING:
    from lineage_otel.records import Tool


class Scope:
    """A ``session()`` block or a framework's run. Runs that start in it close when it ends."""

    __slots__ = ("agent", "ended", "outer", "session_id", "tool", "user")

    def __init__(
        self, session_id: str | None = None, user: str | None = None, agent: str | None = None
    ) -> None:
        self.outer = outer = current_scope()
        self.tool = current_tool()
        self.session_id: str | None = session_id or (outer.session_id if outer else None)
        self.user: str | None = user or (outer.user if outer else None)
        self.agent: str | None = agent
        self.ended = False

    def agent_in(self, tool: Tool | None) -> str | None:
        """The agent's name. It does not pass down to subagents, and the outermost name wins."""
        if self.tool is not tool:
            return None
        return (self.outer and self.outer.agent_in(tool)) or self.agent

    def end(self) -> None:
        self.ended = True
        if (recorder := runtime.running()) is not None:
            with contained("closing a run"):
                recorder.end_scope(self)


scope: ContextVar[Scope | None] = ContextVar("lineage_otel.scope", default=None)


def current_scope() -> Scope | None:
    found = scope.get()
    while found is not None and found.ended:  # A task can outlive the block that it was started in.
        found = found.outer
    return found


def current_tool() -> Tool | None:
    return None


@contextlib.contextmanager
def session(
    session_id: str | None = None, *, user: str | None = None, agent: str | None = None
) -> Iterator[None]:
    """Put the model calls made in this block in a session, and close their runs when it ends.

    Args:
        session_id: What viewers group by. Without it, that of an enclosing block holds, or one is derived.
        user: Goes out as ``user.id``.
        agent: Names the ``invoke_agent`` spans.
    """
    block = Scope(_label(session_id), _label(user), _label(agent))
    token = scope.set(block)
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):  # A generator can be closed in another context.
            scope.reset(token)
        block.end()


def _label(value: object) -> str | None:
    return None if value is None else str(value).encode("utf-8", "replace").decode()

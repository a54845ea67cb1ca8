"""An HTTP request in the form that every tap, the gateway and import give to the pipeline."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple


class Outgoing(NamedTuple):
    """A request as it is sent. Nothing of its URL or headers is recorded but the host and port."""

    url: str
    headers: Mapping[str, str]
    """The request's headers. The mapping must find each by its lower-case name."""
    body: bytes
    add_header: Callable[[str, str], None] | None = None
    method: str = "POST"
    holds_body: bool = False
    """The HTTP library keeps the body for as long as the response, so keeping it too takes no memory."""

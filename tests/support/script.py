"""What a scripted provider is told to say, whatever the wire format."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

ANSWERING_MODEL = "scripted-2026-01-01"


@dataclass
class Call:
    name: str
    arguments: dict = field(default_factory=dict)
    id: str | None = None
    """None gets a unique ID."""


@dataclass
class Turn:
    """One reply, and how it is delivered."""

    text: str = ""
    calls: list[Call] = field(default_factory=list)
    reasoning: str = ""
    input_tokens: int = 100
    """Including the cached ones."""
    cached_tokens: int = 40
    output_tokens: int = 20
    reasoning_tokens: int = 5
    pieces: int = 2
    """How many fragments a stream makes of each text and each call's arguments."""
    status: int = 200
    """Any other status is sent with the format's error body, which quotes ``text``."""
    cut_after: int | None = None
    """Drop the connection after this many chunks."""
    error_after: int | None = None
    """Send the format's error event after this many chunks, and end the stream there."""
    gate: Callable[[int], Any] | None = None
    """Called with each chunk's index before it is sent; it may block."""

    def split(self, text):
        count = min(self.pieces, len(text))
        return [text[len(text) * i // count : len(text) * (i + 1) // count] for i in range(count)]


@dataclass
class Request:
    """A request as the provider got it."""

    path: str
    headers: dict[str, str]
    """Names are in lower case."""
    raw: bytes
    body: Any = None
    format: str | None = None
    step: int = 0
    """How many replies precede it in its conversation, those that only the provider remembers included."""
    sent: bytes = b""
    """The body of our reply so far, before compression."""


def by_step(turns):
    """A script that gives each conversation the same turns, however their requests interleave."""
    return lambda request: turns[request.step % len(turns)]


def weather_turns(prefix="call"):
    """Two parallel calls, then a third, then an answer. The IDs are PREFIX_a, PREFIX_b and PREFIX_c."""
    return [
        Turn(
            calls=[
                Call("weather", {"city": "Oslo"}, f"{prefix}_a"),
                Call("weather", {"city": "Rome"}, f"{prefix}_b"),
            ]
        ),
        Turn(calls=[Call("forecast", {"city": "Rome"}, f"{prefix}_c")]),
        Turn("Rome is warmer."),
    ]


def sse(data, event=None):
    """One server-sent event."""
    head = f"event: {event}\n" if event else ""
    return f"{head}data: {data if isinstance(data, str) else json.dumps(data)}\n\n".encode()

"""Cut a streamed body into frames. All of it works on bytes, so a split character does no harm."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

Sink = Callable[[bytes, bytes], bool]
"""Takes a frame's name and data, and says whether the data was whole."""

SNIFF_BYTES = 12
"""How much of a body it takes to tell its framing."""

_FIELDS = (b"data:", b"event:", b"id:", b"retry:", b":")


class Framer(Protocol):
    def feed(self, chunk: bytes) -> None: ...

    def close(self) -> None: ...


def sniff(head: bytes, content_type: str, sink: Sink) -> Framer | None:
    """The bytes decide, as servers mislabel both streams and the errors that they send instead."""
    if head.startswith(_FIELDS) or ("event-stream" in content_type and head[:1] not in b"{[<"):
        return ServerSentEvents(sink)
    return None


class ServerSentEvents:
    """Hands on each data line at once: some servers send no blank line, and some clients await none.

    Lines that are not whole alone are joined at the end of their event, as the standard has it.
    """

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._partial = bytearray()
        self._after_cr = False
        self._name = b""
        self._data: list[bytes] = []

    def feed(self, chunk: bytes) -> None:
        if self._after_cr and chunk:
            self._after_cr = False
            chunk = chunk.removeprefix(b"\n")
        if not chunk:
            return
        lines = chunk.splitlines()  # On bytes, this splits at CR and LF only.
        rest = None
        if chunk[-1] == 13:
            self._after_cr = True
        elif chunk[-1] != 10:
            rest = lines.pop()
        if self._partial and lines:
            lines[0] = bytes(self._partial) + lines[0]
            self._partial.clear()
        if rest:
            self._partial += rest
        for line in lines:
            if not line:
                if self._data:
                    self._join()
                self._name = b""
            elif line[:5] == b"data:":
                if self._data or not self._sink(self._name, line[5:]):
                    self._data.append(line[5:])
            elif line[:6] == b"event:":
                self._name = line[6:].strip()
            elif line[:1] == b"{":  # A bare error, written into a stream that had begun.
                self._sink(self._name, line)

    def close(self) -> None:
        self.feed(b"\n\n\n")

    def _join(self) -> None:
        lines, self._data = self._data, []
        if len(lines) > 1 and not self._sink(self._name, b"\n".join(lines)):
            for line in lines[1:]:
                self._sink(self._name, line)

"""httpx and httpx2.

The tap is on the client rather than on a transport, so it also sees custom and aiohttp transports. It
copies the reply's raw bytes, which every way of reading a response goes through.
"""

from __future__ import annotations

import functools
from collections.abc import AsyncIterator, Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Any

from lineage_otel.capture.taps import asend, is_candidate, send
from lineage_otel.pipeline.outgoing import Outgoing
from lineage_otel.util.patching import patch

if TYPE_CHECKING:
    from lineage_otel.pipeline.exchange import Exchange


def install(httpx: ModuleType) -> None:
    # httpx checks the type of a response's stream, and each of the two libraries has its own.
    sync_stream = type("SyncStream", (_SyncStream, httpx.SyncByteStream), {})
    async_stream = type("AsyncStream", (_AsyncStream, httpx.AsyncByteStream), {})

    def wrap(original: Any) -> Any:
        def traced(client: Any, request: Any) -> Any:
            if not is_candidate(request.method, request.url.path):
                return original(client, request)
            watch = functools.partial(_watch, sync_stream)
            return send(lambda: _describe(request), lambda: original(client, request), watch)

        return traced

    def wrap_async(original: Any) -> Any:
        async def traced(client: Any, request: Any) -> Any:
            if not is_candidate(request.method, request.url.path):
                return await original(client, request)
            watch = functools.partial(_watch, async_stream)
            return await asend(lambda: _describe(request), lambda: original(client, request), watch)

        return traced

    patch(httpx.Client, "_send_single_request", wrap)
    patch(httpx.AsyncClient, "_send_single_request", wrap_async)


def _describe(request: Any) -> Outgoing | None:
    # A redirected request has no ``_content``, but its stream holds the bytes. Any other kind of stream can
    # be read only once, so it is left alone.
    body = getattr(request, "_content", None) or getattr(request.stream, "_stream", None)
    if not isinstance(body, bytes):
        return None
    headers = request.headers
    return Outgoing(
        str(request.url), _plain(headers), body, headers.__setitem__, request.method, holds_body=True
    )


def _plain(headers: Any) -> dict[str, str]:
    """httpx's headers as a dict with lower-case names.

    Copying them all costs less than one look-up of a missing name in httpx's own class.
    """
    return {name.lower().decode("latin-1"): value.decode("latin-1") for name, value in headers.raw}


def _watch(stream_type: Any, response: Any, exchange: Exchange) -> None:
    if hasattr(response, "_content"):  # A mock or caching transport has read it already.
        exchange.respond(response.status_code, _plain(response.headers), decoded=True)
        exchange.feed(response.content)
        exchange.finish()
    else:
        exchange.respond(response.status_code, _plain(response.headers))
        response.stream = stream_type(response.stream, exchange)
        exchange.finish_with(response.stream)


class _Stream:
    def __init__(self, stream: Any, exchange: Exchange) -> None:
        self._tapped = stream
        self._exchange = exchange

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_tapped"), name)


class _SyncStream(_Stream):
    def __iter__(self) -> Iterator[bytes]:
        return self._exchange.tee(self._tapped, self)

    def close(self) -> None:
        try:
            self._tapped.close()
        finally:
            self._exchange.finish()


class _AsyncStream(_Stream):
    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._exchange.atee(self._tapped, self)

    async def aclose(self) -> None:
        self._exchange.finish()
        await self._tapped.aclose()

"""Turns an outgoing request into an exchange: reads it, correlates it, and commits what it has ended."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING
from urllib.parse import SplitResult, unquote, urlsplit

from msgspec.structs import replace

from lineage_otel import wire
from lineage_otel.correlate.correlator import Correlator
from lineage_otel.correlate.in_flight import InFlightCall, QueuedCall
from lineage_otel.correlate.origin import Origin
from lineage_otel.model.index import RecordUpdate
from lineage_otel.model.messages import Request
from lineage_otel.pipeline.background import follow_up_request, request_for_stray
from lineage_otel.pipeline.exchange import Exchange, RecordSink
from lineage_otel.util.guard import contained
from lineage_otel.util.jsonio import TooDeep, clean_text
from lineage_otel.util.reentry import reentry_guard
from lineage_otel.wire.providers import provider_name
from lineage_otel.wire.request import read_request

if TYPE_CHECKING:
    from lineage_otel.pipeline.outgoing import Outgoing


def begin_exchange(
    sink: RecordSink, outgoing: Outgoing, origin: Origin, owner: object = None
) -> Exchange | None:
    """Correlate a request, or return None if it is no model call."""
    url = urlsplit(outgoing.url)
    path = unquote(url.path)
    request = None
    if outgoing.method == "POST" and (codec := wire.route(path)) is not None:
        encoding, limit = outgoing.headers.get("content-encoding", ""), sink.settings.max_body_bytes
        request = read_request(codec, path, outgoing.body, encoding=encoding, limit=limit)
    elif (target := wire.follow_up(outgoing.method, path)) is not None:
        format, response_id = target
        with reentry_guard():
            if (queued := sink.correlator.queued.get(response_id)) is not None:
                return _follow_up(sink, queued, outgoing, owner)
            request = request_for_stray(sink.correlator.index, format, response_id)
    if request is None:
        return None
    origin.host, origin.port = _address(url.scheme, url.netloc.rpartition("@")[2])
    origin.provider = provider_name(origin.host, request.format)
    if origin.describe is not None:
        with contained("reading a client's hints"):
            origin.describe(request, origin)
    exchange = None
    with reentry_guard():
        try:
            in_flight, updates = _correlate(sink.correlator, request, origin)
            exchange = Exchange(sink, request, in_flight, outgoing)
            if owner is not None:
                exchange.finish_with(owner)
            sink.exchanges.add(exchange)
            sink.commit(updates)
        except BaseException as error:
            if exchange is not None and exchange in sink.exchanges:
                exchange.finish(error)
            else:  # Nobody will finish it, so its run must not wait for it.
                sink.correlator.runs.release(origin)
            raise
    return exchange


@functools.lru_cache(maxsize=64)
def _address(scheme: str, host_and_port: str) -> tuple[str | None, int]:
    url = SplitResult(scheme, host_and_port, "", "", "")
    return url.hostname and clean_text(url.hostname), url.port or (443 if scheme == "https" else 80)


def _follow_up(sink: RecordSink, queued: QueuedCall, outgoing: Outgoing, owner: object) -> Exchange:
    exchange = Exchange(sink, follow_up_request(queued.in_flight.record), queued.in_flight, outgoing, queued)
    if owner is not None:
        exchange.finish_with(owner)
    sink.exchanges.add(exchange)
    return exchange


def _correlate(
    correlator: Correlator, request: Request, origin: Origin
) -> tuple[InFlightCall, list[RecordUpdate]]:
    try:
        return correlator.begin(request, origin)
    except (TooDeep, RecursionError):
        return correlator.begin(
            replace(request, items=(), system=b"", tools=b"", unread=str(TooDeep())), origin
        )

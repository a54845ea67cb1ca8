"""What a receiver took, as a Collector's file exporter would have written it."""

import base64
import json

from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


def _hex_ids(members):
    ids = ("traceId", "spanId", "parentSpanId")
    return {key: base64.b64decode(value).hex() if key in ids else value for key, value in members.items()}


def json_lines(receiver):
    """One line for each span."""
    lines = []
    for export in receiver.exports:
        if export.signal == "traces":
            request = MessageToDict(
                ExportTraceServiceRequest.FromString(export.body), use_integers_for_enums=True
            )
            for resource in json.loads(json.dumps(request), object_hook=_hex_ids)["resourceSpans"]:
                for scope in resource["scopeSpans"]:
                    for span in scope["spans"]:
                        alone = {**resource, "scopeSpans": [{**scope, "spans": [span]}]}
                        lines.append(json.dumps({"resourceSpans": [alone]}))
    return lines


def write_json_lines(receiver, path):
    path.write_text("".join(f"{line}\n" for line in json_lines(receiver)))
    return path

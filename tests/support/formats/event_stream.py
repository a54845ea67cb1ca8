"""The binary framing of Bedrock's streams."""

import json
import struct
import zlib

CONTENT_TYPE = "application/vnd.amazon.eventstream"


def event(kind, payload):
    return _frame({":message-type": "event", ":event-type": kind}, payload)


def exception(kind, message):
    return _frame({":message-type": "exception", ":exception-type": kind}, {"message": message})


def _frame(headers, payload):
    head = b"".join(
        struct.pack("B", len(name)) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in {**headers, ":content-type": "application/json"}.items()
    )
    body = json.dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(head) + len(body), len(head))
    return _checked(_checked(prelude) + head + body)


def _checked(data):
    return data + struct.pack(">I", zlib.crc32(data))

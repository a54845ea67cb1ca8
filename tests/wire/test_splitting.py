"""Generated streams of every format, cut at generated places."""

import json
from itertools import cycle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lineage_otel.model.messages import Call, Reasoning, Text, Usage
from tests.wire.streams import STREAMS, read, reader
from tests.wire.test_reply import PACKERS

texts = st.text('a{}[]"\\\r\n :é\u2028😀\0', min_size=1, max_size=8)
arguments = st.dictionaries(texts, texts | st.integers(-9, 9) | st.lists(texts, max_size=2), max_size=2)


def split(body, sizes):
    at = 0
    for size in cycle(sizes):
        if at >= len(body):
            return
        yield body[at : at + size]
        at += size


@pytest.mark.parametrize("name", STREAMS)
@settings(derandomize=True, deadline=None, max_examples=25, database=None)
@given(
    thought=texts,
    said=st.lists(texts, min_size=1, max_size=3),
    asked=st.lists(arguments, max_size=3),
    encoding=st.sampled_from(list(PACKERS)),
    sizes=st.lists(st.integers(1, 60), min_size=1, max_size=4),
    kept=st.floats(0, 1),
)
def test_a_stream_gives_the_same_reply_however_it_is_split(name, thought, said, asked, encoding, sizes, kept):
    path, content_type, events, framing = STREAMS[name]
    calls = [(f"c{at}", "f", value) for at, value in enumerate(asked)]
    body = PACKERS[encoding](framing(list(events(thought, said, calls))))
    options = {"content_type": content_type, "encoding": encoding}

    found = reader(path, **options)
    for piece in split(body, sizes):
        found.feed(piece)
    reply = found.finish()
    assert reply == read(path, [body], **options)
    assert reply.message.parts == [Reasoning(thought), Text("".join(said)), *(Call(*call) for call in calls)]
    assert (reply.usage, reply.complete, found.streamed, found.ready) == (Usage(7, 2), True, True, len(calls))

    cut = body[: int(len(body) * kept)]
    assert read(path, split(cut, sizes), **options) == read(path, [cut], **options)


@pytest.mark.parametrize("name", ["responses", "messages"])
def test_named_deltas_are_buffered_and_read_as_if_they_had_no_name(name):
    path, content_type, events, _ = STREAMS[name]
    eager, lazy = (reader(path, content_type) for _ in range(2))
    buffered = 0
    for event in events("Hm.", ["a", 'é"'] * 100, [("c0", "f", {"n": 1}), ("c1", "f", {"n": 2})]):
        data = b"data: %b\n\n" % json.dumps(event).encode()
        chunk = b"event: %b\n%b" % (event["type"].encode(), data)
        eager.feed(data)
        buffered += lazy.buffer(chunk) or bool(lazy.feed(chunk))
        assert (lazy.ready, lazy.done) == (eager.ready, eager.done)
    assert buffered > 190 and lazy.finish() == eager.finish()

"""Assertions that many tests make."""


def assert_weather_trace(spans, prefix="call", capture="inferred"):
    """The spans are exactly those of ``weather_turns(prefix)``: one trace, with every link and no other."""
    a, b, c = (f"{prefix}_{letter}" for letter in "abc")
    assert (len(spans.runs), len(spans.interceptions), len(spans.tools)) == (1, 3, 3), spans
    [run], (first, second, third) = spans.runs, spans.interceptions
    for span in [*spans.interceptions, *spans.tools]:
        assert (span.trace_id, span.parent_span_id) == (run.trace_id, run.span_id)
        assert span["session.id"] == run["session.id"]
        assert run.start <= span.start <= span.end <= run.end

    assert first.linked("parent") == first.linked("consumed") == []
    assert [span["lineage.depth"] for span in spans.interceptions] == [0, 1, 2]
    assert not third.get("lineage.issued_tool_call_ids")
    assert not run.get("lineage.pending_tool_call_ids")
    for issuer, call_ids, consumer in ((first, [a, b], second), (second, [c], third)):
        tools = [spans.tool(call_id) for call_id in call_ids]
        assert issuer["lineage.issued_tool_call_ids"] == call_ids
        assert consumer["lineage.correlating_tool_call_ids"] == call_ids
        assert not consumer.get("lineage.unmatched_tool_call_ids")
        [parent] = [link for link in consumer.links if link.relation == "parent"]
        assert (parent.trace_id, parent.span_id) == (issuer.trace_id, issuer.span_id)
        assert parent.attributes["lineage.tool_call_ids"] == call_ids
        assert sorted(consumer.linked("consumed")) == sorted(tool.span_id for tool in tools)
        for span in [consumer, *tools]:
            assert span["lineage.parent_interception.trace_id"] == issuer.trace_id
            assert span["lineage.parent_interception.span_id"] == issuer.span_id
        for tool in tools:
            assert tool.linked("issued_by") == [issuer.span_id]
            assert tool["lineage.tool.capture"] == capture

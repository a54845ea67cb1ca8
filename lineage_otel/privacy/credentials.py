"""Clears a record of the credentials in its media's URLs, its tool definitions and its tools' errors.

This comes after correlation, because the hashes of messages cover what was on the wire. Nothing is changed
in place: the correlator still holds the same messages.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from lineage_otel.model.failure_texts import read_outcome
from lineage_otel.model.messages import Call, Media, Message, Native, Part, ProviderCall, Reasoning, Text
from lineage_otel.model.records import Interception, Record, Tool
from lineage_otel.privacy.secrets import cleared_error, scrub
from lineage_otel.util import jsonio, urls
from lineage_otel.util.shared_list import SharedList, once_per_list

_MEDIA_TYPE = re.compile(
    r"(input_|output_)?(image|audio|video|document|file)(.url)?|media|computer_screenshot|resource_link"
)
_MEDIA_NAME = re.compile(r"(image|audio|video|document|file)_?ur[li]s?", re.I)
_MIME_NAMES = frozenset({"mime_type", "mimeType", "media_type"})
_PROSE = frozenset({"text", "description", "parameters", "input_schema", "output_schema", "function"})
_READS_AS_ERROR = re.compile(r"\W{0,4}(?i:(an |tool )?error\b|traceback \()|[\w.]{0,80}(Error|Exception)[:(]")
_NOTHING_TO_CLEAR = frozenset({Text, Call, Reasoning})
"""The kinds of part that stay as they are, outside a tool's result."""
_MAY_HOLD_URL = re.compile(rb":(?:/|\\|(?<=jdbc:)|(?<=sip:)|(?<=sips:))")


def without_credentials(record: Record) -> Record:
    """The record itself if it has nothing to clear, and else a copy.

    If a message or a result changes, the copy has ``redacted`` in ``withheld``: it is not what the model saw.
    """
    if record.error is not None and (error := scrub(record.error, ())) != record.error:
        record = replace(record, error=error)
    if isinstance(record, Interception):
        return _interception(record)
    if isinstance(record, Tool) and record.result is not None:
        result = _result(record.result, record.error is not None)
        if result is not record.result and result != record.result:
            return _marked(replace(record, result=result))
    return record


def _marked(copy: Record) -> Record:
    if "redacted" not in copy.withheld:
        copy.withheld = [*copy.withheld, "redacted"]
    return copy


def _interception(record: Interception) -> Record:
    if record.tools and (tools := _cleared_tools(record.tools)) is not None:
        record = replace(record, tools=tools)
    changes: dict[str, Any] = {}
    for name in ("system", "messages", "alternatives"):
        if (messages := getattr(record, name)) and (cleared := list(map(_message, messages))) != messages:
            changes[name] = cleared
    if record.output is not None and (output := _message(record.output)) is not record.output:
        changes["output"] = output
    return _marked(replace(record, **changes)) if changes else record


@once_per_list
def _cleared_tools(tools: list[dict[str, Any]]) -> list[dict[str, Any]] | None:
    """None if there is nothing to clear."""
    return SharedList(_definition(tools)) if _may_hold_url(tools) else None


def _message(message: Message) -> Message:
    is_result = message.role == "tool"
    if not is_result and _NOTHING_TO_CLEAR.issuperset(map(type, message.parts)):
        return message
    failed = message.is_error or message.outcome in ("error", "timeout")
    parts = [_part(part, is_result, failed) for part in message.parts]
    return message if parts == message.parts else replace(message, parts=parts)


def _part(part: Part, is_result: bool, failed: bool) -> Part:
    if type(part) is Text:
        return Text(_result(part.text, failed)) if is_result else part
    if type(part) is Media:
        return replace(part, url=urls.cleared_url(part.url)) if part.url else part
    if type(part) is Native:
        return replace(part, block=_block(part.block, failed))
    if type(part) is ProviderCall:
        return replace(part, result=_result(part.result, part.is_error))
    return part


def _result(value: Any, failed: bool) -> Any:
    """Clear a tool's result. Some formats have no flag for a failure, so its wording counts as one."""
    if isinstance(value, str):
        if failed or _READS_AS_ERROR.match(value) or _says_it_failed(value):
            return cleared_error(value)
        # The result of a search for tools is their definitions, as text.
        is_definitions = value.startswith("[{") and '"type":"mcp"' in value
        return urls.cleared_text(value, anchors=True) if is_definitions else value
    if failed:
        return _each_text(value, cleared_error)
    return _media(value, False) if _may_hold_url(value) else value


def _says_it_failed(text: str) -> bool:
    return (reading := read_outcome(text)) is not None and reading.outcome != "ok"


def _block(block: Any, failed: bool) -> Any:
    """Clear a provider's own block. Its shape is unknown, so any URL in it may be that of media."""
    if isinstance(block, dict) and (failed or block.get("is_error") or block.get("error")):
        block = _each_text(block, cleared_error)
    return _media(block, True) if _may_hold_url(block) else block


def _media(value: Any, is_media: bool) -> Any:
    if isinstance(value, str):
        return urls.cleared_url(value) if is_media and urls.is_url(value) else value
    if isinstance(value, list):
        return [_media(item, is_media) for item in value]
    if not isinstance(value, dict):
        return value
    kind = value.get("type")
    if kind == "mcp":
        return _definition(value)
    is_media = (
        is_media
        or (isinstance(kind, str) and (kind == "native" or _MEDIA_TYPE.fullmatch(kind) is not None))
        or not _MIME_NAMES.isdisjoint(value)
    )
    cleared = {}
    for name, item in value.items():
        if name == "tools" and is_media:
            cleared[name] = _definition(item)
        elif name == "text" and isinstance(item, str):
            cleared[name] = item
        else:
            cleared[name] = _media(item, is_media or _MEDIA_NAME.fullmatch(name) is not None)
    return cleared


def _definition(value: Any, is_prose: bool = False) -> Any:
    """Clear tool definitions. A URL that is a setting keeps only its origin, as a path can hold a key."""
    if isinstance(value, str):
        is_setting = not is_prose and urls.is_url(value) and " " not in value
        return urls.origin(value) if is_setting else urls.cleared_text(value, anchors=True)
    if isinstance(value, list):
        return [_definition(item, is_prose) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        _definition(name, True): item
        if _is_pattern(name, item)
        else _definition(item, is_prose or name in _PROSE)
        for name, item in value.items()
    }


def _is_pattern(name: str, value: Any) -> bool:
    """Whether this is a schema's regular expression, in which a ``?`` starts no query."""
    return name == "pattern" and isinstance(value, str) and (value.startswith("^") or "\\." in value)


def _may_hold_url(value: Any) -> bool:
    return _MAY_HOLD_URL.search(jsonio.encode(value)) is not None


def _each_text(value: Any, clear: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {clear(name): _each_text(item, clear) for name, item in value.items()}
    if isinstance(value, list):
        return [_each_text(item, clear) for item in value]
    return clear(value) if isinstance(value, str) else value

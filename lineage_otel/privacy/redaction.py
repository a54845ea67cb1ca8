"""The app's redactors. They change what is recorded, and never what the app or the model sees."""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple, get_args

from msgspec.structs import replace
from xxhash import xxh3_128_intdigest

from lineage_otel.model.messages import Call, Failure, Message, Native, Part, ProviderCall, Reasoning, Text
from lineage_otel.model.records import ArgumentSource, Interception, Record, Run, Tool
from lineage_otel.privacy.hiding import REDACTED
from lineage_otel.util import jsonio
from lineage_otel.util.guard import warn_once
from lineage_otel.util.interruptions import reraise_interruption
from lineage_otel.util.recent import RecentCache
from lineage_otel.util.reentry import in_redactor

Kind = Literal["messages", "arguments", "results", "annotations"]


class _Redactor(NamedTuple):
    function: Callable[[Any], Any]
    kinds: frozenset[str]
    whole: bool
    results: RecentCache[int, bytes] | None
    """With ``cache``, what it has made of a value, as JSON, by the value's digest."""


_redactors: dict[str, _Redactor] = {}
_RESULTS_BYTES = 4 << 20
_UNCHANGED = b"="
"""In place of a result that is the same as the value. It is no JSON."""


def add_redactor(
    name: str,
    redactor: Callable[[Any], Any],
    *,
    applies_to: Kind | Iterable[Kind] = ("messages", "arguments", "results"),
    whole: bool = False,
    cache: bool = False,
) -> None:
    """Have ``redactor(text)`` replace each string of these kinds of content before it is recorded.

    With ``whole``, it gets a copy of each value as a whole instead: a text, or any JSON value. If it raises,
    that value is dropped.

    With ``cache``, its latest results are reused for equal values. Use that only if a result depends on
    nothing but the value.

    Raises:
        ValueError: The name is taken, or a kind is unknown.
    """
    kinds = frozenset([applies_to] if isinstance(applies_to, str) else applies_to)
    if unknown := kinds - set(get_args(Kind)):
        raise ValueError(f"a redactor applies to {', '.join(get_args(Kind))}; not to {min(unknown)!r}")
    if not callable(redactor):
        raise TypeError(f"the redactor {name!r} is not callable")
    entry = _Redactor(redactor, kinds, whole, RecentCache(_RESULTS_BYTES) if cache else None)
    if _redactors.setdefault(name, entry) is not entry:
        raise ValueError(f"a redactor named {name!r} is already registered")


def remove_redactor(name: str) -> bool:
    """Remove a redactor, and say whether there was one."""
    return _redactors.pop(name, None) is not None


def redact(record: Record) -> Record:
    """Apply the redactors. If they change anything, return a copy with ``redacted`` in ``withheld``."""
    if not _redactors:
        return record
    return contextvars.copy_context().run(_redacted, record)


def redacted_source(source: ArgumentSource) -> ArgumentSource:
    """A redactor could miss a secret that an excerpt cuts in two, so the excerpt becomes only the value."""
    if not _redactors or source.excerpt is None:
        return source

    def excerpt() -> str:
        in_redactor.set(True)
        return _text(str(source.value), "messages", "arguments", "results")

    return replace(source, excerpt=contextvars.copy_context().run(excerpt))


def _redacted(record: Record) -> Record:
    in_redactor.set(True)  # In a copy of the context, so nothing has to be reset.
    copy = replace(record)
    if record.error is not None:
        kind = "results" if isinstance(record, Tool) else "messages"
        copy.error = Failure(record.error.type, _text(record.error.message, kind))
    if isinstance(copy, Interception):
        copy.system = copy.system and [_message(message) for message in copy.system]
        copy.messages = [_message(message) for message in copy.messages]
        copy.output = copy.output and _message(copy.output)
        copy.alternatives = [_message(message) for message in copy.alternatives]
    elif isinstance(copy, Run):
        copy.prompt, copy.answer = (text and _text(text, "messages") for text in (copy.prompt, copy.answer))
    else:
        copy.arguments = _value(copy.arguments, "arguments")
        copy.original_arguments = _value(copy.original_arguments, "arguments")
        copy.result = _value(copy.result, "results")
        copy.marks = [replace(mark, data=_value(mark.data, "results")) for mark in copy.marks]
        copy.annotation = _value(copy.annotation, "annotations")
        copy.sources = copy.sources and [
            replace(each, path=_text(each.path, "arguments"), source_path=_value(each.source_path, "results"))
            for each in copy.sources
        ]
    if copy == record:
        return record
    copy.withheld = [*(reason for reason in copy.withheld if reason != "redacted"), "redacted"]
    return copy


def _message(message: Message) -> Message:
    kinds = ("messages", "results") if message.role == "tool" else ("messages",)
    return replace(message, parts=[_part(part, kinds) for part in message.parts])


def _part(part: Part, kinds: tuple[str, ...]) -> Part:
    if isinstance(part, Text):
        return Text(_text(part.text, *kinds), part.aside)
    if isinstance(part, Reasoning):
        text = _text(part.text, *kinds)
        return part if text == part.text else Reasoning(text)  # The signed block holds the text as well.
    if isinstance(part, Call):
        arguments = (
            _text(part.arguments, "arguments") if part.unparsed else _value(part.arguments, "arguments")
        )
        return replace(part, arguments=arguments)
    if isinstance(part, ProviderCall):
        return replace(
            part, arguments=_value(part.arguments, "arguments"), result=_value(part.result, "results")
        )
    return replace(part, block=_value(part.block, *kinds)) if isinstance(part, Native) else part


def _text(text: str, *kinds: str) -> str:
    value = _value(text, *kinds) if text else text
    return value if isinstance(value, str) else REDACTED if value is None else jsonio.dumps(value)


def _value(value: Any, *kinds: str) -> Any:
    for name, redactor in list(_redactors.items()):
        if value is None or redactor.kinds.isdisjoint(kinds):
            continue
        try:
            value = _apply(redactor, value)
        except Exception as error:
            reraise_interruption(error)
            problem = type(error).__name__  # Its text may quote the content.
            warn_once(f"redactor {name}", f"the redactor {name!r} failed ({problem}), so content was dropped")
            return None
    return value


def _apply(redactor: _Redactor, value: Any) -> Any:
    if redactor.results is None:
        return jsonio.loads(_result(redactor, value))
    key = xxh3_128_intdigest(data := jsonio.encode(value))
    if (result := redactor.results.get(key)) is None:
        result = _result(redactor, value)
        result = _UNCHANGED if result == data else result
    redactor.results.put(key, result, len(result))
    return value if result == _UNCHANGED else jsonio.loads(result)


def _result(redactor: _Redactor, value: Any) -> bytes:
    """What a redactor makes of a value, as JSON."""
    if redactor.whole:
        value = redactor.function(jsonio.loads(jsonio.encode(value)))
    else:
        value = _each_string(value, redactor.function)
    return jsonio.encode(jsonio.clean(value))


def _parsed(text: str) -> Any:
    try:
        return jsonio.loads(text)
    except ValueError as error:
        reraise_interruption(error)
        return None


def _each_string(value: Any, function: Callable[[str], Any]) -> Any:
    if isinstance(value, str):
        if "\\" in value and value[:1] in '{["':  # JSON's escapes would hide a name from a redactor.
            inner = _parsed(value)
            if (redacted := _each_string(inner, function)) != inner:
                value = jsonio.dumps(redacted)
        return function(value)
    if isinstance(value, dict):
        return {function(key): _each_string(item, function) for key, item in value.items()}
    return [_each_string(item, function) for item in value] if isinstance(value, list) else value

"""Small readers that all formats share. Each accepts JSON of any shape, and reads what it can."""

from __future__ import annotations

import binascii
import hashlib
import re
from collections.abc import Callable
from itertools import groupby
from typing import Any, Literal

from lineage_otel.model.messages import Call, Failure, Media, Native, Part, Text, Usage
from lineage_otel.util import jsonio
from lineage_otel.util.interruptions import reraise_interruption
from lineage_otel.wire.budget import PART, spend, spend_on_text

Json = dict[str, Any]

_MAX_ERROR_TEXT = 4000
_MAX_ERROR_TYPE = 80
_SHORT_ARGUMENTS = 256
_MAX_NAME = 100
_PERCENT_SLICE = re.compile(r".{1,65536}[^%]{0,2}", re.DOTALL)
"""A piece of percent-encoded text that does not end inside an escape."""
_ORDINARY_TIERS = frozenset(
    {"", "auto", "default", "standard", "on_demand", "global", "not_available", "unspecified"}
)
_PLAIN_USAGE = frozenset(
    {"prompt_tokens", "completion_tokens", "input_tokens", "output_tokens", "total_tokens"}
)
_URL_SAFE = str.maketrans("-_", "+/")
_WORD_START = re.compile(r"(?<=[a-z0-9])(?=[A-Z])")


def obj(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def objects(value: Any) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def string(value: Any) -> str:
    return value if isinstance(value, str) else ""


def label(value: Any) -> str | None:
    """An ID or a name: None when absent or blank. A few servers number their IDs."""
    if isinstance(value, str):
        return value if value.strip() else None
    return str(value) if type(value) is int else None


def count(*candidates: Any) -> int | None:
    """The first candidate that is a token count."""
    for value in candidates:
        if type(value) in (int, float) and 0 <= value < 2**53:
            return int(value)
    return None


def tokens(*candidates: Any) -> int | None:
    """Like ``count``, for one count under several names. Some servers send 0 under the unused ones."""
    return count(*filter(None, candidates), *candidates)


def is_used(value: Any, depth: int = 4) -> bool:
    """Whether a member holds anything. Some servers send every member, and leave the unused ones empty."""
    if not value or not depth or not isinstance(value, (dict, list)):
        return bool(value)
    return any(is_used(item, depth - 1) for item in (value.values() if isinstance(value, dict) else value))


def used_member(holder: Json, *names: str) -> Any:
    """The first of these members that holds anything, or else the first that is there."""
    found = [holder[name] for name in names if holder.get(name) is not None]
    if len(found) > 1:
        return next(filter(is_used, found), found[0])
    return found[0] if found else None


def present(value: Any) -> Json:
    """An object without its null members, so that merging it into an earlier version erases nothing."""
    return {key: item for key, item in obj(value).items() if item is not None}


def snake_case(value: Any) -> Json:
    """An object's members that are not null, under snake_case names. Their values stay as they are."""
    return {
        _WORD_START.sub("_", key).lower() if len(key) <= _MAX_NAME else key: item
        for key, item in present(value).items()
    }


def standard_base64(text: str) -> str:
    """Normalise base64 to the standard alphabet and padding, so that equal bytes compare equal."""
    text = text.translate(_URL_SAFE).rstrip("=")
    return text + "=" * (-len(text) % 4)


def join_texts(parts: list[Part]) -> list[Part]:
    """Merge adjacent text parts. A model's prose is split wherever a chunk or a citation ends."""
    if len(parts) < 2:
        return parts
    joined: list[Part] = []
    for _, group in groupby(parts, lambda part: part.aside if type(part) is Text else False):
        run = list(group)
        texts = [part for part in run if type(part) is Text]
        joined += [Text("".join([part.text for part in texts]), texts[0].aside)] if texts else run
    return joined


def set_aside(parts: list[Part], kind: Literal["commentary", "summary"]) -> list[Part]:
    """Mark the texts among these parts as no answer."""
    return [Text(part.text, kind) if type(part) is Text else part for part in parts]


def text_parts(value: Any) -> list[Part]:
    return [Text(value)] if value and isinstance(value, str) else []


def content_parts(content: Any, read_block: Callable[[Json], list[Part]]) -> list[Part]:
    """Read content that is a string, a block or a list of either."""
    if isinstance(content, list):
        spend(PART * len(content))
    else:
        content = [content]
    parts: list[Part] = []
    for block in content:
        parts += read_block(block) if isinstance(block, dict) else text_parts(block)
    return parts


def result_parts(content: Any, read_block: Callable[[Json], list[Part]]) -> list[Part]:
    """Read a tool's result, which lenient servers also take as bare JSON."""
    blocks = content if isinstance(content, list) else [content]
    if content is None or all(isinstance(block, str) or "type" in obj(block) for block in blocks):
        return content_parts(content, read_block)
    return [Text(jsonio.dumps(content))]


def native(format: str, block: Json) -> Native:
    return Native(format, {key: value for key, value in block.items() if key != "cache_control"})


def parse_arguments(value: Any) -> tuple[Any, bool]:
    """Give a call's arguments, and whether they are text that could not be parsed."""
    if isinstance(value, str):
        if len(value) > _SHORT_ARGUMENTS:
            spend_on_text(value)
        else:
            spend(len(value) // 4)
        try:
            value = jsonio.loads(value) if value.strip() else None
        except ValueError as error:
            reraise_interruption(error)
            return value, True
    return ({} if value is None else value), False


def call(id: Any, name: Any, arguments: Any, kind: str = "function") -> Call:
    """Build a call from its wire values. A ``custom`` tool's input stays text, even if it looks like JSON."""
    free_form = kind == "custom" and isinstance(arguments, str)
    spend(PART)
    parsed, unparsed = (arguments, True) if free_form else parse_arguments(arguments)
    return Call(label(id), string(name), parsed, unparsed, kind)


def _decoded(data: str) -> bytes:
    try:
        return binascii.a2b_base64(data.translate(_URL_SAFE) + "==")
    except ValueError as error:
        reraise_interruption(error)
        return data.encode()


def join_base64(pieces: list[str]) -> str:
    """Join pieces of base64 that were each encoded alone, with padding of their own."""
    return binascii.b2a_base64(b"".join(map(_decoded, pieces)), newline=False).decode()


def inline_media(media_type: str, data: str) -> Media:
    spend(PART)
    content = _decoded(data)
    return Media(media_type, len(content), hashlib.sha256(content).hexdigest(), data)


def encoded_media(media_type: str, content: bytes) -> Media:
    return inline_media(media_type, binascii.b2a_base64(content, newline=False).decode())


def linked_media(media_type: str, url: str) -> Media:
    """Media by URL, which may be a ``data:`` URL. ``media_type`` stands in where that names none."""
    if not url.startswith("data:"):
        return Media(media_type, url=url)
    header, _, data = url[5:].partition(",")
    media_type = header.partition(";")[0] or media_type
    if header.endswith(";base64"):
        return inline_media(media_type, data)
    from urllib.parse import unquote_to_bytes

    spend(data.count("%") // 2)
    # Decoding makes an object of each escape, so it is done a piece at a time.
    return encoded_media(media_type, b"".join(map(unquote_to_bytes, _PERCENT_SLICE.findall(data))))


def file_media(file: Json) -> Media | None:
    """A file as both OpenAI formats attach it. None when it is only named by an ID."""
    unknown = "application/octet-stream"
    data = string(file.get("file_data"))
    if data and not data.startswith(("data:", "http://", "https://")):
        return inline_media(unknown, data)
    url = data or string(file.get("file_url"))
    return linked_media(unknown, url) if url else None


def tier_name(value: Any) -> str | None:
    """A service tier, speed or region in lower case, or None for the ordinary one."""
    name = string(value)[:_MAX_NAME].lower()
    return None if name in _ORDINARY_TIERS else name


def openai_usage(usage: Json, service_tier: Any = None) -> Usage | None:
    """Read usage in either OpenAI format, with the names that compatible servers add."""
    get = usage.get
    prompt = tokens(get("prompt_tokens"), get("input_tokens"))
    output = tokens(get("completion_tokens"), get("output_tokens"))
    if prompt is None and output is None:
        return None
    if prompt is not None:
        # Some servers count reasoning in the total alone.
        output = max(output or 0, (count(get("total_tokens")) or 0) - prompt)
    found = Usage(prompt, output, service_tier=tier_name(service_tier) if service_tier else None)
    if _PLAIN_USAGE.issuperset(usage):
        return found
    read = obj(used_member(usage, "prompt_tokens_details", "input_tokens_details")).get
    written = obj(used_member(usage, "completion_tokens_details", "output_tokens_details")).get
    cached = ("prompt_cache_hit_tokens", "cache_read_input_tokens", "num_cached_tokens", "cached_tokens")
    found.cache_read = tokens(read("cached_tokens"), *map(get, cached))
    found.cache_write = tokens(read("cache_write_tokens"), get("cache_creation_input_tokens"))
    found.reasoning = tokens(written("reasoning_tokens"), get("reasoning_tokens"))
    if found.cache_write:
        by_life = obj(read("cache_creation_token_details") or get("cache_creation"))
        found.cache_write_1h = count(by_life.get("ephemeral_1h_input_tokens")) or None
        found.cache_write_12h = count(obj(read("cache_write_tokens_details")).get("ttl_12h_tokens")) or None
    found.input_audio = count(read("audio_tokens")) or None
    found.output_audio = count(written("audio_tokens")) or None
    found.output_image = count(written("image_tokens")) or None
    return found


def failure(body: Any) -> Failure:
    """Read an error in any of the shapes that providers and their proxies use."""
    if isinstance(body, list) and body:
        body = body[0]
    error = obj(body).get("error") or body
    get = obj(error).get
    kinds = (label(get(key)) for key in ("type", "code", "status"))
    kind = next((k for k in kinds if k and k != "error" and len(k) <= _MAX_ERROR_TYPE), "error")
    message = get("message") or get("detail") or get("Message") or error or ""
    return Failure(kind, (string(message) or (jsonio.dumps(message) if message else ""))[:_MAX_ERROR_TEXT])

"""Chooses what is worth tracing in a call's arguments: whole values, and distinctive pieces of free text."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import Any, Literal

from lineage_otel.provenance import spellings
from lineage_otel.provenance.boundaries import Kind
from lineage_otel.provenance.folding import fold
from lineage_otel.provenance.roles import Role, role_of
from lineage_otel.provenance.wanted import Wanted
from lineage_otel.provenance.words import EVERYDAY, NAME_ENDINGS
from lineage_otel.util import jsonio
from lineage_otel.util.interruptions import reraise_interruption

_MAX_WHOLE = 2000
_MAX_PHRASE = 120
_MAX_PATH = 400
_COMMAND_LENGTH = 400
"""In a text up to this long, a path is something to act on. A longer one is likely to be code."""
_MAX_RUN = 200
"""A longer run of text without a break is no piece, unless it is a URL. Looking into it would be slow."""

_URL = r"""[a-zA-Z][a-zA-Z0-9+]{1,15}://[^\s<>"'`\\^{}|\u2e80-\uffff]+"""
_URL += r"""|www\.[\w-]+\.[!#-&*-;=?-Z_a-z~]+"""
_ADDRESS = r"[A-Za-z0-9][A-Za-z0-9._%+-]{0,63}@[A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)+"
_SEGMENT = r"[\w.@+-]+"
_PATH = (
    rf"(?:[A-Za-z]:|~|\.\.?)?(?:[/\\]{_SEGMENT})+[/\\]?|{_SEGMENT}(?:[/\\]{_SEGMENT})+[/\\]?"
    r"|\w[\w-]+(?:\.[\w-]+)*\.[A-Za-z][A-Za-z0-9]{0,4}"
)
_NUMBER = r"\d{1,3}(?:,\d{3})+(?:\.\d+)?|\d+(?:\.\d+)?"
_PHONE = r"\+\d[\d ().-]{7,18}\d"
_TOKEN = r"[A-Za-z0-9]+(?:[_.:-][A-Za-z0-9]+)*"

_is_url = re.compile(rf"(?:{_URL})\S*").fullmatch
_is_address, _is_phone = re.compile(_ADDRESS).fullmatch, re.compile(_PHONE).fullmatch
_is_path = re.compile(_PATH).fullmatch
_is_number = re.compile(rf"[-+$€£]?({_NUMBER})").fullmatch
_timestamp = re.compile(r"(\d{4}-\d\d-\d\d)[T ]\d\d:\d\d\S*").fullmatch
_PIECE = re.compile(
    rf"{_ADDRESS}|{_PHONE}|(?<![A-Za-z0-9_./\\-])"
    rf"(?:{spellings.DATE}|(?a:{_PATH})|{_NUMBER}|{_TOKEN})(?![A-Za-z0-9_]|[.:-][A-Za-z0-9]|[/\\]\w)"
)
_URLS = re.compile(f"({_URL})")
_RUN = re.compile(rf"(?<![\w.@+:/\\%-])[\w.@+:/\\%-]{{{_MAX_RUN},}}", re.ASCII)
_MANY_DIGITS = re.compile(r"\d\d\d\d|^\+\d")
"""With a space in it, only a date or a phone number is one token."""
_DIGIT = re.compile(r"\d")
_MAY_HOLD_PIECE = re.compile(r"\d\d\d|\d[.A-Za-z_-]|[A-Za-z_-]\d|\w[./@\\_]\w|/\w|[a-z][A-Z]")
_WORDS = re.compile(r"[^\W_]+")
_CODE_NAME = re.compile(r"[A-Za-z]+(?:_[A-Za-z]+)+|[A-Za-z][a-z]+(?:[A-Z][a-z]+)+")
_STOCK = re.compile(
    r"(?i:(?:utf|sha|md|u?int|float|base|python|ipv|iso)-?[\d.]{1,5}|x86|x64|h26[45]|s3|ec2|mp[34]|e\.g|i\.e)"
    r"|/dev/\w+|/tmp/?|/(?:usr/)?bin/\w+|v\d{1,2}(?:\.\d+)*|\d{1,4}(?:st|nd|rd|th|[smhdkx]|wk|mo|px|ms|kg|km)"
    r"|(?i:\d{1,4}[kmg]b|\d\d?[ap]m|\d+(?::\d\d)+(?:[ap]m|z)?)|\d{1,3}-[a-z]+(?:-[a-z]+)*|[a-z]+-\d{1,2}"
    r"|\d{1,2}(?:[-/]\d{1,2})+|127\.0\.0\.1|0\.0\.0\.0|[sy]/[^/]*/[^/]*/[a-z]*"
)
"""Tokens that say nothing of where they came from."""
_GENERAL_KNOWLEDGE = re.compile(
    r"(?:africa|america|asia|atlantic|australia|europe|pacific|application|audio|image|text|video)/[\w.+-]+"
    r"|(?:gpt|claude|gemini|llama)-[\w.-]+|\d+x\d+|pt?\d+[ymwdhs](?:t?\d+[mdhs])*|\d{4}-(?:\d\d|[qw]\d\d?)"
    r"|\w+://(?:www\.w3\.org|schemas?\.[\w.]+|json-schema\.org|localhost|127\.0\.0\.1)\b.*"
    r"|\d{1,3}\.\d{1,3}\.\d{1,3}|/(?:etc|proc|sys|usr|var|opt|tmp)/.*"
)
"""Tokens that a model may know or choose by itself. They are traced, but never taken for made up."""
_CHOSEN_ID = re.compile(r"[A-Za-z]+(?:[_.-][A-Za-z]+)+|[a-z]+[A-Z]\w*|[A-Z]{5,}")
_IDENTIFYING_KEY = re.compile(r"\d\d\d|\w@\w")
_SERIAL_DIGITS = 7


def leaves(
    value: Any, path: str = "", key: str = "", depth: int = 0, step: Callable[[str], str] | None = None
) -> Iterator[tuple[str, str, Any]]:
    """Each string and number with its JSON Pointer and its nearest key. JSON in a string is looked into.

    A key that looks like an identifier counts as a value too. ``step`` spells a key in a pointer.
    """
    if isinstance(value, str) and value[:1] in "{[" and value[-1:] in "}]" and depth < 3:
        try:
            value, depth = jsonio.loads(value), depth + 1
        except ValueError as error:
            reraise_interruption(error)
    if isinstance(value, dict):
        for name, item in value.items():
            inner = f"{path}/{(step or pointer_step)(name)}"
            if not name.isalpha() and _IDENTIFYING_KEY.search(name):
                yield inner, "", name
            yield from leaves(item, inner, name, depth, step)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from leaves(item, f"{path}/{index}", key, depth, step)
    elif isinstance(value, (str, int, float)) and not isinstance(value, bool):
        yield path, key, value


def pointer_step(key: str) -> str:
    return key.replace("~", "~0").replace("/", "~1")


def whole(value: str | float, key: str) -> Wanted | None:
    """A value as one thing to look for. None if it is too common, or is free text."""
    role = role_of(key)
    if not isinstance(value, str):
        return _number(value, repr(value), role) if 0.01 <= abs(value) < 1e30 else None
    text = value.strip()
    if not 2 <= len(text) <= _MAX_WHOLE or "\n" in text:
        return None
    if (" " not in text or _MANY_DIGITS.search(text)) and (wanted := _token(value, text, role)) is not False:
        return wanted
    if (
        len(text) <= _MAX_PATH
        and "/" in text
        and _is_rooted(text)
        and (role == "path" or _is_lone_path(text))
    ):
        return _identifier(value, "path", spellings.of_path(text))
    return _words(value, text, role) if len(text) <= _MAX_PHRASE else None


def _identifier(value: str, kind: Kind, own: tuple[str, ...]) -> Wanted:
    is_known = _GENERAL_KNOWLEDGE.fullmatch(own[0]) is not None
    return Wanted(value, kind, own, not is_known or own[0][0] == "/", is_identifier=not is_known)


def _token(value: str, text: str, role: Role) -> Wanted | Literal[False] | None:
    """A value of a kind that has rules of its own. False if it is of none, and None if it is too common."""
    if number := _is_number(text):
        digits = number[1].replace(",", "")
        is_padded = digits.startswith("0") and "." not in digits
        if len(digits) > 30 or is_padded or (text[0] == "+" and len(digits) > 7):
            return _identifier(value, "id", (text.lstrip("+"),)) if len(digits) >= 4 else None
        return _number(value, digits, role)
    folded, is_one_word = fold(text), " " not in text
    if date := spellings.date_in(stamp[1] if (stamp := _timestamp(text)) else text):
        own = (folded, folded.replace("t", " ", 1)) if stamp else (folded, *spellings.of_date(*date))
        return Wanted(value, "date", tuple(dict.fromkeys(own)), not stamp, year=str(date[0]))
    if not folded.strip("#@") or (role != "id" and _STOCK.fullmatch(text)):
        return None
    if _is_url(text):
        return _identifier(value, "url", spellings.of_url(folded))
    if _is_address(text):
        return _identifier(value, "address", (folded,))
    if _is_phone(text):
        return _identifier(value, "id", spellings.of_identifier(folded))
    if is_one_word and len(text) <= _MAX_PATH and _is_path(text) and _is_surely_path(text, folded, role):
        return _identifier(value, "path", spellings.of_path(text))
    if is_one_word and len(text) >= 3 and re.fullmatch(r"[#@]?[\w.:=+/-]+", text, re.ASCII):
        is_chosen = role == "id" and _CHOSEN_ID.fullmatch(text) and not _is_everyday(folded)
        if is_chosen or _DIGIT.search(text):
            return _identifier(value, "id", spellings.of_identifier(folded.lstrip("#@")))
    return False


def _number(value: str | float, digits: str, role: Role) -> Wanted | None:
    if len(digits) < 3:
        return None
    own = spellings.of_number(digits)
    whole_part, _, fraction = own[0].partition(".")
    if not (role == "money" and fraction) and (len(whole_part + fraction) < 3 or whole_part == "0"):
        return None
    is_round = not fraction and len(whole_part.rstrip("0")) == 1
    is_year = not fraction and len(whole_part) == 4 and "1900" <= whole_part <= "2100"
    wanted = Wanted(value, "number", own, has_fraction=bool(fraction))
    wanted.from_user_only = role == "setting" or (is_year and role not in ("id", "money"))
    wanted.is_notable = role == "id" or not (is_round or wanted.from_user_only)
    is_serial = isinstance(value, str) and value.isdecimal() and len(value.rstrip("0")) >= _SERIAL_DIGITS
    wanted.is_identifier = role == "id" or (is_serial and role != "money")
    return wanted


def _is_rooted(text: str) -> bool:
    return text.startswith(("/", "~/", "./", "../")) or text[1:3] in (":\\", ":/")


def _is_lone_path(text: str) -> bool:
    """Whether a text that starts as a path is no command."""
    return " " not in text or (
        text.rpartition(".")[2] in NAME_ENDINGS and not re.search(r" [-/.~|&]|\.\w+ ", text)
    )


def _is_surely_path(text: str, folded: str, role: Role) -> bool:
    """False for what only looks like one, such as ``and/or`` or ``os.path``."""
    if len(folded.removeprefix("./").rstrip("/\\")) < 3:
        return False
    is_file = "." in folded and folded.rpartition(".")[2] in NAME_ENDINGS
    has_folders = text.count("/") > 1 or ("/" in text and not text.replace("/", "").isalpha())
    return _is_rooted(text) or (
        (role == "path" or is_file or has_folders) and bool(re.search("[a-z]", folded))
    )


def _is_everyday(folded: str) -> bool:
    return all(word in EVERYDAY or (word.isdecimal() and len(word) < 3) for word in _WORDS.findall(folded))


def _words(value: str, text: str, role: Role) -> Wanted | None:
    """A name or a short phrase. A lone word in lower case is an everyday one, unless its key says not."""
    folded = fold(text)
    if _is_everyday(folded):
        return None
    words = len(_WORDS.findall(folded))
    if words == 1 and text.islower() and len(text) < 14 and role not in ("id", "person", "name", "path"):
        return None
    is_person = role == "person" and text.istitle() and words <= 3
    return Wanted(value, "name", (folded,), is_person, is_identifier=is_person)


def pieces(text: str, key: str) -> Iterator[Wanted]:
    """The distinctive pieces of free text."""
    if not _MAY_HOLD_PIECE.search(text):
        return
    is_code = role_of(key) == "code"
    is_command = len(text) <= _COMMAND_LENGTH and not is_code
    found: list[str] = []
    for at, part in enumerate(_URLS.split(text)):
        found += [part] if at % 2 else [match[0] for match in _PIECE.finditer(_RUN.sub(" ", part))]
    for piece in dict.fromkeys(map(_trimmed, dict.fromkeys(found))):
        wanted = _token(piece, piece, "other") if 3 <= len(piece) <= _MAX_WHOLE else None
        if wanted is False:
            is_code_name = len(text) <= _COMMAND_LENGTH and len(piece) >= 8 and _CODE_NAME.fullmatch(piece)
            wanted = _words(piece, piece, "other") if is_code_name else None
        if wanted is not None:
            wanted.is_notable = wanted.is_identifier and _is_notable(wanted, is_command, is_code)
            if wanted.kind == "number":  # In prose, a round number is a quantity that anyone might name.
                wanted.from_user_only |= len(wanted.spellings[0].rstrip("0")) == 1 and not is_command
            yield wanted


def identifiers_in(text: str) -> Iterator[Wanted]:
    """Those in a path or a URL."""
    for piece in dict.fromkeys(re.findall(r"[\w-]{3,}", text)):
        if wanted := _token(piece, piece, "other"):
            wanted.is_notable = wanted.is_identifier and _is_notable(wanted, True, False)
            yield wanted


def _trimmed(piece: str) -> str:
    piece = piece[: 2 * _MAX_WHOLE].rstrip(".,;:!?*_")
    while (opening := {")": "(", "]": "["}.get(piece[-1:])) and piece.count(piece[-1]) > piece.count(opening):
        piece = piece[:-1].rstrip(".,;:!?*_")
    return piece


def _is_notable(piece: Wanted, is_command: bool, is_code: bool) -> bool:
    if piece.kind in ("url", "address"):
        return True
    if piece.kind == "path":
        return is_command and re.search(r"[/\\][^/\\]+$", piece.text) is not None
    return not is_code and len(piece.text) >= 6 and len(_DIGIT.findall(piece.text)) >= 3

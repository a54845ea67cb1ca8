"""Clears credentials out of error texts that are about to be recorded."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from urllib.parse import parse_qsl, urlsplit

from msgspec.structs import replace

from lineage_otel.model.messages import Failure, Message, ProviderCall
from lineage_otel.privacy.body_secrets import PUBLIC_HEADER, SECRET_NAME, BodySecrets
from lineage_otel.privacy.hiding import REDACTED
from lineage_otel.privacy.quotations import without_quotations
from lineage_otel.util import jsonio, urls

_KEY = re.compile(r"\b(?:(?:sk-|AIza|gsk_|xai-|hf_|Bearer\s+)([\w*.~+/=-]{16,})|A[KS]IA[A-Z\d]{16})")
_NAMED = re.compile(
    r"""((?:authorization|api[_-]?key|secret|password|pwd|(?:access|auth|authorization|refresh)[_-]token)"""
    r"""(?:\\{0,8}["'] ?: ?\\{0,8}["']|=\\{0,8}["']?)(?:Basic )?)([^\s"'\\,;&)]{8,})""",
    re.I,
)
_NOT_A_WORD = re.compile(r"[\dA-Z*]")
_DIGIT = re.compile(r"\d")
_MAX_ERROR = 65_536
_MAX_TYPE = 128


def cleared_error(text: str) -> str:
    """A text without the login and query of any URL, and without anything that looks like a key."""
    text = _KEY.sub(_unless_a_word, urls.cleared_text(text))
    return _NAMED.sub(lambda found: found[1] + REDACTED if _DIGIT.search(found[2]) else found[0], text)


def _unless_a_word(found: re.Match[str]) -> str:
    return REDACTED if found[1] is None or _NOT_A_WORD.search(found[1]) else found[0]


def scrub(failure: Failure, secrets: Iterable[str]) -> Failure:
    """Remove credentials from a failure, since error texts often quote URLs and keys.

    That covers the given ``secrets``, and all that ``cleared_error`` removes.
    """
    kind, text = failure.type, failure.message
    for secret in sorted(secrets, key=len, reverse=True):
        kind, text = kind.replace(secret, REDACTED), text.replace(secret, REDACTED)
    return Failure(cleared_error(kind[:_MAX_TYPE]), cleared_error(text[:_MAX_ERROR]))


class RequestSecrets:
    """Whatever could be a credential in one request. Most of it is only worked out if the request fails."""

    def __init__(
        self, url: str, headers: Mapping[str, str], body: bytes, *, holds_body: bool = False
    ) -> None:
        """With ``holds_body``, the caller keeps the body anyway, so a large one need not be cut down."""
        self._url, self._headers = url, headers
        self._body = BodySecrets(body, headers.get("content-encoding", ""))
        if not holds_body:
            self._body.shrink()

    def scrub(self, failure: Failure) -> Failure:
        # These are surely credentials, so a part of one is removed too.
        sure = {str(value) for name, value in self._headers.items() if SECRET_NAME.search(name)}
        sure = {value for value in sure if len(value) >= 8} | self._body.find()
        kind, text = (without_quotations(text[:_MAX_ERROR], sure) for text in (failure.type, failure.message))
        return scrub(Failure(kind, text), _secrets(self._url, self._headers))

    def scrub_tool_errors(self, message: Message) -> None:
        """Clear the error texts of the tools that the provider ran, which come in a reply that succeeded."""
        for at, part in enumerate(message.parts):
            if type(part) is ProviderCall and part.is_error and part.result is not None:
                text = part.result if isinstance(part.result, str) else jsonio.dumps(part.result)
                if (cleared := self.scrub(Failure("", text)).message) != text:
                    message.parts[at] = replace(part, result=cleared)


def _secrets(url: str, headers: Mapping[str, str]) -> set[str]:
    """Whatever could be a credential in a request's URL and headers, to be kept out of error texts."""
    parts = urlsplit(url)
    values = [str(value) for name, value in headers.items() if not PUBLIC_HEADER.fullmatch(name)]
    values += [value for _, value in parse_qsl(parts.query)]
    values += [parts.query, parts.username or "", parts.password or "", parts.path]
    return {word for value in values for word in (value, *value.split()) if len(word) >= 8}

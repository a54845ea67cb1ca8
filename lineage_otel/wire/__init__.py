"""Bytes to messages, one codec for each wire format. Nothing here does I/O.

Every HTTP request that the app makes passes through ``route``, so this module imports next to nothing.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from lineage_otel.wire.base import Codec

_ANY_MODEL = (":rawPredict", ":streamRawPredict", "/model/*/invoke", "/model/*/invoke-with-response-stream")
"""Path endings at which Vertex and Bedrock serve any model, each in its maker's own format."""

_CHAT = ("/chat/completions", "/agents/completions", "/serving-endpoints/*/invocations")
_CODE_ASSIST = ("/v1internal:generateContent", "/v1internal:streamGenerateContent")
_CONVERSATIONS = ("/v1/conversations", "/v1/conversations/*", "/v1/conversations/*/restart")

FORMATS = {
    # name: (the ways in which the URL path ends, where * is anything, or at the very end one segment;
    #        the module that defines CODEC)
    "anthropic-messages": (("/messages", *_ANY_MODEL), "anthropic_messages"),
    "openai-chat": ((*_CHAT, *_ANY_MODEL), "openai_chat"),
    "openai-responses": (("/responses", "/responses/compact"), "openai_responses"),
    "gemini-code-assist": (_CODE_ASSIST, "gemini_code_assist"),
    "gemini": ((":generateContent", ":streamGenerateContent"), "gemini"),
    "gemini-interactions": (("/interactions",), "gemini_interactions"),
    "bedrock-converse": (("/model/*/converse", "/model/*/converse-stream"), "bedrock_converse"),
    "ollama-chat": (("/api/chat",), "ollama_chat"),
    "cohere-chat": (("/v2/chat",), "cohere_chat"),
    "mistral-conversations": (_CONVERSATIONS, "mistral_conversations"),
}

BACKGROUND = {
    # the path segment under which replies are kept by their IDs: the format
    "responses": "openai-responses",
    "interactions": "gemini-interactions",
}

_ROUTES = [(name, *ending.rpartition("*")) for name, (endings, _) in FORMATS.items() for ending in endings]
_ENDINGS = tuple({ending for *_, ending in _ROUTES if ending})
_FOLDERS = tuple({start for _, start, _, ending in _ROUTES if not ending})
_codecs: dict[str, Codec] = {}
_MAX_ROUTED = 64
_routed: dict[str, str] = {}
"""The formats of the paths seen since it was last full."""


def route(path: str) -> str | None:
    """Name the format that a URL path suggests, or None. ``request.read_request`` then checks the body."""
    path = path.rstrip("/")
    if not (path.endswith(_ENDINGS) or path.endswith(_FOLDERS, 0, path.rfind("/") + 1)):
        return None
    if (name := _routed.get(path)) is None and (names := candidates(path)):
        if len(_routed) >= _MAX_ROUTED:
            _routed.clear()
        name = _routed[path] = names[0]
    return name


def follow_up(method: str, path: str) -> tuple[str, str] | None:
    """The format and ID of the background reply that a request fetches, resumes or cancels, or None."""
    path = path.rstrip("/")
    if method == "POST" and path.endswith(("/cancel", ":cancel")):
        path = path[: -len("/cancel")]
    elif method != "GET":
        return None
    folder, _, id = path.rpartition("/")
    name = BACKGROUND.get(folder[folder.rfind("/") + 1 :])
    return (name, id) if name else None


def is_model_traffic(method: str, path: str) -> bool:
    """Whether a request may be a model call, or a follow-up to one."""
    return (method == "POST" and route(path) is not None) or follow_up(method, path) is not None


def candidates(path: str) -> list[str]:
    """Every format that uses a path, in the order in which to try them."""
    path = path.rstrip("/")
    folder = path[: path.rfind("/") + 1]
    return [
        name
        for name, start, _, ending in _ROUTES
        if (path.endswith(ending) and start in path if ending else folder.endswith(start))
    ]


def codec(name: str) -> Codec:
    if name not in _codecs:
        from importlib import import_module

        _codecs[name] = import_module(f"{__name__}.{FORMATS[name][1]}").CODEC
    return _codecs[name]

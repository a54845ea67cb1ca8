"""How one process wants its spans to look. It is stored, so that a resend builds the same spans."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct


class SpanStyle(Struct, kw_only=True, omit_defaults=True):
    content: Literal["new", "full", "none"] = "new"
    conventions: Literal["openinference", "genai"] = "openinference"
    max_value_bytes: int = 32_768
    hidden: frozenset[str] = frozenset()
    """The kinds of content that stay off spans; see ``lineage_otel.privacy``."""
    resource: dict[str, str] = {}

"""A list that many records have, so that what is worked out from it can be kept with it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

T = TypeVar("T")
Result = TypeVar("Result")


class SharedList(list[T]):
    """A list that several records refer to. Nobody may change it or its items."""

    def __init__(self, items: Iterable[T] = ()) -> None:
        super().__init__(items)
        self.results: dict[object, Any] = {}
        """What each ``once_per_list`` function has returned for it."""


def once_per_list(function: Callable[[list[T]], Result]) -> Callable[[list[T]], Result]:
    """Call a function only once for a ``SharedList``, and each time for any other list."""

    @functools.wraps(function)
    def kept(items: list[T]) -> Result:
        if not isinstance(items, SharedList):
            return function(items)
        if function not in items.results:
            items.results[function] = function(items)
        result: Result = items.results[function]
        return result

    return kept

"""Hands the library's warnings to the caller whose input raised them.

``warnings.catch_warnings`` cannot do this: it is global, and requests run in threads.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from smartcal.doubts import DoubtWarning
from smartcal.errors import SmartCalWarning

#: The fields ``warnings`` and ``doubts`` of an answer.
Collected = dict[str, list[str]]

_collected: ContextVar[Collected | None] = ContextVar("collected", default=None)


@contextmanager
def routing_warnings() -> Iterator[None]:
    """Enter once, around everything that calls ``collect_warnings``."""
    with warnings.catch_warnings():
        show = warnings.showwarning

        def route(message: Warning | str, category: type[Warning], *place: Any, **more: Any) -> None:
            collected = _collected.get()
            if collected is None or not issubclass(category, SmartCalWarning):
                show(message, category, *place, **more)
            elif str(message) not in collected["warnings"]:
                collected["warnings"].append(str(message))
                if issubclass(category, DoubtWarning):
                    collected["doubts"].append(str(message))

        warnings.simplefilter("always", SmartCalWarning)
        warnings.showwarning = route
        yield


@contextmanager
def collect_warnings() -> Iterator[Collected]:
    collected: Collected = {"warnings": [], "doubts": []}
    token = _collected.set(collected)
    try:
        yield collected
    finally:
        _collected.reset(token)

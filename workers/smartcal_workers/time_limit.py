"""A time limit on steps of work, which Ray's tasks lack."""

import faulthandler
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

_STANDARD_ERROR = 2
_HAS_ALARM = hasattr(signal, "SIGALRM")


class TimeLimitExceeded(BaseException):
    """Not an `Exception`, so that no library's catch-all mistakes it for its own failure and carries on."""


class TimeLimit:
    """Interrupts each `step` after ``seconds``; for the main thread of a process that may be lost.

    Compiled code that never returns to Python cannot be interrupted, so the process exits at most ``grace``
    seconds later. That is also the only limit on Windows, which has no alarm signal.
    """

    def __init__(self, seconds: float, grace: float = 30) -> None:
        self._seconds, self._grace = seconds, grace
        self._rearm_at = 0.0

    def __enter__(self) -> Self:
        self._previous = signal.signal(signal.SIGALRM, self._interrupt) if _HAS_ALARM else None
        return self

    def __exit__(self, *_: object) -> None:
        faulthandler.cancel_dump_traceback_later()
        if _HAS_ALARM:
            signal.signal(signal.SIGALRM, self._previous)

    @contextmanager
    def step(self) -> Iterator[None]:
        # Restarting the watchdog's thread at every step would cost a tenth of a quick evaluation.
        if time.monotonic() >= self._rearm_at:
            self._rearm_at = time.monotonic() + self._grace / 2
            faulthandler.dump_traceback_later(self._seconds + self._grace, exit=True, file=_STANDARD_ERROR)
        try:
            _set_alarm(self._seconds)
            yield
        finally:
            _set_alarm(0)

    def _interrupt(self, *_: object) -> None:
        raise TimeLimitExceeded(f"stopped at the time limit of {self._seconds:g} s")


def _set_alarm(seconds: float) -> None:
    if _HAS_ALARM:
        signal.setitimer(signal.ITIMER_REAL, seconds)

"""A time limit on a block of code, which Ray's tasks lack."""

import faulthandler
import signal
from collections.abc import Iterator
from contextlib import contextmanager

_STANDARD_ERROR = 2


class TimeLimitExceeded(BaseException):
    """Not an `Exception`, so that no library's catch-all mistakes it for its own failure and carries on."""


@contextmanager
def time_limit(seconds: float, grace: float = 30) -> Iterator[None]:
    """Interrupt the block after ``seconds``; for the main thread of a process that may be lost.

    Compiled code that never returns to Python cannot be interrupted, so the process exits ``grace``
    seconds later. That is also the only limit on Windows, which has no alarm signal.
    """

    def interrupt(*_: object) -> None:
        raise TimeLimitExceeded(f"stopped at the time limit of {seconds:g} s")

    has_alarm = hasattr(signal, "SIGALRM")
    faulthandler.dump_traceback_later(seconds + grace, exit=True, file=_STANDARD_ERROR)
    previous = signal.signal(signal.SIGALRM, interrupt) if has_alarm else None
    try:
        if has_alarm:
            signal.setitimer(signal.ITIMER_REAL, seconds)
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()
        if has_alarm:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, previous)

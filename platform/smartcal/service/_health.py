"""Repeated checks of the knowledge base, which notice a call that hangs as well as one that fails."""

import logging
import threading
import time
from collections.abc import Callable

_log = logging.getLogger("smartcal.service")
HUNG_SECONDS = 5.0


class Check(threading.Thread):
    """Calls ``attempt`` every few seconds, in a thread of its own."""

    def __init__(self, name: str, attempt: Callable[[], None], every: float) -> None:
        super().__init__(name=name, daemon=True)
        self._attempt = attempt
        self._every = every
        self._began: float | None = None
        self._stopping = threading.Event()
        #: Set once the first attempt has ended, well or badly.
        self.tried = threading.Event()
        self.error: Exception | None = None

    @property
    def is_hung(self) -> bool:
        began = self._began
        return began is not None and time.monotonic() - began > HUNG_SECONDS

    @property
    def passes(self) -> bool:
        return self.error is None and not self.is_hung

    def report(self, error: Exception | None) -> None:
        """Record an outcome, and log it if it differs from the last."""
        if str(error) != str(self.error):
            _log.warning("%s: %s", self.name, error or "works again")
        self.error = error

    def stop(self) -> None:
        self._stopping.set()

    def run(self) -> None:
        while True:
            self._began = time.monotonic()
            try:
                self._attempt()
                self.report(None)
            except Exception as error:  # noqa: BLE001 - logged and shown by /healthz; the checks must go on
                self.report(error)
            self._began = None
            self.tried.set()
            if self._stopping.wait(self._every):
                return

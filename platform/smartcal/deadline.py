"""The moment by which a piece of work must end."""

import math
import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Deadline:
    """A reading of ``time.perf_counter``. By default it never comes."""

    at: float = math.inf

    @classmethod
    def after(cls, seconds: float | None) -> "Deadline":
        return cls() if seconds is None else cls(time.perf_counter() + seconds)

    @property
    def left(self) -> float:
        """Seconds from now, and 0 once it has passed."""
        return max(self.at - time.perf_counter(), 0.0)

    @property
    def passed(self) -> bool:
        return time.perf_counter() > self.at

    def share(self, part: float) -> "Deadline":
        """The deadline of a step that may take this part of the time that is left."""
        return Deadline.after(part * self.left)

    def half(self) -> "Deadline":
        return self.share(0.5)


NO_DEADLINE = Deadline()

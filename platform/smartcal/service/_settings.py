"""How one replica of the service is set up."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Settings:
    """The options of ``smartcal serve``, which holds their defaults."""

    kb: str | None = field(repr=False)
    #: None has the service make one.
    token: str | None = field(repr=False)
    workers: int
    lease_seconds: float
    max_body_mb: int
    max_rows: int
    max_classes: int
    max_budget: int
    max_queue: int
    max_job_seconds: float
    stall_seconds: int

    @property
    def max_body_bytes(self) -> int:
        return self.max_body_mb * 2**20

    @property
    def max_values(self) -> int:
        """As many as a body of float32 holds. However short its spelling, a value takes memory once read."""
        return self.max_body_bytes // 4

"""What a fit is for and what it must respect, as every stage takes it."""

from dataclasses import dataclass
from typing import Literal

from smartcal.inputs import Array, Sample, Segmentation

Preserve = Literal["auto", "ranking", "prediction", None]


@dataclass(frozen=True, eq=False)
class FitConstraints:
    metric: str = "log_loss"
    seed: int = 0
    blend: bool = True
    preserve: Preserve = "auto"
    #: The class shares where the map will be used, if they were stated.
    stated: Array | None = None
    segmentation: Segmentation | None = None

    def orders_classes(self, n_classes: int) -> bool:
        """Whether only maps that treat all classes alike may be tried."""
        return self.preserve == "ranking" and n_classes > 2


def has_segments(sample: Sample) -> bool:
    return sample.scores.segments is not None and sample.scores.segments.shape[1] > 0

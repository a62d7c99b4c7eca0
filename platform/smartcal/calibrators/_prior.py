"""A prior over calibration maps, as data: two small networks, and the maps of a team's own tasks."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from smartcal.calibration import lead_logit
from smartcal.doubts import RowSketch
from smartcal.errors import InputError
from smartcal.inputs import Array, Scores
from smartcal.maps import FittedMap

#: Raised whenever a network's inputs or outputs change. Versions 2 and 3 added to them.
VERSION = 3
# The outputs for more classes that switch off what version 3 added: two terms and the kernel.
_SWITCHED_OFF = np.array([0.0, 0.0, -30.0, -30.0, -30.0, 0.0, 0.0, 0.0])
# Standardised meta-features are clipped here, so an unusual task gets the nearest known prior.
_FARTHEST = 3.5
# Each sketch hashes the rows again. Past this many, a part is enough to show an overlap in its bits.
_MOST_COMPARED_ROWS = 20_000
# A map with d coefficients that was fitted on m rows scores about d / m too well on each of them. With this
# many rows a class, and this many times the rows at hand, that is small and far below their sampling error.
_SAFE_CLASS_ROWS, _SAFE_ROW_RATIO = 1_000, 10
# How much one model's scores vary between tasks: their mean, in standard deviations, and their log spread.
_DRIFT = 0.1
# A past map keeps its whole chance up to this squared distance in standard errors, and at least e^-8 of it.
_ALIKE, _LEAST_LOG_LIKENESS = 4.0, -8.0


@dataclass(frozen=True, eq=False)
class Network:
    """A perceptron from meta-features to a prior's parameters. In training its arrays are torch's."""

    middle: Any
    spread: Any
    weights: list[Any]
    biases: list[Any]

    def __call__(self, features: Any, xp: Any = np) -> Any:
        # New meta-features come last, so an older network reads those that it knows.
        values = ((features[..., : len(self.middle)] - self.middle) / self.spread).clip(-_FARTHEST, _FARTHEST)
        for weights, bias in zip(self.weights[:-1], self.biases, strict=False):
            values = xp.tanh(values @ weights + bias)
        return values @ self.weights[-1] + self.biases[-1]

    def with_outputs(self, constants: Array) -> "Network":
        """With these further outputs, whatever the input."""
        weights = [*self.weights[:-1], np.pad(self.weights[-1], ((0, 0), (0, len(constants))))]
        return replace(
            self, weights=weights, biases=[*self.biases[:-1], np.append(self.biases[-1], constants)]
        )

    def to_dict(self) -> dict[str, Any]:
        layers = {
            name: [part.round(4).tolist() for part in getattr(self, name)] for name in ("weights", "biases")
        }
        return {"middle": self.middle.round(4).tolist(), "spread": self.spread.round(4).tolist(), **layers}

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Network":
        weights, biases = ([np.array(part, float) for part in data[name]] for name in ("weights", "biases"))
        return cls(np.array(data["middle"], float), np.array(data["spread"], float), weights, biases)


@dataclass(frozen=True, eq=False)
class PastMaps:
    """Maps that calibrated a team's tasks with one number of classes, and their chances for the next."""

    #: The last is that of all the tasks pooled.
    maps: list[FittedMap]
    chances: Array
    #: Of each task's rows.
    sketches: Sequence[RowSketch | None] = field(default_factory=list)
    #: Each task's `profile`. Without them, any scores count as alike.
    profiles: Sequence[Sequence[float]] = field(default_factory=list)

    @staticmethod
    def profile(scores: Scores, weight: Array) -> list[float]:
        """The mean and the log spread of the squashed logits, by which a model is known without labels."""
        values = np.arcsinh(lead_logit(scores))
        mean = np.average(values, weights=weight)
        spread = np.sqrt(np.average((values - mean) ** 2, weights=weight)) + 0.01
        return [round(float(mean), 2), round(float(np.log(spread)), 2)]

    def as_likely_for(self, scores: Scores, weight: Array) -> "PastMaps":
        """With lower chances for the tasks whose scores are unlike these.

        A few labels can hardly tell another model from a past one, but its scores can.
        """
        if not self.profiles:
            return self
        (mean, log_spread), (means, log_spreads) = self.profile(scores, weight), np.transpose(self.profiles)
        distance = ((mean - means) / np.exp(log_spreads)) ** 2 + (log_spread - log_spreads) ** 2
        distance /= 1 / np.count_nonzero(weight) + _DRIFT**2
        likeness = np.exp(np.clip((_ALIKE - distance) / 2, _LEAST_LOG_LIKENESS, 0.0))
        # The pooled map may suit whatever one of its tasks does.
        return replace(self, chances=self.chances * np.append(likeness, likeness.max())[: len(self.maps)])

    @staticmethod
    def sketch(scores: Scores) -> RowSketch:
        return RowSketch.of(lead_logit(scores))

    def that_never_saw(self, scores: Scores) -> "PastMaps | None":
        """Those not known to be fitted on these rows. The others know the labels that a fold holds out."""
        values = lead_logit(scores.take(slice(None, None, len(scores) // _MOST_COMPARED_ROWS + 1)))
        unseen = [i for i, sketch in enumerate(self.sketches) if not (sketch and sketch.share_of(values))]
        return self if len(unseen) == len(self.sketches) else self._take(unseen)

    def safe_for(self, scores: Scores) -> "PastMaps | None":
        """Those that a fit on these rows may use. A map that may have seen them unnoticed must be large.

        Any may have, if other rows are held out to judge the fit: no record could tell without showing who
        was in a past table. So may one whose table has too few distinct scores to be recognised.
        """
        n_rows, is_part = len(scores.source), len(scores) < len(scores.source)
        rows = [sketch.length if sketch else 0 for sketch in self.sketches]
        unsure = [is_part or not (one is None or one.digest or one.length > n_rows) for one in self.sketches]
        if not any(unsure):
            return self
        least = max(_SAFE_CLASS_ROWS * scores.n_classes, _SAFE_ROW_RATIO * n_rows)
        is_safe = (np.array([*rows, sum(rows)]) >= least) | ~np.array([*unsure, True])
        return self._take(np.flatnonzero(is_safe[: len(self.maps)]).tolist())

    def _take(self, kept: list[int]) -> "PastMaps | None":
        if not kept:
            return None
        sketches = [self.sketches[index] for index in kept if index < len(self.sketches)]
        profiles = [self.profiles[index] for index in kept if index < len(self.profiles)]
        return PastMaps([self.maps[index] for index in kept], self.chances[kept], sketches, profiles)

    def to_dict(self) -> dict[str, Any]:
        return {
            "maps": [one.to_dict() for one in self.maps],
            "chances": self.chances.tolist(),
            "sketches": [sketch and sketch.to_dict() for sketch in self.sketches],
            "profiles": list(self.profiles),
        }

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "PastMaps":
        maps, chances = [FittedMap.from_dict(one) for one in data["maps"]], np.array(data["chances"], float)
        if chances.shape != (len(maps),) or not (chances > 0).all() or chances.sum() >= 1:
            raise InputError("the chances of its past maps are not positive, or sum to 1 or more.")
        sketches = [sketch and RowSketch(**sketch) for sketch in data.get("sketches", [])]
        if len(sketches) > len(maps):
            raise InputError("it has more sketches of past tasks than past maps.")
        profiles = np.array(data.get("profiles", []), float).reshape(-1, 2)
        if len(profiles) not in (0, len(sketches)) or not np.isfinite(profiles).all():
            raise InputError("it lacks a finite profile of each past task.")
        return cls(maps, chances, sketches, profiles.tolist())


@dataclass(frozen=True, eq=False)
class Prior:
    """What the ``learned`` calibrator believes before it sees a label."""

    two_classes: Network
    more_classes: Network
    #: By the number of classes.
    past: dict[int, PastMaps] = field(default_factory=dict)

    def for_new(self, scores: Scores) -> "Prior":
        """This prior, or a copy without the past maps that were fitted on these rows.

        A fold is judged by the whole that it was cut from, since only a whole table can be recognised.
        """
        known = self.past.get(scores.n_classes)
        if known is None or (unseen := known.that_never_saw(scores.source)) is known:
            return self
        return replace(self, past={} if unseen is None else {scores.n_classes: unseen})

    def to_dict(self) -> dict[str, Any]:
        past = {str(n_classes): known.to_dict() for n_classes, known in self.past.items()}
        networks = {"two_classes": self.two_classes.to_dict(), "more_classes": self.more_classes.to_dict()}
        return {"version": VERSION, **networks, "past": past}

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Prior":
        if data["version"] not in range(1, VERSION + 1):
            raise InputError(
                f"its prior has version {data['version']}; a newer SmartCal may have written it."
            )
        past = {int(key): PastMaps.from_dict(known) for key, known in data["past"].items()}
        more_classes = Network.from_dict(data["more_classes"])
        if data["version"] < 3:
            more_classes = more_classes.with_outputs(_SWITCHED_OFF)
        return cls(Network.from_dict(data["two_classes"]), more_classes, past)

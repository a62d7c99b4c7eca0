"""A prior over calibration maps, as data: two small networks, and the maps of a team's own tasks."""

import json
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from smartcal.calibrators.learned import classes, curve
from smartcal.calibrators.maps import FittedMap
from smartcal.errors import InputError
from smartcal.inputs import Array, Scores

#: Raised whenever a network's inputs or outputs change their meaning.
VERSION = 1
SHIPPED = Path(__file__).parent / "shipped.json"
# Standardised meta-features are clipped here, so an unusual task gets the nearest known prior.
_FARTHEST = 3.5


@dataclass(frozen=True, eq=False)
class Network:
    """A perceptron from meta-features to a prior's parameters. In training its arrays are torch's."""

    middle: Any
    spread: Any
    weights: list[Any]
    biases: list[Any]

    def __call__(self, features: Any, xp: Any = np) -> Any:
        values = ((features - self.middle) / self.spread).clip(-_FARTHEST, _FARTHEST)
        for weights, bias in zip(self.weights[:-1], self.biases, strict=False):
            values = xp.tanh(values @ weights + bias)
        return values @ self.weights[-1] + self.biases[-1]

    def to_dict(self) -> dict[str, Any]:
        layers = {
            name: [part.round(4).tolist() for part in getattr(self, name)] for name in ("weights", "biases")
        }
        return {"middle": self.middle.round(4).tolist(), "spread": self.spread.round(4).tolist(), **layers}

    @classmethod
    def from_dict(cls, data: dict[str, Any], n_features: int, n_outputs: int) -> "Network":
        weights, biases = ([np.array(part, float) for part in data[name]] for name in ("weights", "biases"))
        network = cls(np.array(data["middle"], float), np.array(data["spread"], float), weights, biases)
        outputs = network(np.zeros(n_features))
        if outputs.shape != (n_outputs,) or not np.isfinite(outputs).all():
            raise InputError("the network of its prior does not fit this release's meta-features.")
        return network


@dataclass(frozen=True, eq=False)
class PastMaps:
    """Maps that calibrated a team's tasks with one number of classes, and their chances for the next."""

    maps: list[FittedMap]
    chances: Array


@dataclass(frozen=True, eq=False)
class Prior:
    """What the ``learned`` calibrator believes before it sees a label."""

    two_classes: Network
    more_classes: Network
    #: By the number of classes.
    past: dict[int, PastMaps] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        past = {
            str(n_classes): {"maps": [one.to_dict() for one in known.maps], "chances": known.chances.tolist()}
            for n_classes, known in self.past.items()
        }
        networks = {"two_classes": self.two_classes.to_dict(), "more_classes": self.more_classes.to_dict()}
        return {"version": VERSION, **networks, "past": past}

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Prior":
        if data["version"] != VERSION:
            raise InputError(
                f"its prior has version {data['version']}; a newer SmartCal may have written it."
            )
        past = {
            int(key): PastMaps(
                [FittedMap.from_dict(one) for one in known["maps"]], np.array(known["chances"], float)
            )
            for key, known in data["past"].items()
        }
        for known in past.values():
            if (
                known.chances.shape != (len(known.maps),)
                or not (known.chances > 0).all()
                or known.chances.sum() >= 1
            ):
                raise InputError("the chances of its past maps are not positive, or sum to 1 or more.")
        return cls(
            Network.from_dict(data["two_classes"], curve.N_FEATURES, curve.N_OUTPUTS),
            Network.from_dict(data["more_classes"], classes.N_FEATURES, classes.N_OUTPUTS),
            past,
        )


def check_prior(prior: Prior) -> None:
    """Tries each past map once, so that damage shows when a file is opened."""
    for n_classes, known in prior.past.items():
        for one in known.maps:
            one.transform(Scores(np.full((1, n_classes), 1 / n_classes)))


@cache
def shipped_prior() -> Prior:
    return Prior.from_dict(json.loads(SHIPPED.read_text(encoding="utf-8")))

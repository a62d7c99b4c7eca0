"""The prior that ships with the package, and the check that a prior suits this release."""

import json
from functools import cache
from pathlib import Path

import numpy as np

from smartcal.calibrators._prior import Prior
from smartcal.calibrators.learned import classes, curve
from smartcal.errors import InputError
from smartcal.inputs import Scores

SHIPPED = Path(__file__).parent / "shipped.json"


def check_prior(prior: Prior) -> None:
    """Tries each network and past map once, so that damage shows when a file is opened."""
    for network, model in ((prior.two_classes, curve), (prior.more_classes, classes)):
        outputs = network(np.zeros(model.N_FEATURES))
        if outputs.shape != (model.N_OUTPUTS,) or not np.isfinite(outputs).all():
            raise InputError("the network of its prior does not fit this release's meta-features.")
    for n_classes, known in prior.past.items():
        for one in known.maps:
            one.transform(Scores(np.full((1, n_classes), 1 / n_classes)))


@cache
def shipped_prior() -> Prior:
    return Prior.from_dict(json.loads(SHIPPED.read_text(encoding="utf-8")))

"""The estimator that picks, tunes and blends calibrators."""

import math
import time
import warnings
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from smartcal.calibrators import FitSummary, MapEstimator, read_pool
from smartcal.calibrators.solver import check_device
from smartcal.errors import InputError, SmartCalWarning
from smartcal.inputs import (
    INPUT_KINDS,
    Sample,
    check_choice,
    check_integer,
    check_number,
    read_sample,
    read_seed,
)
from smartcal.meta import read_meta_model
from smartcal.metrics.arrays import LOSSES
from smartcal.tuning._preserve import PRESERVE, Preserve
from smartcal.tuning._shortlist import first_settings
from smartcal.tuning._tune import Plan, search_folds, tune

if TYPE_CHECKING:
    import pandas as pd

DEFAULT_BUDGET = 9


class SmartCal(MapEstimator):
    """Picks, tunes and blends calibrators for a classifier's scores.

    Parameters
    ----------
    metric : "log_loss", "brier", "ece", "confidence_ece" or "mce"
        The loss to minimise on held-out folds.
    budget : int
        How many settings to try. ``identity`` competes besides.
    time_limit : float or None
        Seconds for the whole fit. One setting is always tried and refitted, however long that takes.
    input_kind : "probabilities" or "logits"
    classes : sequence or None
        The label of each score column, where the labels and column names leave it open.
    classifier : str or None
        A hint for the meta-model, such as "random_forest".
    calibrators : sequence of str or None
        The pool; None is all of `list_calibrators`.
    meta_model : path, name or instance
        None is the shipped model; "paper" is the one-vs-all model; "portfolio" is a fixed list.
    blend : bool
        False keeps the single best setting.
    device : str or None
        A torch device, such as "cuda", for the matrix fits.
    random_state : int or None

    Attributes
    ----------
    classes_ : (K,) array
    leaderboard_ : DataFrame of calibrator, params, loss, weight, seconds and status, best first
    study_ : optuna.Study
    notes_ : list of str
        What limited this fit, if anything.
    """

    def __init__(
        self,
        metric: str = "log_loss",
        *,
        budget: int = DEFAULT_BUDGET,
        time_limit: float | None = None,
        input_kind: str = "probabilities",
        classes: Any = None,
        classifier: str | None = None,
        calibrators: Any = None,
        meta_model: Any = None,
        blend: bool = True,
        preserve: Preserve = "auto",
        device: str | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.metric = metric
        self.budget = budget
        self.time_limit = time_limit
        self.input_kind = input_kind
        self.classes = classes
        self.classifier = classifier
        self.calibrators = calibrators
        self.meta_model = meta_model
        self.blend = blend
        self.preserve = preserve
        self.device = device
        self.random_state = random_state

    def check_params(self) -> None:
        """Raise `InputError` for an illegal argument, without fitting."""
        check_choice("metric", self.metric, LOSSES)
        check_integer("budget", self.budget, 1, 10_000)
        if self.time_limit is not None:
            check_number("time_limit", self.time_limit, 0)
        check_choice("input_kind", self.input_kind, INPUT_KINDS)
        check_choice("preserve", self.preserve, PRESERVE)
        check_choice("blend", self.blend, (True, False, np.True_, np.False_))
        if not isinstance(self.classifier, str | None):
            raise InputError(f"classifier must be a name such as 'random_forest'; got {self.classifier!r}.")
        if isinstance(self.random_state, int) or not hasattr(self.random_state, "random"):
            read_seed(self.random_state)
        read_pool(self.calibrators)
        check_device(self.device)

    def fit(self, scores: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit to scores, (n,) or (n, K), and labels, from rows that the classifier was not trained on."""
        started = time.perf_counter()
        self.check_params()
        sample, schema = read_sample(
            scores,
            y,
            sample_weight=sample_weight,
            groups=groups,
            input_kind=self.input_kind,
            classes=self.classes,
        )
        self._fit(sample, started)
        self.schema_ = schema
        for note in self.notes_:
            warnings.warn(note, SmartCalWarning, stacklevel=2)
        return self

    def _fit(self, sample: Sample, started: float) -> None:
        sample, summary = sample.present(), FitSummary.of(sample)
        deadline = math.inf if self.time_limit is None else started + self.time_limit
        seed = read_seed(self.random_state)
        folds = search_folds(sample, seed, device=self.device, deadline=deadline, preserve=self.preserve)
        if not len(folds):
            what = "row" if sample.groups is None else "group"
            raise InputError(
                f"There is only one {what}, and choosing a calibrator needs some to hold out. Give more, or "
                'fit one directly with make_calibrator("temperature").'
            )
        shortlist, budget, notes = first_settings(
            sample,
            self.metric,
            self.budget,
            read_pool(self.calibrators),
            read_meta_model(self.meta_model),
            self.classifier,
            self.preserve,
        )
        plan = Plan(
            self.metric,
            budget,
            shortlist,
            seed,
            blend=bool(self.blend),
            preserve=self.preserve,
            deadline=deadline,
        )
        tuned = tune(sample, folds, plan)
        notes += tuned.notes
        candidates = sorted(tuned.candidates, key=lambda c: math.inf if math.isnan(c.loss) else c.loss)
        records = [
            {
                "calibrator": candidate.setting.calibrator,
                "params": candidate.setting.params,
                "loss": None if math.isnan(candidate.loss) else candidate.loss,
                "weight": tuned.weights.get(candidate.setting, 0.0),
                "status": candidate.status,
            }
            for candidate in candidates
        ]
        # Times stay out of the file, so that the same input and seed give the same bytes.
        self._seconds = [candidate.seconds for candidate in candidates]
        self.map_, self.study_, self.notes_ = tuned.fitted, tuned.study, notes
        self.summary_ = summary
        self.about_ = {
            "calibrator": "smartcal",
            "metric": self.metric,
            "rows": len(sample),
            "notes": notes,
            "leaderboard": records,
        }

    @property
    def leaderboard_(self) -> "pd.DataFrame":
        import pandas as pd

        self._require_fitted()
        table = pd.DataFrame(self.about_["leaderboard"]).astype({"loss": float})
        table.insert(4, "seconds", self._seconds)
        return table

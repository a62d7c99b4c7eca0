"""The paper's meta-model: for each calibrator, a logistic regression on whether it wins."""

from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from smartcal.inputs import Array
from smartcal.meta._model import Advice, MetaModel, Query, Ranked, describe_source, feature_vector, squash
from smartcal.meta._results import MetaDataset, Outcomes

_INVERSE_PENALTY = 0.1


class PaperModel(MetaModel):
    """Names each calibrator once, with the setting of it that won most often."""

    kind = "paper"

    def __init__(self, content: dict[str, Any]) -> None:
        super().__init__(content)
        self._mean, self._scale = np.array(content["mean"], float), np.array(content["scale"], float)
        self._weights = {
            name: np.array(part["weights"], float) for name, part in content["objectives"].items()
        }

    @classmethod
    def train(cls, results: MetaDataset) -> "PaperModel":
        used, features, names = results.used, squash(results.features), results.tasks["classifier"].to_numpy()
        mean, scale = features[used].mean(axis=0), features[used].std(axis=0)
        scale[scale < 1e-9] = np.inf
        classifiers = sorted(set(names[used]))
        inputs = np.hstack([(features - mean) / scale, names[:, None] == np.array(classifiers, dtype=object)])
        objectives = {
            name: _train_objective(inputs[outcomes.tasks], outcomes, results.calibrators)
            for name, outcomes in results.outcomes.items()
        }
        shares = [float(np.mean(names[used] == name)) for name in classifiers]
        standard = {"mean": mean.tolist(), "scale": np.minimum(scale, 1e30).tolist()}
        known = dict(zip(classifiers, shares, strict=True))
        return cls(describe_source(results) | standard | {"classifiers": known, "objectives": objectives})

    def advise(self, query: Query) -> Advice:
        part, known = self.content["objectives"][query.objective], self.content["classifiers"]
        standard = (
            feature_vector(query.features, self.content["features"], self._mean) - self._mean
        ) / self._scale
        # An unnamed classifier is the average of the known ones.
        hint = [name == query.classifier for name in known] if query.classifier in known else known.values()
        scores = expit(self._weights[query.objective] @ [*np.clip(standard, -6, 6), *hint, 1.0])
        ranked = []
        for index in np.argsort(-scores, kind="stable"):
            usable = [setting for setting in part["settings_by_wins"][index] if query.allowed[setting]]
            reason = f"The paper's model gives it a chance of {scores[index]:.0%} to win on such a task."
            ranked += [Ranked(self.settings[setting], float(scores[index]), reason) for setting in usable[:1]]
        return Advice(ranked[: query.length])


def _train_objective(inputs: Array, outcomes: Outcomes, calibrator_of: Array) -> dict[str, Any]:
    wins = np.bincount(outcomes.winner, minlength=len(calibrator_of))
    weights, settings_by_wins = [], []
    for name in np.unique(calibrator_of):
        won = calibrator_of[outcomes.winner] == name
        if 0 < won.sum() < len(won):
            fit = LogisticRegression(C=_INVERSE_PENALTY, solver="newton-cholesky").fit(inputs, won)
            weights.append(np.append(fit.coef_[0], fit.intercept_))
        else:
            weights.append(
                np.append(np.zeros(inputs.shape[1]), np.log((won.sum() + 0.5) / ((~won).sum() + 0.5)))
            )
        own = np.flatnonzero(calibrator_of == name)
        settings_by_wins.append(own[np.argsort(-wins[own], kind="stable")].tolist())
    return {"weights": np.round(weights, 4).tolist(), "settings_by_wins": settings_by_wins}

"""CP-aware calibration: an affine map of the logits, trained so that accuracy follows set size.

From Algorithm 1 of "Is the Prediction Set Size Well-Calibrated?" (anonymous authors).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from smartcal import maps
from smartcal.calibrators import make_calibrator
from smartcal.conformal._selection import held_out_metrics, is_eligible, rank_candidates
from smartcal.errors import InputError, import_extra
from smartcal.guarantees import SetRule, fresh_keys
from smartcal.inputs import Array, Sample, assign_folds, check_choice, check_integer, check_number
from smartcal.maps import FittedMap

TUNING_FOLDS = 3


@dataclass(frozen=True, kw_only=True)
class CPAC:
    """The settings of CP-aware calibration, to pass as a `ConformalClassifier`'s ``calibrator``.

    Parameters
    ----------
    loss : {"size", "cross_entropy"}, default="size"
        "size" is CPAC; "cross_entropy" trains the same map on that loss alone, which is PS-Full.
    optimiser : {"sgd", "adam"}, default="sgd"
        The paper's algorithm shows plain gradient steps. Its results at 1,000 classes look like Adam's.
    learning_rates : sequence of float, default=(1e-4, 3e-4, ..., 0.3)
        Tried from the smallest, on a held-out third of the rows, until one costs too much accuracy or set
        size. A single rate with a single tau is used whatever it costs.
    taus : sequence of float, default=(0.1, 0.2, ..., 0.6)
        The exponents of the target, each tried with those rates.
    t : float, default=3.0
        The sampling exponent in the loss.
    rounds : int, default=4
        Passes over the rows.
    batch_size : int, default=1024
        The rows in one gradient step.
    penalty : float, default=1e-4
        The weight of ||W - I||² + ||b||².
    max_set_size : int or None, default=None
        Rows with larger sets are not trained on.
    device : str, default="cpu"
        The torch device, such as "cuda". Only the CPU is tested.

    Notes
    -----
    After temperature scaling, CPAC trains a matrix and a bias on the logits. It alternates between forming
    sets and taking gradient steps that bring each row's sampled accuracy towards ``k ** -tau``, where k is
    the size of its set. The defaults of ``t``, ``rounds``, ``batch_size`` and ``penalty`` are the paper's.
    Fitting needs torch, but applying the result does not.

    A setting is eligible if it stays within 1.1 times the mean set size of temperature scaling, and within
    one point of its accuracy. If no setting is, temperature scaling is kept. If the final training on all the
    calibrator's rows is not eligible on them, the next lower rate is taken.

    The benchmarks of prediction sets, which do not include ImageNet, found the following.

    - At 100 and 150 classes, CPAC is no better than temperature scaling, even with rows reused. PS-Full
      raises accuracy where heavy noise has biased the classes, but does not lower CP-ECE.
    - On a language model's next token, with 1,000 classes, CPAC gains next to nothing. PS-Full gives a little
      more accuracy and smaller sets.
    - The paper's pattern of lower CP-ECE and smaller sets needs an accurate model and Adam. Plain steps
      change little, or diverge. The settings in the example below give that pattern.
    - Those gains cost accuracy and surplus coverage, as in the paper's Tables 1 and 4. At equal coverage the
      sets grow. For a set of two or more labels the loss never sees the true label, so nothing in it protects
      accuracy.
    - The choices that the paper leaves open do not explain the gap. A summed loss diverged at each rate
      tried. A cap on the set size changes little. Skipping the temperature lowers both size and coverage
      further. Reusing rows for the threshold costs under a point of coverage.

    References
    ----------
    Anonymous authors, "Is the prediction set size well-calibrated? A closer look at uncertainty in
    conformal prediction".

    Examples
    --------
    >>> CPAC(optimiser="adam", learning_rates=[1e-3], taus=[0.3]).rounds
    4
    """

    loss: Literal["size", "cross_entropy"] = "size"
    optimiser: Literal["sgd", "adam"] = "sgd"
    learning_rates: Sequence[float] = (1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 1e-1, 3e-1)
    taus: Sequence[float] = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6)
    t: float = 3.0
    rounds: int = 4
    batch_size: int = 1024
    penalty: float = 1e-4
    max_set_size: int | None = None
    device: str = "cpu"

    def __post_init__(self) -> None:
        check_choice("loss", self.loss, ("size", "cross_entropy"))
        check_choice("optimiser", self.optimiser, ("sgd", "adam"))
        for name, values in (("learning_rates", self.learning_rates), ("taus", self.taus)):
            if np.ndim(values) != 1 or not len(values):
                raise InputError(f"{name} must be a list of at least one number; got {values!r}.")
            for value in values:
                check_number(f"Each of {name}", value, 0, 1)
        check_number("t", self.t, 0, 100)
        check_number("penalty", self.penalty, 0, 1)
        check_integer("rounds", self.rounds, 1)
        check_integer("batch_size", self.batch_size, 1)
        if self.max_set_size is not None:
            check_integer("max_set_size", self.max_set_size, 1)


def tune_cpac(cpac: CPAC, sample: Sample, rule: SetRule, objective: str, seed: int) -> dict[str, float]:
    """The ``learning_rate`` and ``tau`` whose sets do best on rows held out from their training.

    The rate is 0, which leaves temperature scaling, if every pair costs too much accuracy or set size.
    """
    pairs, held = _pairs(cpac), assign_folds(sample, TUNING_FOLDS, seed) == 0
    if len(pairs) == 1 or held.all():
        return pairs[0]
    training, check = CpacTraining(cpac, sample.take(~held), rule, seed), sample.take(held)
    baseline, results, tried, spoilt = training.metrics(training.temperature, check), [], [], set()
    for pair in pairs:
        if pair["tau"] not in spoilt:
            tried.append(pair)
            results.append(training.metrics(training.run(**pair), check))
            if not is_eligible(results[-1], baseline):  # larger steps would only cost more
                spoilt.add(pair["tau"])
    best = rank_candidates(results, baseline, objective)[0]
    return tried[best] if is_eligible(results[best], baseline) else {**pairs[0], "learning_rate": 0.0}


def fit_cpac(
    cpac: CPAC, sample: Sample, rule: SetRule, seed: int, tuned: dict[str, float]
) -> tuple[FittedMap, dict[str, float]]:
    """The map trained on all the rows, and its pair: the ``tuned`` one, or a lower rate if that diverges.

    All the rows make more steps than tuning took, so a rate at the edge can pass there and fail here.
    """
    training = CpacTraining(cpac, sample, rule, seed)
    if len(_pairs(cpac)) == 1 or not tuned["learning_rate"]:
        return training.run(**tuned), tuned
    baseline = training.metrics(training.temperature, sample)
    for rate in sorted((r for r in cpac.learning_rates if r <= tuned["learning_rate"]), reverse=True):
        if is_eligible(training.metrics(fitted := training.run(rate, tuned["tau"]), sample), baseline):
            return fitted, {**tuned, "learning_rate": rate}
    return training.temperature, {**tuned, "learning_rate": 0.0}


def _pairs(cpac: CPAC) -> list[dict[str, float]]:
    """The gentlest step comes first, so that it wins a tie."""
    taus = cpac.taus if cpac.loss == "size" else cpac.taus[:1]
    return [{"learning_rate": rate, "tau": tau} for rate in sorted(cpac.learning_rates) for tau in taus]


class CpacTraining:
    """What all runs on one sample share: the temperature, the tensors and the first round's sets."""

    def __init__(self, cpac: CPAC, sample: Sample, rule: SetRule, seed: int) -> None:
        self._torch = import_extra("torch", "CPAC" if cpac.loss == "size" else "PS-Full")
        self._cpac, self._sample, self._rule, self._seed = cpac, sample, rule, seed
        self.temperature = make_calibrator("temperature").fit_map(sample)
        scaled = self.temperature.apply(sample.scores)
        # Centred, log-probabilities are like the raw logits that the paper's learning rates are for.
        centred = np.ascontiguousarray(maps.affine_features(scaled, "centred").T, dtype=np.float32)
        try:
            self._logits = self._tensor(centred)
        except (RuntimeError, AssertionError, TypeError, ImportError) as error:
            raise InputError(f"torch cannot use device={cpac.device!r}: {error}") from error
        self._labels = self._tensor(sample.y)
        self._weight = self._tensor((sample.weight / sample.weight.mean()).astype(np.float32))
        self._keys = fresh_keys(np.random.default_rng(seed), len(sample))
        self._first_sets = self._sets(self._logits)

    def metrics(self, fitted: FittedMap, rows: Sample) -> dict[str, float]:
        return held_out_metrics(self._rule, fitted.transform(rows.scores), rows.y, rows.weight, self._seed)

    def run(self, learning_rate: float, tau: float) -> FittedMap:
        """Alternate between forming the sets and a pass of gradient descent with them held fixed."""
        if not learning_rate:
            return self.temperature
        torch, cpac, logits = self._torch, self._cpac, self._logits
        rng, (rows, n_classes) = np.random.default_rng(self._seed), logits.shape
        # Gradients are needed even if the caller, who has just run a network, has turned them off.
        with torch.inference_mode(False), torch.enable_grad():
            shift = logits.new_zeros((n_classes, n_classes), requires_grad=True)  # W - I
            bias = logits.new_zeros(n_classes, requires_grad=True)
            # Plain steps do without torch.optim, whose first use takes seconds of imports.
            adam = torch.optim.Adam([shift, bias], learning_rate) if cpac.optimiser == "adam" else None
            for round_number in range(cpac.rounds):
                sets = self._first_sets
                if round_number and cpac.loss == "size":
                    sets = self._sets(logits + logits @ shift.detach().T + bias.detach())
                for batch in self._tensor(rng.permutation(rows)).split(cpac.batch_size):
                    mapped = logits[batch] + logits[batch] @ shift.T + bias
                    loss = self._loss(mapped, sets[batch], self._labels[batch], self._weight[batch], tau)
                    loss = loss + cpac.penalty * (shift.square().sum() + bias.square().sum())
                    shift.grad, bias.grad = torch.autograd.grad(loss, (shift, bias))
                    if adam is None:
                        with torch.no_grad():
                            shift -= learning_rate * shift.grad
                            bias -= learning_rate * bias.grad
                    else:
                        adam.step()
        weights, offsets = (each.detach().cpu().numpy().astype(np.float64) for each in (shift, bias))
        return maps.Chain([self.temperature, maps.Affine(weights, offsets, "centred")])

    def _sets(self, logits: Any) -> Any:
        """The lower level of the problem: the threshold on these rows, and their sets under it."""
        if self._cpac.loss == "cross_entropy":
            return self._torch.ones_like(logits, dtype=self._torch.bool)
        proba = logits.detach().cpu().double().softmax(1).numpy()
        return self._tensor(self._rule.own_sets(proba, self._sample.y, self._keys, self._sample.weight))

    def _loss(self, logits: Any, sets: Any, labels: Any, weight: Any, tau: float) -> Any:
        """Equations 8 and 9; cross-entropy for a set of one label, where they have no gradient."""
        cpac = self._cpac
        cross_entropy = self._torch.nn.functional.cross_entropy(logits, labels, reduction="none")
        if cpac.loss == "cross_entropy":
            return (cross_entropy * weight).mean()
        sizes = sets.sum(1)
        # Not -inf, which would put NaN into the gradient of an empty set.
        inside, sharpened = (each.masked_fill(~sets, -1e30).softmax(1) for each in (logits, cpac.t * logits))
        gaps = (inside * sharpened).sum(1) - sizes.clamp(min=1) ** -float(tau)
        losses = self._torch.where(sizes > 1, gaps.square(), cross_entropy)
        trained = sizes <= (cpac.max_set_size or logits.shape[1])
        return (losses * weight * trained).sum() / trained.sum().clamp(min=1)

    def _tensor(self, array: Array) -> Any:
        with self._torch.inference_mode(False):
            return self._torch.as_tensor(array, device=self._cpac.device)

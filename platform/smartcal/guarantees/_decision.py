"""What a fitted rule does with calibrated probabilities. This is all that files and exports carry of it."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from smartcal.errors import InputError
from smartcal.inputs import Array, as_floats, check_choice, check_number, find_class, listing

#: A threshold that no probability reaches.
NEVER = 2.0


@dataclass(frozen=True, eq=False)
class Decision:
    """A choice of class from each row's calibrated probabilities. The first class wins a tie.

    Attributes
    ----------
    kind : "costs", "cutoff" or "abstain"
        The least expected cost; the ``positive`` class from ``threshold`` on; or the most probable class,
        accepted if its probability reaches ``threshold``.
    threshold : float
        2 stands for never. Unused by "costs".
    costs : ndarray of shape (K, K) or None
    positive : int
        The position of the class that a cut-off flags. Other rows get the most probable other class.

    Examples
    --------
    >>> Decision("cutoff", 0.2).choose(np.array([[0.9, 0.1], [0.7, 0.3]]))
    array([0, 1])
    """

    kind: Literal["costs", "cutoff", "abstain"]
    threshold: float = 0.0
    costs: Array | None = None
    positive: int = 1

    @property
    def abstains(self) -> bool:
        """Whether some rows may be left undecided."""
        return self.kind == "abstain"

    def choose(self, proba: Array) -> Array:
        """Each row's class.

        Parameters
        ----------
        proba : ndarray of shape (n, K)

        Returns
        -------
        ndarray of shape (n,)
            Column numbers.
        """
        if self.costs is not None:
            return (proba @ self.costs).argmin(axis=1)
        if self.abstains:
            return proba.argmax(axis=1)
        n_classes = proba.shape[1]
        others = 1.0 * (np.arange(n_classes) != self.positive)
        other = 1 - self.positive if n_classes == 2 else (proba * others).argmax(axis=1)
        return np.where(proba[:, self.positive] >= self.threshold, self.positive, other)

    def accepts(self, proba: Array) -> Array:
        """Whether each row's choice stands.

        Parameters
        ----------
        proba : ndarray of shape (n, K)

        Returns
        -------
        ndarray of shape (n,)
            Booleans; all true unless it `abstains`.
        """
        return proba.max(axis=1) >= (self.threshold if self.abstains else 0.0)

    def to_dict(self) -> dict[str, Any]:
        """``kind``, and ``costs`` or ``threshold`` and ``positive``, as JSON values."""
        if self.costs is not None:
            return {"kind": self.kind, "costs": self.costs.tolist()}
        return {"kind": self.kind, "threshold": self.threshold, "positive": self.positive}

    @classmethod
    def from_dict(cls, data: dict[str, Any], classes: list[Any]) -> "Decision":
        """The reverse of `to_dict`, checked against the calibrator's ``classes``."""
        check_choice("kind", data["kind"], ("costs", "abstain", "cutoff"))
        if data["kind"] == "costs":
            return cls("costs", costs=read_costs(data["costs"], classes))
        check_number("threshold", data["threshold"], 0, NEVER)
        check_number("positive", data["positive"], 0, len(classes) - 1)
        return cls(data["kind"], float(data["threshold"]), positive=int(data["positive"]))


def names_mistakes(costs: Any) -> bool:
    """Whether these are the costs of a false positive and a false negative, and not rows of a matrix."""
    return isinstance(costs, dict) and set(costs) == {"fp", "fn"} and not isinstance(costs["fp"], dict)


def read_costs(costs: Any, classes: list[Any] | None) -> Array:
    """``costs[true][chosen]`` in the order of ``classes``. A frame or nested dicts are matched by label."""
    if hasattr(costs, "columns") and type(costs.columns).__name__ != "RangeIndex":
        costs = {label: dict(row) for label, row in costs.iterrows()}
    if names_mistakes(costs):
        costs = [[0, costs["fp"]], [costs["fn"], 0]]
    if isinstance(costs, dict):
        if not all(isinstance(row, dict) for row in costs.values()):
            raise InputError(
                "costs by label needs a dict for each true class: {true: {chosen: cost}}. With two classes, "
                'you may name the two mistakes: {"fp": 1, "fn": 20}.'
            )
        order = list(costs) if classes is None else classes
        costs = [_in_order(row, order) for row in _in_order(costs, order)]
    matrix = np.array(as_floats(costs, "costs"))
    size = len(matrix) if classes is None else len(classes)
    if matrix.shape != (size, size) or size < 2:
        named = "" if classes is None else f" ({listing(classes)})"
        raise InputError(
            f"costs has shape {matrix.shape}. It needs a row for each true class and a column for each "
            f"chosen one{named}."
        )
    if not np.abs(matrix).max() < 1e100:
        raise InputError("costs must be finite. To forbid a choice, give it a large cost.")
    return matrix


def _in_order(by_label: dict[Any, Any], classes: list[Any]) -> list[Any]:
    found = {find_class(label, classes): value for label, value in by_label.items()}
    if len(by_label) != len(classes) or set(found) != set(range(len(classes))):
        raise InputError(f"costs names {listing(list(by_label))}, but the classes are {listing(classes)}.")
    return [found[position] for position in range(len(classes))]

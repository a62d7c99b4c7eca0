"""Step and piecewise-linear curves, for each class or for the top label."""

from dataclasses import dataclass

import numpy as np

from smartcal.inputs import SMALLEST_PROBABILITY, Array, Scores
from smartcal.maps._base import FittedMap, from_one_vs_rest, look_up, one_vs_rest_rows, top_class_mask


def axis_values(scores: Scores, axis: str, top_label: bool) -> Array:
    """The (curves, n) positions of the rows along a "probability" or a "logit" axis."""
    values = scores.proba.T if axis == "probability" else (scores.log_proba - scores.log_complement).T
    return values.max(axis=0)[None] if top_label else one_vs_rest_rows(values)


@dataclass(frozen=True, eq=False)
class Curves(FittedMap):
    """A step or piecewise linear curve for each class, or one for the top class.

    Parameters
    ----------
    x, y : list of ndarray
        Each curve's points. A step curve has one more y than x.
    shape : {"step", "linear"}
        A step curve gives y[i], where i is the number of x below the score. A linear curve joins its points
        with straight lines, and is flat beyond them.
    axis : {"probability", "logit"}
        Whether a curve is read at the class's probability p_k or at its logit x_k.
    top_label : bool
        Whether there is one curve, for each row's largest class.

    Notes
    -----
    Each class gets the value of its curve, and the K results are divided by their sum. With two classes there
    is one curve, for the second class, and the first gets the rest.

    With ``top_label``, the first largest class gets the curve's value. The other classes share the rest in
    proportion to max(p, 1e-15).

    A step curve is a step function, so it passes no gradient in torch.
    """

    kind = "curves"
    x: list[Array]
    y: list[Array]
    shape: str
    axis: str
    top_label: bool = False

    def apply(self, scores: Scores) -> Scores:
        positions = axis_values(scores, self.axis, self.top_label)
        values = np.empty_like(positions, order="C")
        for out, position, x, y in zip(values, positions, self.x, self.y, strict=True):
            stepped = self.shape == "step"
            out[:] = look_up(y, np.searchsorted(x, position)) if stepped else np.interp(position, x, y)
        if not self.top_label:
            return from_one_vs_rest(values)
        top = top_class_mask(scores.proba.T)
        others = np.where(top, 0.0, np.maximum(scores.proba.T, SMALLEST_PROBABILITY))
        others *= (1.0 - values) / others.sum(axis=0)
        return Scores(np.where(top, values, others).T)

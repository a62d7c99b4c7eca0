"""A two-class calibrator as a curve: its table of values, and where it falls."""

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import expit, logit

from smartcal import maps
from smartcal.calibration._calibration import Calibration
from smartcal.calibration._file import as_calibration
from smartcal.errors import InputError
from smartcal.inputs import LOG_FLOOR, Array, Scores

if TYPE_CHECKING:
    import pandas as pd

# A fall in the log-odds that is smaller than this is a rounding error.
_LEAST_FALL = 1e-9
_TABLE_STEPS = np.array([1e-6, 1e-5, 1e-4, 0.001, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4])


def scores_at(raw: Array, from_logits: bool, floor: float = LOG_FLOOR) -> Scores:
    """Two-class rows whose second class has these probabilities, or these logits."""
    if from_logits:
        return Scores.softmax(np.stack([np.zeros_like(raw), raw]), floor=floor, from_logits=True)
    return Scores(np.stack([1.0 - raw, raw]).T)


def falling_ranges(raw: Array, calibrated: Array) -> list[tuple[float, float]]:
    """The stretches of sorted ``raw`` over which ``calibrated`` falls, the deepest fall first."""
    log_odds = logit(calibrated)
    change = np.diff(log_odds)
    # Near 1 a probability is rounded so coarsely that its log-odds jump.
    moves = np.flatnonzero((np.abs(change) > _LEAST_FALL) & (np.abs(np.diff(calibrated)) > 4e-16))
    turns = np.flatnonzero(np.diff(change[moves] < 0, prepend=False, append=False))
    first, last = moves[turns[::2]], moves[turns[1::2] - 1] + 1
    order = np.argsort(calibrated[last] - calibrated[first], kind="stable")
    return [(float(raw[first[i]]), float(raw[last[i]])) for i in order]


def _curve(calibration: Calibration, raw: Array) -> Array:
    if calibration.schema.scores:
        raise InputError("A calibrator of several scores is not one curve.")
    if len(calibration.schema.classes) != 2 or calibration.labels:
        raise InputError(
            f"Only a calibrator of two classes is a curve; this one has {len(calibration.schema.classes)}."
        )
    schema = calibration.schema
    return calibration.map.transform(scores_at(raw, schema.kind.from_logits, schema.log_floor))[:, 1]


def _as_given(calibration: Calibration, raw: Array) -> Array:
    """The second class's probabilities or logits, in the kind that the calibrator takes."""
    kind = calibration.schema.kind
    if not kind.from_logits:
        return raw * kind.at_logits(np.array(np.inf))
    # Of two ratings, it is the second's lead over the first.
    return kind.at_logits(raw, alone=kind.has_raw_probabilities or kind.width == 1)


def _fitted_logits(calibration: Calibration, count: int) -> Array:
    summary = calibration.summary
    return np.empty(0) if summary is None else np.linspace(summary.low, summary.high, count)


def order_breaks(calibrator: Any) -> list[tuple[float, float]]:
    """The ranges of raw scores in which a higher score gets a lower probability.

    Parameters
    ----------
    calibrator : fitted or loaded calibrator of two classes
        With segments, its overall map is examined.

    Returns
    -------
    list of (low, high)
        In the calibrator's own input, probabilities or logits; the deepest fall comes first. The whole
        range of scores is examined, at several thousand points and at every knot of a curve. Two columns
        are taken as one score, as in `calibration_table`.

    Examples
    --------
    >>> import smartcal
    >>> from smartcal.calibration import order_breaks
    >>> scores, y = [0.1, 0.2, 0.5, 0.6, 0.8, 0.9] * 5, [0, 0, 1, 1, 0, 1] * 5
    >>> order_breaks(smartcal.make_calibrator("platt").fit(scores, y))
    []
    >>> len(order_breaks(smartcal.make_calibrator("empirical_binning", bins=3).fit(scores, y)))
    1
    """
    calibration = as_calibration(calibrator)
    from_logits = calibration.schema.kind.from_logits
    depth = np.arcsinh(-calibration.schema.log_floor)
    raw = np.append(np.sinh(np.linspace(-depth, depth, 4001)), _fitted_logits(calibration, 1001))
    raw = raw if from_logits else np.append(expit(raw), [0.0, 1.0])
    for part in calibration.map.walk():
        if isinstance(part, maps.Curves) and (part.axis == "logit") == from_logits:
            raw = np.append(raw, part.x[0])
    raw = np.unique(raw)
    return falling_ranges(_as_given(calibration, raw), _curve(calibration, raw))


def calibration_table(calibrator: Any) -> "pd.DataFrame":
    """Raw scores against their calibrated probabilities, at round values.

    Parameters
    ----------
    calibrator : fitted or loaded calibrator of two classes
        With segments, the table is that of its overall map.

    Returns
    -------
    DataFrame
        ``raw`` is a score of the second class as the calibrator takes it, a probability or a logit.
        After a fit on two logits or ratings, it is the second minus the first. Other pairs of scores are
        first scaled, so that their chances sum to 1.
        ``calibrated`` is its probability. ``fitted`` says whether it lies in the range that was fitted on,
        and is True throughout for a file that does not record that range.

    Examples
    --------
    >>> import numpy as np, smartcal
    >>> from smartcal.calibration import calibration_table
    >>> scores = np.random.default_rng(0).random(5000)
    >>> y = np.random.default_rng(1).random(5000) < scores**2
    >>> table = calibration_table(smartcal.make_calibrator("beta").fit(scores, y))
    >>> round(table.set_index("raw").loc[0.5, "calibrated"].item(), 1)
    0.2
    """
    import pandas as pd

    calibration = as_calibration(calibrator)
    from_logits = calibration.schema.kind.from_logits
    ends = _fitted_logits(calibration, 2)
    low, high = ends if len(ends) else (-7.0, 7.0)
    if from_logits:
        steps = np.array([0.5, 1, 1.5, 2, 3, 4, 6, 8, 12, 16, 24, 32])
        raw = np.concatenate([-steps[::-1], [0.0], steps])
    else:
        raw = np.concatenate([_TABLE_STEPS, [0.5], (1 - _TABLE_STEPS[::-1]).round(6)])
    position = raw if from_logits else logit(raw)
    # One value beyond each end shows how the map goes on.
    raw = raw[max(np.searchsorted(position, low) - 1, 0) : np.searchsorted(position, high, "right") + 1]
    if len(raw) < 10:
        inside = np.linspace(low, high, 11) if from_logits else np.linspace(expit(low), expit(high), 11)
        raw = np.union1d(raw, inside.round(1 - int(np.floor(np.log10(max(inside[1] - inside[0], 1e-12))))))
    position = raw if from_logits else logit(raw)
    fitted = (position >= low) & (position <= high) if len(ends) else True
    return pd.DataFrame(
        {"raw": _as_given(calibration, raw), "calibrated": _curve(calibration, raw), "fitted": fitted}
    )

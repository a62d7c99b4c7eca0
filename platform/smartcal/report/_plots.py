"""Reliability diagrams and the calibration map, drawn on a matplotlib ``ax``."""

from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, logit

from smartcal.assessment import (
    Outcomes,
    as_ratings,
    joined_bins,
    probability_axes,
    short_count,
    write_event_counts,
)
from smartcal.calibration import Calibration, scores_at
from smartcal.display import AFTER, GUIDE, RARE, percent_axes, quoted
from smartcal.doubts import guesses_about
from smartcal.errors import InputError
from smartcal.inputs import Array, LabelScores, Sample, Scores, check_choice, check_integer, read_sample
from smartcal.metrics.arrays import bin_of
from smartcal.metrics.ranking import check_guessed_order
from smartcal.report._held_out import fitted_and_scores
from smartcal.stats import wilson_interval

if TYPE_CHECKING:
    from matplotlib.axes import Axes

NOTE = "#5b6574"
# A bin with fewer rows than this is drawn hollow, and the line passes it by.
THIN_BIN = 20
_MAP_POINTS, _MAP_BINS, _MOST_CURVES = 400, 30, 30
_EVENTS_TO_HALVE, _MOST_HALVINGS = 50, 6


def plot_reliability(
    y: ArrayLike,
    proba: ArrayLike,
    *,
    ax: "Axes | None" = None,
    of_class: str | float | bool | None = None,
    sample_weight: ArrayLike | None = None,
    classes: ArrayLike | None = None,
    n_bins: int | None = None,
    scale: Literal["auto", "linear", "log"] = "auto",
    counts: bool = True,
    color: str = AFTER,
    label: str | None = None,
) -> "Axes":
    """Draw a reliability diagram: the observed frequency against the predicted probability, bin by bin.

    The axes zoom to where the probabilities are. The band joins the bins' 95% Wilson intervals, which assume
    independent rows. A bin of under 20 rows is a small hollow point, and is left out of the line and the
    band. A bin of under 10 rows is joined to its neighbour, so that no point reveals a single row.

    Parameters
    ----------
    y : array-like of shape (n,)
    proba : array-like of shape (n,) or (n, K)
    ax : matplotlib Axes, default=None
        None makes a new figure.
    of_class : label, default=None
        None is the second of two classes (the first if only that one is rare), or the top class of more.
    sample_weight : array-like of shape (n,), default=None
    classes : array-like of shape (K,), default=None
    n_bins : int, default=None
        None is 5 to 10, by the number of rows.
    scale : "auto", "linear" or "log", default="auto"
        "log" means log axes and bins of equal count, of which the top one is split further. "auto" picks it
        for a class with under 5% of the rows.
    counts : bool, default=True
        Whether to write each bin's rows or events.
    color : str, default="#1f6fb2"
    label : str, default=None
        For a legend.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> plot_reliability([0, 1, 1, 0], [0.2, 0.7, 0.9, 0.4], ax=Figure().subplots()).get_ylabel()
    'Observed frequency'
    """
    check_choice("scale", scale, ("auto", "linear", "log"))
    sample, schema = read_sample(proba, y, sample_weight=sample_weight, classes=classes)
    rows, names = Outcomes.of(sample, schema), schema.classes.tolist()
    if "class_order" in guesses_about(schema, classes):
        check_guessed_order(sample, names)
    if of_class is not None:
        if of_class not in names:
            raise InputError(f"of_class must be one of the classes {names[:20]}; got {of_class!r}.")
        rows = rows.of_class(names.index(of_class))
    elif len(names) == 2 and rows.class_shares[0] < RARE:
        rows = rows.of_class(0)
    return draw_reliability(rows, ax, n_bins=n_bins, scale=scale, counts=counts, color=color, label=label)


def draw_reliability(
    outcomes: Outcomes,
    ax: "Axes | None",
    *,
    n_bins: int | None = None,
    scale: str = "auto",
    counts: bool = True,
    color: str = AFTER,
    label: str | None = None,
) -> "Axes":
    sample, k, (predicted, happened) = outcomes.sample, outcomes.about, outcomes.forecasts()
    log = scale == "log" or (scale == "auto" and k is not None and outcomes.class_shares[k] < RARE)
    n_bins = int(np.clip(sample.n_rows // 50, 5, 10)) if n_bins is None else n_bins
    check_integer("n_bins", n_bins, 1, 1_000)
    top = 1.0 if log else _top(predicted, sample)
    if log:
        plain = _rare_event_bins(predicted, sample, n_bins)
    else:
        plain = bin_of(np.minimum(predicted / top, 1)[None], sample.weight, n_bins, "equal_width")[0]
    bins = joined_bins(np.bincount(plain, sample.counts))[plain]
    rows, mass = np.bincount(bins, sample.counts).astype(np.int64), np.bincount(bins, sample.weight)
    x, frequency = (np.bincount(bins, sample.weight * values) / mass for values in (predicted, happened))
    effective = mass**2 / np.bincount(bins, sample.squared_weight)
    (low, high), full = wilson_interval(frequency, effective, outcomes.confidence), effective > THIN_BIN - 0.5

    ax = probability_axes(
        ax,
        x if log else np.r_[x, top],
        np.r_[frequency, high],
        rate=0,
        n_rows=sample.n_rows,
        subject=outcomes.wording[0],
        scale="log" if log else "linear",
    )
    edge = ax.get_xlim()[0]
    x, frequency = np.maximum(x, edge), np.where(frequency > 0, np.maximum(frequency, edge), 0)
    ax.fill_between(x[full], low[full], high[full], color=color, alpha=0.16, lw=0)
    seen = frequency > 0 if log else np.full(len(x), True)
    solid, thin = seen & full, seen & ~full
    ax.plot(x[solid], frequency[solid], "o-", color=color, ms=4.5, lw=1.5, label=label, clip_on=False)
    if thin.any():
        ax.plot(x[thin], frequency[thin], "o", color=color, ms=3.5, mfc="white", alpha=0.8, clip_on=False)
    # A band needs two bins to show.
    barred = thin if full.sum() > 1 else seen
    if barred.any():
        ax.vlines(x[barred], low[barred], high[barred], color=color, lw=0.8, alpha=0.45, zorder=1)
    if not seen.all():
        ax.plot(
            x[~seen], np.full((~seen).sum(), edge), "v", color=color, mfc="white", clip_on=False, zorder=3
        )
    if counts and log:
        write_event_counts(
            ax, x, np.maximum(frequency, edge), np.bincount(bins, happened * sample.row_counts), rows
        )
    elif counts:
        width = top / n_bins
        _draw_row_counts(ax, (np.minimum(x / width, n_bins - 1) // 1 + 0.5) * width, rows, width)
    ax.set_ylabel("How often it was right" if k is None else "Observed frequency")
    return ax


def plot_calibration_map(calibrator: Any, scores: ArrayLike, *, ax: "Axes | None" = None) -> "Axes":
    """Draw what a calibrator does: the calibrated probability against the raw one.

    Two classes give one curve, and many labels give a curve for each. With more than two classes, each point
    is the mean over rows with a similar raw probability of the positive or the top class. Its band is one
    standard deviation.

    Parameters
    ----------
    calibrator : fitted or loaded calibrator
        With segments, its overall map is drawn.
    scores : array-like of shape (n,) or (n, K)
        Where to draw it. For a `SmartCalClassifier`, the features.
    ax : matplotlib Axes, default=None
        None makes a new figure.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from smartcal import make_calibrator
    >>> fitted = make_calibrator("platt").fit([0.2, 0.7, 0.9, 0.4], [0, 1, 1, 0])
    >>> plot_calibration_map(fitted, [0.1, 0.5, 0.9], ax=Figure().subplots()).get_ylabel()
    'Calibrated probability'
    """
    calibration, scores = fitted_and_scores(calibrator, scores)
    if calibration.schema.scores:
        raise InputError("A stack of several scores has no one curve to draw. See its weights_ instead.")
    return draw_map(calibration, calibration.schema.read_scores(scores), ax)


def draw_map(
    calibration: Calibration, scores: Scores, ax: "Axes | None", counts: Array | None = None
) -> "Axes":
    """No point is that of one row: a curve is drawn on a grid over the rounded range of the scores."""
    schema, k = calibration.schema, calibration.schema.positive
    counts = np.ones(len(scores)) if counts is None else counts
    rated = not schema.has_raw_probabilities

    def axes(raw: Array, calibrated: Array, rate: float) -> "Axes":
        if rated:
            return percent_axes(ax, "y")
        return probability_axes(ax, raw, calibrated, rate=rate, n_rows=int(counts.sum()), subject="")

    if schema.many_labels or len(schema.classes) == 2:
        k = 1 if k is None or schema.many_labels else k
        seen = scores.proba if isinstance(scores, LabelScores) else scores.proba[:, k]
        least = _least(int(counts.sum()))
        low, high = logit(np.clip([seen.min(), seen.max()], least, 1 - least)) * 2
        grid = np.linspace(np.floor(low) / 2, np.ceil(high) / 2, _MAP_POINTS)
        signed, logits = grid if k else -grid, schema.kind.from_logits
        at = scores_at(signed if logits else expit(signed), logits, schema.log_floor)
        curves = np.array([part.map.transform(at)[:, k] for part in calibration.parts[:_MOST_CURVES]])
        x = expit(grid)
        rate = float(np.average(np.interp(seen, x, curves.mean(axis=0)), 0, counts).mean())
        ax = axes(x, curves.ravel(), rate)
        style: dict[str, Any] = {"lw": 1, "alpha": 0.5} if len(curves) > 1 else {"lw": 2}
        ax.plot(as_ratings(schema, grid, k)[0] if rated else x, curves.T, color=AFTER, **style)
    else:
        at_rows = np.arange(len(scores)), scores.proba.argmax(axis=1) if k is None else k
        before, after = scores.proba[at_rows], calibration.map.transform(scores.with_segments(None))[at_rows]
        plain = bin_of(before[None], counts, _MAP_BINS, "equal_width")[0]
        bins = joined_bins(np.bincount(plain, counts))[plain]
        x, y, square = (
            np.bincount(bins, counts * values) / np.bincount(bins, counts)
            for values in (before, after, after**2)
        )
        spread = np.sqrt(np.maximum(square - y**2, 0))
        ax = axes(x, y + spread, 1.0)
        x = logit(x.clip(1e-9, 1 - 1e-9)) if rated else x
        ax.fill_between(x, y - spread, y + spread, color=AFTER, alpha=0.16, lw=0)
        ax.plot(x, y, "o-", color=AFTER, ms=3, lw=1.5)
    named = "the top class" if k is None else "a label" if schema.many_labels else quoted(schema.classes[k])
    axis = f"Raw probability of {'being right' if schema.confidence else named}"
    ax.set_xlabel(as_ratings(schema, x)[1] if rated else axis, parse_math=False)
    ax.set_ylabel("Calibrated probability")
    return ax


def _least(n_rows: int) -> float:
    """Where a log axis ends: far below one event in the whole sample, nothing can be told apart."""
    return 0.1 / n_rows


def _top(predicted: Array, sample: Sample) -> float:
    """Where bins of equal width end: at 1, or at the first tenth with nearly all the rows below it."""
    tenths = np.ceil(10 * np.quantile(predicted, 0.99, weights=sample.row_counts, method="inverted_cdf"))
    return max(float(tenths), 1) / 10 if tenths <= 5 else 1.0


def _rare_event_bins(predicted: Array, sample: Sample, n_bins: int) -> Array:
    """Bins of equal count. The top one would hide most events, so it is halved while it expects many."""
    values, counts = np.maximum(predicted, _least(sample.n_rows)), sample.row_counts
    bins = bin_of(values[None], sample.weight, n_bins, "equal_count")[0]
    for _ in range(_MOST_HALVINGS):
        top = bins == bins.max()
        if counts[top] @ values[top] >= _EVENTS_TO_HALVE:
            bins[top] += values[top] > np.quantile(
                values[top], 0.5, weights=counts[top], method="inverted_cdf"
            )
    return bins


def _draw_row_counts(ax: "Axes", centres: Array, rows: Array, width: float) -> None:
    heights, along = 0.12 * rows / rows.max(), ax.get_xaxis_transform()
    ax.bar(centres, heights, 0.9 * width, color=GUIDE, alpha=0.22, lw=0, zorder=0, transform=along)
    # As ticks above the axes, no point covers them and a title clears them. Long ones take two lines.
    crowded = len(rows) > 6 and rows.max() >= 1000
    top = ax.secondary_xaxis("top")
    top.set_xticks(centres, [short_count(n) + "\n" * (k % 2 * int(crowded)) for k, n in enumerate(rows)])
    top.tick_params(length=0, pad=1, labelsize=7.5, labelcolor=NOTE)
    top.spines["top"].set_visible(False)
    ax.text(-0.03, 1.04, "Rows", ha="right", size=7.5, color=NOTE, transform=ax.transAxes)

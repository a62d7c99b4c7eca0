"""The HTML report on a calibrator: what the terminal prints, with plots and further tables."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from smartcal.assessment import (
    Assessment,
    as_ratings,
    assess_whole,
    describe_figures,
    joined_bins,
)
from smartcal.calibration import Calibration, as_calibration, calibration_table
from smartcal.conformal import metrics_by_size, plot_size_coverage, plot_size_reliability
from smartcal.decisions import plot_tradeoff
from smartcal.display import (
    AFTER,
    BEFORE,
    FEWEST_SHOWN,
    Block,
    Cell,
    Heading,
    Paragraph,
    Plot,
    Plots,
    Table,
    counted,
    percent,
    printable,
    quoted,
)
from smartcal.errors import InputError
from smartcal.inputs import take_rows
from smartcal.report._check_report import SMALL_PLOT, curve_blocks, rows_in_words
from smartcal.report._describe import describe_drift, describe_gain
from smartcal.report._drift import Drift
from smartcal.report._drift_plots import draw_score_bins, plot_trend
from smartcal.report._gain import Gain
from smartcal.report._held_out import HeldOut
from smartcal.report._page import write_page
from smartcal.report._plots import THIN_BIN, draw_map, draw_reliability
from smartcal.serialisation import PathLike
from smartcal.stats import confidence_text

_MOST_CLASSES, _LEADERS, _TABLE_COLUMNS, _MOST_SIZES = 100, 10, 12, 10


def write_report(
    path: PathLike,
    calibrator: Any,
    gain: Gain | None,
    *,
    drift: Drift | None = None,
    per_class: bool = False,
    title: str = "Calibration report",
) -> None:
    """Write the report on a calibrator, as one HTML file that needs no network and holds no script.

    The report has the verdict, reliability diagrams before and after calibration, the calibrator's curve
    and for two classes its table, the metrics, the worst segments and the search's leaderboard. It holds
    only totals over at least 10 rows, and never a single row.

    Parameters
    ----------
    path : path
    calibrator : fitted estimator, Calibration or path
    gain : Gain or None
        From `estimate_gain` or `measure_gain`, or ``drift.gain``. It may be None if ``drift`` is given.
    drift : Drift, default=None
        From `check_drift`. Its verdict and its periods then come first. Figures from the time of the fit,
        such as those of a decision rule, have a heading of their own.
    per_class : bool, default=False
        Adds a reliability diagram for each class or label, up to the 100 commonest.
    title : str, default="Calibration report"

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from smartcal import make_calibrator
    >>> from smartcal.report import check_drift
    >>> old, new, chance = np.random.default_rng(0).random((3, 500))
    >>> fitted = make_calibrator("platt").fit(old, chance < old)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_report(f"{folder}/report.html", fitted, None, drift=check_drift(fitted, new, None))
    ...     "No sign of drift" in pathlib.Path(folder, "report.html").read_text("utf-8")
    True
    """
    calibration = as_calibration(calibrator)
    if gain is None and drift is None:
        raise InputError("A report needs a gain, a check of drift, or both.")
    opening, verdicts, notes, details = "Scores without labels", list[Block](), list[Block](), list[Block]()
    if drift is not None:
        sections = describe_drift(drift.to_dict())
        verdicts, notes = sections["verdict"], sections["notes"]
        details += _drift(drift, sections, calibration)
    details += _rule(calibration)
    if gain is not None:
        sections, rows = (
            describe_gain(gain.to_dict(), f"Against the {gain.baseline}: " * bool(drift)),
            gain._rows,
        )
        sides = {"Before": assess_whole(rows.before, 0), "After": assess_whole(rows.calibrated, 0)}
        opening = f"{rows_in_words(sides['Before'].counts)} with labels · " + (
            f"each was calibrated by a fit that never saw it ({rows.folds.max() + 1}-fold cross-validation)"
            if rows.folds.any()
            else "given separately from the rows that the calibrator was fitted on"
        )
        own = [*sections["verdict"], *(note for note in sections["notes"] if note not in notes)]
        if drift is None:
            verdicts += own
        elif not drift.verdict == gain.verdict == "check the input":
            # The first screen is the monitor's.
            details += own
        details += [*_reliability(calibration, rows), *sections["changes"]]
        details += [*calibration.describe_formula(), *_lookup(calibration)]
        details += [*sections["metrics"], *sections["segments"], *_validation(sides, gain), *sections["sets"]]
        details += [*_sets(calibration, rows), *_leaderboard(calibration)]
        details += _classes(rows) if per_class else []
    write_page(path, title, [Paragraph(opening, look="help"), *verdicts, *notes, *details])


def _drift(drift: Drift, sections: dict[str, list[Block]], calibration: Calibration) -> Iterator[Block]:
    has_bins = drift.scores is not None and drift.scores.bins is not None
    if drift.periods is not None:
        promised = [] if drift.promises is None else drift.promises.dropna(subset="promised")["figure"]
        titles = {"rate": "Predicted and observed rate", **{name: name.capitalize() for name in promised}}
        titles |= {"log_loss": "Log loss", "auc": "AUC", "psi": "Shift of the scores (PSI)"}
        figures = [f for f in titles if f in ("rate", "log_loss") or drift.periods[f].notna().any()]
        yield Heading("Period by period")
        yield Paragraph(
            "Shaded periods raised an alarm. While the probabilities are right, the chance of ever getting "
            "an alarm is under 5%, however often you run this report on a growing log. “Expected” is what "
            "a figure would be if the probabilities were right. The bar on an observed rate is its 95% "
            "interval.",
            look="help",
        )
        yield Plots(
            [Plot(titles[f], partial(plot_trend, drift, f), (4.0, 3.2), (0.72, 0.3)) for f in figures],
            "trends",
        )
    yield from (*sections["periods"], *sections["promises"], *sections["scores"])
    if has_bins:
        # The summary's bins are of the second class of two, whichever class is positive.
        binned = "the top class" if len(drift.classes) > 2 else quoted(drift.classes[-1])
        schema, rated = calibration.schema, not calibration.schema.kind.has_raw_probabilities
        subject = drift.subject if schema.many_labels or schema.confidence else binned
        axis = f"{'Mean' if schema.scores else 'Raw'} probability of {subject}"
        draw = partial(draw_score_bins, drift, as_ratings(schema, np.zeros(1))[1] if rated else axis, rated)
        yield Plots([Plot("The scores now and at the fit", draw, (5.0, 2.8))], look="wide")


def _rule(calibration: Calibration) -> Iterator[Block]:
    if calibration.rule is not None:
        yield from (
            Heading("The decision rule, as it was when fitted"),
            Paragraph(calibration.rule.explanation, "rule"),
            *calibration.describe_cutoff(),
        )
        plot = Plot("Other thresholds, on the fitted rows", partial(plot_tradeoff, calibration), (5.0, 3.6))
        yield Plots([plot], look="wide")
    elif calibration.has_rule:
        labels = zip(calibration.schema.classes, calibration.labels, strict=True)
        rows = [
            [printable(name), Cell(part.rule.explanation, look="help")] for name, part in labels if part.rule
        ]
        yield from (
            Heading("The rule for each label, as it was when fitted"),
            Table([], rows[:_MOST_CLASSES], "rule", [1]),
        )


def _reliability(calibration: Calibration, rows: HeldOut) -> Iterator[Block]:
    yield Heading("Do the probabilities match what happened?")
    yield Paragraph(
        "Each point is a bin of rows with similar probabilities. If they are calibrated, the dashed "
        f"diagonal runs through the shaded {confidence_text(rows.raw.confidence)} band. Below the diagonal "
        "the probabilities are too high, and above it they are too low. Any grey bars show how many rows "
        f"each bin has. A hollow point has under {THIN_BIN} rows, and ▽ is a bin with no events.",
        look="help",
    )
    before = "Before" if rows.before is rows.raw else rows.baseline.capitalize()
    plots = [
        Plot(before, partial(draw_reliability, rows.before, color=BEFORE)),
        Plot("After", partial(draw_reliability, rows.calibrated, color=AFTER)),
        Plot(
            "What the calibrator does",
            partial(draw_map, calibration, rows.sample.scores, counts=rows.sample.counts),
        ),
    ]
    # A base rate is one point, and several scores have no one curve.
    yield Plots({"base rate": plots[1:], "best single score": plots[:2]}.get(rows.baseline, plots))


def _lookup(calibration: Calibration) -> Iterator[Block]:
    """Round raw scores of two classes, and what they become."""
    schema = calibration.schema
    if schema.many_labels or schema.scores or len(schema.classes) > 2:
        return
    table, kind = calibration_table(calibration), schema.kind
    # A rating or a log-probability of the second class has no mirror image that its user would know.
    titles = {"logits": "Raw logit", "ratings": "Rating", "log_probabilities": "Raw log-probability"}
    about = 0 if schema.positive == 0 and (kind.name == "logits" or not kind.from_logits) else 1
    values = table["raw"].to_numpy() / (100 if kind.name == "percentages" else 1)
    if not about:
        table, values = (
            table[::-1].assign(calibrated=lambda t: 1 - t["calibrated"]),
            kind.mirrored(values[::-1]),
        )
    looks, title = np.where(table["fitted"], "", "beyond"), titles.get(kind.name, "Raw")
    name, other = (quoted(schema.classes[k]) for k in (about, 1 - about))
    what = f"each score for {name}"
    if kind.width == 2 and kind.name in ("logits", "ratings"):
        title, what = "Difference", f"the score for {name} minus that for {other}"
    elif kind.width == 2 and (kind.normalise or kind.from_logits):
        what += ", once the two classes' chances are scaled to sum to 1,"
    raw = [f"{value:z.4g}" if kind.from_logits else f"{100 * value:.8g}%" for value in values]
    calibrated = [percent(value, 2 + (0.1 <= value <= 0.9)) for value in table["calibrated"]]
    rows = [
        [heading, *(Cell(texts[k], look=looks[k]) for k in part)]
        for part in np.array_split(np.arange(len(table)), -(-len(table) // _TABLE_COLUMNS))
        for heading, texts in ((title, raw), ("Calibrated", calibrated))
    ]
    yield Table([], rows, "table")
    yield Paragraph(
        f"The table shows what the calibrator turns {what} into."
        + " Scores in italics are outside the range that it was fitted on." * (not table["fitted"].all())
        + " The table and the curve leave out the correction that each segment then gets."
        * bool(schema.segmentation and schema.segmentation.columns),
        look="help",
    )


def _validation(sides: dict[str, Assessment], gain: Gain) -> list[Block]:
    """The figures of a check that the gain's own table lacks."""
    found = {name: side.to_dict() for name, side in sides.items()}
    for side in found.values():
        side["figures"] = {
            name: figure for name, figure in side["figures"].items() if name not in gain.table.index
        }
    blocks: list[Block] = [
        Heading("More figures, as used in validation studies"),
        describe_figures(found, "validation"),
    ]
    if gain._rows.raw.about is None and gain.top_class_changed:
        differ = "These figures are about each row's top class, which calibration changes in some rows."
        blocks.append(Paragraph(differ, look="help"))
    return [*blocks, *curve_blocks(sides, (BEFORE, AFTER))]


def _sets(calibration: Calibration, rows: HeldOut) -> Iterator[Block]:
    """Coverage and accuracy by set size. Neighbouring sizes are joined until each line has enough rows."""
    if rows.sets is None or calibration.sets is None:
        return
    alpha, proba = calibration.sets.rule.alpha, rows.calibrated.proba
    given: dict[str, Any] = {
        "y": rows.sample.y,
        "sets": rows.sets,
        "classes": np.arange(rows.sample.n_classes),
    }
    table, sizes = metrics_by_size(**given, proba=proba, counts=rows.sample.counts), rows.sets.sum(axis=1)
    least = max(FEWEST_SHOWN, rows.sample.n_rows / 2 / _MOST_SIZES * (len(table) > _MOST_SIZES))
    lines = [
        [
            " to ".join(map(str, sorted({part["size"].min(), part["size"].max()}))),
            f"{part['rows'].sum():,.0f}",
            *(f"{np.average(part[name], weights=part['rows']):.1%}" for name in ("coverage", "accuracy")),
        ]
        for _, part in table.groupby(joined_bins(table["rows"].to_numpy(), least))
    ]
    yield Paragraph(
        f"Coverage is how often a set contains the true label. The target of {100 - 100 * alpha:g}% is for "
        "all rows together, not for each size of set. Accuracy is how often the most probable label is "
        "right.",
        look="help",
    )
    yield Table(["Size", "Rows", "Coverage", "Accuracy"], lines, "sizes")
    if (common := np.bincount(sizes, rows.sample.counts)[sizes] >= FEWEST_SHOWN).any():
        # The rows of an entry share one draw of their set, so for the intervals a count is only a weight.
        weight = take_rows(rows.sample.counts, np.flatnonzero(common))
        given |= {"y": rows.sample.y[common], "sets": rows.sets[common], "sample_weight": weight}
        coverage = Plot("Coverage by set size", partial(plot_size_coverage, **given, alpha=alpha))
        accuracy = Plot("Accuracy by set size", partial(plot_size_reliability, **given, proba=proba[common]))
        yield Plots([coverage, accuracy])


def _leaderboard(calibration: Calibration) -> Iterator[Block]:
    """The best settings and the blended ones. Nothing verifies ``about``, so it may hold anything."""
    about = calibration.record.about
    metric = str(about.get("metric"))
    # The search sums the Brier score over the classes, and the page gives that of one class of two.
    scale = 0.5 if metric == "brier" and len(calibration.schema.classes) == 2 else 1
    name = {"log_loss": "Log loss", "brier": "Brier score"}.get(metric, metric)
    usable = [
        record
        for record in (about["leaderboard"] if isinstance(about.get("leaderboard"), list) else [])
        if isinstance(record, dict)
        and "calibrator" in record
        and isinstance(record.get("params"), dict)
        and all(isinstance(record.get(key), int | float) for key in ("loss", "weight"))
    ]
    rows = [
        [
            str(rank),
            str(record["calibrator"]),
            Cell(
                ", ".join(
                    f"{k}={f'{v:.4g}' if isinstance(v, float) else v}" for k, v in record["params"].items()
                ),
                look="help",
            ),
            f"{record['loss'] * scale:#.4g}",
            f"{record['weight']:.1%}" * (record["weight"] > 0),
        ]
        for rank, record in enumerate(usable, start=1)
        if rank <= _LEADERS or record["weight"] > 0 or record["calibrator"] == "identity"
    ]
    if rows and not about.get("classic"):  # the classic map comes from no search
        yield Heading("Leaderboard")
        yield Paragraph(
            "These are the best settings that the search tried. “identity” leaves the scores unchanged. The "
            "calibrator is a blend (a weighted average) of those with a share. The losses were used to "
            "choose that blend, so they are optimistic, and the verdict does not use them.",
            look="help",
        )
        header = ["", "Calibrator", "Settings", f"{name} in the search", "Share of the blend"]
        yield Table(header, rows, "leaderboard", [1, 2])


def _classes(rows: HeldOut) -> Iterator[Block]:
    raw = rows.raw

    def draw(k: int, ax: Any) -> None:
        # A class that is rare but well recognised has its rows at high probabilities, not along a log axis.
        forecast, happened = rows.calibrated.of_class(k).forecasts()
        linear: dict[str, Any] = {"scale": "linear", "n_bins": int(np.clip(counts[k] // 50, 4, 10))}
        bins = (
            linear
            if np.average(forecast, weights=happened * stands_for if raw.labels is None else happened) > 0.2
            else {}
        )
        for side, color in ((rows.before, BEFORE), (rows.calibrated, AFTER)):
            draw_reliability(side.of_class(k), ax, counts=False, color=color, **bins)
        ax.set(xlabel="Predicted", ylabel="Observed")

    y, stands_for = raw.sample.y, raw.sample.row_counts
    counts = np.bincount(*((y, stands_for) if raw.labels is None else (raw.labels, y * stands_for))).astype(
        int
    )
    commonest = [k for k in np.sort(np.argsort(-counts, kind="stable")[:_MOST_CLASSES]) if counts[k]]
    yield Heading("Each class")
    yield Paragraph(
        f"Orange is before calibration and blue is after. Up to {_MOST_CLASSES} of the commonest classes are "
        "shown. A rare class that seldom gets a high probability has logarithmic axes, on which ▽ is a "
        "bin in which the class never occurred.",
        look="help",
    )
    names = raw.schema.classes.tolist()
    plots = [
        Plot(f"{quoted(names[k])}, {counted(counts[k], 'row')}", partial(draw, k), SMALL_PLOT)
        for k in commonest
    ]
    yield Plots(plots, "classes", "small")

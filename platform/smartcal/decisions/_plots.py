"""The trade-off behind a rule, drawn on a matplotlib ``ax``."""

from typing import TYPE_CHECKING, Any

import pandas as pd

from smartcal.calibration import as_calibration
from smartcal.display import COLOR, GUIDE, percent_axes, quoted
from smartcal.errors import InputError
from smartcal.guarantees import cost_threshold
from smartcal.inputs import Label, find_class, listing

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_LABELS = 20


def plot_tradeoff(
    rule: Any, *, label: Label | None = None, ax: "Axes | None" = None, color: str = COLOR
) -> "Axes":
    """What other thresholds would do, with the rule's own marked and its goal as a dashed line.

    It is error against the share accepted, precision against recall, or cost against the share flagged.
    Costs for more than two classes give each class's precision and recall.

    Parameters
    ----------
    rule : DecisionRule, Calibration or path
        Fitted or loaded.
    label : label, default=None
        With many labels, whose rule to draw.
    ax : matplotlib Axes, default=None
        None makes a new figure.
    color : str

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from smartcal.decisions import DecisionRule
    >>> rule = DecisionRule(min_recall=0.5, calibrator=None).fit([0.2, 0.4, 0.6, 0.8] * 9, [0, 1, 0, 1] * 9)
    >>> plot_tradeoff(rule, ax=Figure().subplots()).get_ylabel()
    'Precision'
    """
    calibration = as_calibration(rule, "The rule")
    if calibration.labels:
        names = calibration.schema.classes.tolist()
        if label is None or (position := find_class(label, names)) is None:
            raise InputError(f"Each label has a rule of its own. Name one of {listing(names)} with label=.")
        calibration = calibration.labels[position]
    if (fitted := calibration.rule) is None:
        raise InputError("This calibrator has no decision rule. Fit a DecisionRule for one.")
    table, guarantee, costs = pd.DataFrame(fitted.tradeoff), fitted.guarantee, fitted.decision.costs
    table = table.astype({name: float for name in table if name != "class"})
    positive = fitted.goal.positive_of(calibration.schema)
    if "error" in table:
        x, y, labels = "share", "error", ("Rows accepted", "Wrong among them")
    elif "cost" in table:
        flagged = quoted(calibration.schema.classes.tolist()[positive])
        x, y, labels = "share", "cost", (f"Rows flagged as {flagged}", "Mean cost")
    else:
        x, y, labels = "recall", "precision", ("Recall", "Precision")
    ax = percent_axes(ax, "x" if y == "cost" else "xy")
    if "class" in table:
        ax.plot(table[x], table[y], "o", color=color, clip_on=False)
        for name, *point in table[["class", x, y]].dropna().to_numpy() if len(table) <= _MOST_LABELS else ():
            ax.annotate(quoted(name), point, (4, 4), textcoords="offset points", size=8, parse_math=False)
    else:
        ax.plot(table[x], table[y], color=color, lw=1.8)
        threshold = fitted.decision.threshold if costs is None else cost_threshold(costs, positive)
        own = table[table["threshold"] == threshold]
        if len(own) and (guarantee is None or guarantee.met):
            ax.plot(own[x], own[y], "o", color=color, ms=7, mec="white", label="The rule", clip_on=False)
    if guarantee is not None:
        draw = ax.axvline if guarantee.goal == "min_recall" else ax.axhline
        draw(guarantee.level, color=GUIDE, lw=1, ls="--", label="Guaranteed" if guarantee.met else "Not met")
    ax.set_xlabel(labels[0], parse_math=False)
    ax.set(ylabel=labels[1], xlim=(0, 1))
    if y != "cost":
        ax.set_ylim(0, 1.02 if y == "precision" else None)
    if ax.get_legend_handles_labels()[0]:
        ax.legend(fontsize="small")
    return ax

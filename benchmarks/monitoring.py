"""False and true alarms of the monitor: at daily looks, beside probcal, and in cases that are easily missed.

python -m benchmarks.monitoring [--parts looks,kinds,rows,cases] [--scale 1]
"""

import argparse
import re
import warnings
from bisect import bisect_left
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

import smartcal
from benchmarks._real_data import RESULTS
from smartcal.inputs import read_later_sample, read_time
from smartcal.report import check_drift
from smartcal.report._held_out import Levels
from smartcal.report._log import Known, read_logs
from smartcal.report._score_shift import Baseline
from smartcal.report._watch import Watch

DAYS, DAILY_ROWS = 250, 100


def draw(rng, n_rows, shift=0.0, mean=-1.0, spread=1.5):
    """An overconfident model's scores, and labels whose log-odds are ``shift`` higher than at the fit."""
    logit = rng.normal(mean, spread, n_rows)
    shift = shift(logit) if callable(shift) else shift
    return expit(2 * logit), 1 * (rng.logistic(size=n_rows) < logit + shift)


def any_look_alarms(fitted, scores, y, time, **columns):
    """Whether any test has failed so far. The tests count their bets after each day, so one pass tells.

    This is what `check_drift` runs, less its figures. Moved scores count even where labels vouch for them.
    """
    calibration, times = fitted.calibration_, read_time(time, len(y))
    sample = read_later_sample(calibration.schema, scores, y, **columns)
    levels = Levels.of(sample, calibration.schema, columns.get("segments"), len(y))
    logs = read_logs(calibration, sample, Known.of(calibration, sample, levels, np.ones(len(y), bool), times))
    watch = Watch.of(*logs, Baseline.of(calibration), times.names)
    return bool(watch.gaps or watch.moves)


def first_alarm(fitted, rows, step):
    """The rows up to the first look that alarms, by halving. Infinite if none does."""
    looks = range(step, len(rows["y"]) + 1, step)
    found = bisect_left(
        looks, True, key=lambda n: any_look_alarms(fitted, **{k: v[:n] for k, v in rows.items()})
    )
    return looks[found] if found < len(looks) else np.inf


def daily_log(rng, shift=0.0, fitted_rows=10_000):
    """A rule on a calibrator with four segments, and 250 days of rows."""

    def rows(n_rows, shift):
        level = rng.integers(4, size=n_rows)
        scores, y = draw(rng, n_rows, np.array([-0.5, 0, 0, 0.5])[level] + shift)
        return {"scores": scores, "y": y, "segments": np.array(["north", "south", "east", "west"])[level]}

    old = rows(fitted_rows, 0.0)
    rule = smartcal.DecisionRule(min_precision=0.7, threshold_share=0.4)
    days = pd.date_range("2025-01-01", periods=DAYS).repeat(DAILY_ROWS).to_numpy()
    return rule.fit(old["scores"], old["y"], segments=old["segments"]), rows(len(days), shift) | {
        "time": days
    }


def daily_alarm(rng, fitted_rows=10_000):
    fitted, rows = daily_log(rng, fitted_rows=fitted_rows)
    return any_look_alarms(fitted, **rows)


def first_days(rng, shift):
    """The day of the first alarm by a real call on each day, and by the running sums."""
    fitted, rows = daily_log(rng, shift)
    ends = range(DAILY_ROWS, DAYS * DAILY_ROWS + 1, DAILY_ROWS)
    real = (n for n in ends if check_drift(fitted, **{k: v[:n] for k, v in rows.items()}).alarm)
    return [n / DAILY_ROWS for n in (next(real, np.inf), first_alarm(fitted, rows, DAILY_ROWS))]


def looks(scale):
    runs, shifts = round(500 * scale), (0.3, -0.3, 0.5 * (np.arange(DAYS * DAILY_ROWS) >= 3000))
    lines = map(first_days, seeds(1, 3), shifts)
    alarms, smaller = (sum(daily_alarm(rng, n) for rng in seeds(0, runs)) for n in (10_000, 5000))
    names = ["Log-odds up by 0.3 from day 1", "Down by 0.3", "Up by 0.5 from day 31"]
    rows = [
        [name, *(f"{day:g}".replace("inf", "none") for day in own)]
        for name, own in zip(names, lines, strict=True)
    ]
    return f"""A default `DecisionRule(min_precision=0.7)` is fitted on 10,000 rows in four segments, of
which 6,000 fit its calibrator. The log then grows by {DAILY_ROWS} unchanged rows a day for {DAYS} days.
Each run has its own fit.

**Some look raised an alarm in {alarms} of {runs} runs ({alarms / runs:.1%}).** The target is at most 5%.
A fit on half as many rows is more often truly off, and then {smaller} runs ({smaller / runs:.1%}) raise one.

The looks are read from the running sums of the tests that `check_drift` makes. Three more runs confirm that
with a real call on each day, whose periods go from days to weeks:

{table(["Day of the first alarm", "Real calls", "Running sums"], rows)}"""


@dataclass(frozen=True)
class Kind:
    """A kind of unchanged rows. The log is 100 days of 100."""

    fitted_rows: int = 5000
    mean: float = -1.0
    #: Rows in a group share most of their luck. They come on one day, or else over all the days.
    group_rows: int = 1
    spread_out: bool = False
    weights: str = ""
    decimals: int = 15

    def draw(self, rng, n_rows):
        group = np.arange(n_rows) // self.group_rows
        logit = self.mean + (rng.normal(size=n_rows) + rng.normal(size=n_rows)[group]) * 1.06
        luck = np.where(rng.random(n_rows) < 0.8, rng.logistic(size=n_rows)[group], rng.logistic(size=n_rows))
        rows = {"scores": expit(2 * logit).round(self.decimals), "y": 1 * (luck < logit)}
        rows |= {"groups": group} if self.group_rows > 1 else {}
        if self.weights == "uneven":
            rows["sample_weight"] = rng.lognormal(size=n_rows)
        kept = rng.permutation(n_rows) if self.spread_out else np.arange(n_rows)
        if self.weights == "thinned":
            rows["sample_weight"], kept = 5 - 4 * rows["y"], (rows["y"] == 1) | (rng.random(n_rows) < 0.2)
        return {name: values[kept] for name, values in rows.items()}

    def alarms(self, rng):
        old, stated = self.draw(rng, self.fitted_rows), None
        if self.weights == "stated":
            many = self.draw(rng, 200_000)
            kept = np.flatnonzero((many["y"] == 1) | (rng.random(200_000) < 0.1))[: self.fitted_rows]
            old, stated = {name: values[kept] for name, values in many.items()}, many["y"].mean()
        fitted = smartcal.SmartCal().fit(old.pop("scores"), **old)
        rows = self.draw(rng, 10_000)
        rows["time"] = np.arange(len(rows["y"])) * 100 // len(rows["y"])
        if self.weights == "counts":
            table = pd.DataFrame(rows).value_counts().rename("counts").reset_index()
            rows = {name: table[name].to_numpy() for name in table}
        return any_look_alarms(fitted if stated is None else fitted.with_base_rate(stated), **rows)


KINDS = {
    "Plain rows": Kind(),
    "Groups of 10 rows, each on one day": Kind(50_000, group_rows=10),
    "Groups of 50 rows, each over all days": Kind(250_000, group_rows=50, spread_out=True),
    "Log-normal weights": Kind(15_000, weights="uneven"),
    "One negative in five, with weight 5": Kind(15_000, weights="thinned"),
    "Counts of scores rounded to hundredths": Kind(weights="counts", decimals=2),
    "4% events, fitted on thinned rows with a stated base rate": Kind(mean=-4.2, weights="stated"),
    "Fitted on 2,000 rows": Kind(2000),
    "Fitted on 300 rows": Kind(300),
}


def kinds(scale):
    runs = round(200 * scale)
    rows = [[name, f"{np.mean([k.alarms(rng) for rng in seeds(2, runs)]):.1%}"] for name, k in KINDS.items()]
    return f"""The default `SmartCal()`, then 100 daily looks at 10,000 unchanged rows, in {runs} runs each.
The fits are worth about 5,000 independent rows, but for the last two.
Those two are often truly off, and an alarm says so.

{table(["", "Any alarm"], rows)}"""


def rows_needed(scale):
    from probcal.monitor import CalibrationMonitor

    runs, step, most, lines = round(200 * scale), 50, 6400, []
    for name, fitted_rows in (("Exact probabilities", None), ("Platt's map on 5,000 rows", 5000)):
        found = []
        for run, rng in enumerate(seeds(5, runs)):
            (old, old_y), (scores, y) = draw(rng, fitted_rows or 5000), draw(rng, most, 0.3 * (-1) ** run)
            if fitted_rows is None:
                old, scores = (np.sqrt(s) / (np.sqrt(s) + np.sqrt(1 - s)) for s in (old, scores))
            fitted = smartcal.make_calibrator("platt" if fitted_rows else "identity").fit(old, old_y)
            p, peer = fitted.predict_proba(scores)[:, 1], CalibrationMonitor(alpha=0.05)
            theirs = (
                n for n in range(step, most + 1, step) if peer.update(y[n - step : n], p[n - step : n]).alarm
            )
            rows = {"scores": scores, "y": y, "time": np.arange(most) // step}
            found.append([first_alarm(fitted, rows, step), next(theirs, np.inf)])
        for who, own in zip(("SmartCal", "probcal"), np.transpose(found), strict=True):
            figures = *np.quantile(own, [0.5, 0.9], method="lower"), np.minimum(own, most).mean()
            lines.append([name, who, *(f"{x:,.0f}" for x in figures), str(np.isinf(own).sum())])
    return f"""The log-odds are 0.3 higher or lower from the first row on. Both monitors get the same
calibrated probabilities and labels, {step} rows at a time, at a level of 5%, in {runs} runs. probcal 0.4.0
has its defaults. The mean counts a run without an alarm as {most:,} rows.

{table(["", "Monitor", "Median", "In 90% of runs", "Mean", "No alarm"], lines)}"""


def after_an_update(rng):
    first = smartcal.SmartCal().fit(*draw(rng, 5000))
    drift = check_drift(smartcal.SmartCal(start_from=first).fit(*draw(rng, 50)), *draw(rng, 10_000, 0.7))
    return drift.verdict == "drifted" and drift.cause == "change"


def a_small_fit(rng):
    """Fits are drawn until one expects about 23% too few events."""
    scores, y = draw(rng, 100_000, mean=-4.6)
    while True:
        old = draw(rng, 2300, mean=-4.6)
        if not 1.18 < y.mean() / max(old[1].mean(), 1e-9) < 1.3:
            continue
        fitted = smartcal.SmartCal().fit(*old)
        if 1.2 < y.mean() / fitted.predict_proba(scores)[:, 1].mean() < 1.26:
            drift = check_drift(fitted, scores, y)
            return drift.verdict == "drifted" and drift.cause == "small fit"


def moved_segments(moves):
    def named(rng):
        offsets, (old, new) = rng.normal(0, 0.5, len(moves)), rng.integers(len(moves), size=(2, 5000))
        names = np.array([f"s{level}" for level in range(len(moves))])
        fitted = smartcal.SmartCal().fit(*draw(rng, 5000, offsets[old]), segments=names[old])
        drift = check_drift(fitted, *draw(rng, 5000, (offsets + moves)[new]), segments=names[new])
        return drift.alarm and all(
            f"“{name}”" in str(drift.findings) for name in names[np.flatnonzero(moves)]
        )

    return named


def lost_precision(rng):
    rule = smartcal.DecisionRule(min_precision=0.7).fit(*draw(rng, 5000))
    scores, y = draw(rng, 3000)
    flagged = rule.predict(scores) == 1
    y[flagged] *= rng.random(flagged.sum()) < 0.57 / y[flagged].mean()
    drift = check_drift(rule, scores, y)
    return drift.alarm and f"precision is {y[flagged].mean():.1%}" in str(drift.findings)


def late_labels(rng):
    fitted, (scores, y) = smartcal.SmartCal().fit(*draw(rng, 5000)), draw(rng, 5000)
    drift = check_drift(fitted, scores, np.where(rng.random(5000) < np.where(y, 0.9, 0.5), y, np.nan))
    return drift.verdict == "cannot tell" and "missing labels could explain" in drift.explanation


def both_readings(rng):
    fitted = smartcal.SmartCal().fit(*draw(rng, 5000, mean=-1.5, spread=0.8))
    scores, y = draw(rng, 5000, mean=-1.2, spread=0.8)
    drift = check_drift(fitted, scores, None)
    return (
        "Mean calibrated probability" in str(drift)
        and abs(drift.scores.mean_probability[1] - y.mean()) < 0.03
    )


def rounded_scores(rng):
    fitted, scores = smartcal.SmartCal().fit(*draw(rng, 1500)), draw(rng, 1500)[0]
    return not any(check_drift(fitted, scores.round(decimals), None).alarm for decimals in (1, 2, 3))


def a_month_without_events(rng):
    fitted, (scores, y) = smartcal.SmartCal().fit(*draw(rng, 3000)), draw(rng, 960)
    month = np.arange(960) * 13 // 960
    drift = check_drift(fitted, scores, y * (month != 8), time=month)
    return drift.alarm and drift.periods["verdict"][8] == "drifted"


def a_month_of_moved_scores(rng):
    fitted, month = smartcal.SmartCal().fit(*draw(rng, 2000)), np.arange(6000) // 500
    drift = check_drift(fitted, draw(rng, 6000, mean=-1 + 0.75 * (month == 11))[0], None, time=month)
    return drift.verdict == "scores have moved" and "in 11." in drift.explanation


CASES = {
    "Fit on 5,000 rows, update with 50, check 10,000 whose log-odds rose by 0.7": (
        "Drifted, by a change",
        after_an_update,
    ),
    "Fit with about 50 events that is off by 23%, check 100,000 rows": (
        "Drifted, by a small fit",
        a_small_fit,
    ),
    "Two segments move by ±0.6, in 5,000 rows": ("An alarm that names both", moved_segments([0.6, -0.6])),
    "One segment of twenty moves by 1.5, in 5,000 rows": (
        "An alarm that names it",
        moved_segments([1.5] + [0] * 19),
    ),
    "A promised precision of 70% falls to 57%, in 3,000 rows": (
        "An alarm with the precision",
        lost_precision,
    ),
    "90% of the positives' labels have arrived, and 50% of the others": ("Cannot tell", late_labels),
    "No labels; the logits move by 0.3 and stay calibrated": (
        "The true rate among the readings",
        both_readings,
    ),
    "No labels; the scores are rounded to 1, 2 or 3 decimals": ("No alarm", rounded_scores),
    "No event in one month of 74 rows": ("An alarm that names it", a_month_without_events),
    "No labels; the last month's 500 scores move by half a deviation": (
        "An alarm that names it",
        a_month_of_moved_scores,
    ),
}


def cases(scale):
    runs = round(50 * scale)
    rows = [
        [name, right, f"{sum(bool(case(rng)) for rng in seeds(4, runs))} of {runs}"]
        for name, (right, case) in CASES.items()
    ]
    opening = "With the default `SmartCal()`. The target is 90% of runs."
    return f"{opening}\n\n{table(['', 'Right result', 'Runs'], rows)}"


def seeds(part, runs):
    return (np.random.default_rng([part, run]) for run in range(runs))


def table(header, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


PARTS = {
    "looks": ("False alarms over 250 daily looks", looks),
    "kinds": ("False alarms with groups, weights, counts and a base rate", kinds),
    "rows": ("Rows needed to find a shift, beside probcal", rows_needed),
    "cases": ("Cases that are easily missed", cases),
}
OPENING = """# The monitor's alarms

Logits are drawn from N(-1, 1.5), and the model's score doubles them.
Command: `python -m benchmarks.monitoring`
"""


def main(parts, scale):
    """Each part replaces its own section of the page."""
    warnings.simplefilter("ignore", smartcal.SmartCalWarning)
    page = RESULTS / "monitoring.md"
    for title, measure in (PARTS[part] for part in parts):
        print(text := measure(scale), flush=True)
        sections = dict(re.findall(r"^## (.*?)\n\n(.*?)\n*(?=^## |\Z)", page.read_text("utf-8"), re.M | re.S))
        sections[title] = text
        kept = (f"\n## {name}\n\n{sections[name]}\n" for name, _ in PARTS.values() if name in sections)
        page.write_text(OPENING + "".join(kept), encoding="utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", default=",".join(PARTS))
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the numbers of runs")
    arguments = parser.parse_args()
    main(arguments.parts.split(","), arguments.scale)

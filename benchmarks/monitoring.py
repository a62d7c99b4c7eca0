"""How often a year of months raises an alarm when nothing has changed, and when something has.

python -m benchmarks.monitoring [--runs 200]
"""

import argparse
import time
import warnings
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

import smartcal
from benchmarks._real_data import RESULTS
from smartcal.report import check_drift

MONTHS = 12


@dataclass(frozen=True)
class Year:
    """A model that is overconfident by half, fitted on some rows and then watched month by month."""

    n_classes: int = 2
    fitted_rows: int = 2_000
    monthly_rows: int = 500
    #: Added to the logit of the last class; -4 makes about 4% of events.
    bias: float = 0.0
    #: Rows in each group, which share half of the variance of their scores and most of their luck.
    group_rows: int = 1
    #: The scores are rounded to this many decimals, as votes are.
    decimals: int = 15

    def draw(self, rng, n_rows, move=0.0, odds=1.0):
        """Scores, labels and groups. ``move`` shifts scores and truth alike; ``odds`` only the truth."""
        group, last = np.arange(n_rows) // self.group_rows, np.eye(self.n_classes)[-1]
        own, shared = rng.normal(size=(2, n_rows, self.n_classes))
        logits = (own + shared[group]) * 0.75 + last * (self.bias + move)
        luck = rng.gumbel(size=logits.shape)
        luck = np.where(rng.random((n_rows, 1)) < 0.8, luck[group * self.group_rows], luck)
        scores = softmax(1.5 * logits, axis=1).round(self.decimals)
        y = (logits + last * np.log(odds) + luck).argmax(axis=1)
        return scores / scores.sum(axis=1, keepdims=True), y, group if self.group_rows > 1 else None

    def alarms(self, seed, calibrator):
        rng, n = np.random.default_rng(seed), MONTHS * self.monthly_rows
        scores, y, groups = self.draw(rng, self.fitted_rows)
        fitted = calibrator.set_params(classes=range(self.n_classes)).fit(scores, y, groups=groups)
        scores, y, groups = self.draw(rng, n)
        month = np.arange(n) // self.monthly_rows
        late = np.where((month >= MONTHS - 3) | (rng.random(n) < 0.2), np.nan, y)
        moved = np.where(month[:, None] == MONTHS - 1, self.draw(rng, n, move=0.75)[0], scores)
        changed_scores, changed_y, _ = self.draw(rng, n, odds=2.0)
        recent = month >= MONTHS - 3
        cases = {
            "With labels": (scores, y),
            "Some labels": (scores, late),
            "No labels": (scores, None),
            "Odds doubled for three months": (
                np.where(recent[:, None], changed_scores, scores),
                np.where(recent, changed_y, y),
            ),
            "Scores moved in one month, no labels": (moved, None),
        }
        return {
            name: check_drift(fitted, *rows, groups=groups, time=month).alarm for name, rows in cases.items()
        }


YEARS = {
    "2 classes": Year(),
    "Fitted on 300 rows": Year(fitted_rows=300),
    "120 rows a month": Year(monthly_rows=120),
    "4% events, 1,000 rows a month": Year(bias=-4.0, fitted_rows=5_000, monthly_rows=1_000),
    "Scores rounded to tenths": Year(decimals=1),
    "Groups of 10 rows": Year(group_rows=10),
    "5 classes": Year(n_classes=5),
}


def seconds_on_a_million():
    year, rng = replace(Year(), monthly_rows=1_000_000 // MONTHS), np.random.default_rng(0)
    fitted = smartcal.SmartCal().fit(*year.draw(rng, year.fitted_rows)[:2])
    scores, y, _ = year.draw(rng, 1_000_000)
    start = time.process_time()
    check_drift(fitted, scores, y, time=np.arange(len(y)) * MONTHS // len(y))
    return time.process_time() - start


def main(runs):
    warnings.simplefilter("ignore", smartcal.SmartCalWarning)
    rates = {}
    for number, (name, year) in enumerate(YEARS.items()):
        found = [year.alarms([number, run], smartcal.SmartCal()) for run in range(runs)]
        rates[name] = {case: np.mean([each[case] for each in found]) for case in found[0]}
        print(name, {case: f"{rate:.1%}" for case, rate in rates[name].items()}, flush=True)
    cases = list(rates["2 classes"])
    rates["All"] = {case: np.mean([each[case] for each in rates.values()]) for case in cases}

    def table(columns):
        rows = [[name, *(f"{each[case]:.1%}" for case in columns)] for name, each in rates.items()]
        return "\n".join(
            f"| {' | '.join(row)} |" for row in [["", *columns], ["---"] * (1 + len(columns)), *rows]
        )

    text = f"""# Alarms over a year of months

The default `SmartCal()` is fitted on simulated scores, and `check_drift(..., time=month)` then watches 12
months. Unless a row says otherwise there are 2,000 fitted rows and 500 a month. Each figure is the share of
{runs} runs, each with a fit of its own, that raised any alarm. Near 5% its standard error is
{np.sqrt(0.0475 / runs):.1%}.

## Nothing changed: the target is at most 5%

With "some labels", the last three months have none and a fifth of the others are missing.

{table(cases[:3])}

## Something changed

The odds are those of the last class, with the scores as before. The move adds 0.75 to that class's true
logit, which for two classes is 0.7 standard deviations.

{table(cases[3:])}

A million labelled rows in 12 months take {seconds_on_a_million():.1f} processor seconds.

Command: `python -m benchmarks.monitoring --runs {runs}`
"""
    (RESULTS / "monitoring.md").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    main(parser.parse_args().runs)

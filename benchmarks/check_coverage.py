"""How often the intervals of `assess` hold a known truth, and how often its verdict is wrong.

python -m benchmarks.check_coverage [--runs 1000]
"""

import argparse
import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit, softmax
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from benchmarks._real_data import RESULTS
from smartcal.assessment import FIGURES, Outcomes, assess, finds_fault
from smartcal.inputs import read_sample

GROUP_ROWS = 10

METHOD = """
The logits of the scores are normal, and there are 2,000 rows unless a column says otherwise. The truth of
each figure comes from its definition and the true curve, with no smoothing. "bent" is quadratic in the
logit. "rare" has 10,000 rows and about 150 events. "ties" rounds the scores to tenths, "weights" are
lognormal, and "thinned" keeps a tenth of the negatives at weight 10. "groups" has 200 groups of 10 rows
that share scores and outcomes. The band is scored over the rows, and net benefit over the thresholds that
leave 5% of the events on each side.
"""


@dataclass(frozen=True)
class World:
    """Normal logits, and the true probability at each."""

    truth: Callable = expit
    rows: int = 2000
    mean: float = -0.5
    spread: float = 1.5
    design: str = "independent"

    def draw(self, rng, n):
        noise, chance, extra = rng.standard_normal(n), rng.random(n), {}
        if self.design == "groups":
            extra["groups"] = np.arange(n) // GROUP_ROWS
            # Half the rows of a group share one score, and half share one outcome's draw.
            noise, chance = (
                np.where(rng.random(n) < 0.5, v, v[extra["groups"] * GROUP_ROWS]) for v in (noise, chance)
            )
        p = expit(self.mean + self.spread * noise)
        if self.design == "ties":
            p = np.clip(p.round(1), 0.05, 0.95)
        y = chance < self.truth(logit(p))
        if self.design == "weights":
            extra["sample_weight"] = rng.lognormal(0, 0.7, n)
        return p, y, extra

    def sample(self, rng):
        if self.design != "thinned":
            return self.draw(rng, self.rows)
        p, y, _ = self.draw(rng, 5 * self.rows)
        kept = y | (rng.random(len(y)) < 0.1)
        return p[kept], y[kept], {"sample_weight": np.where(y[kept], 1.0, 10.0)}

    def true_figures(self):
        """From the definitions, on a fine grid of the scores' distribution."""
        p = expit(self.mean + self.spread * norm.ppf((np.arange(20_000) + 0.5) / 20_000))
        if self.design == "ties":
            p = np.clip(p.round(1), 0.05, 0.95)
        x, c = logit(p), self.truth(logit(p))
        both, outcomes, weight = np.r_[x, x], np.repeat([1, 0], len(x)), np.r_[c, 1 - c]
        line = LogisticRegression(C=np.inf, tol=1e-9).fit(both[:, None], outcomes, weight)
        grid = (np.arange(400) + 0.5)[:, None] / 400

        def smoothed(width):
            kernel = sum(norm.pdf(grid, image[10::20], width) for image in (p, -p, 2 - p))
            return np.abs(kernel @ (c - p)[10::20]).mean() / len(p[10::20])

        calibrated = np.allclose(c, p)
        return (
            {
                "slope": line.coef_[0, 0],
                "intercept": brentq(lambda a: np.mean(expit(x + a) - c), -9, 9),
                "observed_over_expected": c.mean() / p.mean(),
                "ici": np.abs(c - p).mean().round(12),
                "e90": np.quantile(np.abs(c - p), 0.9).round(12),
                "smooth_ece": 0.0
                if calibrated
                else brentq(lambda width: smoothed(width) - width, 0.002, 0.5),
                "auc": roc_auc_score(outcomes, both, sample_weight=weight),
                "brier": np.mean((c - p) ** 2 + c * (1 - c)),
                "miscalibration": np.mean((c - p) ** 2).round(12),
                "discrimination": c.var(),
                "uncertainty": c.mean() * (1 - c.mean()),
                "log_loss": -np.mean(c * np.log(p) + (1 - c) * np.log1p(-p)),
            },
            p,
            c,
        )


def too_extreme(x):
    return expit(0.7 * x)


WORLDS = {
    "calibrated": World(),
    "slope 0.7": World(too_extreme),
    "slope 0.7, 500 rows": World(too_extreme, rows=500),
    "slope 0.3": World(lambda x: expit(0.3 * x), spread=4),
    "too high": World(lambda x: expit(x - 0.5)),
    "bent": World(lambda x: expit(0.9 * x + 0.12 * x**2 - 0.2)),
    "rare": World(lambda x: expit(0.8 * x - 0.3), rows=10_000, mean=-5, spread=1.3),
    "ties": World(too_extreme, design="ties"),
    "weights": World(too_extreme, design="weights"),
    "thinned": World(lambda x: expit(0.8 * x - 0.2), mean=-3, design="thinned"),
    "groups": World(too_extreme, design="groups"),
}


def coverage(world, runs, seed):
    (truth, p, c), rng = world.true_figures(), np.random.default_rng(seed)
    expected = np.array([truth[name] for name in FIGURES])
    thresholds = np.arange(1, 100) / 100
    # Net benefit is scored at thresholds that leave at least 5% of the events on each side.
    thresholds = [t for t in thresholds if 0.05 < c[p >= t].sum() / c.sum() < 0.95]
    benefit = np.array([np.mean((p >= t) * (c - (1 - c) * t / (1 - t))) for t in thresholds])
    held = []
    for run in range(runs):
        scores, y, extra = world.sample(rng)
        found = assess(scores, y, doubts=(), random_state=run, **extra)
        table, curve = found.table, found.curve
        true_curve = world.truth(logit(curve.predicted))
        decisions = found.decision_curve.set_index("threshold").loc[thresholds]
        held.append([
            *((table.low <= expected) & (expected <= table.high)),
            curve.share @ ((curve.low <= true_curve) & (true_curve <= curve.high)),
            np.mean((decisions.low <= benefit) & (benefit <= decisions.high)),
        ])  # fmt: skip
    return np.mean(held, axis=0)


def many_classes(rng):
    proba = softmax(rng.normal(0, 2, (1000, 5)), axis=1)
    return proba, (rng.random((1000, 1)) > proba.cumsum(axis=1)[:, :-1]).sum(axis=1), {}


def in_segments(rng):
    p, y, _ = World().sample(rng)
    return p, y, {"segments": rng.choice(list("abcdef"), len(p), p=[0.5, 0.2, 0.15, 0.1, 0.04, 0.01])}


CALIBRATED = {
    "2,000 rows": World().sample,
    "50 rows": World(rows=50).sample,
    "near 0 and 1": World(spread=8).sample,
    "about 10 events": World(mean=-6, spread=1.2).sample,
    "ties": World(design="ties").sample,
    "weights": World(design="weights").sample,
    "thinned": World(mean=-3, design="thinned").sample,
    "200 groups": World(design="groups").sample,
    "20 groups": World(rows=200, design="groups").sample,
    "6 segments": in_segments,
    "5 classes": many_classes,
}
MISCALIBRATED = {
    "logits spread by 1.5": World(too_extreme).sample,
    "logits spread by 1": World(too_extreme, spread=1).sample,
}


def alarms(draw, runs, seed):
    """The share of runs with a verdict of a fault. The intervals take most of the time, and are left out."""
    rng, off = np.random.default_rng(seed), 0
    for _ in range(runs):
        scores, y, extra = draw(rng)
        off += finds_fault(Outcomes.of(*read_sample(scores, y, **extra)))
    return off / runs


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=1000)
    runs, seeds = parser.parse_args().runs, itertools.count(1000)
    held = np.array([coverage(world, runs, next(seeds)) for world in WORLDS.values()]).T
    titles = [*(title for title, _ in FIGURES.values()), "Curve's band", "Net benefit"]
    inside = (held.round(3) >= 0.93) & (held.round(3) <= 0.97)
    lines = [
        "# The intervals and verdicts of `assess`\n",
        f"`python -m benchmarks.check_coverage --runs {runs}`. Each cell has a standard error of about "
        f"{100 * np.sqrt(0.95 * 0.05 / runs):.1f} points.\n",
        f"## Coverage of the 95% intervals\n{METHOD}",
        f"{inside.sum()} of the {inside.size} cells lie within 93% to 97%; the others are bold.\n",
        f"| | {' | '.join(WORLDS)} | mean |",
        "|---" * (len(WORLDS) + 2) + "|",
    ]
    for title, row, good in zip(titles, 100 * held, inside, strict=True):
        cells = (f"{x:.1f}" if ok else f"**{x:.1f}**" for x, ok in zip(row, good, strict=True))
        lines.append(f"| {title} | {' | '.join(cells)} | {row.mean():.1f} |")
    for heading, cases in (
        ("Calibrated scores", CALIBRATED),
        ("A slope of 0.7 at 2,000 rows", MISCALIBRATED),
    ):
        lines += [f"\n## {heading}\n", "| Rows | Found to be off |", "|---|---|"]
        lines += [f"| {name} | {alarms(draw, runs, next(seeds)):.1%} |" for name, draw in cases.items()]
    lines.append('\n"Off" is either "miscalibrated" or "nearly calibrated".\n')
    (RESULTS / "check_coverage.md").write_text("\n".join(lines), encoding="utf-8")


if __name__ == "__main__":
    main()

"""How often the pooled and the prediction intervals of `assess` hold a known truth, and those of a high AUC.

python -m benchmarks.check_sites [--runs 1000]
"""

import argparse

import numpy as np
from scipy.special import expit, logit, ndtr, ndtri

from benchmarks._real_data import RESULTS
from smartcal import assess
from smartcal.assessment import Means, Outcomes
from smartcal.assessment._pooled import pool
from smartcal.inputs import read_sample

FIGURES = ("slope", "observed_over_expected", "auc")
SPREAD, N_SITES = 1.2, 1000
GRID = SPREAD * ndtri((np.arange(2000) + 0.5) / 2000)
#: The sites' typical rows, the mean logit, and the standard deviations of their slopes and intercepts.
WORLDS = {
    "alike, about 80 events": (600, -2.3, 0.0, 0.0),
    "differing, about 80 events": (600, -2.3, 0.15, 0.3),
    "differing, about 20 events": (300, -3.2, 0.15, 0.3),
    "differing, about 4 events": (150, -4.2, 0.15, 0.3),
}
METHOD = """
Studies are drawn from 1,000 simulated sites of each kind.
Each site has normal logits, its own true slope and intercept, and a lognormal number of rows. The truth of
a pooled figure is the mean of the sites' true figures, on the scale on which they are pooled. A cell gives
the coverage of the pooled interval, and then that of the prediction interval for a new site. It counts the
studies in which three or more sites define the figure, and is empty if that is under half of them.
"""


def draw_sites(rng, world, n_sites):
    """Each site's true slope and intercept, and its true figures."""
    _, mean, *spreads = world
    lines = rng.normal([0.9, 0], spreads, (n_sites, 2))
    risk = expit(mean + lines[:, 1:] + lines[:, :1] * GRID)
    below = np.cumsum(1 - risk, axis=1) - (1 - risk) / 2
    auc = (risk * below).sum(axis=1) / risk.sum(axis=1) / (1 - risk).sum(axis=1)
    return lines, np.column_stack([lines[:, 0], risk.mean(axis=1) / expit(mean + GRID).mean(), auc])


def draw_rows(rng, world, line):
    x = rng.normal(0, SPREAD, max(int(world[0] * rng.lognormal(-0.125, 0.5)), 30))
    return expit(world[1] + x), 1 * (rng.random(len(x)) < expit(world[1] + line[1] + line[0] * x))


def typical_figures(rng, world):
    slope, ratio, auc = draw_sites(rng, world, 5000)[1].T
    return slope.mean(), np.exp(np.log(ratio).mean()), expit(logit(auc).mean())


def measured_sites(rng, world):
    """What a check measures at each of many sites, and their true figures."""
    lines, truths = draw_sites(rng, world, N_SITES)
    rows = (draw_rows(rng, world, line) for line in lines)
    return [assess(p, y, classes=[0, 1], doubts=())._measures for p, y in rows], truths


def pooled_coverage(sites, truths, typical, n_sites, runs, rng):
    held, empty = [], 0
    for _ in range(runs):
        study = [sites[k] for k in rng.choice(len(sites), n_sites, replace=False)]
        empty += not all(site.n_events for site in study)
        found = pool(study)
        inside = np.full((2, len(FIGURES)), np.nan)
        for k, own in enumerate(map(found.get, FIGURES)):
            if own is not None:
                new = (own.prediction_low <= truths[:, k]) & (truths[:, k] <= own.prediction_high)
                inside[:, k] = own.low <= typical[k] <= own.high, new.mean()
        held.append(inside)
    cells = []
    for own in np.transpose(held, (2, 0, 1)):
        defined = own[~np.isnan(own[:, 0])]
        cells.append("{:.1f}, {:.1f}".format(*100 * defined.mean(axis=0)) if len(defined) >= runs / 2 else "")
    return [f"{empty / runs:.0%}", *cells]


def auc_coverage(auc, n_events, spread, runs, rng):
    """Normal scores in each class, with 1,000 non-events. The events' scores have this ``spread``."""
    y, held = np.arange(1000 + n_events) < n_events, 0
    for _ in range(runs):
        scores = rng.normal(y * ndtri(auc) * np.hypot(1, spread), np.where(y, spread, 1))
        _, low, high = Means.of(Outcomes.of(*read_sample(ndtr(scores / 4), y))).figure("auc")
        held += low <= auc <= high
    return f"{100 * held / runs:.1f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=1000)
    runs, rng = parser.parse_args().runs, np.random.default_rng(0)
    lines = [
        "# Pooled figures, and a high AUC with few events\n",
        f"`python -m benchmarks.check_sites --runs {runs}`. Each figure is the coverage of a 95% interval in "
        f"per cent, with a standard error of about {100 * np.sqrt(0.95 * 0.05 / runs):.1f} points.\n",
        f"## Several sites\n{METHOD}",
        "| Sites | How many | Studies with a site without events | Slope | Observed / expected | AUC |",
        "|---" * 6 + "|",
    ]
    for name, world in WORLDS.items():
        sites, typical = measured_sites(rng, world), typical_figures(rng, world)
        for k in (3, 5, 20):
            lines.append(f"| {name} | {k} | {' | '.join(pooled_coverage(*sites, typical, k, runs, rng))} |")
    lines += [
        "\n## A high AUC\n",
        "Scores are normal in each class, and there are 1,000 non-events.\n",
        "| True AUC | Spread of the events' scores | 10 events | 25 events | 100 events |",
        "|---" * 5 + "|",
    ]
    for auc, spread in ((0.9, 1), (0.97, 1), (0.97, 2)):
        cells = [auc_coverage(auc, n, spread, runs, rng) for n in (10, 25, 100)]
        lines.append(f"| {auc} | {spread} | {' | '.join(cells)} |")
    (RESULTS / "check_sites.md").write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()

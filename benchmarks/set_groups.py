"""How often prediction sets cover the rows of new groups.

python -m benchmarks.set_groups [--runs 200]
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from scipy.special import softmax

from benchmarks._real_data import RESULTS
from smartcal import InputError, SmartCalWarning
from smartcal.conformal import ConformalClassifier, coverage

METHOD = """
Each run fits `ConformalClassifier(allow_empty=True)` at alpha = 0.1 to simulated scores of five classes, and
measures coverage on the rows of 2,000 new groups. A group's rows share a bias that the scores do not show.
Groups hold 20 rows, or from 2 to 38, and then larger ones have a larger bias. "Ignored" leaves `groups` out.
"""


def draw(rng, n_groups, equal):
    size = np.full(n_groups, 20) if equal else rng.integers(2, 39, n_groups)
    group = np.repeat(np.arange(n_groups), size)
    logits = rng.normal(0, 2, (len(group), 5))
    bias = rng.normal(size=(n_groups, 5)) * rng.exponential(size / 10)[:, None]
    return (
        softmax(logits, axis=1),
        (logits + bias[group] + rng.gumbel(size=logits.shape)).argmax(axis=1),
        group,
    )


def measure(n_groups, equal, told, runs):
    rng, covered, sizes = np.random.default_rng(0), [], []
    new, new_y, _ = draw(rng, 2000, equal)
    new, new_y = new[::5], new_y[::5]
    for seed in range(runs):
        proba, y, group = draw(rng, n_groups, equal)
        model = ConformalClassifier(allow_empty=True, classes=range(5), on_doubt="warn", random_state=seed)
        try:
            sets = model.fit(proba, y, groups=group if told else None).predict_sets(new)
        except InputError:
            continue
        covered.append(coverage(new_y, sets))
        sizes.append(sets.sum(axis=1).mean())
    row = {
        "Groups": n_groups,
        "Sizes": "equal" if equal else "unequal",
        "`groups`": "given" if told else "ignored",
    }
    found = ["", "", ""]
    if covered:
        found = [f"{np.mean(covered):.1%}", f"{np.mean(np.less(covered, 0.8)):.1%}", f"{np.mean(sizes):.2f}"]
    names = ["Stopped", "Mean coverage", "Fits under 80%", "Mean size"]
    return row | dict(zip(names, [f"{1 - len(covered) / runs:.0%}", *found], strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    runs = parser.parse_args().runs
    warnings.simplefilter("ignore", SmartCalWarning)
    cases = [(4, True, False), (4, True, True), (20, True, True), (60, True, True), (300, True, True)]
    cases += [(20, False, True), (60, False, True), (300, False, True)]
    table = pd.DataFrame([measure(*case, runs) for case in cases])
    lines = [table.columns, ["---"] * table.shape[1], *table.astype(str).to_numpy()]
    body = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    text = f"# Sets over groups\n\n`python -m benchmarks.set_groups --runs {runs}`\n{METHOD}\n{body}\n"
    (RESULTS / "set_groups.md").write_text(text, encoding="utf-8")
    print(text)


if __name__ == "__main__":
    main()

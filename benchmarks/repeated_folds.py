"""Whether `SmartCalClassifier` does as well with ten repeats of k-fold as with one.

python -m benchmarks.repeated_folds [--runs 8]
"""

import argparse
import warnings

import numpy as np
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import RepeatedKFold, ShuffleSplit
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier

import smartcal
from benchmarks._real_data import RESULTS, log_loss, loss_ratio

MODELS = {
    "Logistic regression": LogisticRegression(),
    "Naive Bayes": GaussianNB(),
    "Tree of depth 4": DecisionTreeClassifier(max_depth=4, random_state=0),
}
SPLITTERS = {
    "5 folds": RepeatedKFold(n_splits=5, n_repeats=1, random_state=0),
    "10 x 5 folds": RepeatedKFold(n_splits=5, n_repeats=10, random_state=0),
    "50 shuffled splits": ShuffleSplit(50, test_size=0.2, random_state=0),
}


def losses(model, run):
    n_rows, n_classes = (150, 400)[run % 2], (2, 3)[run // 2 % 2]
    X, y = make_classification(n_rows + 5_000, 12, n_informative=5, n_classes=n_classes, random_state=run)
    fits = [
        smartcal.SmartCalClassifier(model, cv=cv).fit(X[:n_rows], y[:n_rows]) for cv in SPLITTERS.values()
    ]
    return [log_loss(y[n_rows:], fit.predict_proba(X[n_rows:])) for fit in [*fits, fits[0].estimator_]]


def main(runs):
    warnings.simplefilter("ignore", smartcal.SmartCalWarning)
    found = {name: np.array([losses(model, run) for run in range(runs)]) for name, model in MODELS.items()}
    found["All"] = np.vstack(list(found.values()))
    columns = [*list(SPLITTERS)[1:], "No calibration"]
    rows = [
        f"| {name} | {' | '.join(f'{loss_ratio(column, each[:, 0]):.3f}' for column in each.T[1:])} |"
        for name, each in found.items()
    ]
    lines = [
        "# Repeated folds in the scikit-learn wrapper",
        "",
        "Test log loss over that of `SmartCalClassifier` with one round of 5 folds, as a geometric mean over",
        f"{runs} tasks from `make_classification`: 150 or 400 rows, 2 or 3 classes, 5,000 test rows.",
        "The target is that repeats are no worse.",
        "",
        f"| Classifier | {' | '.join(columns)} |",
        "|---|---|---|---|",
        *rows,
        "",
        f"Command: `python -m benchmarks.repeated_folds --runs {runs}`",
    ]
    (RESULTS / "repeated_folds.md").write_text("\n".join(lines) + "\n", encoding="utf-8")
    print(*lines, sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=8)
    main(parser.parse_args().runs)

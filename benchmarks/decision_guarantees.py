"""How often each guarantee of `DecisionRule` fails, in populations whose truth is known.

python -m benchmarks.decision_guarantees [--runs 1000]
"""

import argparse
import warnings
from dataclasses import dataclass, field

import numpy as np
from scipy.special import expit, softmax
from scipy.stats import norm

from benchmarks._real_data import RESULTS
from smartcal import SmartCalWarning
from smartcal.decisions import DecisionRule

METHOD = """
Each run draws 1,000 rows (10,000 for rare events) and fits a rule. It fails if the rule's exact error,
precision or recall in the whole population misses the level. Rows passed are those accepted or flagged, on
average. In "just out of reach" every threshold has an error of 10.1%, so finding one is a failure.
"""

LOGITS = norm.ppf((np.arange(5000) + 0.5) / 5000)


@dataclass(frozen=True)
class Population:
    """Equally likely kinds of row: their scores, and their true probabilities of each class."""

    scores: np.ndarray
    truth: np.ndarray
    rows: int
    design: str = "independent"

    def draw(self, rng):
        kinds, chance, extra = rng.integers(len(self.scores), size=self.rows), rng.random(self.rows), {}
        if self.design == "groups":
            groups = np.repeat(np.arange(self.rows), self.copies()[kinds])
            kinds, chance, extra = kinds[groups], chance[groups], {"groups": groups}
        y = (chance[:, None] > self.truth[kinds].cumsum(axis=1)[:, :-1]).sum(axis=1)
        if self.design == "weights":
            kept = (y == 1) | (rng.random(len(y)) < 0.25)
            kinds, y, extra = kinds[kept], y[kept], {"sample_weight": np.where(y[kept] == 1, 1.0, 4.0)}
        return self.scores[kinds], y, extra

    def copies(self):
        """In groups, the doubtful kinds of row come more often, so ignoring a group's size would flatter."""
        return (
            np.where(self.truth.max(axis=1) < 0.9, 4, 2)
            if self.design == "groups"
            else np.ones(len(self.truth))
        )

    def outcome(self, rule):
        """Whether the rule keeps its promise in the whole population, and the share that it passes."""
        share, chosen = self.copies() / self.copies().sum(), rule.predict(self.scores)
        passed = share * (rule.accepts(self.scores) if rule.max_error else chosen)
        right = passed @ self.truth[np.arange(len(chosen)), chosen]
        if rule.min_recall:
            return right >= rule.min_recall * (share @ self.truth[:, 1]), passed.sum()
        return right >= (rule.min_precision or 1 - rule.max_error) * passed.sum(), passed.sum()


def binary(scores, truth, rows=1000, design="independent"):
    return Population(np.c_[1 - scores, scores], np.c_[1 - truth, truth], rows, design)


def five_classes():
    logits = np.random.default_rng(0).normal(0, 3, (5000, 5))
    return Population(softmax(2 * logits, axis=1), softmax(logits, axis=1), 1000)


@dataclass(frozen=True)
class Case:
    population: Population
    goals: dict = field(default_factory=lambda: {"max_error": 0.1, "min_precision": 0.8, "min_recall": 0.9})
    calibrator: str | None = "platt"


SMOOTH = expit(4 * LOGITS), expit(2.5 * LOGITS)
CASES = {
    "overconfident": Case(binary(*SMOOTH)),
    "100 rows": Case(binary(*SMOOTH, rows=100)),
    "no calibrator": Case(binary(*SMOOTH), calibrator=None),
    "isotonic steps": Case(binary(*SMOOTH), calibrator="isotonic"),
    "six tied scores": Case(binary((5 * SMOOTH[0]).round() / 5, SMOOTH[1])),
    "1% events": Case(
        binary(expit(2 * LOGITS - 5), expit(2.5 * LOGITS - 7.2), rows=10_000),
        {"max_error": 0.003, "min_precision": 0.3, "min_recall": 0.9},
    ),
    "surest rows wrong": Case(
        binary(SMOOTH[0], np.where(np.abs(LOGITS) > 2.3, 0.5, SMOOTH[1])), calibrator=None
    ),
    # Every threshold just misses the goal, so any that passes is a failure.
    "just out of reach": Case(
        binary(0.5 + SMOOTH[0] / 2, np.full(len(LOGITS), 0.899)),
        {"max_error": 0.1, "min_precision": 0.9},
        None,
    ),
    "5 classes": Case(five_classes(), {"max_error": 0.1}, "temperature"),
    "groups of unequal size": Case(binary(*SMOOTH, design="groups")),
    "weights": Case(binary(*SMOOTH, rows=3000, design="weights")),
}


def trial(case, goal, runs, seed, confidence=0.9):
    """The share of runs that fail, of those that meet the goal, and the mean share of rows passed."""
    rng, results = np.random.default_rng(seed), []
    for run in range(runs):
        scores, y, extra = case.population.draw(rng)
        rule = DecisionRule(
            **{goal: case.goals[goal]}, confidence=confidence, calibrator=case.calibrator, random_state=run
        )
        with warnings.catch_warnings(action="ignore", category=SmartCalWarning):
            rule.fit_sample(*rule.read_sample(scores, y, **extra))
        kept, share = case.population.outcome(rule)
        results.append((not kept, rule.guarantee_.met, share))
    return np.mean(results, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=1000)
    runs = parser.parse_args().runs
    lines = [
        "# How often the guarantees fail\n",
        f"`python -m benchmarks.decision_guarantees --runs {runs}`, at `confidence=0.9`, so 10% may fail.",
        f"A share of 10% has a standard error of {100 * np.sqrt(0.09 / runs):.1f} points.",
        METHOD,
        "| Population | Calibrator | Goal | Failed | Found a threshold | Rows passed |",
        "|---" * 6 + "|",
    ]
    for name, case in CASES.items():
        for goal, level in case.goals.items():
            cells = " | ".join(f"{share:.1%}" for share in trial(case, goal, runs, len(lines)))
            lines.append(f"| {name} | {case.calibrator or 'none'} | `{goal}={level}` | {cells} |")
            print(lines[-1], flush=True)
    (RESULTS / "decision_guarantees.md").write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()

"""Decision rules and prediction sets are fitted on top of a map, on rows that were not used to fit it.

**A decision rule** is stored as ``decision.rule``. The keys ``guarantee``, ``explanation`` and ``tradeoff``
beside it only describe it. The rule chooses from the calibrated probabilities P, and the first class wins a
tie. Its ``kind`` is one of these.

``costs``
    Choose the class j with the least sum over i of ``P[i] * costs[i][j]``.
``cutoff``
    Choose the class at the position ``positive`` if its P is at least ``threshold``. Otherwise choose the
    largest other class.
``abstain``
    Choose the largest class, and accept it if its P is at least ``threshold``.

**Prediction sets** are stored as ``conformal``. It holds the ``rule``, which has the classifier's parameters
and ``match``. It also holds ``thresholds`` with one value for each class, the ``seed``, ``by_size``, and
``expected_accuracy`` for the sizes 0 to K. The following keys may be empty.

``class_scores``
    A histogram of the true labels' scores, for ``with_base_rate``. Its ``scores`` are the lower ends of bins
    of at least 10 rows, and ``rows`` is the weight that each of ``classes`` has there. After a fit with
    weights or groups, ``heaviest`` is each class's heaviest row or group, and ``grouped`` says which.
``segment_thresholds``
    A table for each segment column, which replaces ``thresholds``. It has a row for each level, and a last
    row for other values. A row holds one threshold, or one for each class. Take the lowest over the columns.
``ranking``
    After ``with_base_rate``, the map whose probabilities form the sets. ``by_size`` and
    ``expected_accuracy`` are then empty.

A label is in the set if its score is at least its threshold. A more plausible label has a higher score. That
is the reverse of the usual convention, and keeps tiny probabilities apart. To find the scores, add 1e-290 to
the calibrated probabilities, which gives each label's mass. Rank the labels from 1, breaking ties at random,
and draw one uniform number u for the row. Another program may use its own random numbers. The score of the
label with rank r depends on the method.

``lac``
    Its probability.
``aps``
    The mass of the labels ranked below it, plus (1 − u) times its own.
``raps``
    As for ``aps``, after adding 1e-9 to every mass, and ``raps_penalty`` to those with r > ``raps_free``.
``aps`` with ``match``
    As for ``aps``, on masses that sum to 1 and are proportional to ``0.001 ** ((r - 1) / s)``. Here
    ``s = c ** (-1 / tau) - 0.5`` and ``c = max(least, sigmoid(intercept + slope * logit(p)))``, where p is
    the top probability, capped at 1 − 1e-6.

Every threshold is rounded down, so that none is the score of one row or one group. That can only add
coverage. Three digits are kept, or more where scores lie close together. A ``lac`` threshold that falls among
many tied rows is their shared score.
"""

from smartcal.guarantees._by_size import (
    POOLED_ROWS,
    blocks,
    chance_of_truth,
    pool_starts,
    read_sets,
    size_table,
)
from smartcal.guarantees._conformity import (
    METHODS,
    SetRule,
    adaptive_scores,
    break_ties,
    rows_needed,
    threshold_of,
)
from smartcal.guarantees._decision import Decision, read_costs
from smartcal.guarantees._draws import TIE_WIDTH, Draws, fresh_keys, keys_of_ids, tie_breakers, uniforms
from smartcal.guarantees._matching import SizeMatch, fit_size_match
from smartcal.guarantees._rows import heaviest_unit, n_units
from smartcal.guarantees._rule import Guarantee, Rule, RuleGoal, Split, cost_threshold, fit_rule
from smartcal.guarantees._set_thresholds import row_thresholds
from smartcal.guarantees._sets import SetGoal, Sets, fit_sets
from smartcal.guarantees._shortfalls import check_enough_units

__all__ = [
    "METHODS",
    "POOLED_ROWS",
    "TIE_WIDTH",
    "Decision",
    "Draws",
    "Guarantee",
    "Rule",
    "RuleGoal",
    "SetGoal",
    "SetRule",
    "Sets",
    "SizeMatch",
    "Split",
    "adaptive_scores",
    "blocks",
    "break_ties",
    "chance_of_truth",
    "check_enough_units",
    "cost_threshold",
    "fit_rule",
    "fit_sets",
    "fit_size_match",
    "fresh_keys",
    "heaviest_unit",
    "keys_of_ids",
    "n_units",
    "pool_starts",
    "read_costs",
    "read_sets",
    "row_thresholds",
    "rows_needed",
    "size_table",
    "threshold_of",
    "tie_breakers",
    "uniforms",
]

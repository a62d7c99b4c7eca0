import math
from fractions import Fraction

import numpy as np
import pytest

from smartcal.conformal import aps_metrics, coverage, cp_ece, mean_size
from smartcal.guarantees._conformity import SetRule, rows_needed, threshold_of
from smartcal.guarantees._draws import fresh_keys, uniforms
from tests.support.set_simulations import smooth, tree, votes


def keys(rows, seed=0):
    return fresh_keys(np.random.default_rng(seed), rows)


def appendix_b_set(p, u, nu):
    """Equations 10 and 11 of the paper, word for word."""
    order = np.argsort(-p)
    total = np.cumsum(p[order])
    q = int(np.argmax(total >= nu)) + 1
    return set(order[: q - 1] if u <= (total[q - 1] - nu) / p[order[q - 1]] else order[:q])


@pytest.mark.parametrize("per_class", [False, True])
@pytest.mark.parametrize("nu", [0.3, 0.8, 0.97])
def test_aps_sets_are_those_of_the_papers_appendix(nu, per_class):
    proba, _ = smooth(np.random.default_rng(0), 300, 7)
    rule = SetRule(allow_empty=True, per_class=per_class)
    sets = rule.sets(rule.scored(proba, keys(300)), np.full(7, 1 - nu))
    expected = [appendix_b_set(p, 1 - u, nu) for p, u in zip(proba, uniforms(keys(300)), strict=True)]
    assert [set(np.flatnonzero(row)) for row in sets] == expected


def test_raps_charges_each_rank_beyond_the_free_ones():
    proba = np.array([[0.1, 0.5, 0.15, 0.25]])
    u = uniforms(keys(1))[0]
    textbook = np.array([1.1 + u * 0.3, u * 0.5, 0.75 + u * 0.35, 0.5 + u * 0.25])
    scores = SetRule("raps", raps_penalty=0.2, raps_free=2).scored(proba, keys(1)).by_label()[0]
    np.testing.assert_allclose(1.4 - scores, textbook, atol=1e-7)


@pytest.mark.parametrize("alpha", ["0.01", "0.05", "0.1", "0.2", "0.29", "0.3", "0.5", "0.7"])
def test_threshold_is_the_finite_sample_quantile_in_exact_arithmetic(alpha):
    for n in range(1, 220):
        rank = math.ceil((1 - Fraction(alpha)) * (n + 1))
        expected = n + 1 - rank if rank <= n else 0
        assert threshold_of(np.arange(n, 0.0, -1), float(alpha)) == expected
        assert (n >= rows_needed(float(alpha))) == (rank <= n)


@pytest.mark.parametrize("method", ["aps", "lac"])
def test_tiny_probabilities_keep_their_order(method):
    scores = SetRule(method).scored(np.tile([1e-200, 1.0, 0.0, 1e-30], (50, 1)), keys(50)).by_label()
    assert (np.argsort(scores, axis=1) == [2, 0, 3, 1]).all()


@pytest.mark.parametrize("method", ["aps", "raps", "lac"])
def test_tied_labels_take_each_rank_equally_often(method):
    scores = SetRule(method).scored(np.tile([0.0, 0, 1, 0, 0, 0], (20_000, 1)), keys(20_000)).by_label()
    ranks = np.delete(np.argsort(np.argsort(scores, axis=1), axis=1), 2, axis=1)
    shares = [(ranks == rank).mean(axis=0) for rank in range(5)]
    np.testing.assert_allclose(shares, 0.2, atol=0.02)


@pytest.mark.parametrize("source", [smooth, tree, votes])
def test_true_scores_are_the_same_with_and_without_sorting(source):
    (proba, y), rule = source(np.random.default_rng(0), 500, 9), SetRule()
    np.testing.assert_allclose(rule.true_scores(proba, y, keys(500)), rule.scored(proba, keys(500)).of(y))


@pytest.mark.parametrize("n_classes", [3, 40])
def test_the_builds_shortcut_equals_forming_the_sets(n_classes):
    proba, y = smooth(np.random.default_rng(1), 900, n_classes)
    rule = SetRule()
    scored = rule.scored(proba, keys(900, seed=5))
    sets = rule.sets(scored, np.sort(scored.of(y)[:500])[[49]])
    found = aps_metrics(np.asfortranarray(proba[:500]), y[:500], proba[500:], y[500:], seed=5)
    for split, rows in {"cv": slice(500), "test": slice(500, None)}.items():
        given, classes = (y[rows], sets[rows], proba[rows]), range(n_classes)
        assert found[split] == pytest.approx(
            {
                "coverage": coverage(y[rows], sets[rows], classes=classes),
                "set_size": mean_size(sets[rows]),
                "cp_ece": cp_ece(*given, min_rows=20, classes=classes),
                "uniform_cp_ece": cp_ece(*given, uniform=True, min_rows=20, classes=classes),
            }
        )

import numpy as np
import pytest
from scipy.optimize import minimize

from smartcal import maps
from smartcal.inputs import Scores


def scrambling(k, seed=0):
    rng = np.random.default_rng(seed)
    return maps.Affine(rng.normal(size=(k, k)) / k, rng.normal(size=k))


@pytest.mark.parametrize("k", [2, 3, 10, 60])
def test_the_top_class_stays_and_other_rows_are_untouched(k):
    rng = np.random.default_rng(k)
    tied = rng.multinomial(4, np.full(k, 1 / k), 200) / 4
    scores = Scores(np.vstack([rng.dirichlet(np.full(k, 0.5), 500), tied, np.eye(k), np.full(k, 1 / k)]))
    top = scores.proba.argmax(axis=1)
    for inner in (scrambling(k), maps.Smoothing(1.0), maps.Temperature(-1.0)):
        found = maps.KeepTop(inner).transform(scores)
        ordered = np.sort(found, axis=1)
        np.testing.assert_array_equal(found.argmax(axis=1), top)
        assert (ordered[:, -1] > ordered[:, -2] * (1 + 5e-10)).all()
    free = scrambling(k).transform(scores)
    same = free.argmax(axis=1) == top
    assert 0 < same.sum() < len(same)
    np.testing.assert_array_equal(maps.KeepTop(scrambling(k)).transform(scores)[same], free[same])


def test_no_row_with_that_top_class_has_a_lower_log_loss():
    scores = Scores(np.random.default_rng(0).dirichlet(np.ones(5), 12))
    inner = scrambling(5)
    rows = zip(scores.proba, inner.transform(scores), maps.KeepTop(inner).transform(scores), strict=True)
    for raw, free, found in rows:
        best = minimize(
            lambda p, free=free: -free @ np.log(p),
            np.full(5, 0.2),
            bounds=[(1e-9, 1)] * 5,
            constraints=[
                {"type": "eq", "fun": lambda p: p.sum() - 1},
                {"type": "ineq", "fun": lambda p, top=int(raw.argmax()): p[top] - p},  # noqa: B008
            ],
            tol=1e-14,
        )
        np.testing.assert_allclose(found, best.x, atol=1e-5)

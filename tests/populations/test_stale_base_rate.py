"""An update asks before it inherits a base rate that the new rows contradict."""

import numpy as np
import pytest

from smartcal import ConformalClassifier, DecisionRule, MultiLabelSmartCal, SmartCal, load, make_calibrator
from smartcal.errors import DoubtError

pytestmark = pytest.mark.filterwarnings("ignore::smartcal.SmartCalWarning")
OPTIONS = {"input_kind": "logits", "budget": 1}


def rows(n, rate, seed):
    """Logits of a model that was trained on balanced classes, and labels at this rate or these rates."""
    rng = np.random.default_rng(seed)
    y = rng.random((n, *np.shape(rate))) < rate
    return 2 * rng.normal(2.0 * y - 1), y


def update(earlier, n, rate, seed=1, **options):
    return SmartCal(start_from=earlier, budget=1, **options).fit(*rows(n, rate, seed))


@pytest.fixture(scope="module")
def stated():
    return SmartCal(base_rate=0.025, **OPTIONS).fit(*rows(3000, 0.3, 0))


def test_it_names_the_three_rates_and_the_answer_settles_it(stated):
    scores, y = rows(4000, 0.045, 1)
    with pytest.raises(
        DoubtError, match=rf"{100 * y.mean():.3g}% of the new.* 2\.5% and 29\.\d%.*base_rate="
    ):
        update(stated, 4000, 0.045)
    proba = update(stated, 4000, 0.045, base_rate=0.045).predict_proba(scores)[:, 1]
    assert proba.mean() == pytest.approx(0.045, rel=0.1)
    assert update(stated, 4000, 0.045, on_doubt="warn").doubts_[0].kind == "stale base rate"


def test_a_chain_accepts_both_ways_of_sampling_and_a_new_rate_cannot_creep_in(stated, tmp_path):
    path = tmp_path / "c.json"
    stated.save(path)
    for seed, (n, rate) in enumerate([(3000, 0.025), (3000, 0.3), (150, 0.045)], 1):
        update(path, n, rate, seed).save(path)
        assert load(path).base_rate_[1] == 0.025
    with pytest.raises(DoubtError, match="base_rate="):
        update(path, 4000, 0.045, 4)
    # Stating the rate again also says how the rows are now sampled.
    restated = update(path, 4000, 0.1, 5, base_rate=0.025)
    assert update(restated, 4000, 0.1, 6).doubts_ == ()


@pytest.mark.parametrize(
    "wrap",
    [lambda c: DecisionRule(min_recall=0.9, calibrator=c), lambda c: ConformalClassifier(calibrator=c)],
)
def test_it_is_asked_through_rules_and_sets_which_the_update_keeps(wrap):
    earlier = wrap(SmartCal(base_rate=0.025, **OPTIONS)).fit(*rows(3000, 0.3, 0))
    with pytest.raises(DoubtError, match="base_rate="):
        update(earlier, 4000, 0.045)
    with pytest.raises(DoubtError, match="base_rate="):
        wrap(SmartCal(start_from=earlier, budget=1)).fit(*rows(4000, 0.045, 1))
    updated, (scores, y) = update(earlier, 8000, 0.045, base_rate=0.045), rows(40_000, 0.045, 2)
    if isinstance(earlier, DecisionRule):
        assert 0.9 <= updated.predict(scores)[y].mean() < 0.98
    else:
        assert updated.predict_sets(scores)[np.arange(len(y)), y.astype(int)].mean() > 0.88


def test_each_of_many_labels_is_asked_about_by_itself():
    earlier = MultiLabelSmartCal(input_kind="logits", labels=list("abc"), base_rate={"a": 0.025, "b": 0.025})
    earlier.fit(*rows(3000, [0.3, 0.3, 0.3], 0))
    later = rows(4000, [0.3, 0.06, 0.1], 1)
    with pytest.raises(DoubtError, match=r"^The label 'b' is in [^;]*base_rate="):
        MultiLabelSmartCal(start_from=earlier).fit(*later)
    updated = MultiLabelSmartCal(start_from=earlier, base_rate={"b": 0.06}).fit(*later)
    np.testing.assert_allclose(updated.base_rate_, [0.025, 0.06, np.nan])
    live = updated.predict_proba(rows(50_000, [0.025, 0.06, 0.1], 2)[0])
    np.testing.assert_allclose(live.mean(axis=0), [0.025, 0.06, 0.1], rtol=0.12)


@pytest.mark.parametrize("kind", ["plain", "weights", "copies"])
def test_chance_seldom_raises_it(kind):
    def draw(n, rate, seed):
        scores, y = rows(n, rate, seed)
        case = np.arange(n) // (8 if kind == "copies" else 1)
        weight = np.random.default_rng(seed).lognormal(size=n) if kind == "weights" else None
        return scores[case], y[case], weight, case if kind == "copies" else None

    asked = 0
    for seed in range(0, 200, 2):
        earlier = make_calibrator("identity", input_kind="logits").fit(*draw(400, 0.3, seed))
        estimator = SmartCal(start_from=earlier.with_base_rate(0.025), on_doubt="warn")
        for rate in (0.3, 0.025):
            scores, y, weight, groups = draw(2000, rate, seed + 1)
            asked += len(
                estimator.check_sample(*estimator.read_sample(scores, y, sample_weight=weight, groups=groups))
            )
    assert asked <= 2

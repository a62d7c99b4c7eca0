"""The prior learns from stored predictions, and a team's own tasks count."""

import json
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from scipy.special import expit

import smartcal
from smartcal import InputError, SmartCal, maps, metrics
from smartcal.calibrators import REGISTRY, Calibrator, FitContext
from smartcal.calibrators.learned import Learned, PastMaps, Prior, shipped_prior
from smartcal.decisions import DecisionRule
from smartcal.grid import Setting, TaskScores, score_grid, task_features
from smartcal.inputs import Scores, read_sample
from smartcal.meta import MetaDataset, read_meta_model, train_meta_model
from smartcal.meta.prior import _more_classes, _two_classes
from smartcal.meta.prior._episodes import PastTask
from smartcal.records import setting_key
from smartcal_kb import DatasetRecord, EvaluationRecord, Store, TaskKey, TaskRecord, pack_arrays
from tests.support.scores import distorted

SETTINGS = [Setting.of("identity"), Setting.of("temperature")]


def one_model(n, seed, slope=0.45, shift=-0.9):
    rng = np.random.default_rng(seed)
    logit = rng.normal(rng.normal(0.5, 0.3), 2.5, n)
    p = expit(logit)
    return np.stack([1 - p, p], axis=1), (rng.random(n) < expit(slope * logit + shift)).astype(int)


def add(store, name, scores, y, predictions=True):
    half = len(y) // 2
    task, key = (
        TaskScores(scores[:half], y[:half], scores[half:], y[half:]),
        TaskKey(name, name, "saved", 0, "clean", half),
    )
    packed = pack_arrays({name: value for name, value in vars(task).items() if name != "samples"})
    store.write(
        [
            DatasetRecord(name, name, family=name),
            TaskRecord(key, scores.shape[1], half, task_features(task), packed if predictions else None),
            *(EvaluationRecord(key, setting_key(e.setting), e.scores) for e in score_grid(task, SETTINGS)),
        ]
    )


@pytest.fixture(scope="module")
def team_kb(tmp_path_factory):
    path = tmp_path_factory.mktemp("team") / "kb.sqlite"
    with Store(path) as store:
        for seed in range(8):
            add(store, f"month{seed}", *one_model(800, seed))
    return path


def mean_loss(meta_model, **distortion):
    losses = []
    for seed in range(100, 120):
        scores, y = one_model(2050, seed, **distortion)
        fitted = SmartCal(meta_model=meta_model, calibrators=["learned", "temperature"], budget=2).fit(
            scores[:50], y[:50]
        )
        losses.append(metrics.log_loss(y[50:], fitted.predict_proba(scores[50:])))
    return np.mean(losses)


@pytest.mark.filterwarnings("ignore::smartcal.SmartCalWarning")
@pytest.mark.slow
def test_past_tasks_help_the_same_model_and_do_not_mislead_another(team_kb, command, tmp_path):
    printed = command("train", "--kb", team_kb, "--out", tmp_path / "team.json").out
    assert "remembers 8 of your tasks with 2 classes" in printed
    model = read_meta_model(tmp_path / "team.json")
    assert mean_loss(model) < 0.98 * mean_loss(None)
    assert mean_loss(model, slope=1, shift=0.5) < 1.01 * mean_loss(None, slope=1, shift=0.5)


@pytest.fixture(scope="module")
def team_model(team_kb):
    with Store(team_kb) as store:
        trained = train_meta_model(
            store.training_tables(), validate=False, predictions=store.training_predictions
        )
    return type(trained.model)(json.loads(json.dumps(trained.model.content)))


@pytest.mark.parametrize("rows", [slice(None), slice(0, 800, 5)])
def test_a_past_map_is_not_used_on_its_own_table_nor_on_a_fold_of_it(team_model, rows):
    whole = read_sample(*(part[::-1] for part in one_model(800, 3)))[0]
    known, used = team_model.prior.past[2], team_model.prior.for_new(whole.take(rows).scores).past[2]
    assert used.maps == [*known.maps[:3], *known.maps[4:8]]


@pytest.mark.parametrize("wrap", [lambda cal: cal, lambda cal: DecisionRule(min_recall=0.8, calibrator=cal)])
def test_a_fit_on_a_past_table_says_that_its_map_was_left_out(team_model, wrap):
    with pytest.warns(smartcal.SmartCalWarning, match="trained on some of these rows"):
        wrap(SmartCal(meta_model=team_model)).fit(*one_model(800, 3))


def model_that_remembers(team_model, past_map, scores):
    """A meta-model whose only past task has these scores."""
    past = PastMaps([past_map] * 2, np.array([0.45, 0.45]), [PastMaps.sketch(Scores(scores))])
    prior = replace(shipped_prior(), past={2: past})
    return type(team_model)(team_model.content | {"prior": prior.to_dict()})


@pytest.mark.parametrize(("past_rows", "is_credited"), [(150, False), (5000, True)])
def test_the_gain_credits_a_past_map_only_if_its_rows_could_not_flatter_it(
    team_model, past_rows, is_credited
):
    scores, y = one_model(past_rows, 0)
    model = model_that_remembers(team_model, Learned().fit_map(read_sample(scores, y)[0]), scores)
    with_it, without = (
        smartcal.estimate_gain(
            SmartCal(meta_model=each, calibrators=["learned"]), scores[20:120], y[20:120], folds=2
        ).table.loc["log_loss", "after"]
        for each in (model, model_that_remembers(team_model, maps.Smoothing(1.0), scores[:150]))
    )
    assert with_it < without if is_credited else with_it == without


@pytest.mark.parametrize("decimals", [1, 2, 3, 4, 12])
def test_rounded_scores_of_new_rows_are_not_taken_for_past_ones(decimals):
    def scores(n, seed):
        return Scores(one_model(n, seed)[0].round(decimals).clip(1e-9))

    sketches = [PastMaps.sketch(scores(n, seed)) for seed, n in enumerate([60, 200, 800, 5000] * 3)]
    past = PastMaps([maps.Identity()] * 13, np.full(13, 0.05), sketches)
    for seed, n in enumerate([30, 100, 500, 3000] * 5, 100):
        assert past.that_never_saw(scores(n, seed)) is past


def test_a_calibrator_with_few_results_is_recommended_once_and_without_a_score(team_model):
    content = team_model.content | {"seldom_scored": ["temperature"]}
    found = smartcal.recommend(
        *one_model(500, 50), calibrators=["temperature", "learned"], meta_model=type(team_model)(content)
    )
    assert [(item.name, item.score) for item in found] == [("temperature", 0), ("learned", 0)]
    assert "too few results" in found[0].reason


def test_a_past_map_has_little_chance_with_scores_unlike_its_tasks(team_model):
    past, (same, _) = team_model.prior.past[2], one_model(50, 99)
    sharper = same**3 / (same**3).sum(axis=1, keepdims=True) @ np.diag([1.0, 20.0])
    alike, unlike = (
        past.as_likely_for(Scores(scores / scores.sum(axis=1, keepdims=True)), np.ones(50)).chances.sum()
        for scores in (same, sharper)
    )
    assert alike > 0.9 * past.chances.sum()
    assert unlike < 0.1 * past.chances.sum()


@pytest.mark.filterwarnings("ignore::smartcal.SmartCalWarning")
def test_a_past_map_does_not_flatter_a_fit_on_its_own_tied_scores(team_model):
    scores, y = one_model(120, 0)
    scores = (scores * 5).round() / 5
    remembered = smartcal.make_calibrator("isotonic").fit(scores, y).calibration_.map
    with_it, without = (
        SmartCal(meta_model=model, calibrators=["learned"], budget=1)
        .fit(scores, y)
        .leaderboard_["loss"]
        .tolist()
        for model in (model_that_remembers(team_model, remembered, scores), None)
    )
    assert with_it == without


def test_a_pool_that_does_not_suit_the_rows_says_so():
    with pytest.warns(smartcal.SmartCalWarning, match="None of 'learned' suits 1,200 rows of 120 classes"):
        SmartCal(calibrators=["learned"], classes=range(120)).fit(*distorted(1200, 120)[:2])


@pytest.mark.parametrize(("n_rows", "n_classes"), [(6000, 2), (100_000, 3)])
def test_the_raw_scores_do_not_inflate_a_rare_class(n_rows, n_classes):
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(n_rows, n_classes))
    y = (logits - 8 * (np.arange(n_classes) > 0) + rng.gumbel(size=logits.shape)).argmax(axis=1)
    proba = Learned(input_kind="logits").fit(logits, y).predict_proba(logits)
    counts = np.bincount(y)
    assert (abs(proba.sum(axis=0) - counts) < 2 * np.sqrt(counts + 1)).all()


@pytest.mark.parametrize("predictions", [False, True])
def test_the_shipped_prior_stays_without_predictions_or_with_unrelated_ones(predictions, command, tmp_path):
    with Store(tmp_path / "kb.sqlite") as store:
        for seed, shift in enumerate([-4, -1.5, 1.5, 4]):
            add(store, f"set{seed}", *one_model(400, seed, 1, shift), predictions)
    assert (
        "shipped prior was kept"
        in command("train", "--kb", tmp_path / "kb.sqlite", "--out", tmp_path / "m.json").out
    )
    assert read_meta_model(tmp_path / "m.json").prior is None


@pytest.mark.parametrize(
    "damage",
    [
        lambda prior: prior["two_classes"]["weights"].pop(),
        lambda prior: prior["past"]["2"].update(chances=[2.0]),
        lambda prior: prior["past"]["2"]["maps"][0]["y"][0].pop(),
        lambda prior: prior.update(version=9),
    ],
)
def test_a_damaged_prior_is_refused_on_opening(team_kb, damage, tmp_path):
    with Store(team_kb) as store:
        trained = train_meta_model(
            store.training_tables(), validate=False, predictions=store.training_predictions
        )
    document = trained.model.to_document()
    damage(document["prior"])
    (tmp_path / "m.json").write_text(json.dumps(document))
    with pytest.raises(InputError, match="m.json"):
        read_meta_model(tmp_path / "m.json")


def test_training_and_fitting_compute_the_same_map_for_more_classes(monkeypatch):
    # Training stops its fits early, which is enough for a gradient.
    monkeypatch.setattr(_more_classes, "TOLERANCE", 0.01)
    rows, _ = read_sample(*distorted(220, 4, temperature=2)[:2])
    fitted, episode = rows.take(slice(60)), _more_classes.ClassEpisode.of(rows)
    outputs = torch.as_tensor(shipped_prior().more_classes(episode.features))[None]
    trained = _more_classes.class_probabilities(outputs, [episode], partial(torch.tensor, dtype=float))
    found = Learned().fit_map(fitted)
    assert "radial" in json.dumps(found.to_dict())
    np.testing.assert_allclose(trained[0].T, found.transform(rows.scores)[60:], atol=1e-3)


def test_the_kernels_derivative_matches_finite_differences(monkeypatch):
    monkeypatch.setattr(_more_classes, "TOLERANCE", 1e-6)
    monkeypatch.setattr(_more_classes, "_GRADIENT_STEPS", 15)
    rng = np.random.default_rng(0)
    offset, design = (torch.tensor(rng.normal(size=(1, size, 20)), requires_grad=True) for size in (3, 4))
    y = torch.tensor(np.eye(3)[:, rng.integers(3, size=20)])[None]
    assert torch.autograd.gradcheck(
        lambda offset, design: _more_classes._fit_kernel(offset, design, y),
        (offset, design),
        atol=1e-4,
        check_undefined_grad=False,
    )


@pytest.mark.parametrize(
    ("n_classes", "train"), [(2, _two_classes.train_two_classes), (3, _more_classes.train_more_classes)]
)
@pytest.mark.slow
def test_training_improves_on_an_untrained_network(n_classes, train):
    def task(seed):
        return read_sample(*distorted(600, n_classes, temperature=0.25, seed=seed)[:2])[0]

    def loss(steps):
        network = train(
            [PastTask(task(seed), "one") for seed in range(4)], steps, np.random.default_rng(0), "cpu"
        )
        tests = [task(seed) for seed in range(10, 30)]
        fits = [
            Learned().fit_map(FitContext(t.take(slice(30)), prior=Prior(network, network))) for t in tests
        ]
        return np.mean(
            [metrics.log_loss(t.y, f.transform(t.scores)) for t, f in zip(tests, fits, strict=True)]
        )

    assert loss(40) < 0.995 * loss(2)


@pytest.mark.slow
def test_many_families_retrain_the_networks_unless_they_validate_worse(command, tmp_path):
    with Store(tmp_path / "kb.sqlite") as store:
        for seed in range(30):
            add(store, f"set{seed}", *one_model(120, seed, 1, (-1) ** seed * seed / 10))
    arguments = "train", "--kb", tmp_path / "kb.sqlite", "--out", tmp_path / "m.json", "--prior-steps", "2"
    assert "two classes: the shipped one was kept; on unseen families" in command(*arguments).out
    assert "two classes: retrained" in command(*arguments, "--no-validate").out
    prior = read_meta_model(tmp_path / "m.json").prior
    assert not np.array_equal(prior.two_classes.middle, shipped_prior().two_classes.middle)
    np.testing.assert_array_equal(prior.more_classes.middle, shipped_prior().more_classes.middle)


def test_a_missing_meta_feature_is_typical_and_other_versions_are_left_out(team_kb):
    with Store(team_kb) as store:
        tables = store.training_tables()
    tables.features.loc[tables.tasks.index[0], "accuracy"] = np.nan
    tables.tasks.loc[tables.tasks.index[-1], "feature_version"] = 99
    results = MetaDataset.from_tables(tables)
    assert results.features_of(0)["accuracy"] == tables.features["accuracy"].iloc[:-1].median() > 0.4
    assert results.outcomes["log_loss"].tasks.tolist() == list(range(7))
    model = train_meta_model(results, validate=False).model
    model.feature_version = 99
    with pytest.warns(smartcal.SmartCalWarning, match="version 99.*shipped one chose"):
        smartcal.recommend(*one_model(200, 0), meta_model=model)


def test_a_few_tasks_of_a_teams_own_weigh_more_and_are_scored_apart(team_kb):
    with Store(team_kb) as store:
        tables = store.training_tables()
    tables.tasks["shipped"] = np.arange(8) > 0
    trained = train_meta_model(tables)
    assert trained.validation["own_tasks"]["log_loss"]["tasks"] == 1
    assert MetaDataset.from_tables(tables).task_weights.tolist() == [1.75] + [1] * 7
    assert "your own carry" in smartcal.recommend(*one_model(400, 0), meta_model=trained.model)[0].reason


@pytest.mark.parametrize("budget", [None, 4])
def test_a_newly_registered_calibrator_is_tried(budget, monkeypatch):
    class Flatten(Calibrator):
        name = "flatten"

        def _fit(self, context):
            return maps.Smoothing(0.1)

    monkeypatch.setitem(REGISTRY, "flatten", Flatten)
    assert {"flatten", "learned"} < set(
        SmartCal(budget=budget).fit(*one_model(300, 0)).leaderboard_["calibrator"]
    )


def test_the_default_search_stops_early_and_a_budget_does_not():
    scores, y = one_model(500, 0)
    assert (
        len(SmartCal().fit(scores, y).study_.trials)
        < len(SmartCal(budget=9).fit(scores, y).study_.trials)
        == 9
    )


def test_a_recommendation_gives_its_reason_and_still_unpacks_as_three():
    first = smartcal.recommend(*one_model(500, 0))[0]
    _, score, _ = first
    assert f"within 1% of the best on {score:.0%} of the" in first.reason

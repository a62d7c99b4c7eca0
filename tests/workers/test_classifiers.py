from dataclasses import replace

import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from smartcal import InputError
from smartcal_workers.classifiers import (
    Trainer,
    default_classifiers,
    parse_classifier,
    parse_variant,
    split_rows,
)
from smartcal_workers.sources import Dataset, Source, load_dataset
from tests.support.datasets import mixed_table, write_predictions

TABULAR = default_classifiers("tabular")


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "mixed.csv"
    mixed_table().to_csv(path, index=False)
    return load_dataset(path)


def test_the_split_is_a_stratified_partition_that_follows_the_seed():
    digits = load_dataset("sklearn:digits")
    split = split_rows(digits, 0)
    assert sorted(np.concatenate(split)) == list(range(len(digits.y)))
    for part, share in zip(split, (0.6, 0.2, 0.2), strict=True):
        np.testing.assert_allclose(np.bincount(digits.y[part]), share * np.bincount(digits.y), atol=1)
    np.testing.assert_array_equal(split.test, split_rows(digits, 0).test)
    assert set(split.test) != set(split_rows(digits, 1).test)
    assert len(set(digits.y[split.calibration[:50]])) > 7


@pytest.mark.parametrize("name", TABULAR)
def test_each_classifier_learns_from_categories_and_missing_values_and_repeats(mixed, name):
    first, again = (Trainer(mixed).predict(name, seed=3) for _ in range(2))
    assert (first.test_scores.argmax(axis=1) == first.test_labels).mean() > 0.7
    np.testing.assert_allclose(first.calibration_scores.sum(axis=1), 1, atol=1e-6)
    np.testing.assert_array_equal(first.test_scores, again.test_scores)


@pytest.mark.parametrize("name", TABULAR)
def test_tiny_classes_and_useless_columns_keep_every_score_column(name):
    y = np.repeat(np.arange(5), [21, 1, 1, 2, 20])
    table = np.c_[
        y + np.random.default_rng(0).normal(size=45), np.full(45, np.nan), np.ones(45), np.arange(45)
    ]
    dataset = Dataset(Source("odd", ""), "tabular", table.astype("f4"), y, tuple("abcde"), categorical=(3,))
    assert 1 not in y[split_rows(dataset, 0).train]
    scores = Trainer(dataset).predict(name).test_scores
    assert scores.shape == (9, 5)
    assert np.isfinite(scores).all()
    assert (scores[:, 1] == 0).all()


def test_preprocessing_is_fitted_on_the_training_rows_alone():
    wine = load_dataset("sklearn:wine")
    split = split_rows(wine, 0)
    inputs = wine.inputs.copy()
    inputs[split.calibration, 0] = 1e6
    reference = make_pipeline(StandardScaler(), KNeighborsClassifier())
    for fraction in (1, 0.3):
        train = split.train[: round(fraction * len(split.train))]
        expected = reference.fit(inputs[train], wine.y[train]).predict_proba(inputs[split.test])
        got = Trainer(replace(wine, inputs=inputs)).predict("knn", train_fraction=fraction)
        np.testing.assert_allclose(got.test_scores, expected)


def test_saved_predictions_are_halved_unchanged(tmp_path):
    dataset = load_dataset(write_predictions(tmp_path / "p.npz"))
    task, split = Trainer(dataset).predict("saved"), split_rows(dataset, 0)
    assert (len(task.calibration_labels), len(task.test_labels), task.input_kind) == (200, 200, "logits")
    np.testing.assert_array_equal(task.test_scores, np.load(tmp_path / "p.npz")["logits"][split.test])


def test_names_are_parsed_or_refused(mixed):
    assert parse_classifier("image:models/a+b+knn").backbone == "models/a+b"
    assert parse_classifier("gpt2").learner == "linear"
    assert parse_variant("typo:.20").name == "typo:0.2"
    with pytest.raises(InputError, match="Unknown classifier 'forest'.*random_forest"):
        parse_classifier("forest")
    for variant in ("snow:1", "typo", "typo:2", "noise:nan", "blur:4"):
        with pytest.raises(InputError, match=variant):
            parse_variant(variant)
    with pytest.raises(InputError, match="does not suit mixed, which is tabular"):
        Trainer(mixed).predict("cnn")
